"""Convolutions and pooling."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._error import Error
from .builder import Tensor, get_constraints
from .contractions import add_bias, contract, get_sum_type
from .functions import clamp, maximum, minimum
from .loops import conform, each, empty, fill, generate, name_loops, repeat, update, write_generic
from .movement import (
    extract,
    flip,
    insert,
    move_axis,
    move_known,
    pad,
    reshape,
    select,
    tile,
    transpose,
    unsqueeze,
    with_size,
)
from .reductions import find_extreme, largest, mean, total
from .scalars import Scalar, read, where
from .sizes import Size, divide, divide_up, is_static, normalize, product
from .types import get_limits


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis."""

    taps: int
    stride: int = 1
    dilation: int = 1
    low: Size = 0
    high: Size = 0
    #: Whether a last window that starts before the high padding may reach past it.
    rounds_up: bool = False

    def __post_init__(self) -> None:
        if not is_static(self.taps, self.stride, self.dilation):
            raise Error("the size of its window has to be fixed")
        if min(self.taps, self.stride, self.dilation) < 1:
            raise Error("its window's size, stride and dilation have to be positive")

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def pad_same(self, size: Size, extra_first: bool = False) -> "Window":
        """Pads so that there are `size / stride` windows, rounded up."""
        needed = normalize((divide_up(size, self.stride) - 1) * self.stride + self.span - size)
        needed = normalize(needed - get_constraints().least(needed, 0))
        low = divide(needed + int(extra_first), 2)
        return replace(self, low=low, high=normalize(needed - low))

    def count(self, size: Size) -> Size:
        room = size + self.low + self.high - self.span
        if self.rounds_up:
            room = get_constraints().least(room + self.stride - 1, size + self.low - 1)
        get_constraints().require_at_most(0, room)
        return normalize(divide(normalize(room), self.stride) + 1)

    def get_padding(self, size: Size) -> tuple[Size, Size]:
        """With what the last window needs beyond the padding that was asked for."""
        if not self.rounds_up:
            return self.low, self.high
        needed = (self.count(size) - 1) * self.stride + self.span - size - self.low
        return self.low, normalize(needed + self.high - get_constraints().least(needed, self.high))


def slide(
    x: Tensor, windows: Sequence[Window], first_axis: int, value: Any
) -> tuple[Tensor, list[Size]]:
    """Pads with `value` for windows along the axes from `first_axis` on, and counts them."""
    if x.rank != len(windows) + 2:
        raise Error(f"its window has {len(windows)} axes, but its input has the rank {x.rank}")
    pairs = list(zip(windows, x.shape[first_axis:], strict=False))
    amounts: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    amounts[first_axis : first_axis + len(windows)] = [w.get_padding(size) for w, size in pairs]
    counts = [window.count(size) for window, size in pairs]
    return pad(x, amounts, value), counts


def index_windows(windows: Sequence[Window], positions: list[str], taps: list[str]) -> list[str]:
    triples = zip(windows, positions, taps, strict=True)
    return [f"{position} * {w.stride} + {tap} * {w.dilation}" for w, position, tap in triples]


def arrange(batch: Any, channels: Sequence[Any], spatial: Sequence[Any], last: bool) -> list[Any]:
    return [batch, *spatial, *channels] if last else [batch, *channels, *spatial]


def convolve(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    groups: int = 1,
    *,
    channels_last: bool = False,
    widens: bool = False,
) -> Tensor:
    """`w` is [outputs, inputs of a group, taps...]. With `widens`, bytes are summed in 32 bits."""
    dtype = get_sum_type(x, w, widens)
    axis = x.rank - 1 if channels_last else 1
    w = conform(w, [*w.shape[:2], *(window.taps for window in windows)])
    x = conform(x, with_size(x.shape, axis, groups * w.shape[1]))
    x, counts = slide(x, windows, 1 if channels_last else 2, 0)
    # Each size that a convolution lacks is left out, with its loop.
    is_depthwise = groups > 1 and w.shape[:2] == (groups, 1)
    outputs = {"g": groups} if groups > 1 else {}
    outputs |= {} if is_depthwise else {"f": divide(w.shape[0], groups)}
    inputs = {} if is_depthwise else {"c": w.shape[1]}
    shared = ["g"] * (groups > 1)
    x = reshape(x, with_size(x.shape, axis, *[groups] * len(shared), *inputs.values()))
    w = reshape(w, [*outputs.values(), *inputs.values(), *w.shape[2:]])

    spatial, taps = ([f"{letter}{i}" for i in range(len(windows))] for letter in "st")
    order = [*arrange("n", list(outputs), spatial, channels_last), *inputs, *taps]

    def loops(labels: Sequence[str]) -> list[str]:
        return [f"d{order.index(label)}" for label in labels]

    indices = index_windows(windows, loops(spatial), loops(taps))
    image = x, arrange("d0", loops([*shared, *inputs]), indices, channels_last)
    shape = arrange(x.shape[0], list(outputs.values()), counts, channels_last)
    y = contract(image, (w, loops([*outputs, *inputs, *taps])), shape, len(order), dtype)
    y = add_bias(y, bias and reshape(bias, list(outputs.values())), axis)
    return reshape(y, arrange(x.shape[0], [product(outputs.values())], counts, channels_last))


def convolve_transposed(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    groups: int = 1,
    *,
    channels_last: bool = False,
) -> Tensor:
    """`w` is [inputs, outputs of a group, taps...]. The windows' padding is cropped off the result.

    The outputs that are equal modulo the stride are a *phase*. Each phase is a plain convolution
    with every stride-th tap, so all are channels of one convolution, which are then interleaved.
    """
    inputs, outputs, rank = *w.shape[:2], len(windows)
    w = conform(w, [inputs, outputs, *(window.taps for window in windows)])
    strides = [window.stride for window in windows]
    plain: list[Window] = []
    for axis, v in reversed(list(enumerate(windows, 2))):
        w = split_phases(w, axis, v)
        dilation = v.dilation if v.stride == 1 else 1
        low = (w.shape[axis] - 1) * dilation - divide(v.low, v.stride)
        high = divide(normalize(v.span - v.high - 1), v.stride)
        plain.insert(0, Window(w.shape[axis], 1, dilation, normalize(low), high))
    w = reshape(w, (groups, divide(inputs, groups), *w.shape[1:]))
    w = transpose(w, (0, *range(4, w.rank, 2), 2, 1, *range(3, w.rank, 2)))
    w = reshape(w, (-1, *w.shape[-1 - rank :]))
    if bias:
        bias, copies = reshape(bias, (groups, -1)), (1, product(strides))
        bias = reshape(move_known(bias, lambda b: np.tile(b, copies)) or tile(bias, copies), [-1])
    y = convolve(x, w, bias, plain, groups, channels_last=channels_last)

    # The interleaving copies whole pixels, and later layers want the channels last too.
    y = y if channels_last else move_axis(y, 1, rank + 1)
    batch, *counts, _ = y.shape
    y = reshape(y, (batch * counts[0], *counts[1:], groups, *strides, outputs))
    pairs = [axis for first in range(rank) for axis in (first, first + rank + 1)]
    y = transpose(y, (*pairs, rank, y.rank - 1))
    y = reshape(y, (batch, *map(operator.mul, counts, strides), groups * outputs))
    crops = [
        (divide(v.low, v.stride) * v.stride - v.low, v.span - v.high - (p.high + 1) * v.stride)
        for v, p in zip(windows, plain, strict=True)
    ]
    y = pad(y, [(0, 0), *crops, (0, 0)])
    return y if channels_last else move_axis(y, rank + 1, 1)


def split_phases(w: Tensor, axis: int, window: Window) -> Tensor:
    """Splits the taps along `axis` into those of one phase, mirrored, and the phases."""

    def extend(x: Tensor, own_axis: int, size: Size) -> Tensor:
        return pad(x, with_size([(0, 0)] * x.rank, own_axis, (0, size - x.shape[own_axis])))

    if window.stride > 1:
        spread = extend(unsqueeze(w, axis + 1), axis + 1, window.dilation)
        w = reshape(spread, with_size(w.shape, axis, -1))
        w = extend(w, axis, divide_up(window.span, window.stride) * window.stride)
    return flip(reshape(w, with_size(w.shape, axis, -1, window.stride)), [axis])


def pool(
    x: Tensor,
    windows: Sequence[Window],
    combine: Callable[[Scalar, Scalar], Scalar],
    start: Any,
    channels_last: bool = False,
) -> Tensor:
    """Combines the elements of each window. The padding is `start`."""
    first = 1 if channels_last else 2
    x, counts = slide(x, windows, first, start)
    loops, taps = name_loops(x.rank), name_loops(len(windows), x.rank)
    indices, shape = list(loops), list(x.shape)
    spatial = slice(first, first + len(windows))
    indices[spatial], shape[spatial] = index_windows(windows, loops[spatial], taps), counts
    inputs = [(x, indices), (empty([window.taps for window in windows], x.dtype), taps)]
    output = fill(shape, start, x.dtype), loops
    return write_generic(inputs, [output], x.rank + len(taps), lambda a, _, b: combine(b, a))[0]


def max_pool(x: Tensor, windows: Sequence[Window], channels_last: bool = False) -> Tensor:
    # Windows that overlap much take fewer steps one axis at a time.
    passes = [list(windows)]
    if product(w.taps for w in windows) > 2 * sum(w.taps * w.stride for w in windows):
        passes = [
            list(with_size([Window(1)] * len(windows), axis, w)) for axis, w in enumerate(windows)
        ]
    for own in passes:
        x = pool(x, own, maximum, get_limits(x.dtype)[0], channels_last)
    return x


def count_taps(window: Window, position: Scalar, low: Size, high: Size) -> Scalar:
    """How many taps of the window at `position` fall in [low, high)."""
    start = position * window.stride - window.low

    def count_below(limit: Size) -> Scalar:
        return minimum(
            (maximum(-start + limit, 0) + (window.dilation - 1)) / window.dilation, window.taps
        )

    return count_below(high) - count_below(low)


def average_pool(
    x: Tensor, windows: Sequence[Window], counts_padding: bool, channels_last: bool = False
) -> Tensor:
    sums, first = pool(x, windows, operator.add, 0, channels_last), 1 if channels_last else 2
    if not any(w.rounds_up or ((w.low, w.high) != (0, 0) and not counts_padding) for w in windows):
        return each(lambda a: a * (1 / product(window.taps for window in windows)), sums)

    def share(index: list[Scalar]) -> Scalar:
        counts = [
            count_taps(w, at, *((-w.low, size + w.high) if counts_padding else (0, size)))
            for w, at, size in zip(windows, index, x.shape[first:], strict=False)
        ]
        return 1 / maximum(functools.reduce(operator.mul, counts), 1).to(x.dtype)

    shape = [*sums.shape[first : first + len(windows)], *[1] * channels_last]
    return each(operator.mul, sums, generate(shape, share))


def locate_maxima(x: Tensor, windows: Sequence[Window], steps: Sequence[Size]) -> Tensor:
    """Where in its plane each window's first largest element is. Each axis counts for its step."""
    sizes = x.shape[2:]
    shape = [
        *x.shape[:2],
        *(window.count(size) for window, size in zip(windows, sizes, strict=True)),
    ]

    def locate(index: list[Scalar], tap: Scalar) -> list[Scalar]:
        """Taps in the padding read the nearest tap that is not, which changes no maximum."""
        places = []
        for window, at, size in reversed(list(zip(windows, index[2:], sizes, strict=False))):
            own, tap = tap - tap / window.taps * window.taps, tap / window.taps
            first = count_taps(window, at, -window.low, 0)
            own = clamp(own, first, first + count_taps(window, at, 0, size) - 1)
            places.append(
                clamp(at * window.stride - window.low + own * window.dilation, 0, size - 1)
            )
        return places[::-1]

    taps = product(window.taps for window in windows)
    patches = generate([*shape, taps], lambda i: read(x, *i[:2], *locate(i[:-1], i[-1])))

    def flatten(index: list[Scalar], tap: Scalar) -> Scalar:
        terms = [place * step for place, step in zip(locate(index, tap), steps, strict=True)]
        return sum(terms[1:], terms[0])

    return generate(shape, flatten, find_extreme(patches, -1, is_largest=True))


def adaptive_pool(x: Tensor, counts: Sequence[Size], is_max: bool) -> Tensor:
    """Pools each of the last axes into a count of windows that cover it evenly, as PyTorch does."""
    axes = range(x.rank - len(counts), x.rank)
    sizes = x.shape[axes.start :]
    for size in sizes:
        get_constraints().require_at_most(1, size)
    if set(counts) == {1}:
        return (largest if is_max else mean)(x, axes)
    pairs = list(zip(sizes, counts, strict=True))
    if (
        axes.start == 2
        and is_static(*sizes, *counts)
        and all(n and size % n == 0 for size, n in pairs)
    ):
        windows = [Window(size // count, size // count) for size, count in pairs]
        if {window.taps for window in windows} == {1}:
            return x
        return max_pool(x, windows) if is_max else average_pool(x, windows, False)
    for axis, count in zip(axes, counts, strict=True):
        x = pool_unevenly(x, axis, count, is_max)
    return x


def pool_unevenly(x: Tensor, axis: int, count: Size, is_max: bool) -> Tensor:
    size = x.shape[axis]

    def pick(index: list[Scalar]) -> Scalar:
        start, stop = index[axis] * size / count, ((index[axis] + 1) * size + (count - 1)) / count
        at = start + index[axis + 1]
        value = read(x, *index[:axis], minimum(at, stop - 1), *index[axis + 2 :])
        return value if is_max else where(at < stop, value / (stop - start).to(x.dtype), 0)

    taps = generate(with_size(x.shape, axis, count, divide_up(size, count) + 1), pick)
    return (largest if is_max else total)(taps, [axis + 1], keep=False)


def fold_columns(x: Tensor, sizes: Sequence[Size], windows: Sequence[Window]) -> Tensor:
    """Sums columns [N, C * taps, windows] back into an image [N, C, sizes...]."""
    counts = [window.count(size) for window, size in zip(windows, sizes, strict=True)]
    taps, steps = [window.taps for window in windows], [1, 1, *(w.stride for w in windows)]
    shape = (x.shape[0], divide(x.shape[1], product(taps)))
    x = reshape(x, (*shape, product(taps), *counts))

    def add_tap(tap: Size, carried: list[Tensor]) -> list[Tensor]:
        starts: list[Size] = [0, 0]
        for axis, window in enumerate(windows):
            own = divide(tap, product(taps[axis + 1 :]))
            starts.append((own - divide(own, window.taps) * window.taps) * window.dilation)
        sums = extract(carried[0], starts, (*shape, *counts), steps)
        [sums] = update(operator.add, [sums], select(x, 2, tap))
        return [insert(carried[0], sums, starts, steps)]

    padded = [size + w.low + w.high for w, size in zip(windows, sizes, strict=True)]
    [image] = repeat(product(taps), [fill((*shape, *padded), 0, x.dtype)], add_tap)
    return pad(image, [(0, 0), (0, 0), *((-w.low, -w.high) for w in windows)])
