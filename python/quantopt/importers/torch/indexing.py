"""Operators that take tensors of indices, or give them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._error import Error
from .. import graph as g
from .op import Op, as_vector, get_dim, register

COMBINERS = {
    **dict.fromkeys(("add", "sum", "mean"), lambda a, b: a | b if a.dtype == g.BOOL else a + b),
    **dict.fromkeys(("multiply", "prod"), operator.mul),
    "amax": g.maximum,
    "amin": g.minimum,
}

# The other arguments are for training.
register("embedding")(lambda _, table, ids, *_options: g.take(table, ids, 0))
register("nonzero")(lambda _, x: g.narrow(g.stack(g.find_nonzero(as_vector(x)), 1), 1, 0, x.rank))


@register("index_select")
def index_select(_: Op, x: g.Tensor, dim: int, positions: g.Tensor) -> g.Tensor:
    y = g.take(as_vector(x), as_vector(positions), get_dim(dim, x))
    return y if x.rank else g.reshape(y, ())


@register("gather")
def gather(_: Op, x: g.Tensor, dim: int, positions: g.Tensor, _sparse_grad: bool) -> g.Tensor:
    if 0 in positions.shape:
        return g.full(positions.shape, 0, x.dtype)
    y = g.take_along(as_vector(x), as_vector(positions), get_dim(dim, x))
    return g.reshape(y, positions.shape)


def is_mask(index: g.Tensor | None) -> bool:
    return index is not None and index.dtype.kind in "bu" and index.dtype.itemsize == 1


def expand_masks(x: g.Tensor, indices: Sequence[g.Tensor | None]) -> list[g.Tensor | None]:
    """A mask stands for the positions at which it is true."""
    positions: list[g.Tensor | None] = []
    for index in indices:
        if index and is_mask(index):
            sizes = x.shape[len(positions) : len(positions) + max(index.rank, 1)]
            positions += g.find_nonzero(g.conform(index, sizes))
        else:
            positions.append(index)
    return positions


@register("index.Tensor", "_unsafe_index.Tensor")
def index(_: Op, x: g.Tensor, indices: Sequence[g.Tensor | None]) -> g.Tensor:
    return g.gather(x, expand_masks(x, indices))


@register("index_put", "_unsafe_index_put")
def index_put(
    op: Op, x: g.Tensor, indices: Sequence[g.Tensor | None], values: g.Tensor, accumulates: bool
) -> g.Tensor:
    values, given = op.convert(values), [(axis, at) for axis, at in enumerate(indices) if at]
    if (
        len(given) == 1
        and is_mask(given[0][1])
        and g.product(values.shape) == 1
        and not accumulates
    ):
        mask = g.along(g.cast(given[0][1], g.BOOL), given[0][0], x.rank)
        return g.each(g.where, mask, g.reshape(values, ()), x)
    return g.scatter(x, expand_masks(x, indices), values, COMBINERS["add"] if accumulates else None)


@register("scatter")
def scatter(
    op: Op, x: g.Tensor, dim: int, positions: g.Tensor, values: Any, reduction: str = ""
) -> g.Tensor:
    if 0 in positions.shape:
        return x
    operands = as_vector(x), as_vector(positions), op.convert(values)
    return g.reshape(g.scatter_along(*operands, get_dim(dim, x), COMBINERS.get(reduction)), x.shape)


register("scatter_add")(lambda op, x, dim, at, values: scatter(op, x, dim, at, values, "add"))


@register("scatter_reduce.two")
def scatter_reduce(
    op: Op, x: g.Tensor, dim: int, at: g.Tensor, values: g.Tensor, reduction: str, keeps_own: bool
) -> g.Tensor:
    low, high = g.get_limits(x.dtype)
    neutral = {"prod": 1, "amax": low, "amin": high}.get(reduction, 0)
    y = scatter(
        op, x if keeps_own else scatter(op, x, dim, at, neutral), dim, at, values, reduction
    )
    if reduction != "mean":
        return y
    counts = scatter(op, g.full(x.shape, keeps_own, x.dtype), dim, at, 1, "add")
    divide = operator.truediv if g.is_float(x.dtype) else g.floor_divide
    return g.each(lambda sums, count: divide(sums, g.maximum(count, 1)), y, counts)


@register("topk")
def top_k(
    _: Op, x: g.Tensor, count: g.Size, dim: int, is_largest: bool, _sorted: bool
) -> list[g.Tensor]:
    results = g.top(as_vector(x), get_dim(dim, x), count if x.rank else 1, is_largest)
    return [y if x.rank else g.reshape(y, ()) for y in results]


@register("sort.default", "sort.stable")
def sort(op: Op, x: g.Tensor, *options: Any) -> list[g.Tensor]:
    """It is always stable."""
    dim, descending = options[-2:]
    return top_k(op, x, as_vector(x).shape[dim], dim, descending, True)


@register("searchsorted.Tensor", "searchsorted.Scalar")
def search_sorted(
    op: Op, steps: g.Tensor, x: Any, _int32: bool, right: bool, side: Any, order: g.Tensor | None
) -> g.Tensor:
    steps = g.take_along(steps, order, steps.rank - 1) if order else steps
    x = x if isinstance(x, g.Tensor) else g.constant(x)
    common = steps.dtype if steps.dtype == x.dtype else g.F64

    def is_before(step: g.Scalar, value: g.Scalar) -> g.Scalar:
        step, value = step.to(common), value.to(common)
        return (~(value < step if right or side == "right" else value <= step)).to(g.I64)

    steps = g.unsqueeze(steps, -2) if steps.rank > 1 else steps
    return g.total(g.each(is_before, steps, g.unsqueeze(x, -1)), [-1], keep=False)


@register("bucketize")
def bucketize(op: Op, x: Any, steps: g.Tensor, int32: bool, right: bool) -> g.Tensor:
    return search_sorted(op, steps, x, int32, right, None, None)


@register("histc")
def count_in_bins(_: Op, x: g.Tensor, bins: int, low: float, high: float) -> g.Tensor:
    if not low < high:
        raise Error("it needs a 'min' below its 'max'")

    def find_bin(value: g.Scalar) -> g.Scalar:
        """What lies outside the range goes to one more bin."""
        inner = g.minimum(((value - low) * bins / (high - low)).to(g.I64), bins - 1)
        return g.where((value >= low) & (value <= high), inner, bins)

    places = g.each(find_bin, g.reshape(x, [g.product(x.shape)]))
    one = g.constant(1, g.I64)
    counts = g.scatter_along(g.full([bins + 1], 0, g.I64), places, one, 0, operator.add)
    return g.narrow(counts, 0, 0, bins)


@register("kthvalue")
def kth_value(op: Op, x: g.Tensor, count: int, dim: int, keep: bool) -> list[g.Tensor]:
    results = top_k(op, x, count, dim, False, True)
    picked = [g.select(as_vector(y), get_dim(dim, x), -1) for y in results]
    return [g.unsqueeze(y, dim) if keep and x.rank else y for y in picked]


@register("masked_select")
def masked_select(_: Op, x: g.Tensor, mask: g.Tensor) -> g.Tensor:
    x = as_vector(g.broadcast(x, mask.shape))
    return g.gather(x, g.find_nonzero(g.broadcast(mask, x.shape)))


@register("masked_scatter")
def masked_scatter(_: Op, x: g.Tensor, mask: g.Tensor, values: g.Tensor) -> g.Tensor:
    x = g.broadcast(x, mask.shape)
    flags = g.reshape(g.broadcast(mask, x.shape), [g.product(x.shape)])
    counts = g.reshape(g.accumulate(g.cast(flags, g.I64), 0, operator.add), x.shape)
    # An element ahead of the first flag reads the padding.
    values = g.pad(g.reshape(values, [g.product(values.shape)]), [(1, 0)])
    return g.each(lambda flag, at, old: g.where(flag, g.read(values, at), old), mask, counts, x)


def number_runs(starts: g.Tensor, size: g.Size) -> g.Tensor:
    """For each position below `size`, which of the runs that begin at `starts` it is in."""
    marks = g.scatter_along(g.full([size + 1], 0, g.I64), starts, g.constant(1), 0, operator.add)
    return g.each(
        lambda count: count - 1, g.accumulate(g.narrow(marks, 0, 0, size), 0, operator.add)
    )


@register("repeat_interleave.Tensor")
def repeat_positions(_: Op, counts: g.Tensor, size: g.Size | None) -> g.Tensor:
    if counts.known is not None and counts.known.dtype != object:
        return g.constant(np.arange(counts.known.size).repeat(counts.known))
    counts = g.cast(counts, g.I64)
    if size is None:
        total = g.to_index(g.read(g.total(counts, [0], keep=False)))
        size = g.get_builder().name_size(total, g.MAX_SIZE)
    return number_runs(g.scan(counts, 0, operator.add, 0, True, False), size)


@register("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    _: Op,
    table: g.Tensor,
    ids: g.Tensor,
    starts: g.Tensor,
    _scales_gradients: bool,
    mode: int,
    _is_sparse: bool,
    weights: g.Tensor | None,
    has_end: bool,
    padding: int,
) -> list[g.Tensor]:
    """The modes are the sum, the mean and the maximum. What is in no bag goes to one more."""
    count, rows = starts.shape[0] - int(has_end), g.take(table, ids, 0)
    if has_end:
        is_whole = g.read(starts, count).equals(ids.shape[0])
        g.require_true(is_whole, "the last offset is the index past the ids")
    rows = g.each(operator.mul, rows, g.unsqueeze(weights, 1)) if weights else rows
    bags = g.each(
        lambda bag, id_: g.where(id_.equals(padding), count, bag),
        number_runs(starts, ids.shape[0]),
        ids,
    )
    start = g.get_limits(table.dtype)[0] if mode == 2 else 0
    y = g.full((count + 1, table.shape[1]), start, table.dtype)
    y = g.scatter(y, [bags], rows, g.maximum if mode == 2 else operator.add)
    sizes = g.scatter(g.full([count + 1], 0, y.dtype), [bags], g.constant(1, y.dtype), operator.add)
    y = g.each(
        lambda a, size: g.where(size > 0, a / size if mode == 1 else a, 0), y, g.unsqueeze(sizes, 1)
    )
    return [g.narrow(y, 0, 0, count)]
