"""Ops that read or write where tensors of indices say, and running totals."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .builder import Tensor, get_builder, get_constraints
from .functions import wrap_index
from .loops import (
    broadcast_shapes,
    constant,
    each,
    full,
    generate,
    repeat,
    update,
    visit,
    write,
    write_loop,
)
from .movement import (
    arange,
    broadcast,
    extract,
    flip,
    insert,
    narrow,
    pad,
    reshape,
    select,
    with_size,
)
from .scalars import Operand, Scalar, apply, from_index, read, require_true, to_index
from .sizes import Size, is_static, normalize, product
from .types import BOOL, I64, DType

Combiner = Callable[[Scalar, Scalar], Scalar]

# From this many neighbouring elements on, a vector kernel for each step beats a scalar loop.
MIN_SLICE_SIZE = 64


def take_along(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """As `torch.gather`."""
    return generate(
        positions.shape, lambda index, at: read(x, *with_size(index, axis, at)), positions
    )


def split_index(indices: Tensor) -> list[Tensor]:
    """One tensor of positions for each entry of the last axis."""
    last = indices.rank - 1
    return [select(indices, last, entry) for entry in range(int(indices.shape[last]))]


def plan_indexing(
    x: Tensor, positions: Sequence[Tensor | None]
) -> tuple[list[Size], list[Tensor], Callable[[Sequence[Scalar], Sequence[Scalar]], list[Operand]]]:
    """Describes `x[positions]` as NumPy reads it, with None for a whole axis.

    Returns its shape, the given positions aligned with that, and a function from an index of it
    and those positions' elements to an index of `x`.
    """
    given = {axis: tensor for axis, tensor in enumerate(positions) if tensor}
    whole = [axis for axis in range(x.rank) if axis not in given]
    inner = broadcast_shapes(*(tensor.shape for tensor in given.values()))
    are_adjacent = max(given, default=0) - min(given, default=0) < len(given)
    first = min(given) if are_adjacent else 0
    shape = [x.shape[axis] for axis in whole]
    shape[first:first] = inner
    aligned = [reshape(t, (*t.shape, *[1] * (len(whole) - first))) for t in given.values()]

    def locate(index: Sequence[Scalar], elements: Sequence[Scalar]) -> list[Operand]:
        places = dict(zip(whole, [*index[:first], *index[first + len(inner) :]], strict=True))
        places |= {a: wrap_index(at, x.shape[a]) for a, at in zip(given, elements, strict=True)}
        return [places[axis] for axis in range(x.rank)]

    return shape, aligned, locate


def gather(x: Tensor, positions: Sequence[Tensor | None]) -> Tensor:
    """`x[positions]`. Negative ones count from the end."""
    shape, aligned, locate = plan_indexing(x, positions)
    return generate(shape, lambda index, *at: read(x, *locate(index, at)), *aligned)


def read_broadcast(x: Tensor, index: Sequence[Scalar]) -> Scalar:
    own = zip(x.shape, index[len(index) - x.rank :], strict=True)
    return read(x, *(0 if size == 1 else position for size, position in own))


def scatter_rows(
    x: Tensor, positions: Sequence[Tensor], values: Tensor, combine: Combiner | None
) -> Tensor:
    """As `scatter`, for positions along the first axes. Each step writes a whole slice."""
    row = x.shape[len(positions) :]
    outer = values.shape[: values.rank - len(row)]
    flat = [reshape(broadcast(at, (*outer, *[1] * len(row))), [product(outer)]) for at in positions]
    values = reshape(values, (product(outer), *row))
    block = (*[1] * len(positions), *row)

    def step(number: Size, carried: list[Tensor]) -> list[Tensor]:
        starts: list[Size] = [0] * x.rank
        for axis, (at, size) in enumerate(zip(flat, x.shape, strict=False)):
            place = wrap_index(read(at, number), size)
            require_true((place >= 0) & (place < size), "no index is out of range")
            starts[axis] = get_builder().name_size(to_index(place), size - 1)
        part = reshape(narrow(values, 0, number, 1), block)
        if combine:
            [part] = update(
                lambda new, old: combine(old, new), [extract(carried[0], starts, block)], part
            )
        return [insert(carried[0], part, starts)]

    return repeat(product(outer), [x], step)[0]


def scatter(
    x: Tensor, positions: Sequence[Tensor | None], values: Tensor, combine: Combiner | None = None
) -> Tensor:
    """`x[positions] = values`, or `combine` of the old and the new element."""
    shape, aligned, locate = plan_indexing(x, positions)
    values = reshape(values, values.shape[max(values.rank - len(shape), 0) :])
    broadcast_shapes(shape, values.shape)

    row = x.shape[len(positions) :]
    if all(positions) and is_static(*row) and product(row) >= MIN_SLICE_SIZE:
        return scatter_rows(x, aligned, broadcast(values, shape), combine)

    def step(current: Tensor, index: list[Scalar]) -> Tensor:
        place = locate(index, [read_broadcast(tensor, index) for tensor in aligned])
        value = read_broadcast(values, index)
        return write(current, place, combine(read(current, *place), value) if combine else value)

    return visit(x, shape, step)


def scatter_along(
    x: Tensor, positions: Tensor, values: Tensor, axis: int, combine: Combiner | None = None
) -> Tensor:
    """As `torch.scatter`."""
    values = values if values.rank else broadcast(values, positions.shape)

    def step(current: Tensor, index: list[Scalar]) -> Tensor:
        place, value = with_size(index, axis, read(positions, *index)), read(values, *index)
        return write(current, place, combine(read(current, *place), value) if combine else value)

    return visit(x, positions.shape, step)


def accumulate(x: Tensor, axis: int, combine: Combiner, wide: DType | None = None) -> Tensor:
    """Running totals along `axis`, which are kept in the type `wide` until they are stored."""
    kept = x.dtype if wide is None else wide
    steps = normalize(x.shape[axis] - get_constraints().least(x.shape[axis], 1))
    if steps == 0 or 0 in x.shape:
        return x

    def add(element: Scalar, total: Scalar) -> tuple[Scalar, Scalar]:
        total = combine(total, element.to(kept))
        return total.to(x.dtype), total

    def add_slice(position: Size, carried: list[Tensor]) -> list[Tensor]:
        own, totals = update(add, [narrow(carried[0], axis, position + 1, 1), carried[1]])
        return [insert(carried[0], own, with_size([0] * x.rank, axis, position + 1)), totals]

    def add_row(target: Tensor, index: list[Scalar]) -> Tensor:
        def add_element(counter: str, carried: list[Any]) -> list[Any]:
            place = [*index[:axis], from_index(counter) + 1, *index[axis:]]
            total = combine(carried[1], read(x, *place).to(kept))
            return [write(carried[0], place, total.to(x.dtype)), total]

        first = read(x, *index[:axis], 0, *index[axis:]).to(kept)
        result: Tensor = write_loop(steps, [target, first], add_element)[0]
        return result

    inner = product(x.shape[axis + 1 :])
    if is_static(x.shape[axis]) and not (is_static(inner) and inner < MIN_SLICE_SIZE):
        return repeat(steps, [x, each(lambda a: a.to(kept), narrow(x, axis, 0, 1))], add_slice)[0]
    # A row without elements has no first one to read.
    others = with_size(x.shape, axis)
    return visit(x, [x.shape[axis] - steps, *others], lambda y, index: add_row(y, index[1:]))


def scan(
    x: Tensor, axis: int, combine: Combiner, start: float, is_exclusive: bool, is_reversed: bool
) -> Tensor:
    """As `accumulate`. An exclusive total begins with `start`, and leaves its own element out."""
    x = flip(x, [axis] * is_reversed)
    if is_exclusive:
        x = pad(x, with_size([(0, 0)] * x.rank, axis, (1, -1)), start)
    return flip(accumulate(x, axis, combine), [axis] * is_reversed)


def find_nonzero(x: Tensor) -> list[Tensor]:
    """For each axis, the positions of the elements that are not zero."""
    if x.known is not None and x.known.dtype != object:
        return list(map(constant, np.nonzero(x.known)))
    flags = each(lambda a: a.to(BOOL).to(I64), reshape(x, [product(x.shape)]))
    size, places = flags.shape[0], accumulate(pad(flags, [(1, 0)]), 0, operator.add)
    count = get_builder().name_size(to_index(read(places, size)), size)
    # Each position goes to the next free place, and stays there if its element counts.
    flat = scatter_along(full([size + 1], 0, I64), narrow(places, 0, 0, size), arange(0, size), 0)
    flat = narrow(flat, 0, 0, count)

    def unflatten(axis: int) -> Tensor:
        return each(lambda a: apply("fmod", a / product(x.shape[axis + 1 :]), x.shape[axis]), flat)

    return list(map(unflatten, range(x.rank)))
