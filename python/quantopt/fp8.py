"""Casts between floats and bytes that have a scale for each block."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._error import Error
from .execution.arrays import as_array
from .execution.function import Function
from .execution.jit import JitCode

__all__ = ["dequantize", "quantize"]

_FORMATS = ("e4m3", "e5m2", "int8")
_FLOAT_TYPES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}


def quantize(
    x: Any,
    block: Sequence[int] = (1, 128),
    *,
    format: str = "e4m3",
    column_major: bool = False,
    target: str = "host",
) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Returns the codes, and a float32 scale for each block of the last axes.

    The codes are uint8, or int8 for that `format`. With `column_major`, the scales of a matrix
    are transposed, and each column is padded to a multiple of 4.
    """
    x = as_array(x, "x")
    if x.dtype.name not in _FLOAT_TYPES:
        if x.dtype.kind not in "fiu":
            raise Error(f"expected real numbers, but got {x.dtype}")
        x = x.astype(np.float32)
    cast = _describe(x.ndim, block, format, column_major)
    codes, scales = _compile_quantize(cast, x.ndim, _FLOAT_TYPES[x.dtype.name], target)(x)
    return codes.view(np.int8 if format == "int8" else np.uint8), scales


def dequantize(
    codes: Any,
    scales: Any,
    block: Sequence[int] = (1, 128),
    *,
    format: str = "e4m3",
    column_major: bool = False,
    target: str = "host",
) -> NDArray[np.float32]:
    """Takes what `quantize` returns, and the same options."""
    codes, scales = as_array(codes, "codes"), as_array(scales, "scales")
    cast = _describe(codes.ndim, block, format, column_major)
    # The types of ml_dtypes say which format they hold.
    own_type = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}.get(format)
    if codes.dtype.name not in ("uint8", "int8", own_type):
        raise Error(f"expected {format} codes as bytes, but got {codes.dtype}")
    sizes = zip(codes.shape, _extend(block, codes.ndim), strict=True)
    shape = tuple(-(-size // extent) for size, extent in sizes)
    if column_major:
        shape = (shape[1], -(-shape[0] // 4) * 4)
    if scales.shape != shape or scales.dtype.kind != "f":
        raise Error(
            f"expected float scales of shape {shape}, but got {scales.dtype} {scales.shape}"
        )
    run = _compile_dequantize(cast, codes.ndim, target)
    result: NDArray[np.float32] = run(codes.view(np.int8), scales.astype(np.float32, copy=False))
    return result


def _extend(block: Sequence[int], rank: int) -> list[int]:
    """Leading axes are cut into single slices."""
    try:
        extents = list(map(operator.index, block))
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= rank or min(extents) < 1:
        raise Error(f"expected 1 to {rank} positive block sizes, but got {block!r}")
    return [1] * (rank - len(extents)) + extents


def _describe(rank: int, block: Sequence[int], format: str, column_major: bool) -> str:
    if format not in _FORMATS:
        raise Error(f"unknown format {format!r}; expected one of: {', '.join(_FORMATS)}")
    if column_major and rank != 2:
        raise Error(f"column-major scales need a matrix, but got {rank} axes")
    element = "i8 in [-127, 127]" if format == "int8" else format
    blocks = f"axes = {list(range(rank))}, block = {_extend(block, rank)}"
    return f"<{element}, {blocks}, scale = f32> {'column_major' if column_major else ''}"


def _tensors(rank: int, *elements: str) -> list[str]:
    return [f"tensor<{'?x' * rank}{element}>" for element in elements]


def _compile(text: str, target: str) -> Function:
    return Function(JitCode(_core.parse(text.encode()), "", target))


@functools.lru_cache(maxsize=32)
def _compile_quantize(cast: str, rank: int, element: str, target: str) -> Function:
    floats, codes, scales = _tensors(rank, element, "i8", "f32")
    text = f"""
        func.func @main(%x: {floats}) -> ({codes}, {scales}) {{
          %codes, %scales = quantopt.encode %x {cast} : {floats} to {codes}, {scales}
          return %codes, %scales : {codes}, {scales}
        }}"""
    return _compile(text, target)


@functools.lru_cache(maxsize=32)
def _compile_dequantize(cast: str, rank: int, target: str) -> Function:
    codes, floats = _tensors(rank, "i8", "f32")
    text = f"""
        func.func @main(%codes: {codes}, %scales: {floats}) -> {floats} {{
          %x = quantopt.decode %codes, %scales {cast} : {codes}, {floats} to {floats}
          return %x : {floats}
        }}"""
    return _compile(text, target)
