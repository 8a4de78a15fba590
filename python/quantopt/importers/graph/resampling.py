"""Reading an image between its pixels."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .builder import Tensor, get_constraints
from .functions import absolute, clamp, floor, is_nan, maximum, remainder
from .loops import each, generate, name_loops, write_generic
from .movement import along, broadcast, move_axis, reshape, select, take, unsqueeze, with_size
from .reductions import total
from .scalars import Scalar, apply, number, read, where
from .sizes import Size, is_static, product, round_down
from .types import I64

#: Gives a tap's weight from its distance.
Filter = Callable[[Scalar], Scalar]


def triangle(distance: Scalar) -> Scalar:
    return maximum(1 - absolute(distance), 0)


def make_cubic(a: float) -> Filter:
    """Keys' filter."""

    def cubic(distance: Scalar) -> Scalar:
        d = absolute(distance)
        near, far = (d * (a + 2) - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return where(d <= 1, near, where(d < 2, far, 0))

    return cubic


def to_position(place: Scalar, size: Size) -> Scalar:
    """The pixel at a whole `place`, or the nearest one."""
    return clamp(where(is_nan(place), 0, place), 0, size - 1).to(I64)


def resize_nearest(x: Tensor, places: dict[int, Tensor]) -> Tensor:
    """For each axis that changes, `places` has the whole place that each output reads."""
    positions = {a: each(lambda p, a=a: to_position(p, x.shape[a]), p) for a, p in places.items()}
    shape = [positions[a].shape[0] if a in positions else n for a, n in enumerate(x.shape)]

    def is_repeat(axis: int) -> bool:
        size, known = x.shape[axis], positions[axis].known
        if known is None or not is_static(size) or not size:
            return False
        return np.array_equal(known, np.arange(size).repeat(len(known) // size))

    # A broadcast is vectorized, which a gather is not.
    if all(map(is_repeat, positions)):
        pairs = [(n,) if n == new else (n, new // n) for n, new in zip(x.shape, shape, strict=True)]
        x = reshape(x, [size for pair in pairs for size in (pair[0], 1)[: len(pair)]])
        return reshape(broadcast(x, sum(pairs, ())), shape)

    def pick(index: list[Scalar], *at: Scalar) -> Scalar:
        given = dict(zip(positions, at, strict=True))
        return read(x, *(given.get(axis, own) for axis, own in enumerate(index)))

    return generate(shape, pick, *(along(p, axis, x.rank) for axis, p in positions.items()))


def resize_linear(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """Interpolates at each of `places`. Beyond the edges, the image goes on as it ends."""
    size = x.shape[axis]
    low, high = (
        take(x, each(lambda p, name=name: to_position(apply(name, p), size), places), axis)
        for name in ("floor", "ceil")
    )
    shares = along(each(lambda p: (p - floor(p)).to(x.dtype), places), axis, x.rank)
    return each(lambda a, b, share: a + (b - a) * share, low, high, shares)


def limit_stretch(step: Any) -> Any:
    """Against aliasing, a filter widens with the `step` between outputs, but never narrows."""
    return 1 + get_constraints().is_at_most(1, round_down(step)) * (step - 1)


def resize_filtered(
    x: Tensor,
    axis: int,
    places: Tensor,
    weigh: Filter,
    radius: int,
    stretch: Any = 1,
    excludes_outside: bool = False,
) -> Tensor:
    """Filters around each of `places`. A `stretch` above 1 widens the filter, against aliasing."""
    # Along the last axis, each tap would be a gather.
    if axis == x.rank - 1 > 0 and x.shape[-2] != 1:
        options = places, weigh, radius, stretch, excludes_outside
        turned = resize_filtered(move_axis(x, axis, axis - 1), axis - 1, *options)
        return move_axis(turned, axis - 1, axis)
    size, reach = x.shape[axis], -round_down(-radius * stretch)
    shape, places = (places.shape[0], 2 * reach), unsqueeze(places, 1)
    taps = generate(shape, lambda i, p: floor(p) + (i[1] + (1 - reach)).to(p.dtype), places)

    def get_weight(tap: Scalar, place: Scalar) -> Scalar:
        weight = weigh((tap - place) / stretch).to(x.dtype)
        return where((tap < 0) | (tap >= size), 0, weight) if excludes_outside else weight

    weights = each(get_weight, taps, places)
    if excludes_outside or stretch != 1:
        weights = each(lambda a, b: a / where(b.equals(0), 1, b), weights, total(weights, [1]))
    values = take(x, each(lambda tap: to_position(tap, size), taps), axis)
    return total(each(operator.mul, values, along(weights, axis, values.rank)), [axis + 1], False)


def sample_grid(x: Tensor, grid: Tensor, mode: str, padding: str, aligns: bool) -> Tensor:
    """Reads [N, C, sizes...] at the points of `grid`, whose coordinates run from -1 to 1.

    `mode` is nearest, linear or cubic, and `padding` is zeros, border or reflection.
    """
    sizes = x.shape[2:]

    def bring_inside(place: Scalar, size: Size) -> Scalar:
        if padding == "reflection":
            low, span = (
                (0, number(size - 1, place.dtype)) if aligns else (-0.5, number(size, place.dtype))
            )
            turn = remainder(absolute(place - low), maximum(span * 2, 1))
            place = where(turn > span, span * 2 - turn, turn) + low
        return place if padding == "zeros" else clamp(place, 0, size - 1)

    def list_taps(coordinate: Scalar, size: Size) -> list[tuple[Scalar, Scalar, Scalar]]:
        """Each tap's position, its weight, and whether it is in the image."""
        place = (coordinate + 1) / 2 * (size - 1) if aligns else ((coordinate + 1) * size - 1) / 2
        if mode == "cubic":
            taps = [floor(place) + offset for offset in (-1, 0, 1, 2)]
            pairs = [(bring_inside(tap, size), make_cubic(-0.75)(tap - place)) for tap in taps]
        elif mode == "linear":
            place = bring_inside(place, size)
            share = place - floor(place)
            pairs = [(floor(place), 1 - share), (floor(place) + 1, share)]
        else:
            pairs = [(apply("round", bring_inside(place, size)), number(1, place.dtype))]
        return [(to_position(t, size), w.to(x.dtype), (t >= 0) & (t < size)) for t, w in pairs]

    # All channels share the places and the weights. A place outside the image is -1.
    def list_corners(*coordinates: Scalar) -> list[Scalar]:
        results = []
        for corner in itertools.product(*map(list_taps, coordinates, sizes)):
            positions, weights, inside = zip(*corner, strict=True)
            place = number(0, I64)
            for position, size in zip(positions, sizes, strict=True):
                place = place * size + position
            results.append(where(functools.reduce(operator.and_, inside), place, -1))
            results.append(functools.reduce(operator.mul, weights))
        return results

    def interpolate(index: list[Scalar], *corners: Scalar) -> Scalar:
        terms = [
            where(place < 0, 0, read(planes, *index[:2], maximum(place, 0)) * weight)
            for place, weight in zip(corners[::2], corners[1::2], strict=True)
        ]
        return functools.reduce(operator.add, terms)

    # The grid lists the last axis first.
    axes: Sequence[int] = range(len(sizes))[::-1]
    coordinates = [unsqueeze(select(grid, grid.rank - 1, axis), 1) for axis in axes]
    shape, loops = coordinates[0].shape, name_loops(x.rank)
    corners = write_generic([(c, loops) for c in coordinates], shape, x.rank, list_corners)
    planes = reshape(x, (*x.shape[:2], product(sizes)))
    return generate(with_size(shape, 1, x.shape[1]), interpolate, *corners)
