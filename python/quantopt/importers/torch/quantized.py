"""The casts of quantization-aware training and of PT2E."""

from typing import Any

import numpy as np

from ..._core import Error
from .. import graph as g
from .op import Op, register

CODE_TYPES = [np.dtype(name) for name in ("uint8", "int8", "uint16", "int16")]


def read_params(x: g.Tensor, scale: Any, zero: Any, axis: int, limits: Any, dtype: g.DType) -> Any:
    """None if they are computed at run time."""
    arrays = [value.known if isinstance(value, g.Tensor) else value for value in (scale, zero or 0)]
    if any(array is None for array in arrays):
        return None
    return g.make_params(arrays[0], np.rint(arrays[1]), dtype, axis, x.rank, limits)


def align(x: g.Tensor, value: Any, axis: int) -> g.Tensor:
    tensor = g.cast(value if isinstance(value, g.Tensor) else g.constant(value or 0), g.F32)
    if g.product(tensor.shape) == 1:
        return g.reshape(tensor, ())
    return g.along(tensor, g.get_axis(axis, x.rank), x.rank)


def split_options(op: Op, options: Any) -> tuple[int, tuple[int, int]]:
    """The axis, and the lowest and the highest code. A type may follow them."""
    axis, low, high = options[:3] if "per_channel" in op.name else (0, *options[:2])
    return axis, (low, high)


@register("quantized_decomposed::quantize_per_tensor", "quantized_decomposed::quantize_per_channel")
def quantize(op: Op, x: g.Tensor, scale: Any, zero: Any, *options: Any) -> g.Tensor:
    axis, limits = split_options(op, options)
    if op.dtype in CODE_TYPES and (params := read_params(x, scale, zero, axis, limits, op.dtype)):
        return g.quantize(x, params)

    def round_to_code(a: g.Scalar, step: g.Scalar, offset: g.Scalar) -> g.Scalar:
        return g.clamp((g.apply("round", a * (1 / step)) + offset).to(g.F64), *limits).to(op.dtype)

    return g.each(round_to_code, g.cast(x, g.F32), align(x, scale, axis), align(x, zero, axis))


@register(
    "quantized_decomposed::dequantize_per_tensor", "quantized_decomposed::dequantize_per_channel"
)
def dequantize(op: Op, codes: g.Tensor, scale: Any, zero: Any, *options: Any) -> g.Tensor:
    axis, limits = split_options(op, options)
    if params := read_params(codes, scale, zero, axis, limits, codes.dtype):
        return g.dequantize(codes, params)
    operands = align(codes, scale, axis), align(codes, zero, axis)
    return g.each(lambda a, step, offset: (a.to(g.F32) - offset) * step, codes, *operands)


@register("quantized_decomposed::choose_qparams.tensor")
def choose_params(_: Op, x: g.Tensor, first: int, last: int, least: float) -> list[g.Tensor]:
    low, high = (g.reduce(x, range(x.rank), f, 0, keep=False) for f in (g.minimum, g.maximum))
    scale = g.each(lambda a, b: g.maximum((b - a) / (last - first), least), low, high)
    zero = g.each(
        lambda a, step: g.clamp(first - g.apply("round", a / step), first, last), low, scale
    )
    return [g.reshape(scale, [1]), g.reshape(zero, [1])]


@register("fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine")
def fake_quantize(op: Op, x: g.Tensor, scale: Any, zero: Any, *options: Any) -> g.Tensor:
    axis, (low, high) = split_options(op, options)
    for dtype in CODE_TYPES:
        if g.get_limits(dtype)[0] <= low and high <= g.get_limits(dtype)[1]:
            if params := read_params(x, scale, zero, axis, (low, high), dtype):
                return g.fake_quantize(x, params)
    raise Error("its parameters have to be constants, for codes of at most 16 bits")
