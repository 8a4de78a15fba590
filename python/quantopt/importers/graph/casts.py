"""Casts between types, and between real values and codes."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from ..._error import Error
from ...execution.arrays import Array
from .builder import Params, Tensor, get_builder
from .functions import absolute, maximum
from .loops import conform, constant, each
from .scalars import Scalar, apply, reinterpret, where
from .types import F32, HALVES, I32, DType, get_limits, widen

F32_EXPONENT_MASK = 0x7F800000


def round_to(x: Scalar, half: DType) -> Scalar:
    """By arithmetic, as the passes widen all halves, and so would drop a pair of casts."""
    limits = ml_dtypes.finfo(half)  # type: ignore[no-untyped-call]
    power = reinterpret(reinterpret(x, I32) & F32_EXPONENT_MASK, F32)
    step = maximum(power, float(limits.smallest_normal)) * float(limits.eps)
    rounded = apply("round", x / step) * step
    return where(absolute(rounded) <= float(limits.max), rounded, x * math.inf)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """A cast to f16 or bf16 rounds to it, but the result is held in f32."""
    wide = widen(dtype)
    if np.dtype(dtype) in HALVES and not x.codes:
        return each(lambda a: round_to(a.to(F32), np.dtype(dtype)), x)
    return x if x.dtype == wide else each(lambda a: a.to(wide), x)


def from_port(x: Tensor) -> Tensor:
    """An input of the function, in the type that it is computed in."""
    return cast(x, widen(x.dtype))


def to_port(x: Tensor, dtype: Any) -> Tensor:
    """A result of the function, in the type that the source declares."""
    if np.dtype(dtype) not in HALVES:
        return x
    return each(lambda a: a.to(np.dtype(dtype)), Tensor(x.shape, x.dtype, get_builder().use(x)))


def make_params(
    scale: Any, zero_point: Any, dtype: Any, axis: int, rank: int, limits: Any = None
) -> Params:
    """`scale` and `zero_point` are each one number, or a vector that runs along `axis`."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        raise Error(f"codes of the type {dtype.name} are unsupported")
    arrays: list[Array] = [np.asarray(scale, np.float32), np.asarray(zero_point, np.int64)]
    if not (np.isfinite(arrays[0]) & (arrays[0] > 0)).all():
        raise Error("its scales have to be finite and positive")
    if any(array.size not in (1, *array.shape) for array in arrays):
        raise Error("scales for blocks are unsupported")
    if any(array.size != 1 for array in arrays) and not -rank <= axis < rank:
        raise Error(f"there is no axis {axis} in a tensor of rank {rank}")
    shape = [-1 if own == axis % max(rank, 1) else 1 for own in range(rank)]
    scale, zero_point = (array.reshape(shape if array.size != 1 else ()) for array in arrays)
    is_narrow = limits is not None and tuple(limits) != get_limits(dtype)
    return Params(scale, zero_point, dtype, (int(limits[0]), int(limits[1])) if is_narrow else None)


def fit_params(x: Tensor, params: Params) -> Tensor:
    """Requires an element along each axis for each scale that runs along it."""
    counts = np.broadcast_shapes(params.scale.shape, params.zero_point.shape) or (1,) * x.rank
    return conform(x, [size if n == 1 else n for size, n in zip(x.shape, counts, strict=True)])


def quantize(x: Tensor, params: Params, rounding: str = "half_even") -> Tensor:
    builder, x = get_builder(), fit_params(cast(x, F32), params)
    if x.known is not None and x.known.dtype != object and rounding == "half_even":
        with np.errstate(all="ignore"):
            steps = np.asarray(x.known, F32) / params.scale
            codes = np.rint(np.nan_to_num(steps)) + params.zero_point
        return constant(codes.clip(*params.limits or get_limits(params.dtype)), params.dtype)
    text = f"quantopt.quantize {rounding} {builder.use(x)} {params} : {x.type} to"
    return builder.emit(text, x.shape, params.dtype)


def dequantize(codes: Tensor, params: Params) -> Tensor:
    builder, codes = get_builder(), fit_params(codes, params)
    if codes.dtype != params.dtype:
        raise Error(f"its codes are {codes.dtype}, but its zero point is {params.dtype}")
    if codes.dtype.itemsize > 4 or (codes.dtype.itemsize == 4 and params.zero_point.any()):
        operands = constant(params.zero_point, codes.dtype), constant(params.scale)
        return each(lambda a, zero, scale: (a - zero).to(F32) * scale, codes, *operands)
    if codes.known is not None and codes.known.dtype != object:
        return Tensor(codes.shape, F32, codes=(codes.known, params))
    text = f"quantopt.dequantize {builder.use(codes)} {params} : {codes.type} to"
    return builder.emit(text, codes.shape, F32)


def fake_quantize(x: Tensor, params: Params) -> Tensor:
    return dequantize(quantize(x, params), params)
