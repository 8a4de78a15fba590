"""Operators that make tensors, or move their elements."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from ..._error import Error
from .. import graph as g
from .op import Op, as_vector, get_dim, get_dims, register

Sizes = Sequence[g.Size]

register("alias", "clone", "contiguous", "detach", "lift_fresh_copy", "prims::view_of")(
    lambda _, x: x
)
register("sym_size.int")(lambda _, x, dim: x.shape[dim])
register("sym_numel")(lambda _, x: g.product(x.shape))
# These repeat what the exporter has recorded elsewhere.
register("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")(
    lambda *_: None
)


@register("_assert_scalar", "_assert_async")
def check(_: Op, condition: Any, message: str = "a condition of the model holds") -> None:
    if not isinstance(condition, g.Tensor) and g.get_constraints().follows_from_inputs(condition):
        g.get_constraints().require(condition, f"other sizes ({message})")
        return
    holds = condition if isinstance(condition, g.Tensor) else g.constant(condition, g.BOOL)
    g.require_true(g.read(g.cast(g.reshape(holds, ()), g.BOOL)), message)


@register("_local_scalar_dense", "item")
def item(_: Op, x: g.Tensor) -> Any:
    x = g.reshape(x, ())
    if x.known is not None:
        return x.known.item()
    return x if g.is_float(x.dtype) else g.get_builder().name_size(g.to_index(g.read(x)), None)


@register("full")
def full(op: Op, shape: Sizes, value: Any) -> g.Tensor:
    return g.broadcast(op.convert(value), shape)


register("scalar_tensor")(lambda op, value: op.convert(value))
register("full_like", "fill", "prims::fill")(lambda op, x, value: full(op, x.shape, value))
register("empty", "empty_permuted", "empty_strided")(lambda op, shape, *_: full(op, shape, 0))
register("new_ones")(lambda op, _, shape: full(op, shape, 1))
register("empty_like")(lambda op, x: full(op, x.shape, 0))


@register("arange")
def arange(op: Op, *numbers: Any) -> g.Tensor:
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if not g.is_float(op.dtype) and any(isinstance(number, float) for number in numbers):
        raise Error("a range of integers has to be given by integers")
    count = g.count_range(start, stop, step)
    return g.arange(start, count, step, g.F64 if g.is_float(op.dtype) else g.I64)


@register("prims::iota")
def iota(_: Op, count: g.Size, start: g.Size, step: g.Size, _requires_grad: bool) -> g.Tensor:
    return g.arange(start, count, step)


@register("copy")
def copy(op: Op, target: g.Tensor, x: g.Tensor) -> g.Tensor:
    x = g.reshape(x, x.shape[max(x.rank - target.rank, 0) :])
    return g.broadcast(op.convert(x), target.shape)


register("view.default", "_unsafe_view", "reshape")(lambda _, x, shape: g.reshape(x, shape))
register("permute", "prims::transpose")(lambda _, x, order: g.transpose(x, order))
register("unsqueeze")(lambda _, x, dim: g.unsqueeze(x, dim))
register("select.int")(lambda _, x, dim, position: g.select(x, get_dim(dim, x), position))
register("flip", "prims::rev")(lambda _, x, dims: g.flip(x, get_dims(dims, x) if dims else []))
register("constant_pad_nd")(lambda _, x, pads, value: g.pad(x, read_pads(x, pads), value))
register("pixel_shuffle")(lambda _, x, block: on_images(g.depth_to_space, x, block))
register("pixel_unshuffle")(lambda _, x, block: on_images(g.space_to_depth, x, block))


def on_images(move: Any, x: g.Tensor, block: int) -> g.Tensor:
    y = move(g.reshape(x, (g.product(x.shape[:-3]), *x.shape[-3:])), block, False)
    return g.reshape(y, (*x.shape[:-3], *y.shape[1:]))


@register("squeeze", "prims::squeeze")
def squeeze(_: Op, x: g.Tensor, dims: Any = None) -> g.Tensor:
    return g.squeeze(x, *g.find_unit_axes(x, [] if dims == [] else get_dims(dims, x)))


@register("expand")
def expand(_: Op, x: g.Tensor, shape: Sizes, _implicit: bool) -> g.Tensor:
    return g.broadcast(x, [1 if size == -1 else size for size in shape])


@register("prims::broadcast_in_dim")
def broadcast_in_dim(_: Op, x: g.Tensor, shape: Sizes, kept: Sequence[int]) -> g.Tensor:
    return g.broadcast(g.unsqueeze(x, *(a for a in range(len(shape)) if a not in kept)), shape)


@register("repeat")
def repeat(_: Op, x: g.Tensor, counts: Sizes) -> g.Tensor:
    return g.tile(g.unsqueeze(x, *range(len(counts) - x.rank)), counts)


@register("transpose.int")
def swap_axes(_: Op, x: g.Tensor, first: int, second: int) -> g.Tensor:
    first, second = get_dim(first, x), get_dim(second, x)
    return g.transpose(x, [{first: second, second: first}.get(a, a) for a in range(x.rank)])


@register("diff")
def diff(op: Op, x: g.Tensor, order: int, dim: int, before: Any, after: Any) -> g.Tensor:
    x = cat(op, [part for part in (before, x, after) if part], dim) if order else x
    for _ in range(order):
        pair = (g.slice_axis(x, get_dim(dim, x), *ends) for ends in ((1, None), (None, -1)))
        x = g.each(operator.xor if x.dtype == g.BOOL else operator.sub, *pair)
    return x


@register("slice.Tensor")
def slice_(_: Op, x: g.Tensor, dim: int, start: Any, stop: Any, step: int) -> g.Tensor:
    return g.slice_axis(x, get_dim(dim, x), start, stop, step)


@register("slice_scatter")
def slice_scatter(
    op: Op, x: g.Tensor, part: g.Tensor, dim: int, start: Any, stop: Any, step: int
) -> g.Tensor:
    dim = get_dim(dim, x)
    first, count = g.resolve_slice(x.shape[dim], start, stop, step)
    part = g.conform(op.convert(part), g.with_size(x.shape, dim, count))
    if part.shape == x.shape:
        return part
    starts, steps = g.with_size([0] * x.rank, dim, first), g.with_size([1] * x.rank, dim, step)
    return g.insert(x, part, starts, steps)


@register("select_scatter")
def select_scatter(op: Op, x: g.Tensor, part: g.Tensor, dim: int, position: g.Size) -> g.Tensor:
    dim = get_dim(dim, x)
    starts = g.with_size([0] * x.rank, dim, g.from_start(position, x.shape[dim]))
    part = g.conform(g.unsqueeze(op.convert(part), dim), g.with_size(x.shape, dim, 1))
    return g.insert(x, part, starts)


register("split_with_sizes")(lambda _, x, sizes, dim: g.split(x, get_dim(dim, x), sizes))


@register("cat", "prims::cat")
def cat(op: Op, parts: Sequence[g.Tensor], dim: int) -> g.Tensor:
    # An empty vector goes with anything.
    parts = [part for part in parts if part.shape != (0,)] or parts
    return g.concatenate(list(map(op.convert, parts)), dim if parts[0].shape != (0,) else 0)


def read_pads(x: g.Tensor, pads: Sizes) -> list[Sizes]:
    """PyTorch lists the last axis first."""
    pairs: list[Sizes] = [pads[index : index + 2] for index in range(0, len(pads), 2)]
    return [*[(0, 0)] * (x.rank - len(pairs)), *reversed(pairs)]


@register(*(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in "123"))
def pad_from_itself(op: Op, x: g.Tensor, pads: Sizes) -> g.Tensor:
    amounts, reflects = read_pads(x, pads), op.name.startswith("reflection")
    for size, pair in zip(x.shape, amounts, strict=True):
        for amount in filter(None, pair) if reflects else ():
            g.get_constraints().require_at_most(amount + 1, size)
    return g.pad_from_itself(x, amounts, "reflect" if reflects else "edge")


@register("tril", "triu")
def triangle(op: Op, x: g.Tensor, offset: g.Size) -> g.Tensor:
    return g.keep_triangle(x, g.constant(offset, g.I64), op.name == "triu")


@register("roll")
def roll(op: Op, x: g.Tensor, shifts: Sizes, dims: Sequence[int]) -> g.Tensor:
    if not dims:
        return g.reshape(roll(op, g.reshape(x, [g.product(x.shape)]), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        moved = g.normalize(shift - size * g.divide(shift, size)) if size != 0 else 0
        x = g.concatenate(g.split(x, get_dim(dim, x), [size - moved, moved])[::-1], dim)
    return x


@register("unfold")
def unfold(_: Op, x: g.Tensor, dim: int, size: int, step: int) -> g.Tensor:
    dim, vector = get_dim(dim, x), as_vector(x)
    g.get_constraints().require_at_most(size, vector.shape[dim])
    count = g.divide(vector.shape[dim] - size, step) + 1
    positions = g.generate((count, size), lambda index: index[0] * step + index[1])
    y = g.move_axis(g.take(vector, positions, dim), dim + 1, -1)
    return y if x.rank else g.reshape(y, [size])


@register("diagonal")
def diagonal(_: Op, x: g.Tensor, offset: int, first: int, second: int) -> g.Tensor:
    first, second, facts = get_dim(first, x), get_dim(second, x), g.get_constraints()
    starts = {first: max(-offset, 0), second: max(offset, 0)}
    count = facts.least(*(x.shape[axis] - start for axis, start in starts.items()))
    others = [axis for axis in range(x.rank) if axis not in starts]

    def pick(index: list[g.Scalar]) -> g.Scalar:
        places = dict(zip(others, index, strict=False))
        places |= {axis: index[-1] + start for axis, start in starts.items()}
        return g.read(x, *map(places.__getitem__, range(x.rank)))

    return g.generate([*(x.shape[axis] for axis in others), count - facts.least(count, 0)], pick)


@register("as_strided")
def as_strided(op: Op, x: g.Tensor, shape: Sizes, strides: Sizes, offset: Any) -> g.Tensor:
    """It reads the memory of `x`, so that has to hold all of `x` and nothing else."""
    example = op.get_example(0)
    order = list(example.dim_order())
    if example.storage_offset() != 0 or not example.permute(order).is_contiguous():
        raise Error("its input has to be dense, and to start at its storage")
    memory = g.reshape(g.transpose(x, order), [g.product(x.shape)])

    def pick(index: list[g.Scalar]) -> g.Scalar:
        return g.read(
            memory, functools.reduce(operator.add, map(operator.mul, index, strides), offset or 0)
        )

    return g.generate(shape, pick)
