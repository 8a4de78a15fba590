"""Operators that search their input: for boxes to keep, and for n-grams to count."""

import functools
import math
import operator

import numpy as np

from .. import graph as g
from .node import Node, register


def measure_overlap(own: list[g.Scalar], other: list[g.Scalar]) -> g.Scalar:
    """The intersection of two boxes over their union. Each is its two low and two high edges."""
    sides = [
        g.relu(g.minimum(own[a + 2], other[a + 2]) - g.maximum(own[a], other[a])) for a in (0, 1)
    ]
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (own, other)]
    return sides[0] * sides[1] / (areas[0] + areas[1] - sides[0] * sides[1])


@register("NonMaxSuppression")
def suppress(node: Node) -> g.Tensor:
    """For all rows and classes at once, each step keeps the best box that is left."""
    boxes, scores, is_centered = node[0], node[1], node.attribute("center_point_box")
    count = g.get_constraints().least(max(node.size(2), 0) if node.get(2) else 0, scores.shape[2])
    overlap, least = (
        g.reshape(node.get(index) or g.constant(default, g.F32), ())
        for index, default in ((3, 0), (4, -math.inf))
    )

    def read_box(row: g.Scalar, number: g.Scalar) -> list[g.Scalar]:
        a, b, c, d = (g.read(boxes, row, number, entry) for entry in range(4))
        if is_centered:
            return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
        return [g.minimum(a, c), g.minimum(b, d), g.maximum(a, c), g.maximum(b, d)]

    def strike(index: list[g.Scalar], score: g.Scalar, best: g.Scalar, limit: g.Scalar) -> g.Scalar:
        is_close = measure_overlap(read_box(index[0], index[2]), read_box(index[0], best)) > limit
        return g.where(is_close | index[2].equals(best), -math.inf, score)

    def step(number: g.Size, carried: list[g.Tensor]) -> list[g.Tensor]:
        left, kept = carried
        best = g.find_extreme(left, 2, is_largest=True, keep=True)
        found = g.each(lambda at, a, b: g.where(a > b, at, -1), best, g.largest(left, [2]), least)
        left = g.generate(left.shape, strike, left, best, overlap)
        return [left, g.insert(kept, found, (0, 0, number))]

    kept = g.repeat(count, [scores, g.full((*scores.shape[:2], count), -1, g.I64)], step)[1]
    places = g.find_nonzero(g.each(lambda at: at >= 0, kept))
    return g.stack([*places[:2], g.gather(kept, places)], 1)


@register("TfIdfVectorizer")
def count_ngrams(node: Node) -> g.Tensor:
    x, pool = g.cast(node[0], g.I64), np.array(node.attribute("pool_int64s"))
    columns, mode = np.array(node.attribute("ngram_indexes")), node.attribute("mode")
    lengths = range(node.attribute("min_gram_length"), node.attribute("max_gram_length") + 1)
    skips, last = node.attribute("max_skip_count"), x.rank - 1

    def count(grams: g.Tensor, step: int) -> g.Tensor:
        length = grams.shape[1]
        starts = g.resolve_slice(x.shape[last], 0, (1 - length) * step or None, 1)[1]
        matches = [
            g.each(
                g.Scalar.equals,
                g.unsqueeze(g.narrow(x, last, entry * step, starts), -1),
                g.select(grams, 1, entry),
            )
            for entry in range(length)
        ]
        hits = g.each(lambda *each: functools.reduce(operator.and_, each).to(g.F32), *matches)
        return g.total(hits, [last], keep=False)

    parts = []
    for length, words in enumerate(np.split(pool, node.attribute("ngram_counts")[1:]), 1):
        grams = g.constant(words.reshape(-1, length), g.I64)
        sums = g.full((*x.shape[:last], grams.shape[0]), 0, g.F32)
        for step in range(1, skips + 2 if length > 1 else 2) if length in lengths else ():
            sums = g.each(operator.add, sums, count(grams, step))
        parts.append(sums)
    y = g.full((*x.shape[:last], int(columns.max()) + 1), 0, g.F32)
    y = g.scatter(
        y, [*[None] * last, g.constant(columns)], g.concatenate(parts, last), operator.add
    )
    y = g.each(lambda a: g.minimum(a, 1), y) if mode == "IDF" else y
    weights = node.attribute("weights", None)
    return g.each(operator.mul, y, g.constant(weights, g.F32)) if weights and mode != "TF" else y
