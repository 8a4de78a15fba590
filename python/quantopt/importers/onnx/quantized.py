"""The operators that ONNX Runtime's quantizers write.

With constant parameters, each becomes its float form between QuantOpt's casts, which the passes
then turn into integer kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._error import Error
from .. import graph as g
from .elementwise import along_axis
from .fused import attend_to_self, embed_and_normalize
from .layers import add_to_rows, average_pool, convolve, read_transposes, read_windows, scale
from .node import Node, register
from .recurrent import run_lstm


def read_params(
    factor: g.Tensor, zero: g.Tensor, axis: int, rank: int, limits: Any = None
) -> g.Params | None:
    """None if the parameters are not constants that the casts take."""
    if factor.known is None or zero.known is None or max(factor.rank, zero.rank) > 1:
        return None
    if factor.known.dtype == object or not (np.isfinite(factor.known) & (factor.known > 0)).all():
        return None
    return g.make_params(factor.known, zero.known, zero.dtype, axis, rank, limits)


def to_real(
    codes: g.Tensor, factor: g.Tensor, zero: g.Tensor | None, axis: int = -1, limits: Any = None
) -> g.Tensor:
    zero = zero or g.constant(0, codes.dtype)
    if params := read_params(factor, zero, axis, codes.rank, limits):
        return g.dequantize(codes, params)
    operands = (g.align(tensor, axis, codes.rank) for tensor in (factor, zero))
    return g.each(lambda a, s, z: (a.to(g.I32) - z.to(g.I32)).to(g.F32) * s, codes, *operands)


def to_codes(
    x: g.Tensor, factor: g.Tensor, zero: g.Tensor, axis: int = -1, limits: Any = None
) -> g.Tensor:
    if zero.dtype.itemsize > 2:
        raise Error(f"codes of the type {zero.dtype} are unsupported")
    if params := read_params(factor, zero, axis, x.rank, limits):
        return g.quantize(x, params)

    def round_to_code(a: g.Scalar, s: g.Scalar, z: g.Scalar) -> g.Scalar:
        steps = g.apply("round", a.to(g.F32) / s.to(g.F32))
        steps = g.where(g.is_nan(steps), 0, steps)
        return g.clamp(steps + z.to(g.F32), *limits or g.get_limits(z.dtype)).to(z.dtype)

    return g.each(round_to_code, x, *(g.align(tensor, axis, x.rank) for tensor in (factor, zero)))


def quantized(*names: str) -> Callable[[Callable[[Node], Any]], None]:
    """As `register`, and it marks the model as quantized."""

    def add(function: Callable[[Node], Any]) -> None:
        def run(node: Node) -> Any:
            node.scope.source.precisions.add("quantized")
            return function(node)

        register(*names)(run)

    return add


def read_real(node: Node, index: int, axis: int = -1) -> g.Tensor:
    """An input that is followed by its scale and its zero point."""
    return to_real(node[index], node[index + 1], node.get(index + 2), axis)


def write_codes(node: Node, y: g.Tensor, index: int, like: int = 0) -> g.Tensor:
    """By the scale at `index`, and the zero point after it."""
    return to_codes(y, node[index], node.get(index + 1) or g.constant(0, node[like].dtype))


def quantize_dynamically(x: g.Tensor) -> tuple[g.Tensor, g.Tensor, g.Tensor]:
    low = g.reduce(x, range(x.rank), g.minimum, 0, keep=False)
    high = g.reduce(x, range(x.rank), g.maximum, 0, keep=False)
    factor = g.each(lambda a, b: g.where(a.equals(b), 1, (b - a) / 255), low, high)
    zero = to_codes(g.each(operator.neg, low), factor, g.constant(0, g.U8))
    return to_codes(x, factor, zero), factor, zero


quantized("DynamicQuantizeLinear")(lambda node: quantize_dynamically(node[0]))


def read_bias(node: Node, index: int, factors: tuple[g.Tensor, g.Tensor]) -> g.Tensor | None:
    """A bias is in the steps of the products."""
    bias, factor = node.get(index), g.each(operator.mul, *factors)
    if bias and g.product(factor.shape) != 1:
        bias = g.broadcast(bias, factor.shape)
    return bias and to_real(bias, factor, None)


@quantized("QLinearConv", "com.microsoft.QLinearConv")
def linear_conv(node: Node) -> g.Tensor:
    bias = read_bias(node, 8, (node[1], node[4]))
    return write_codes(node, convolve(node, read_real(node, 0), read_real(node, 3, 0), bias), 6)


@quantized("QLinearMatMul")
def linear_matmul(node: Node) -> g.Tensor:
    y = g.matmul(read_real(node, 0, -2), read_real(node, 3))
    return to_codes(y, node[6], node[7], -2)


@quantized("com.microsoft.QGemm")
def linear_gemm(node: Node) -> g.Tensor:
    transposes = read_transposes(node)
    y = g.matmul(read_real(node, 0), read_real(node, 3, 0 if transposes[1] else 1), transposes)
    y = scale(add_to_rows(y, read_bias(node, 6, (node[1], node[4]))), node.attribute("alpha", 1))
    return write_codes(node, y, 7) if node.get(7) else y


@quantized("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def linear_binary(node: Node) -> g.Tensor:
    function = operator.add if node.proto.op_type == "QLinearAdd" else operator.mul
    return write_codes(node, g.each(function, read_real(node, 0), read_real(node, 3)), 6)


@quantized("com.microsoft.QLinearWhere")
def linear_where(node: Node) -> g.Tensor:
    return write_codes(node, g.each(g.where, node[0], read_real(node, 1), read_real(node, 4)), 7, 1)


@quantized("com.microsoft.QLinearConcat")
def linear_concat(node: Node) -> g.Tensor:
    parts = [read_real(node, index) for index in range(2, len(node), 3)]
    return write_codes(node, g.concatenate(parts, node.attribute("axis")), 0, 2)


def pool_globally(node: Node, x: g.Tensor) -> g.Tensor:
    return g.mean(
        x, range(1, x.rank - 1) if node.attribute("channels_last", 0) else range(2, x.rank)
    )


UNARY: dict[str, Callable[[Node, g.Tensor], g.Tensor]] = {
    "QLinearAveragePool": average_pool,
    "QLinearGlobalAveragePool": pool_globally,
    "QLinearLeakyRelu": lambda node, x: g.each(
        lambda a: g.leaky_relu(a, node.attribute("alpha", 0.01)), x
    ),
    "QLinearReduceMean": lambda node, x: g.mean(
        x, node.attribute("axes", None) or range(x.rank), node.attribute("keepdims", 1)
    ),
    "QLinearSigmoid": lambda _, x: g.each(g.sigmoid, x),
    "QLinearSoftmax": lambda node, x: along_axis(
        g.softmax, x, node.attribute("axis", -1), node.attribute("opset")
    ),
}


@quantized(*(f"com.microsoft.{name}" for name in UNARY))
def linear_unary(node: Node) -> g.Tensor:
    return write_codes(node, UNARY[node.proto.op_type](node, read_real(node, 0)), 3)


@quantized("MatMulInteger")
def matmul_integer(node: Node) -> g.Tensor:
    return g.multiply_codes(node[0], node[1], (node.get(2), node.get(3)))


@quantized("ConvInteger")
def conv_integer(node: Node) -> g.Tensor:
    x, w = node[0], node[1]
    windows = read_windows(node, x.shape[2:], w.shape[2:])
    return g.convolve_codes(x, w, (node.get(2), node.get(3)), windows, node.attribute("group"))


def scale_sums(
    sums: g.Tensor, factors: tuple[g.Tensor, g.Tensor], bias: g.Tensor | None
) -> g.Tensor:
    y = g.each(lambda a, b, c: a.to(g.F32) * (b * c), sums, *factors)
    return add_to_rows(y, bias)


@quantized("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(node: Node) -> g.Tensor:
    sums = g.multiply_codes(node[0], node[1], (node.get(4), node.get(5)))
    return scale_sums(sums, (node[2], node[3]), node.get(6))


def multiply_dynamically(
    x: g.Tensor, w: g.Tensor, factor: g.Tensor, zero: Any, bias: Any
) -> g.Tensor:
    codes, own_factor, own_zero = quantize_dynamically(x)
    return scale_sums(g.multiply_codes(codes, w, (own_zero, zero)), (own_factor, factor), bias)


@quantized("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(node: Node) -> g.Tensor:
    return multiply_dynamically(node[0], node[1], node[2], node.get(3), node.get(4))


@quantized("com.microsoft.DynamicQuantizeLSTM")
def dynamic_lstm(node: Node) -> tuple[g.Tensor, ...]:
    """Its weights are [directions, inputs, gates], with scales for each direction."""

    def read_weights(index: int, first: int) -> Any:
        def multiply(number: int, x: g.Tensor, bias: g.Tensor | None) -> g.Tensor:
            w, factor, zero = (g.select(node[i], 0, number) for i in (index, first, first + 1))
            return multiply_dynamically(x, w, factor, zero, bias)

        return multiply

    return run_lstm(node, (read_weights(1, 8), read_weights(2, 10)))


@quantized("com.microsoft.QAttention")
def quantized_attention(node: Node) -> tuple[g.Tensor, ...]:
    sums = g.multiply_codes(node[0], node[1], (node.get(6), node.get(7)))
    projected = scale_sums(sums, (node[3], node[4]), node[2])
    return attend_to_self(node, projected, node.get(5), node.get(8), None)


@quantized("com.microsoft.QEmbedLayerNormalization")
def quantized_embedding(node: Node) -> tuple[g.Tensor, ...]:
    tables = [
        to_real(codes, node[index + 6], node.get(index + 11))
        if (codes := node.get(index))
        else None
        for index in range(2, 7)
    ]
    return embed_and_normalize(node, tables, None)
