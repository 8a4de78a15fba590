"""The casts of quantization-aware training and of PT2E."""

import re
from typing import Any

import numpy as np
import torch

from ..._error import Error
from .. import graph as g
from .op import Op, get_name, register

CODE_TYPES = [np.dtype(name) for name in ("uint8", "int8", "uint16", "int16")]
PER_TENSOR = torch.ops.aten.fake_quantize_per_tensor_affine.default
KEEP_GRID = re.compile(
    r"\w*pool\dd|\w*upsample\w*|relu|hardtanh|mean|clone|view|permute|(un)?squeeze|slice|select"
)


def read_params(x: g.Tensor, scale: Any, zero: Any, axis: int, limits: Any, dtype: g.DType) -> Any:
    """None if they are computed at run time."""
    arrays: list[Any] = [
        value.known if isinstance(value, g.Tensor) else value for value in (scale, zero or 0)
    ]
    if any(array is None for array in arrays):
        return None
    return g.make_params(arrays[0], np.rint(arrays[1]), dtype, axis, x.rank, limits)


def align(x: g.Tensor, value: Any, axis: int) -> g.Tensor:
    tensor = value if isinstance(value, g.Tensor) else g.constant(value or 0)
    return g.align(g.cast(tensor, g.F32), axis, x.rank)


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
    return round_to_grid(x, scale, zero, low, high, axis)


def round_to_grid(
    x: g.Tensor, scale: Any, zero: Any, low: int, high: int, axis: int = 0
) -> g.Tensor:
    for dtype in CODE_TYPES:
        first, last = g.get_limits(dtype)
        if (
            first <= low
            and high <= last
            and (params := read_params(x, scale, zero, axis, (low, high), dtype))
        ):
            return g.fake_quantize(x, params)
    raise Error("its parameters have to be constants, for codes of at most 16 bits")


def get_name_of(node: Any) -> str:
    return get_name(node.target) if hasattr(node.target, "_schema") else ""


def restore_grid(op: Op, x: g.Tensor) -> g.Tensor:
    """Rounds the input of a layer that was trained for quantization, as `convert` would.

    Training puts no quantizer after the operators that keep their input's parameters.
    """
    node, weights = op.node.args[:2]
    while KEEP_GRID.fullmatch(get_name_of(node)):
        node = node.args[0]
    is_trained = get_name_of(weights).startswith("fake_quantize")
    if not is_trained or node is op.node.args[0] or node.target != PER_TENSOR:
        return x
    return round_to_grid(x, *node.args[1:])


def multiply_by_weights(op: Op, x: g.Tensor, w: g.Tensor, bias: g.Tensor | None) -> g.Tensor:
    """A linear layer. The casts take no parameters that were chosen at run time, so with those, it
    multiplies the codes itself."""
    maker = op.node.args[0]
    if not (w.codes and w.rank == 2 and str(maker.target).endswith("dequantize_per_tensor.tensor")):
        return g.linear(restore_grid(op, x), w, bias)
    codes, scale, zero = map(op.read, maker.args[:3])
    weights, params = w.codes
    if codes.dtype.itemsize > 1 or weights.itemsize > 1 or params.scale.shape[1:] not in ((), (1,)):
        return g.linear(x, w, bias)
    zeros = zero, g.constant(params.zero_point.ravel())
    sums = g.multiply_codes(codes, g.constant(weights.T), zeros)
    scales = align(sums, scale, 0), g.constant(params.scale.ravel())
    return g.add_bias(
        g.each(lambda a, b, c: a.to(g.F32) * (b * c), sums, *scales), bias, x.rank - 1
    )
