"""The tensors of a TFLite file."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..._error import Error
from ...execution.arrays import Array
from .. import graph as g


def get_names(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int)}


TYPE_NAMES = get_names(schema.TensorType)
DTYPES = {
    name.upper(): np.dtype(name)
    for name in (
        *("bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64"),
        *("uint8", "uint16", "uint32"),
    )
}
#: The bits of the weights of which several share a byte, from its low end on.
PACKED_BITS = {"INT2": 2, "INT4": 4}


def to_list(vector: Any) -> list[Any]:
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else vector


def decode(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace").replace("\0", "")


def look_up(items: Any, index: int, what: str) -> Any:
    if not 0 <= index < len(items or ()):
        raise Error(f"there is no {what} {index}")
    return items[index]


@dataclass
class File:
    contents: bytes
    model: Any

    def read_buffer(self, index: int) -> Array:
        buffer = look_up(self.model.buffers, index, "buffer")
        # A large model keeps its data after the flatbuffer.
        if buffer.offset > 1:
            return np.frombuffer(self.contents, np.uint8, buffer.size, buffer.offset)
        return np.asarray(() if buffer.data is None else buffer.data, np.uint8)


def unpack(raw: Array, bits: int, count: int) -> Array:
    shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return np.asarray((raw[:, np.newaxis] << shifts).view(np.int8) >> (8 - bits)).ravel()[:count]


def densify(values: Array, shape: list[int], sparsity: Any) -> Array:
    """Each level of a tree lists all places along one axis, or for each parent only some."""
    places: list[Array] = []
    count = 1
    for level in sparsity.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            children, own = level.denseSize, np.arange(count * level.denseSize) % level.denseSize
        else:
            children = np.diff(np.int64(level.arraySegments.values))
            own = np.asarray(level.arrayIndices.values, np.int64)
        places, count = [*(np.repeat(place, children) for place in places), own], len(own)
    # The axes past the tensor's own lie within blocks.
    index: dict[int, Array] = {}
    for axis, level, own in zip(sparsity.traversalOrder, sparsity.dimMetadata, places, strict=True):
        axis = axis if axis < len(shape) else sparsity.blockMap[axis - len(shape)]
        index[axis] = index.get(axis, 0) * level.denseSize + own
    dense = np.zeros(shape, values.dtype)
    flat = np.ravel_multi_index([index[axis] for axis in range(len(shape))], shape)
    dense.reshape(-1)[flat] = values
    return dense


class Variable:
    """Of the shapes in a file, only those of its inputs and constants are to be trusted."""

    def __init__(self, file: File, graph: Any, index: int) -> None:
        self.record = record = look_up(graph.tensors, index, "tensor")
        self.name = decode(record.name) or f"tensor_{index}"
        kind, shape = TYPE_NAMES.get(record.type, "unknown"), to_list(record.shape)
        if kind not in (DTYPES if record.sparsity else DTYPES | PACKED_BITS):
            raise Error(f"tensor '{self.name}' is of the type {kind}")
        if min(shape, default=0) < 0:
            raise Error(f"tensor '{self.name}' has the shape {shape}")
        self.dtype = DTYPES.get(kind, np.dtype("int8"))
        self.params: g.Params | None = None
        #: As the file has them, which may be 0.
        self.scales = np.ones((), np.float32)
        #: As it is stored, once it is defined.
        self.value: g.Tensor | None = None

        raw, data = file.read_buffer(record.buffer), None
        if kind in PACKED_BITS:
            data = unpack(raw, PACKED_BITS[kind], math.prod(shape)).reshape(shape)
        elif record.sparsity:
            data = densify(raw.view(self.dtype), shape, record.sparsity)
        elif raw.size or (0 in shape and record.shapeSignature is None):
            data = raw.view(self.dtype).reshape(shape)
        quantization = record.quantization if self.dtype.kind in "iu" else None
        if quantization and isinstance(quantization.details, schema.BlockwiseQuantizationT):
            data = self.expand_blocks(file, graph, data)
        elif quantization and quantization.details:
            raise Error(f"the quantization of tensor '{self.name}' is unsupported")
        elif quantization and to_list(quantization.scale):
            data = self.read_params(len(shape), data)
        if data is not None:
            self.value = g.constant(data)

    def read_params(self, rank: int, data: Array | None) -> Array | None:
        record = self.record.quantization
        self.scales = np.asarray(record.scale, np.float32)
        if not self.scales.any() and (data is None or self.dtype.itemsize > 1):
            return data
        # Some converters give a bias the axis of its weights.
        axis, zeros = record.quantizedDimension if rank > 1 else 0, to_list(record.zeroPoint) or 0
        self.params = g.make_params(
            np.where(self.scales, self.scales, 1), zeros, self.dtype, axis, rank
        )
        if data is None or self.scales.all():
            return data
        # A scale of 0 makes a channel zero, whatever its codes.
        has_scale = self.scales.reshape(self.params.scale.shape) != 0
        return np.where(has_scale, data, self.params.zero_point).astype(self.dtype)

    def expand_blocks(self, file: File, graph: Any, codes: Array | None) -> Array:
        """Weights with a scale for each block of a row become floats."""
        details = self.record.quantization.details
        scales = Variable(file, graph, details.scales).value
        if codes is None or not scales or scales.known is None or details.zeroPoints >= 0:
            raise Error(f"the blocks of tensor '{self.name}' are unsupported")
        blocks = codes.reshape(-1, details.blockSize) * scales.known.reshape(-1, 1)
        self.dtype = g.F32
        return np.asarray(blocks).reshape(codes.shape)

    def get_input_shape(self) -> list[int | None]:
        sizes = to_list(self.record.shapeSignature) or to_list(self.record.shape)
        return [None if size < 0 else size for size in sizes]
