"""Sorting, in steps that each treat all elements alike and so run in vectors or on a GPU.

A *key* is an `i64` with an element's rank in its high bits and its position in the low ones. So
keys are distinct, and their order is that of a stable sort.
"""

import numpy as np

from .builder import Tensor, get_constraints
from .functions import is_nan, maximum, minimum
from .indexing import take_along
from .loops import constant, each, generate, repeat
from .movement import MAX_SIZE, move_axis, narrow, pad, reshape, with_size
from .reductions import smallest
from .scalars import Scalar, apply, read, reinterpret, where
from .sizes import Size, divide_up, is_static, product
from .types import I64, get_limits, is_float

# How many keys one round of `find_least` reduces to one.
GROUP_SIZE = 4
# From this many rows on, it pays to sort them side by side, each in one lane.
MIN_PARALLEL_ROWS = 16


def to_rank(x: Scalar) -> Scalar:
    """An `i64` that is ordered as `x` is. Both zeros are equal, and NaN is the largest."""
    signed = np.dtype(f"i{x.dtype.itemsize}")
    least, most = get_limits(signed)
    if is_float(x.dtype):
        bits = reinterpret(x, signed)
        return where(is_nan(x), most, where(bits < 0, least - bits, bits)).to(I64)
    return x.to(I64) ^ least if x.dtype == np.uint64 else x.to(I64)


def sort_keys(keys: Tensor, axis: int) -> Tensor:
    """A bitonic network. Each step compares position `i` with `i ^ mask`.

    The lower position always takes the lesser key, so those past the end can be left out.
    """
    size, facts = keys.shape[axis], get_constraints()
    stages = [[(2 << n) - 1, *(1 << bit for bit in reversed(range(n)))] for n in range(31)]
    count = sum(facts.is_at_most((1 << n) + 1, size) * len(stage) for n, stage in enumerate(stages))
    masks = constant(np.concatenate(stages))

    def step(position: Size, carried: list[Tensor]) -> list[Tensor]:
        def exchange(index: list[Scalar], own: Scalar) -> Scalar:
            partner = index[axis] ^ read(masks, position)
            partner = where(partner < size, partner, index[axis])
            other = read(carried[0], *with_size(index, axis, partner))
            return where(index[axis] < partner, minimum(own, other), maximum(own, other))

        return [generate(keys.shape, exchange, carried[0])]

    return repeat(count, [keys], step)[0]


def find_least(keys: Tensor, axis: int, count: Size, rounds: int) -> Tensor:
    """The `count` least keys, in order. They lie in the `count` groups with the least minima.

    A group has the positions that are equal modulo the number of groups, so a key tells its group.
    """
    if rounds:
        groups = keys.shape[axis] // GROUP_SIZE
        members = reshape(keys, with_size(keys.shape, axis, GROUP_SIZE, groups))
        minima = find_least(smallest(members, [axis], keep=False), axis, count, rounds - 1)

        def pick(index: list[Scalar], key: Scalar) -> Scalar:
            position = key & MAX_SIZE
            return read(members, *with_size(index, axis + 1, position - position / groups * groups))

        minima = reshape(minima, with_size(keys.shape, axis, 1, count))
        candidates = generate(with_size(keys.shape, axis, GROUP_SIZE, count), pick, minima)
        keys = reshape(candidates, with_size(keys.shape, axis, GROUP_SIZE * count))
    return narrow(sort_keys(keys, axis), axis, 0, count)


def order_ranks(ranks: Tensor, axis: int, count: Size) -> Tensor:
    """The positions of the `count` least ranks, which have at most 33 bits."""
    size, rounds = ranks.shape[axis], 0
    keys = generate(ranks.shape, lambda index, rank: rank * (MAX_SIZE + 1) + index[axis], ranks)
    if is_static(size, count):
        while 0 < 2 * count * GROUP_SIZE ** (rounds + 1) <= size:
            rounds += 1
        missing = divide_up(size, GROUP_SIZE**rounds) * GROUP_SIZE**rounds - size
        keys = pad(keys, with_size([(0, 0)] * keys.rank, axis, (0, missing)), get_limits(I64)[1])
    return each(lambda key: key & MAX_SIZE, find_least(keys, axis, count, rounds))


def order(x: Tensor, axis: int, count: Size, is_largest: bool) -> Tensor:
    ranks = each(lambda a: ~to_rank(a) if is_largest else to_rank(a), x)
    if x.dtype.itemsize <= 4:
        return order_ranks(ranks, axis, count)
    # The sort by the high halves is stable, and so keeps the order of the low ones.
    first = order_ranks(each(lambda a: a & 0xFFFFFFFF, ranks), axis, x.shape[axis])
    highs = each(lambda a: apply("right_shift", a, 32), take_along(ranks, first, axis))
    return take_along(first, order_ranks(highs, axis, count), axis)


def top(x: Tensor, axis: int, count: Size, is_largest: bool) -> tuple[Tensor, Tensor]:
    """The `count` largest or smallest elements, in order, and their positions."""
    get_constraints().require_at_most(count, x.shape[axis])
    get_constraints().require_at_most(x.shape[axis], MAX_SIZE)
    rows = product(with_size(x.shape, axis))
    if is_static(rows) and rows >= MIN_PARALLEL_ROWS:
        side_by_side = reshape(move_axis(x, axis, 0), (x.shape[axis], rows))
        positions = order(side_by_side, 0, count, is_largest)
        positions = move_axis(reshape(positions, (count, *with_size(x.shape, axis))), 0, axis)
    else:
        positions = order(x, axis, count, is_largest)
    return take_along(x, positions, axis), positions
