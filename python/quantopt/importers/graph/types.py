"""How MLIR spells element types, numbers and strings."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..._error import Error
from ...execution.arrays import get_bfloat16
from .sizes import Size, is_static

DType: TypeAlias = np.dtype[Any]

BOOL, I32, I64, F32, F64 = map(np.dtype, ("bool", "int32", "int64", "float32", "float64"))
BFLOAT16 = get_bfloat16()
HALVES = (np.dtype("float16"), BFLOAT16)


def is_float(dtype: DType) -> bool:
    return dtype in (F32, F64, *HALVES)


def widen(dtype: Any) -> DType:
    """The type that `dtype` is computed in. It refuses those that there is no arithmetic for."""
    given: DType = np.dtype(dtype)
    if given.kind not in "biu" and not is_float(given):
        raise Error(f"the type {'string' if given.kind in 'OSU' else given.name} is unsupported")
    return F32 if given in HALVES else given


def get_limits(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value."""
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


def spell_element(dtype: DType) -> str:
    if dtype in (BOOL, BFLOAT16):
        return "i1" if dtype == BOOL else "bf16"
    return f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def spell_tensor(shape: Sequence[Size], dtype: DType) -> str:
    sizes = "".join(f"{size if is_static(size) else '?'}x" for size in shape)
    return f"tensor<{sizes}{spell_element(dtype)}>"


def spell_number(value: Any, dtype: DType) -> str:
    number = np.asarray(value, dtype).reshape(())
    if dtype == BOOL:
        return "true" if number else "false"
    if is_float(dtype):
        return f"0x{int(number.view(f'u{dtype.itemsize}')):X} : {spell_element(dtype)}"
    return f"{int(number.view(f'i{dtype.itemsize}'))} : {spell_element(dtype)}"


def quote(text: str) -> str:
    """An MLIR string that holds any text."""
    data = text.encode(errors="replace").replace(b"\0", b"")
    return '"' + "".join(ESCAPES[byte] for byte in data) + '"'


ESCAPES = [chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:02X}" for b in range(256)]
