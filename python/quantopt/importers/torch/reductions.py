"""Reductions, scans and normalizations."""

import operator
from collections.abc import Sequence
from typing import Any

from ..._error import Error
from .. import graph as g
from .op import Op, as_vector, get_dim, get_dims, register

REDUCTIONS = {
    "all": g.smallest,
    "amax": g.largest,
    "amin": g.smallest,
    "any": g.largest,
    "logsumexp": g.log_sum_exp,
    "max": g.largest,
    "mean": g.mean,
    "min": g.smallest,
    "prod": g.multiply_all,
    "sum": g.total,
}


@register("amax", "amin", "logsumexp", "max.default", "mean", "min.default", "prod", "sum")
def reduce(op: Op, x: g.Tensor, dims: Any = None, keep: bool = False) -> g.Tensor:
    return REDUCTIONS[op.name](op.convert(x), get_dims(dims, x), keep)


@register("all", "any")
def reduce_logically(op: Op, x: g.Tensor, dims: Any = None, keep: bool = False) -> g.Tensor:
    return REDUCTIONS[op.name](g.cast(x, g.BOOL), [] if dims == [] else get_dims(dims, x), keep)


@register("prims::amax", "prims::amin", "prims::prod", "prims::sum")
def reduce_primitive(op: Op, x: g.Tensor, dims: Sequence[int], _output_dtype: Any) -> g.Tensor:
    return REDUCTIONS[op.name.removeprefix("prims::")](op.convert(x), dims, False)


@register("argmax", "argmin")
def find_extreme(op: Op, x: g.Tensor, dim: int | None, keep: bool) -> g.Tensor:
    is_largest = op.name.endswith("max")
    if dim is not None and x.rank:
        return g.find_extreme(x, dim, is_largest, keep)
    position = g.find_extreme(g.reshape(x, [g.product(x.shape)]), 0, is_largest)
    return g.reshape(position, [1] * x.rank * keep)


@register("max.dim", "min.dim")
def reduce_with_index(op: Op, x: g.Tensor, dim: int, keep: bool) -> list[g.Tensor | None]:
    return [reduce(op, x, dim, keep), find_extreme(op, x, dim, keep) if op.wants(1) else None]


@register("var.correction")
def variance(_: Op, x: g.Tensor, dims: Any, correction: float | None, keep: bool) -> g.Tensor:
    axes = get_dims(dims, x)
    squares = g.each(lambda a, mean: (a - mean) * (a - mean), x, g.mean(x, axes))
    freedom = g.number(g.count_elements(x, axes), x.dtype) - (
        1 if correction is None else correction
    )
    return g.each(lambda sums: sums / g.relu(freedom), g.total(squares, axes, keep))


@register("var_mean.correction")
def variance_and_mean(
    op: Op, x: g.Tensor, dims: Any, correction: Any, keep: bool
) -> list[g.Tensor]:
    return [variance(op, x, dims, correction, keep), g.mean(x, get_dims(dims, x), keep)]


@register("linalg_vector_norm")
def norm(op: Op, x: g.Tensor, order: float, dims: Any, keep: bool) -> g.Tensor:
    return g.norm(op.convert(x), get_dims(dims, x), order, keep)


@register("_cdist_forward")
def distances(_: Op, first: g.Tensor, second: g.Tensor, order: float, _method: Any) -> g.Tensor:
    gaps = g.each(operator.sub, g.unsqueeze(first, -2), g.unsqueeze(second, -3))
    return g.norm(gaps, [-1], order, keep=False)


@register("cumsum", "cumprod")
def accumulate(op: Op, x: g.Tensor, dim: int) -> g.Tensor:
    combine = operator.add if op.name == "cumsum" else operator.mul
    wide = g.F64 if g.is_float(op.dtype) else g.I64
    y = g.accumulate(as_vector(op.convert(x)), get_dim(dim, x), combine, wide)
    return g.reshape(y, x.shape)


@register("logcumsumexp")
def log_cumulative_sum(_: Op, x: g.Tensor, dim: int) -> g.Tensor:
    def add_powers(a: g.Scalar, b: g.Scalar) -> g.Scalar:
        gap = g.where(a.equals(b), 0, g.absolute(a - b))
        return g.maximum(a, b) + g.apply("log1p", g.exp(-gap))

    return g.reshape(g.accumulate(as_vector(x), get_dim(dim, x), add_powers), x.shape)


@register("_softmax", "_safe_softmax", "_log_softmax")
def softmax(op: Op, x: g.Tensor, dim: int, _half_to_float: bool = False) -> g.Tensor:
    vector = as_vector(op.convert(x))
    if op.name == "_log_softmax":
        return g.reshape(g.log_softmax(vector, dim), x.shape)
    return g.reshape(g.softmax(vector, dim, is_safe=op.name == "_safe_softmax"), x.shape)


@register("native_layer_norm")
def layer_norm(
    _: Op, x: g.Tensor, shape: Sequence[g.Size], scale: Any, shift: Any, epsilon: float
) -> list[g.Tensor]:
    y, *statistics = g.standardize(x, range(x.rank - len(shape), x.rank), epsilon)
    return [g.scale_and_shift(y, scale, shift), *statistics]


@register("group_norm")
def group_norm(
    _: Op, x: g.Tensor, groups: int, scale: Any, shift: Any, epsilon: float, _cudnn: bool
) -> g.Tensor:
    return g.group_norm(x, groups, scale, shift, epsilon)


@register("_native_batch_norm_legit_no_training")
def batch_norm(
    _: Op,
    x: g.Tensor,
    scale: Any,
    shift: Any,
    mean: Any,
    variance: Any,
    _rate: float,
    epsilon: float,
) -> list[g.Tensor]:
    return [g.batch_norm(x, (mean, variance), scale, shift, epsilon)]


@register("_native_batch_norm_legit.no_stats")
def normalize_batch(
    _: Op, x: g.Tensor, scale: Any, shift: Any, _training: bool, _rate: float, epsilon: float
) -> list[g.Tensor]:
    return [g.batch_norm(x, g.measure_channels(x), scale, shift, epsilon)]


@register("native_dropout")
def dropout(_: Op, x: g.Tensor, share: float, is_training: bool | None) -> list[g.Tensor]:
    if share and is_training is not False:
        raise Error("it is random even in evaluation mode")
    return [x, g.full(x.shape, True, g.BOOL)]
