"""QuantizeLinear and DequantizeLinear for all types and blocks, and MatMulNBits."""

import operator

import numpy as np

from ..._error import Error
from ...execution.arrays import Array
from .. import graph as g
from .layers import add_to_rows
from .node import Codes, Node, Value, get_any_dtype, get_dtype, wrap
from .quantized import quantized, to_codes, to_real


def spread(node: Node, x: g.Tensor, values: g.Tensor) -> g.Tensor:
    """Gives scales or zero points a shape that broadcasts to that of `x`."""
    size = node.attribute("block_size", 0)
    if not size or g.product(values.shape) == 1:
        if values.rank > 1 and g.product(values.shape) != 1:
            raise Error("it has scales for blocks, but no block_size")
        return g.align(values, node.attribute("axis", 1), x.rank)
    axis = node.axis(x.rank, 1)
    shape = [(n + size - 1) // size if own == axis else n for own, n in enumerate(x.shape)]
    values = g.conform(values, shape)

    def pick(index: list[g.Scalar]) -> g.Scalar:
        return g.read(values, *index[:axis], index[axis] / size, *index[axis + 1 :])

    return g.generate(x.shape, pick)


def read_parameters(node: Node, dtype: g.DType) -> tuple[g.Tensor, g.Tensor]:
    """The scales, and the zero points. Those of floats are floats."""
    zero = node.codes(2)
    if zero and zero.dtype != dtype:
        raise Error(f"its codes are {dtype}, but its zero point is {zero.dtype}")
    if g.is_small_float(dtype):
        return node[1], g.widen_floats(zero.data, dtype) if zero else g.constant(0, g.F32)
    held = g.get_byte_type(dtype) if g.is_narrow(dtype) else dtype
    return node[1], zero.data if zero else g.constant(0, held)


@quantized("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(node: Node) -> Value:
    node.choice("precision", {0: None, 1: None}, 0)
    given, code = node.codes(2), node.attribute("output_dtype", 0)
    dtype = given.dtype if given else get_any_dtype(code) if code else g.U8
    x, (factor, zero) = node[0], read_parameters(node, dtype)
    if g.is_small_float(dtype):
        node.choice("saturate", {1: None}, 1)
        operands = x, spread(node, x, factor), spread(node, x, zero)
        bits = g.each(lambda a, s, z: g.round_to_float(a.to(g.F32) / s + z, dtype), *operands)
        return Codes(bits, dtype)
    node.disregard("saturate")
    if node.attribute("block_size", 0) or factor.rank > 1:
        x = g.each(lambda a, s: a.to(g.F32) / s, x, spread(node, x, factor))
        factor, zero = g.constant(1, g.F32), spread(node, x, zero)
    limits = g.get_code_limits(dtype) if g.is_narrow(dtype) else None
    return wrap(to_codes(x, factor, zero, node.attribute("axis", 1), limits), dtype)


def decode_matrix(node: Node, codes: Codes, factor: g.Tensor, zero: g.Tensor) -> g.Tensor | None:
    """Keeps constant weights in their groups. None for others, and for what has listed scales."""
    known, scales, zeros = codes.data.known, factor.known, zero.known
    element, size = g.FLOAT_ELEMENTS.get(codes.dtype.name), node.attribute("block_size", 0)
    if known is None or scales is None or zeros is None or known.ndim != 2 or not known.size:
        return None
    if zeros.any() if g.is_small_float(codes.dtype) else not size or known.itemsize > 1:
        return None
    if g.is_small_float(codes.dtype) and not element:
        return None
    # The groups go down the columns.
    axis = node.axis(2, 1) if size or scales.size > 1 else 1
    if is_transposed := axis == bool(size):
        known, scales, zeros = known.T, scales.T, zeros.T
    size = size or len(known)
    shape = -(-len(known) // size), known.shape[1]
    scales, points = np.broadcast_to(scales, shape), None
    if not element:
        low, high = g.get_code_limits(codes.dtype)
        element = f"{'i' if low and not zeros.any() else 'u'}{(high - low).bit_length()}"
        if element[0] == "u":
            known = (known.astype(np.int16) - low).astype(g.U8)
            points = np.broadcast_to(zeros.astype(np.int16) - low, shape)
    weights = g.decode_groups(known, element, scales, points, size)
    return g.transpose(weights, (1, 0)) if is_transposed else weights


def dequantize(node: Node, codes: Codes) -> g.Tensor:
    x, (factor, zero) = codes.data, read_parameters(node, codes.dtype)
    if weights := decode_matrix(node, codes, factor, zero):
        return weights
    if g.is_small_float(codes.dtype):
        operands = g.widen_floats(x, codes.dtype), spread(node, x, factor), spread(node, x, zero)
        return g.each(lambda a, s, z: (a - z) * s, *operands)
    if node.attribute("block_size", 0) or factor.rank > 1:
        steps = g.each(lambda a, z: (a.to(g.I32) - z.to(g.I32)).to(g.F32), x, spread(node, x, zero))
        return g.each(operator.mul, steps, spread(node, x, factor))
    limits = g.get_code_limits(codes.dtype) if g.is_narrow(codes.dtype) else None
    return to_real(x, factor, zero, node.attribute("axis", 1), limits)


@quantized("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(node: Node) -> g.Tensor:
    if not (codes := node.codes(0)):
        raise Error("it lacks input 0")
    y, code = dequantize(node, codes), node.attribute("output_dtype", 0)
    return g.cast(y, g.widen(get_dtype(code))) if code else y


def unpack(packed: Array, rows: int, bits: int, count: int) -> Array:
    """The first `count` codes of each row, low bits first, as a column."""
    shifts = np.arange(0, 8, bits, dtype=g.U8)
    codes: Array = packed.reshape(rows, -1, 1) >> shifts & (1 << bits) - 1
    return codes.reshape(rows, -1)[:, :count].T


@quantized("com.microsoft.MatMulNBits")
def matmul_in_groups(node: Node) -> g.Tensor:
    depth, columns, size = (node.attribute(name) for name in ("K", "N", "block_size"))
    bits = node.choice("bits", {2: 2, 4: 4, 8: 8}, 4)
    groups = -(-depth // size)
    zero_points = np.full((groups, columns), 1 << bits - 1, g.U8)
    if zero := node.get(3):
        if zero.dtype != g.U8:
            raise Error("zero points that are floats are unsupported")
        zero_points = unpack(node.constant(3), columns, bits, groups)
    codes = unpack(node.constant(1), columns, bits, depth)
    scales = node.constant(2).reshape(columns, groups).T
    weights = g.decode_groups(codes, f"u{bits}", scales, zero_points, size)

    x = g.conform(node[0], [*node[0].shape[:-1], depth])
    # The highest level lets a runtime round the input to int8.
    if node.attribute("accuracy_level", 0) == 4:
        x = g.round_in_groups(x, size)
    return add_to_rows(g.matmul(x, weights), node.get(5))
