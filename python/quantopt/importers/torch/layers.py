"""Products, convolutions, pooling, resampling and recurrent layers."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._error import Error
from .. import graph as g
from .. import source
from .op import Op, register
from .quantized import multiply_by_weights, restore_grid

register("bmm.default", "dot", "matmul", "mm.default", "mv")(lambda _, x, w: g.matmul(x, w))
register("linear")(multiply_by_weights)
register("einsum")(
    lambda op, equation, operands, _order: g.einsum(equation, [*map(op.convert, operands)])
)
register("linalg_det")(lambda _, x: g.determinant(x))


@register("_grouped_mm", "transformers::grouped_mm_fallback")
def multiply_in_groups(
    op: Op,
    x: g.Tensor,
    weights: g.Tensor,
    ends: g.Tensor | None,
    bias: Any = None,
    _type: Any = None,
) -> g.Tensor:
    """The experts of a mixture. Each is named after the stacked weights, and its place in them."""
    if not ends or bias or (x.rank, weights.rank) != (2, 3) or not g.is_static(weights.shape[0]):
        raise Error("only groups of rows are supported, each with its own matrix and no bias")
    stem = op.name_weights(1) or op.node.name
    return g.multiply_in_groups(x, weights, ends, lambda n: source.layer(f"{stem}.{n}", "aten.mm"))


def scale(x: g.Tensor, factor: Any) -> g.Tensor:
    return x if factor == 1 else g.each(lambda a: a * factor, x)


@register("addmm.default", "baddbmm.default")
def add_product(_: Op, bias: g.Tensor, x: g.Tensor, w: g.Tensor, beta: Any, alpha: Any) -> g.Tensor:
    y = scale(g.matmul(x, w), alpha)
    return y if beta == 0 else g.each(operator.add, y, scale(bias, beta))


@register("addbmm")
def add_products(
    _: Op, bias: g.Tensor, x: g.Tensor, w: g.Tensor, beta: Any, alpha: Any
) -> g.Tensor:
    y = scale(g.einsum("bmk,bkn->mn", [x, w]), alpha)
    return y if beta == 0 else g.each(operator.add, y, scale(bias, beta))


@register("scaled_dot_product_attention")
def attention(
    _: Op,
    q: g.Tensor,
    k: g.Tensor,
    v: g.Tensor,
    mask: g.Tensor | None,
    dropout: float,
    is_causal: bool,
    factor: Any,
    shares_heads: bool,
) -> g.Tensor:
    if dropout:
        raise Error("its dropout is random even in evaluation mode")

    def repeat_heads(x: g.Tensor) -> g.Tensor:
        count = g.divide(q.shape[-3], x.shape[-3])
        spread = g.broadcast(g.unsqueeze(x, -3), (*x.shape[:-2], count, *x.shape[-2:]))
        return g.reshape(spread, (*x.shape[:-3], q.shape[-3], *x.shape[-2:]))

    k, v = map(repeat_heads, (k, v)) if shares_heads else (k, v)
    factor = g.to_exact(q.shape[-1]) ** -0.5 if factor is None else factor
    scores = scale(g.matmul(q, k, (False, True)), factor)
    if is_causal:
        scores = g.generate(
            scores.shape, lambda i, a: g.where(i[-1] <= i[-2], a, -math.inf), scores
        )
    if mask and mask.dtype == g.BOOL:
        scores = g.each(lambda a, counts: g.where(counts, a, -math.inf), scores, mask)
    elif mask:
        scores = g.each(operator.add, scores, g.cast(mask, scores.dtype))
    return g.matmul(g.softmax(scores, -1, is_safe=mask is not None), v)


def make_windows(
    rank: int, taps: Any, strides: Any, pads: Any, dilations: Any = 1, rounds_up: bool = False
) -> list[g.Window]:
    """One number serves all axes."""
    lists = (
        [n] if isinstance(n, int) else list(n) for n in (taps, strides or taps, dilations, pads)
    )
    columns = zip(
        *(numbers * rank if len(numbers) == 1 else numbers for numbers in lists), strict=True
    )
    settle = g.get_constraints().settle
    return [
        g.Window(settle(n), settle(step), gap, pad, pad, rounds_up) for n, step, gap, pad in columns
    ]


@register("convolution")
def convolution(
    op: Op,
    x: g.Tensor,
    w: g.Tensor,
    bias: g.Tensor | None,
    strides: Any,
    pads: Any,
    dilations: Any,
    is_transposed: bool,
    extras: Sequence[int],
    groups: int,
) -> g.Tensor:
    windows = make_windows(w.rank - 2, w.shape[2:], strides, pads, dilations)
    x, w = restore_grid(op, x), g.refine(w)
    if not is_transposed:
        return g.convolve(x, w, bias, windows, groups)
    pairs = zip(windows, [*extras] * len(windows), strict=False)
    windows = [replace(window, high=window.high - extra) for window, extra in pairs]
    return g.convolve_transposed(x, w, bias, windows, groups)


def get_rank(op: Op) -> int:
    """That in the operator's name, as in `max_pool2d`."""
    return int(next(letter for letter in op.name if letter.isdigit()))


def as_batch(x: g.Tensor, rank: int) -> g.Tensor:
    return x if x.rank == rank + 2 else g.unsqueeze(x, 0)


def like(y: g.Tensor, x: g.Tensor) -> g.Tensor:
    """Undoes `as_batch`."""
    return y if y.rank == x.rank else g.squeeze(y, 0)


@register(*(f"max_pool{rank}d{end}" for rank in "123" for end in ("", "_with_indices")))
def max_pool(op: Op, x: g.Tensor, *options: Any) -> Any:
    images, windows = as_batch(x, get_rank(op)), make_windows(get_rank(op), *options)
    y = like(g.max_pool(images, windows), x)
    if not op.name.endswith("indices"):
        return y
    steps = [g.product(images.shape[axis + 1 :]) for axis in range(2, images.rank)]
    return y, like(g.locate_maxima(images, windows, steps), x) if op.wants(1) else None


@register("avg_pool1d", "avg_pool2d", "avg_pool3d")
def average_pool(
    op: Op,
    x: g.Tensor,
    taps: Any,
    strides: Any,
    pads: Any,
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> g.Tensor:
    images = as_batch(x if g.is_float(x.dtype) else g.cast(x, g.F64), get_rank(op))
    windows = make_windows(get_rank(op), taps, strides, pads, 1, rounds_up)
    if divisor:
        return like(g.each(lambda a: a / divisor, g.pool(images, windows, operator.add, 0)), x)
    if not g.is_float(x.dtype):
        raise Error("the mean of integers is unsupported")
    return like(g.average_pool(images, windows, counts_padding), x)


@register(*(f"{start}adaptive_avg_pool{rank}d" for rank in "123" for start in ("", "_")))
def adaptive_average_pool(op: Op, x: g.Tensor, counts: Sequence[g.Size]) -> g.Tensor:
    return g.adaptive_pool(x, [*counts] * (get_rank(op) // len(counts)), is_max=False)


@register("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(op: Op, x: g.Tensor, counts: Sequence[g.Size]) -> list[g.Tensor]:
    return [g.adaptive_pool(x, [*counts] * (get_rank(op) // len(counts)), is_max=True)]


@register("col2im")
def col2im(
    _: Op, x: g.Tensor, sizes: Any, taps: Any, dilations: Any, pads: Any, strides: Any
) -> g.Tensor:
    y = g.fold_columns(as_batch(x, 1), sizes, make_windows(2, taps, strides, pads, dilations))
    return y if x.rank == 3 else g.squeeze(y, 0)


@register("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    _: Op, x: g.Tensor, grid: g.Tensor, mode: int, padding: int, aligns: bool
) -> g.Tensor:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return g.sample_grid(x, grid, modes[mode], paddings[padding], aligns)


def read_steps(x: g.Tensor, sizes: Any, factors: Sequence[Any]) -> dict[int, tuple[g.Size, Any]]:
    """For each axis, its new size, and how many of the old pixels one of the new is wide."""
    factors = factors[0] if len(factors) == 1 and isinstance(factors[0], list) else factors
    steps = {}
    for axis, old in enumerate(x.shape[2:], 2):
        factor = factors[axis - 2] if len(factors) == x.rank - 2 else None
        new = sizes[axis - 2] if sizes else g.round_down(old * g.to_exact(factor))
        steps[axis] = new, 1 / g.to_exact(factor) if factor else g.to_exact(old) / new
    return steps


@register(
    *(
        f"{name}{rank}d"
        for name in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in "123"
    )
)
def upsample_nearest(op: Op, x: g.Tensor, sizes: Any, *factors: Any) -> g.Tensor:
    offset = 0.5 if "exact" in op.name else 0
    places = {
        axis: g.generate([size], lambda i, step=step: g.floor((i[0].to(g.F32) + offset) * step))
        for axis, (size, step) in read_steps(x, sizes, factors).items()
    }
    return g.resize_nearest(x, places)


@register(
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
)
def interpolate(op: Op, x: g.Tensor, sizes: Any, aligns: bool, *factors: Any) -> g.Tensor:
    is_bytes = not g.is_float(x.dtype)
    if is_bytes:
        op.source.precisions.add("fixed point")
        x = g.cast(x, g.F32)
    is_cubic, smooths, facts = "cubic" in op.name, op.name.endswith("_aa"), g.get_constraints()
    weigh = g.make_cubic(-0.5 if smooths else -0.75) if is_cubic else g.triangle
    for axis, (size, step) in reversed(read_steps(x, sizes, factors).items()):
        old, offset = x.shape[axis], 0 if aligns and not smooths else 0.5
        if size == old and (step == 1 or not is_cubic):
            continue
        if aligns:
            has_gaps = facts.is_at_most(2, size)
            step = g.to_exact(old - 1) * has_gaps / (size - has_gaps)

        def locate(index: list[g.Scalar], step: Any = step, offset: float = offset) -> g.Scalar:
            place = index[0].to(g.F32 if is_bytes else op.dtype) + offset
            return place * g.number(step, place.dtype) - offset

        places = g.generate([size], locate)
        if is_cubic or smooths:
            stretch = g.limit_stretch(step) if smooths else 1
            x = g.resize_filtered(x, axis, places, weigh, 1 + is_cubic, stretch, smooths)
        else:
            x = g.resize_linear(x, axis, places)
        x = g.each(lambda a: g.clamp(g.floor(a + 0.5), 0, 255), x) if is_bytes else x
    return x


def make_cell(kind: str, recurrence: g.Tensor, bias: g.Tensor | None, projection: Any) -> g.Cell:
    def lstm(x: g.Tensor, states: list[g.Tensor]) -> list[g.Tensor]:
        gates = g.each(operator.add, x, g.linear(states[0], recurrence, bias))
        *others, output = g.split_gates(gates, 4)

        def remember(i: g.Scalar, f: g.Scalar, new: g.Scalar, old: g.Scalar) -> g.Scalar:
            return g.sigmoid(f) * old + g.sigmoid(i) * g.tanh(new)

        memory = g.each(remember, *others, states[1])
        hidden = g.each(lambda a, b: g.sigmoid(a) * g.tanh(b), output, memory)
        return [g.linear(hidden, projection) if projection else hidden, memory]

    def gru(x: g.Tensor, states: list[g.Tensor]) -> list[g.Tensor]:
        def blend(old: g.Scalar, *gates: g.Scalar) -> g.Scalar:
            reset, update = (g.sigmoid(gates[index] + gates[index + 3]) for index in (0, 1))
            new = g.tanh(gates[2] + reset * gates[5])
            return new + update * (old - new)

        recurrent = g.split_gates(g.linear(states[0], recurrence, bias), 3)
        return [g.each(blend, states[0], *g.split_gates(x, 3), *recurrent)]

    def rnn(x: g.Tensor, states: list[g.Tensor]) -> list[g.Tensor]:
        activate = g.tanh if kind == "rnn_tanh" else g.relu
        return [g.each(lambda a, b: activate(a + b), x, g.linear(states[0], recurrence, bias))]

    return {"lstm": lstm, "gru": gru}.get(kind, rnn)


@register("gru.input", "lstm.input", "rnn_relu.input", "rnn_tanh.input")
def recurrent(
    op: Op,
    x: g.Tensor,
    initial: Any,
    weights: Sequence[g.Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> list[g.Tensor]:
    if dropout and is_training:
        raise Error("its dropout is random even in evaluation mode")
    initial, directions = initial if isinstance(initial, list) else [initial], 1 + is_bidirectional
    count, finals = len(weights) // (num_layers * directions), []
    x = g.move_axis(x, 0, 1) if batch_first else x
    for layer in range(num_layers):
        outputs = []
        for number in range(layer * directions, (layer + 1) * directions):
            w, recurrence, *rest = weights[number * count : (number + 1) * count]
            biases: Any = rest[:2] if has_biases else (None, None)
            cell = make_cell(op.name, recurrence, biases[1], rest[-1] if len(rest) % 2 else None)
            states = [g.select(state, 0, number) for state in initial]
            reverse = number % directions == 1
            output, last = g.run_cell(cell, g.linear(x, w, biases[0]), states, reverse)
            outputs.append(output)
            finals.append(last)
        x = g.concatenate(outputs, 2)
    states = [g.stack(column, 0) for column in zip(*finals, strict=True)]
    return [g.move_axis(x, 0, 1) if batch_first else x, *states]
