"""Integers of fewer than 8 bits and small floats, which are held a byte each."""

import math
import re

import ml_dtypes
import numpy as np

from ..._error import Error
from ...execution.arrays import Array
from .builder import Tensor, get_builder
from .functions import absolute, maximum, minimum
from .loops import constant, each
from .scalars import Scalar, apply, read, reinterpret, where
from .types import F32, I32, DType

U8 = np.dtype("uint8")
#: The floats that encodings have, and that values can be rounded to.
FLOAT_ELEMENTS = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2", "float4_e2m1fn": "e2m1"}


def is_narrow(dtype: DType) -> bool:
    return bool(re.fullmatch(r"u?int[24]|float[48]_\w+", dtype.name))


def is_small_float(dtype: DType) -> bool:
    return is_narrow(dtype) and dtype.name.startswith("float")


def get_byte_type(dtype: DType) -> DType:
    return np.dtype("int8") if dtype.name.startswith("int") else U8


def get_code_limits(dtype: DType) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def to_bytes(array: Array) -> Array:
    """Other types stay as they are."""
    if is_small_float(array.dtype):
        return array.view(U8)
    return array.astype(get_byte_type(array.dtype)) if is_narrow(array.dtype) else array


def widen_floats(bits: Tensor, dtype: DType) -> Tensor:
    mask = (1 << ml_dtypes.finfo(dtype).bits) - 1  # type: ignore[no-untyped-call]
    values = (np.arange(256, dtype=U8) & mask).view(dtype).astype(F32)
    if bits.known is not None:
        return constant(values[bits.known])
    table = constant(values)
    return each(lambda code: read(table, code.to(I32)), bits)


def round_to_float(x: Scalar, dtype: DType) -> Scalar:
    """Gives the bits. Ties go to even, and large values saturate."""
    if dtype.name not in FLOAT_ELEMENTS:
        raise Error(f"rounding to the type {dtype.name} is unsupported")
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    size = minimum(absolute(x), float(limits.max))
    smallest = float(limits.smallest_normal)
    power = maximum(reinterpret(reinterpret(size, I32) & 0x7F800000, F32), smallest)
    # Codes count steps, whose size doubles with each exponent.
    doublings = reinterpret(power / smallest, I32).to(F32) / 2**23 - 127
    steps = apply("round", size / power / float(limits.eps)) + doublings / float(limits.eps)
    code = steps + where(reinterpret(x, I32) < 0, size * 0 + 2 ** (limits.bits - 1), 0)
    nan = int(np.array(math.nan, dtype).view(U8))
    return where(x.equals(x), code, nan).to(I32).to(U8)


def decode_groups(
    codes: Array, element: str, scales: Array, zero_points: Array | None, size: int
) -> Tensor:
    """Weights whose columns are cut into groups of `size`.

    Only unsigned ones have zero points. Scales of int16 are the bits of bf16.
    """
    kind = "bf16" if scales.dtype == np.int16 else "f32"
    operands = [constant(codes), constant(scales)]
    operands += [] if zero_points is None else [constant(zero_points, U8)]
    names, types = get_builder().list_operands(operands).split(" : ")
    encoding = f"<{element}, axes = [0, 1], block = [{size}, 1], scale = {kind}>"
    return get_builder().emit(f"quantopt.decode {names} {encoding} : {types} to", codes.shape, F32)


def round_in_groups(x: Tensor, size: int, largest: int = 127) -> Tensor:
    """Rounds to int8, with a scale for each `size` elements of the last axis, which is static."""
    builder, block = get_builder(), [1] * (x.rank - 1) + [size] * (size < x.shape[-1])
    blocks = f"axes = {list(range(len(block)))}, block = {block}, " if block else ""
    encoding = f"<i8 in [-{largest}, {largest}], {blocks}scale = f32>"
    codes = Tensor(x.shape, U8, builder.make_name())
    scales = Tensor((*x.shape[:-1], -(-x.shape[-1] // size)), F32, builder.make_name())
    names, types = builder.list_operands([codes, scales]).split(" : ")
    builder.lines.append(
        f"{names} = quantopt.encode {builder.use(x)} {encoding} : {x.type} to {types}"
    )
    return builder.emit(f"quantopt.decode {names} {encoding} : {types} to", x.shape, F32)
