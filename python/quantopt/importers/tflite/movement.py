"""Operators that make tensors, or move their elements."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .. import graph as g
from .operator import Operator, register
from .variable import to_list

#: The operators whose kernels only copy codes, and the input that they copy from.
COPIES = {
    "SPLIT": 1,
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "BROADCAST_TO", "DEPTH_TO_SPACE", "EXPAND_DIMS"), 0),
    **dict.fromkeys(("GATHER", "GATHER_ND", "MAX_POOL_2D", "MIRROR_PAD", "RESHAPE"), 0),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "REVERSE_V2", "SLICE"), 0),
    **dict.fromkeys(("SPACE_TO_DEPTH", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE"), 0),
    **dict.fromkeys(("AVERAGE_POOL_2D", "TRANSPOSE", "UNPACK"), 0),
}

register("SHAPE")(lambda op: g.constant(np.array(op.stored(0).shape, object), op.outputs[0].dtype))
register("FILL")(lambda op: g.broadcast(op[1], op.sizes(0)))
register("ZEROS_LIKE")(lambda op: g.full(op[0].shape, 0, op[0].dtype))
register("BROADCAST_TO")(lambda op: g.broadcast(op[0], op.sizes(1)))
register("TILE")(lambda op: g.tile(op[0], op.sizes(1)))
register("EXPAND_DIMS")(lambda op: g.unsqueeze(op[0], op.number(1)))
register("TRANSPOSE")(lambda op: g.transpose(op[0], op.numbers(1)))
register("REVERSE_V2")(lambda op: g.flip(op[0], g.get_axes(op.numbers(1), op.stored(0).rank)))
register("CONCATENATION")(lambda op: op.activate(g.concatenate(list(op), op.option("axis"))))
register("PACK")(lambda op: g.stack(list(op), op.option("axis")))
register("GATHER_ND")(lambda op: g.gather(op[0], g.split_index(op[1])))
register("EMBEDDING_LOOKUP")(lambda op: g.take(op[1], op[0], 0))


@register("RANGE")
def make_range(op: Operator) -> g.Tensor:
    start, limit, step = (op.known(index).item() for index in range(3))
    return g.arange(start, g.count_range(start, limit, step), step, op[0].dtype)


@register("RESHAPE")
def reshape(op: Operator) -> g.Tensor:
    """The operand gives the shape if it is a vector. In old files, [0] is that of a scalar."""
    shape = op.get(1)
    if shape and shape.rank == 1:
        return g.reshape(op[0], op.sizes(1))
    sizes = to_list(op.option("newShape", None))
    return g.reshape(op[0], [] if sizes == [0] else sizes)


@register("SQUEEZE")
def squeeze(op: Operator) -> g.Tensor:
    x = op[0]
    return g.squeeze(
        x, *to_list(op.option("squeezeDims", None)) or g.find_unit_axes(x, range(x.rank))
    )


@register("PAD", "PADV2")
def pad(op: Operator) -> g.Tensor:
    x, value = op[0], op.get(2) or g.constant(0, op[0].dtype)
    if value.codes:
        codes, params = value.codes
        value = g.constant((codes - params.zero_point) * params.scale, g.F32)
    return g.pad_with(x, op.pairs(1), value)


@register("MIRROR_PAD")
def mirror_pad(op: Operator) -> g.Tensor:
    mode = "reflect" if op.option("mode") == schema.MirrorPadMode.REFLECT else "symmetric"
    return g.pad_from_itself(op[0], op.pairs(1), mode)


@register("SLICE")
def slice_(op: Operator) -> g.Tensor:
    x, starts = op[0], op.sizes(1)
    triples = zip(x.shape, starts, op.sizes(2), strict=True)
    return g.extract(
        x, starts, [whole - start if size == -1 else size for whole, start, size in triples]
    )


@register("STRIDED_SLICE")
def strided_slice(op: Operator) -> g.Tensor:
    x, axis = op[0], 0
    entries = list(zip(op.sizes(1), op.sizes(2), op.numbers(3), strict=True))

    def has(mask: str, entry: int) -> bool:
        return bool(op.option(f"{mask}Mask") >> entry & 1)

    for entry, (start, stop, step) in enumerate(entries):
        if has("ellipsis", entry):
            axis = x.rank - sum(not has("newAxis", e) for e in range(entry + 1, len(entries)))
        elif has("newAxis", entry):
            x, axis = g.unsqueeze(x, axis), axis + 1
        elif has("shrinkAxis", entry):
            x = g.select(x, axis, (0 if step > 0 else -1) if has("begin", entry) else start)
        else:
            first = None if has("begin", entry) else start
            if op.option("offset") and not has("end", entry):
                stop += g.from_start(first or 0, x.shape[axis])
            x = g.slice_axis(x, axis, first, None if has("end", entry) else stop, step)
            axis += 1
    return x


@register("DYNAMIC_UPDATE_SLICE")
def update_slice(op: Operator) -> g.Tensor:
    """A start moves back as far as it takes for the part to fit."""
    x, part, starts = op[0], op[1], g.cast(op[2], g.I64)
    rooms = [g.normalize(whole - size) for whole, size in zip(x.shape, part.shape, strict=True)]
    places = [
        room and g.get_builder().name_size(g.to_index(g.clamp(g.read(starts, axis), 0, room)), room)
        for axis, room in enumerate(rooms)
    ]
    return g.insert(x, part, places)


@register("SPLIT")
def split(op: Operator) -> list[g.Tensor]:
    x, count = op[1], len(op.outputs)
    axis = g.get_axis(op.number(0), x.rank)
    return g.split(x, axis, [g.divide(x.shape[axis], count)] * count)


@register("SPLIT_V")
def split_unevenly(op: Operator) -> list[g.Tensor]:
    x, sizes = op[0], op.sizes(1)
    axis = g.get_axis(op.number(2), x.rank)
    return g.split(x, axis, [x.shape[axis] - sum(sizes) - 1 if n == -1 else n for n in sizes])


@register("UNPACK")
def unpack(op: Operator) -> list[g.Tensor]:
    axis = g.get_axis(op.option("axis"), op.stored(0).rank)
    return [g.squeeze(part, axis) for part in g.split(op[0], axis, [1] * len(op.outputs))]


@register("GATHER")
def gather(op: Operator) -> g.Tensor:
    x, indices, batch_rank = op[0], op.stored(1), op.option("batchDims")
    batch_rank += indices.rank * (batch_rank < 0)
    indices = g.conform(indices, (*x.shape[:batch_rank], *indices.shape[batch_rank:]))
    return g.take(x, indices, g.get_axis(op.option("axis"), x.rank), batch_rank)


@register("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def move_depth(op: Operator) -> g.Tensor:
    x, block = op[0], op.option("blockSize")
    n, height, width, channels = x.shape
    if op.kind == "DEPTH_TO_SPACE":
        x = g.reshape(x, (n, height, width, block, block, g.divide(channels, block * block)))
        shape = (n, height * block, width * block, x.shape[5])
    else:
        x = g.reshape(
            x, (n, g.divide(height, block), block, g.divide(width, block), block, channels)
        )
        shape = (n, x.shape[1], x.shape[3], channels * block * block)
    return g.reshape(g.transpose(x, (0, 1, 3, 2, 4, 5)), shape)


@register("SPACE_TO_BATCH_ND")
def space_to_batch(op: Operator) -> g.Tensor:
    x, blocks = g.pad(op[0], [(0, 0), *op.pairs(2), (0, 0)]), op.numbers(1)
    counts = [g.divide(size, block) for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    batch, channels = x.shape[0], x.shape[-1]
    tiles = [size for pair in zip(counts, blocks, strict=True) for size in pair]
    last = len(tiles) + 1
    order = [*range(2, last, 2), 0, *range(1, last, 2), last]
    x = g.transpose(g.reshape(x, (batch, *tiles, channels)), order)
    return g.reshape(x, (batch * g.product(blocks), *counts, channels))


@register("BATCH_TO_SPACE_ND")
def batch_to_space(op: Operator) -> g.Tensor:
    x, blocks = op[0], op.numbers(1)
    batch, count = g.divide(x.shape[0], g.product(blocks)), len(blocks)
    sizes = [size * block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    pairs = [axis for dim in range(count) for axis in (count + 1 + dim, dim)]
    y = g.transpose(g.reshape(x, (*blocks, batch, *x.shape[1:])), [count, *pairs, 2 * count + 1])
    crops = [(-low, -high) for low, high in op.pairs(2)]
    return g.pad(g.reshape(y, (batch, *sizes, x.shape[-1])), [(0, 0), *crops, (0, 0)])
