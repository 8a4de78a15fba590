"""Ops that read or write where tensors of indices say, and sorting."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from .builder import Tensor, get_builder, get_constraints
from .functions import is_nan, minimum, wrap_index
from .loops import broadcast_shapes, constant, each, full, generate, repeat, update
from .movement import arange, broadcast, flip, narrow, pad, reshape, select, with_size
from .scalars import Operand, Scalar, apply, read, to_index, where
from .sizes import Size, product
from .types import BOOL, I64

Combiner = Callable[[Scalar, Scalar], Scalar]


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


def scatter(
    x: Tensor, positions: Sequence[Tensor | None], values: Tensor, combine: Combiner | None = None
) -> Tensor:
    """`x[positions] = values`, or `combine` of the old and the new element."""
    shape, aligned, locate = plan_indexing(x, positions)
    values = reshape(values, values.shape[max(values.rank - len(shape), 0) :])
    broadcast_shapes(shape, values.shape)

    def step(current: Tensor, index: list[Scalar]) -> tuple[Sequence[Operand], Scalar]:
        place = locate(index, [read_broadcast(tensor, index) for tensor in aligned])
        value = read_broadcast(values, index)
        return place, combine(read(current, *place), value) if combine else value

    return update(x, shape, step)


def scatter_along(
    x: Tensor, positions: Tensor, values: Tensor, axis: int, combine: Combiner | None = None
) -> Tensor:
    """As `torch.scatter`."""
    values = values if values.rank else broadcast(values, positions.shape)

    def step(current: Tensor, index: list[Scalar]) -> tuple[Sequence[Operand], Scalar]:
        place, value = with_size(index, axis, read(positions, *index)), read(values, *index)
        return place, combine(read(current, *place), value) if combine else value

    return update(x, positions.shape, step)


def accumulate(x: Tensor, axis: int, combine: Combiner) -> Tensor:
    """Running totals along `axis`."""
    size = x.shape[axis]

    def step(current: Tensor, index: list[Scalar]) -> tuple[Sequence[Operand], Scalar]:
        place = with_size(index, axis, index[axis] + 1)
        return place, combine(read(current, *index), read(current, *place))

    return update(x, with_size(x.shape, axis, size - get_constraints().least(size, 1)), step)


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


def top(x: Tensor, axis: int, count: Size, is_largest: bool) -> tuple[Tensor, Tensor]:
    """The `count` largest or smallest elements, in order, and their positions."""
    get_constraints().require_at_most(count, x.shape[axis])
    positions = narrow(argsort(x, axis, is_largest), axis, 0, count)
    return take_along(x, positions, axis), positions


def argsort(x: Tensor, axis: int, descending: bool) -> Tensor:
    """A stable sort, for which NaN is the largest value.

    It is a bitonic network. In each step, position `i` is compared with `i ^ mask`, and the lower
    one takes the element that goes first. So positions past the end can simply be left out.
    """
    size, facts = x.shape[axis], get_constraints()
    stages = [[(2 << n) - 1, *(1 << bit for bit in reversed(range(n)))] for n in range(31)]
    count = sum(facts.is_at_most((1 << n) + 1, size) * len(stage) for n, stage in enumerate(stages))
    masks = constant(np.concatenate(stages))

    def precedes(index: list[Scalar], first: Scalar, second: Scalar) -> Scalar:
        a, b = (read(x, *with_size(index, axis, at)) for at in (first, second))
        a, b = (b, a) if descending else (a, b)
        is_tie = a.equals(b) | (is_nan(a) & is_nan(b))
        return where(is_tie, first < second, (a < b) | is_nan(b))

    def step(position: Size, carried: list[Tensor]) -> list[Tensor]:
        def exchange(index: list[Scalar], own: Scalar) -> Scalar:
            partner = index[axis] ^ read(masks, position)
            other = read(carried[0], *with_size(index, axis, minimum(partner, size - 1)))
            is_in_order = precedes(index, own, other).equals(index[axis] < partner)
            return where(is_in_order | (partner >= size), own, other)

        return [generate(x.shape, exchange, carried[0])]

    return repeat(count, [generate(x.shape, lambda index: index[axis])], step)[0]
