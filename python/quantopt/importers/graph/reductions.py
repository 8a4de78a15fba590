"""Reductions, and the normalizations that are made of them."""

import functools
import math
import operator
from collections.abc import Callable, Iterable

import numpy as np

from ..._error import Error
from .builder import Tensor, get_constraints
from .functions import absolute, exp, is_infinite, is_nan, log, maximum, minimum, power
from .loops import constant, each, fill, generate, name_loops, try_folding, write_generic
from .movement import MAX_SIZE, along, get_axis, reshape
from .scalars import Scalar, apply, make_known, number, where
from .sizes import Size, is_static, product
from .types import BOOL, F64, I32, I64, get_limits, is_float

# Reductions of a few known elements, such as those of a shape, are done at once.
MAX_FOLDED_STEPS = 64


def get_axes(axes: Iterable[int], rank: int) -> list[int]:
    return sorted({get_axis(axis, rank) for axis in axes})


def count_elements(x: Tensor, axes: Iterable[int]) -> Size:
    return product(x.shape[axis] for axis in get_axes(axes, x.rank))


def restore_axes(result: Tensor, x: Tensor, axes: list[int]) -> Tensor:
    return reshape(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def reduce(
    x: Tensor,
    axes: Iterable[int],
    combine: Callable[[Scalar, Scalar], Scalar],
    start: Size | float,
    keep: bool,
) -> Tensor:
    """With `keep`, the reduced axes stay, with a size of 1."""
    axes = get_axes(axes, x.rank)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape, result = tuple(x.shape[axis] for axis in kept), None if axes else x
    if x.known is not None and (steps := int(count_elements(x, axes))) <= MAX_FOLDED_STEPS:
        rows = make_known(x.known, x.dtype).transpose(axes + kept).reshape(steps, *shape)
        parts = [Scalar(x.dtype, known=np.asarray(row, rows.dtype)) for row in rows]
        result = try_folding(
            shape, lambda: functools.reduce(combine, parts or [number(start, x.dtype)])
        )
    if not result:
        output = fill(shape, start, x.dtype), [f"d{axis}" for axis in kept]
        [result] = write_generic([(x, name_loops(x.rank))], [output], x.rank, combine)
    return restore_axes(result, x, axes) if keep else result


def total(x: Tensor, axes: Iterable[int], keep: bool = True) -> Tensor:
    return reduce(x, axes, operator.or_ if x.dtype == BOOL else operator.add, 0, keep)


def multiply_all(x: Tensor, axes: Iterable[int], keep: bool = True) -> Tensor:
    return reduce(x, axes, operator.and_ if x.dtype == BOOL else operator.mul, 1, keep)


def largest(x: Tensor, axes: Iterable[int], keep: bool = True) -> Tensor:
    return reduce(x, axes, maximum, get_limits(x.dtype)[0], keep)


def smallest(x: Tensor, axes: Iterable[int], keep: bool = True) -> Tensor:
    return reduce(x, axes, minimum, get_limits(x.dtype)[1], keep)


def mean(x: Tensor, axes: Iterable[int], keep: bool = True) -> Tensor:
    axes = list(axes)
    count = number(count_elements(x, axes), x.dtype)
    if is_float(x.dtype):
        return each(lambda a: a * (1 / count), total(x, axes, keep))
    return each(lambda a: a / count, total(x, axes, keep))


def find_extreme(
    x: Tensor, axis: int, is_largest: bool, keep: bool = False, takes_last: bool = False
) -> Tensor:
    """The position of the largest or the smallest element. NaN beats all numbers."""
    axis = get_axis(axis, x.rank)
    size = x.shape[axis]
    get_constraints().require_at_most(1, size)
    dtype = I32 if is_static(size) and size <= MAX_SIZE else I64
    combine, start = (maximum, 0) if takes_last else (minimum, size - 1)

    # Two plain reductions run in vectors, which one of values and positions together would not.
    def locate(index: list[Scalar], value: Scalar, best: Scalar) -> Scalar:
        return where(value.equals(best) | is_nan(value), index[axis].to(dtype), start)

    places = generate(x.shape, locate, x, (largest if is_largest else smallest)(x, [axis]))
    return each(lambda at: at.to(I64), reduce(places, [axis], combine, start, keep))


def norm(x: Tensor, axes: Iterable[int], order: float, keep: bool = True) -> Tensor:
    if math.isinf(order):
        return (largest if order > 0 else smallest)(each(absolute, x), axes, keep)
    if order == 0:
        return total(each(lambda a: a.to(BOOL).to(a.dtype), x), axes, keep)
    wide = x.dtype if is_float(x.dtype) else F64
    sums = total(each(lambda a: power(absolute(a.to(wide)), number(order, F64)), x), axes, keep)
    return each(lambda a: power(a, number(1 / order, F64)).to(x.dtype), sums)


def log_sum_exp(x: Tensor, axes: Iterable[int], keep: bool = True) -> Tensor:
    axes = list(axes)
    peak = each(lambda a: where(is_infinite(a), 0, a), largest(x, axes))
    sums = total(each(lambda a, b: exp(a - b), x, peak), axes, keep)
    return each(lambda a, b: log(a) + b, sums, reshape(peak, sums.shape))


def softmax(x: Tensor, axis: int, factor: float = 1, is_safe: bool = False) -> Tensor:
    """If `is_safe`, a row that is all -inf gives zeros rather than NaN."""
    peak = largest(x, [axis])
    if is_safe:
        peak = each(lambda a: maximum(a, float(np.finfo(a.dtype).min)), peak)
    x = each(operator.sub, x, peak)
    powers = each(exp, x if factor == 1 else each(lambda a: a * factor, x))
    sums = total(powers, [axis])
    # Any other row has a largest power of 1.
    return each(operator.truediv, powers, each(lambda a: maximum(a, 1), sums) if is_safe else sums)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest power, which is 1, is summed apart, or it would swallow the smallest ones."""
    x = each(operator.sub, x, largest(x, [axis]))
    rest = total(each(lambda a: where(a.equals(0), 0, exp(a)), x), [axis])
    peaks = total(each(lambda a: a.equals(0).to(a.dtype), x), [axis])
    return each(operator.sub, x, each(lambda a, b: apply("log1p", a + (b - 1)), rest, peaks))


def standardize(
    x: Tensor, axes: Iterable[int], epsilon: float, centers: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Scales to a variance of 1. Also returns the mean, and the factor that it scaled by."""
    if not is_float(x.dtype):
        raise Error(f"it cannot normalize {x.dtype}")
    axes = list(axes)
    center = mean(x, axes) if centers else constant(0, x.dtype)
    x = each(operator.sub, x, center) if centers else x
    factor = each(lambda a: apply("rsqrt", a + epsilon), mean(each(lambda a: a * a, x), axes))
    return each(operator.mul, x, factor), center, factor


def scale_and_shift(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    x = each(operator.mul, x, scale) if scale else x
    return each(operator.add, x, shift) if shift else x


def per_channel(values: Tensor | None, rank: int) -> Tensor | None:
    """Makes a vector broadcast along axis 1 of a tensor of `rank`."""
    return values and along(values, 1, rank)


def measure_channels(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance for each index of axis 1."""
    axes = [0, *range(2, x.rank)]
    center = mean(x, axes)
    squares = each(lambda a, b: (a - b) * (a - b), x, center)
    return reshape(center, x.shape[1:2]), mean(squares, axes, keep=False)


def batch_norm(
    x: Tensor,
    statistics: tuple[Tensor, Tensor],
    scale: Tensor | None,
    shift: Tensor | None,
    epsilon: float,
) -> Tensor:
    """`statistics` are each channel's mean and variance."""
    scale, shift = scale or constant(1, x.dtype), shift or constant(0, x.dtype)
    factor = each(lambda a, b: a / apply("sqrt", b + epsilon), scale, statistics[1])
    operands = [per_channel(values, x.rank) or x for values in (statistics[0], factor, shift)]
    return each(lambda a, center, b, c: (a - center) * b + c, x, *operands)


def group_norm(
    x: Tensor, groups: Size, scale: Tensor | None, shift: Tensor | None, epsilon: float
) -> Tensor:
    grouped = x if groups == x.shape[1] else reshape(x, (x.shape[0], groups, -1, *x.shape[2:]))
    normal = reshape(standardize(grouped, range(2, grouped.rank), epsilon)[0], x.shape)
    return scale_and_shift(normal, per_channel(scale, x.rank), per_channel(shift, x.rank))
