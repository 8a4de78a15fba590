"""Products of codes whose zero points may only be known at run time."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .builder import Tensor
from .casts import cast
from .contractions import matmul
from .loops import constant, each
from .movement import along, get_axis, move_axis, pad_with, reshape, squeeze, unsqueeze
from .reductions import count_elements, total
from .sizes import divide, product
from .types import I32
from .windows import Window, convolve, pool


def align(values: Tensor, axis: int, rank: int) -> Tensor:
    """Makes one number, or a vector along `axis`, broadcast. Anything else does already."""
    if product(values.shape) == 1:
        return reshape(values, ())
    return along(values, get_axis(axis, rank), rank) if values.rank == 1 else values


def get_offset(zero: Tensor | None, axis: int, rank: int) -> Tensor | None:
    """A zero point in 32 bits, or None if it is 0."""
    if not zero or (zero.known is not None and not zero.known.any()):
        return None
    return cast(align(zero, axis, rank), I32)


def subtract_product(y: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return each(lambda sums, a, b: sums - a * b, y, first, second)


def sum_codes(codes: Tensor, offset: Tensor | None, axes: Any) -> Tensor:
    """Sums the codes, less their zero point."""
    sums = total(cast(codes, I32), axes)
    count = constant(count_elements(codes, axes), I32)
    return subtract_product(sums, count, offset) if offset else sums


def multiply_codes(x: Tensor, w: Tensor, zeros: tuple[Any, Any]) -> Tensor:
    """The kernel multiplies raw bytes, as (x - a)(w - b) = xw - a(w - b) - xb."""
    dropped = [-2] * (x.rank == 1) + [-1] * (w.rank == 1)
    x, w = unsqueeze(x, 0) if x.rank == 1 else x, unsqueeze(w, 1) if w.rank == 1 else w
    a, b = get_offset(zeros[0], -2, x.rank), get_offset(zeros[1], -1, w.rank)
    y = matmul(x, w, widens=True)
    y = subtract_product(y, a, sum_codes(w, b, [-2])) if a else y
    y = subtract_product(y, b, sum_codes(x, None, [-1])) if b else y
    return squeeze(y, *dropped)


def convolve_codes(
    x: Tensor, w: Tensor, zeros: tuple[Any, Any], windows: Sequence[Window], groups: int
) -> Tensor:
    """As `multiply_codes`. The padding is the input's zero point."""
    a, b = get_offset(zeros[0], 1, x.rank), get_offset(zeros[1], 0, w.rank)
    amounts = [(0, 0), (0, 0), *((window.low, window.high) for window in windows)]
    x = pad_with(x, amounts, zeros[0] if a else constant(0, x.dtype))
    windows = [replace(window, low=0, high=0) for window in windows]
    y = convolve(x, w, None, windows, groups, widens=True)
    if a:
        y = subtract_product(y, a, move_axis(sum_codes(w, b, range(1, w.rank)), 0, 1))
    if not b:
        return y
    grouped = reshape(x, (x.shape[0], groups, w.shape[1], *x.shape[2:]))
    sums = pool(total(cast(grouped, I32), [2], keep=False), windows, operator.add, 0)
    parts = (y.shape[0], groups, divide(y.shape[1], groups), *y.shape[2:])
    b = reshape(b, (groups, -1, *[1] * len(windows))) if b.rank else b
    return reshape(subtract_product(reshape(y, parts), b, unsqueeze(sums, 2)), y.shape)
