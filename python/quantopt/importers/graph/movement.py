"""Ops that move elements without changing them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._error import Error
from ...execution.arrays import Array
from .builder import Tensor, get_builder, get_constraints
from .functions import absolute, clamp, remainder
from .loops import (
    MAX_FOLDED_SIZE,
    broadcast_shapes,
    can_fold,
    conform,
    constant,
    each,
    empty,
    full,
    generate,
    get_position,
    keep_narrow,
    name_loops,
    write_generic,
)
from .scalars import Operand, Scalar, make_known, number, read, where
from .sizes import (
    Shape,
    Size,
    divide,
    divide_up,
    is_static,
    normalize,
    product,
    round_down,
    to_exact,
)
from .types import BOOL, HALVES, I64, spell_element

# No axis is longer. Formats write such a number for "up to the end".
MAX_SIZE = 2**31 - 1


def get_axis(axis: Any, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"there is no axis {axis} in a tensor of rank {rank}")
    return int(axis % rank)


def with_size(shape: Sequence[Any], axis: int, *sizes: Any) -> tuple[Any, ...]:
    """`shape`, with `sizes` in place of its entry at `axis`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def move_known(x: Tensor, move: Callable[[Array], Any]) -> Tensor | None:
    """Moves the elements of a constant now. Quantized weights stay quantized."""
    if x.known is not None:
        moved = np.asarray(move(x.known), x.known.dtype)
        return keep_narrow(moved) if moved.dtype in HALVES else constant(moved, x.dtype)
    if not x.codes:
        return None
    codes, params = x.codes
    scale, zero_point = np.broadcast_arrays(params.scale, params.zero_point)
    channels = np.arange(scale.size, dtype=np.int32).reshape(scale.shape)
    channels = move(np.broadcast_to(channels, codes.shape)) if scale.size > 1 else np.array(0)
    for axis in range(channels.ndim):
        first = channels[(slice(None),) * axis + (slice(1),)]
        channels = first if (channels == first).all() else channels
    params = replace(params, scale=scale.ravel()[channels], zero_point=zero_point.ravel()[channels])
    codes = move(codes)
    return Tensor(codes.shape, x.dtype, codes=(codes, params))


def match_axes(before: Shape, after: Shape) -> list[tuple[int, int]]:
    """Cuts the starts of two shapes into the shortest runs with equal products, and counts them."""
    for i, j in itertools.product(range(1, len(before) + 1), range(1, len(after) + 1)):
        if product(before[:i]) == product(after[:j]):
            return [(i, j), *match_axes(before[i:], after[j:])]
    return []


def group_axes(before: Shape, after: Shape) -> list[tuple[int, int]]:
    """As `match_axes`, but for all the axes, also if the products are equal only at run time."""

    def count_rest(groups: list[tuple[int, int]]) -> tuple[int, int]:
        return len(before) - sum(i for i, _ in groups), len(after) - sum(j for _, j in groups)

    first = match_axes(before, after)
    i, j = count_rest(first)
    last = match_axes(before[::-1][:i], after[::-1][:j])[::-1]
    i, j = count_rest(first + last)
    if i and j:
        return [*first, (i, j), *last]
    groups, neighbour = first + last, max(len(first) - 1, 0)
    groups[neighbour] = (groups[neighbour][0] + i, groups[neighbour][1] + j)
    return groups


def spell_groups(counts: Sequence[int]) -> list[list[int]]:
    ends = itertools.accumulate(counts)
    return [list(range(end - count, end)) for count, end in zip(counts, ends, strict=True)]


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """One size may be -1, for whatever is left."""
    builder, facts = get_builder(), get_constraints()
    shape = tuple(facts.simplify(normalize(size)) for size in shape)
    total = facts.simplify(product(x.shape))
    if shape.count(-1) > 1 or any(is_static(size) and size < -1 for size in shape):
        raise Error(f"cannot reshape to {list(shape)}")
    if -1 in shape:
        axis = shape.index(-1)
        shape = with_size(shape, axis, divide(total, product(with_size(shape, axis)) or 1))
    if facts.is_equal(total, product(shape)) == 0:
        raise Error(f"cannot reshape {list(x.shape)} to {list(shape)}")
    facts.require_equal(total, product(shape))
    shape = tuple(map(facts.simplify, shape))
    source = x = x.unshaped or x
    if is_static(*shape) and (moved := move_known(x, lambda array: array.reshape(shape))):
        return moved
    if 0 in shape:
        return empty(shape, x.dtype)
    x = conform(x, [facts.simplify(size) for size in x.shape])
    if x.shape == shape:
        return x
    groups = group_axes(x.shape, shape) if x.shape and shape else []
    merged, split = spell_groups([i for i, _ in groups]), spell_groups([j for _, j in groups])
    if len(groups) < x.rank:
        x = x if groups else conform(x, [1] * x.rank)
        text = f"tensor.collapse_shape {builder.use(x)} {merged} : {x.type} into"
        x = builder.emit(text, [product(x.shape[axis] for axis in g) for g in merged], x.dtype)
    x = conform(x, [product(shape[axis] for axis in group) for group in split])
    if len(groups) < len(shape):
        sizes = shape if groups else (1,) * len(shape)
        text = f"tensor.expand_shape {builder.use(x)} {split} output_shape {builder.mixed(sizes)}"
        x = builder.emit(f"{text} : {x.type} into", sizes, x.dtype)
    return replace(conform(x, shape), unshaped=source)


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    """`axes` are those of the result."""
    rank, sizes = x.rank + len(axes), iter(x.shape)
    added = {get_axis(axis, rank) for axis in axes}
    if len(added) < len(axes):
        raise Error(f"the axes {list(axes)} repeat")
    return reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """Makes `values` broadcast from `axis` on, in a tensor of `rank`."""
    return reshape(values, (*values.shape, *[1] * (rank - axis - values.rank)))


def squeeze(x: Tensor, *axes: int) -> Tensor:
    dropped = {get_axis(axis, x.rank) for axis in axes}
    x = conform(x, [1 if axis in dropped else size for axis, size in enumerate(x.shape)])
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def find_unit_axes(x: Tensor, axes: Sequence[int]) -> list[int]:
    """Those of `axes` whose size is 1. A free size is then required not to be."""
    facts = get_constraints()

    def is_unit(axis: int) -> bool:
        needs = f"its axis {axis} not to have the size 1", f"its axis {axis} to have the size 1"
        return facts.assume(facts.is_equal(x.shape[axis], 1), needs)

    return list(filter(is_unit, axes))


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    order = [get_axis(axis, x.rank) for axis in order]
    if sorted(order) != list(range(x.rank)):
        raise Error(f"{order} is no order of {x.rank} axes")
    if order == sorted(order):
        return x
    if moved := move_known(x, lambda array: array.transpose(order)):
        return moved
    access = x, [f"d{order.index(axis)}" for axis in range(x.rank)]
    return write_generic([access], tuple(x.shape[axis] for axis in order), x.rank, lambda a: a)[0]


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(get_axis(destination, x.rank), order.pop(source))
    return transpose(x, order)


def broadcast(x: Tensor, shape: Sequence[Size]) -> Tensor:
    shape = broadcast_shapes(tuple(map(normalize, shape)), x.shape)
    if product(shape) == product(x.shape):
        return reshape(x, shape)
    if x.known is not None and x.known.size == 1:
        return full(shape, x.known.item(), x.dtype)
    return generate(shape, lambda _, a: a, x, uses_index=False)


def tile(x: Tensor, counts: Sequence[Size]) -> Tensor:
    pairs = list(zip(counts, x.shape, strict=True))
    sizes = [(own,) if count == 1 else (count, own) for count, own in pairs]
    x = reshape(x, [size for part in sizes for size in (1, part[-1])[-len(part) :]])
    return reshape(broadcast(x, sum(sizes, ())), [count * own for count, own in pairs])


def extract(
    x: Tensor, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[int] = ()
) -> Tensor:
    """A block of `x`, which has to lie within it. The steps are positive."""
    builder, steps = get_builder(), steps or [1] * x.rank
    starts, shape = tuple(map(normalize, starts)), tuple(map(normalize, shape))
    if 0 in shape:
        return full(shape, 0, x.dtype)
    if shape == x.shape and set(starts) <= {0}:
        return x
    for start, size, step, limit in zip(starts, shape, steps, x.shape, strict=True):
        if is_static(size):
            builder.constraints.require_at_most(0, start)
            builder.constraints.require_at_most(start + (size - 1) * step + 1, limit)
    if is_static(*starts, *shape):
        parts = [slice(a, a + n * d, d) for a, n, d in zip(starts, shape, steps, strict=True)]
        if moved := move_known(x, lambda array: array[tuple(parts)]):
            return moved
    lists = " ".join(map(builder.mixed, (starts, shape, steps)))
    return builder.emit(
        f"tensor.extract_slice {builder.use(x)}{lists} : {x.type} to", shape, x.dtype
    )


def narrow(x: Tensor, axis: int, start: Size, size: Size, step: int = 1) -> Tensor:
    starts, steps = with_size([0] * x.rank, axis, start), with_size([1] * x.rank, axis, step)
    return extract(x, starts, with_size(x.shape, axis, size), steps)


def select(x: Tensor, axis: int, position: Size) -> Tensor:
    """`x[position]` along `axis`."""
    return squeeze(narrow(x, axis, from_start(position, x.shape[axis]), 1), axis)


def split(x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    get_constraints().require_equal(sum(sizes), x.shape[axis])
    for size in sizes:
        get_constraints().require_at_most(0, size)
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def split_evenly(x: Tensor, axis: int, size: Size) -> list[Tensor]:
    """The last part may be shorter. A free axis is required to give the typical number of parts."""
    facts = get_constraints()
    count = max(facts.settle(divide_up(x.shape[axis], size)), 1)
    return split(x, axis, [*[size] * (count - 1), normalize(x.shape[axis] - size * (count - 1))])


def from_start(position: Size, size: Size) -> Size:
    """A negative position counts from the end."""
    return normalize(position + size * (1 - get_constraints().is_at_most(0, position)))


def resolve_slice(
    size: Size, start: Size | None, stop: Size | None, step: int
) -> tuple[Size, Size]:
    """The first position and the count of a slice with a positive step, as Python clips them."""
    facts = get_constraints()

    def clip(position: Size) -> Size:
        if is_static(position) and abs(position) >= MAX_SIZE:
            return size if position > 0 else 0
        below = 1 - facts.is_at_most(0, position)
        if below == 0:
            return facts.least(position, size)
        from_end = size - facts.least(-position, size)
        return (
            from_end if below == 1 else below * from_end + (1 - below) * facts.least(position, size)
        )

    first = 0 if start is None else clip(start)
    last = size if stop is None else clip(stop)
    return normalize(first), divide_up(normalize(last - facts.least(first, last)), step)


def slice_axis(
    x: Tensor, axis: int, start: Size | None, stop: Size | None, step: int = 1
) -> Tensor:
    """`x[start:stop:step]` along `axis`."""
    if step == 0:
        raise Error("its step is 0")
    if step < 0:
        start, stop = (None if end is None else -1 - end for end in (start, stop))
        return slice_axis(flip(x, [axis]), axis, start, stop, -step)
    step = min(step, MAX_SIZE)
    return narrow(x, axis, *resolve_slice(x.shape[axis], start, stop, step), step)


def insert(
    target: Tensor, part: Tensor, starts: Sequence[Size], steps: Sequence[int] = ()
) -> Tensor:
    """`target`, with `part` written over a block of it."""
    builder = get_builder()
    if 0 in part.shape:
        return target
    lists = " ".join(map(builder.mixed, (starts, part.shape, steps or [1] * part.rank)))
    text = f"tensor.insert_slice {builder.use(part)} into {builder.use(target)}{lists}"
    return builder.emit(f"{text} : {part.type} into", target.shape, target.dtype)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    builder, axis = get_builder(), get_axis(axis, parts[0].rank)
    if len({(part.rank, part.dtype) for part in parts}) > 1:
        raise Error("its operands differ in rank or type")
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    others = list(with_size(parts[0].shape, axis, 0))
    for part in parts:
        own = with_size(part.shape, axis, 0)
        others = list(map(builder.constraints.require_equal, others, own))
    parts = [conform(part, with_size(others, axis, part.shape[axis])) for part in parts]
    shape, dtype = with_size(others, axis, sum(part.shape[axis] for part in parts)), parts[0].dtype
    if len(parts) == 1 or 0 in shape:
        return parts[0] if len(parts) == 1 else empty(shape, dtype)
    arrays = [make_known(part.known, dtype) for part in parts if part.known is not None]
    if len(arrays) == len(parts):
        return constant(np.concatenate(arrays, axis), dtype)
    names, types = ", ".join(map(builder.use, parts)), ", ".join(part.type for part in parts)
    return builder.emit(f"tensor.concat dim({axis}) {names} : ({types}) ->", shape, dtype)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate([unsqueeze(part, axis) for part in parts], axis)


def pad(x: Tensor, amounts: Sequence[Sequence[Size]], value: Any = 0) -> Tensor:
    """`amounts` has the low and the high one for each axis. A negative one crops."""
    builder, facts = get_builder(), get_constraints()
    if len(amounts) != x.rank:
        raise Error(f"it pads {len(amounts)} axes, but its input has the rank {x.rank}")
    cuts = [[-facts.least(normalize(amount), 0) for amount in pair] for pair in amounts]
    low, high = (
        [normalize(a[i] + c[i]) for a, c in zip(amounts, cuts, strict=True)] for i in (0, 1)
    )
    shape = [normalize(size + sum(pair)) for size, pair in zip(x.shape, amounts, strict=True)]
    padded = [normalize(sum(sizes)) for sizes in zip(low, x.shape, high, strict=True)]
    if 0 in x.shape:
        return full(shape, value, x.dtype)
    inside = tuple(slice(a, a + n) for a, n in zip(low, x.shape, strict=True))
    if x.known is not None and can_fold(padded) and is_static(*low):
        array = np.full(padded, make_known(value, x.dtype), make_known(x.known, x.dtype).dtype)
        array[inside] = x.known
        x = constant(array, x.dtype)
    elif x.codes and value == 0 and is_static(*padded, *low) and x.codes[1].covers(padded):
        array = np.full(padded, x.codes[1].zero_point, x.codes[0].dtype)
        array[inside] = x.codes[0]
        x = Tensor(array.shape, x.dtype, codes=(array, x.codes[1]))
    elif set(low + high) - {0}:
        indices = ", ".join(f"{builder.make_name()}: index" for _ in x.shape)
        filler = builder.scalar(make_known(value, x.dtype).item(), x.dtype)
        region = f"{{\n^bb0({indices}):\ntensor.yield {filler} : {spell_element(x.dtype)}\n}}"
        text = f"tensor.pad {builder.use(x)} low{builder.mixed(low)} high{builder.mixed(high)}"
        x = builder.emit(f"{text} {region} : {x.type} to", padded, x.dtype)
    for size in shape:
        facts.require_at_most(0, size)
    return extract(x, [cut for cut, _ in cuts], shape)


def pad_with(x: Tensor, amounts: Sequence[Sequence[Size]], value: Tensor) -> Tensor:
    """As `pad`, for a value that may be computed."""
    if value.known is not None:
        return pad(x, amounts, value.known.item())
    is_inside = pad(full(x.shape, True, BOOL), amounts, False)
    return each(where, is_inside, pad(x, amounts), reshape(value, ()))


def fold_position(position: Scalar, size: Size, mode: str) -> Scalar:
    """Where a position outside an axis reads from: by the modes of `numpy.pad`."""
    if mode == "edge":
        return clamp(position, 0, size - 1)
    if mode == "wrap":
        return remainder(position, number(size, I64))
    if mode == "symmetric":
        position = remainder(position, number(2 * size, I64))
        return where(position < size, position, -position + (2 * size - 1))
    if mode != "reflect":
        raise Error(f"the mode '{mode}' is unsupported")
    period = clamp(number(2 * size - 2, I64), 1, None)
    position = remainder(absolute(position), period)
    return where(position < size, position, period - position)


def pad_from_itself(x: Tensor, amounts: Sequence[Sequence[Size]], mode: str) -> Tensor:
    """Pads with copies of elements, as `fold_position` picks them. A negative amount crops."""
    facts = get_constraints()

    def copy_border(x: Tensor, axis: int, start: Size, count: Size) -> Tensor:
        size = x.shape[axis]
        return take(x, generate([count], lambda i: fold_position(i[0] + start, size, mode)), axis)

    cuts = [[facts.least(normalize(amount), 0) for amount in pair] for pair in amounts]
    for axis, pairs in enumerate(zip(amounts, cuts, strict=True)):
        low, high = (normalize(amount - cut) for amount, cut in zip(*pairs, strict=True))
        if (low, high) != (0, 0):
            facts.require_at_most(1, x.shape[axis])
            borders = copy_border(x, axis, -low, low), copy_border(x, axis, x.shape[axis], high)
            x = concatenate([borders[0], x, borders[1]], axis)
    return pad(x, cuts)


def count_range(start: Any, stop: Any, step: Any) -> Size:
    """Runtimes divide in f64."""
    steps = (
        (start - stop) / step
        if isinstance(start - stop, float)
        else to_exact(start - stop) / to_exact(step)
    )
    count = -round_down(steps)
    return normalize(count - get_constraints().least(count, 0))


def keep_triangle(x: Tensor, offset: Tensor, is_upper: bool) -> Tensor:
    """Zeroes what lies below or above the diagonal at `offset`, in the last two axes."""

    def choose(index: list[Scalar], value: Scalar, limit: Scalar) -> Scalar:
        diagonal = index[-1] - index[-2]
        return where(diagonal >= limit if is_upper else diagonal <= limit, value, 0)

    return generate(x.shape, choose, x, offset)


def arange(start: Operand, count: Size, step: Operand = 1, dtype: Any = I64) -> Tensor:
    return generate([count], lambda index: index[0].to(dtype) * step + start)


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    axes = [axis for axis in axes if x.shape[axis] != 1]
    if not axes:
        return x

    def mirror(index: list[Scalar]) -> Scalar:
        return read(x, *(-i + (x.shape[a] - 1) if a in axes else i for a, i in enumerate(index)))

    return move_known(x, lambda array: np.flip(array, tuple(axes))) or generate(x.shape, mirror)


def take(x: Tensor, positions: Tensor, axis: int, batch_rank: int = 0) -> Tensor:
    """As `numpy.take`, without negative positions. The first `batch_rank` axes are shared."""
    inner = positions.shape[batch_rank:]
    shape = with_size(x.shape, axis, *inner)
    if positions.known is not None and not batch_rank:
        known = positions.known
        if known.size == 1:
            return reshape(narrow(x, axis, normalize(known.item()), 1), shape)
        if known.dtype != object and known.size:
            get_constraints().require_at_most(0, int(known.min()))
            get_constraints().require_at_most(int(known.max()) + 1, x.shape[axis])
            is_small = is_static(*shape) and math.prod(shape) <= MAX_FOLDED_SIZE
            if is_small and (moved := move_known(x, lambda array: array.take(known, axis))):
                return moved
    loops = name_loops(len(shape))

    def pick(position: Scalar) -> Scalar:
        index = list(map(get_position, range(len(shape))))
        return read(x, *index[:axis], position, *index[axis + len(inner) :])

    access = positions, loops[:batch_rank] + loops[axis : axis + len(inner)]
    return write_generic([access], shape, len(shape), pick)[0]


def depth_to_space(x: Tensor, block: int, depth_first: bool) -> Tensor:
    """On [N, C, H, W]. With `depth_first`, the channels of one output pixel lie together."""
    n, channels, height, width = x.shape
    depth = divide(channels, block * block)
    parts = (block, block, depth) if depth_first else (depth, block, block)
    order = (0, 3, 4, 1, 5, 2) if depth_first else (0, 1, 4, 2, 5, 3)
    x = transpose(reshape(x, (n, *parts, height, width)), order)
    return reshape(x, (n, depth, height * block, width * block))


def space_to_depth(x: Tensor, block: int, depth_first: bool) -> Tensor:
    """Undoes `depth_to_space`."""
    n, channels, rows, columns = *x.shape[:2], divide(x.shape[2], block), divide(x.shape[3], block)
    x = reshape(x, (n, channels, rows, block, columns, block))
    x = transpose(x, (0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4))
    return reshape(x, (n, channels * block * block, rows, columns))
