"""Between users' arrays and the memory that compiled code reads."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._error import Error

Array: TypeAlias = NDArray[Any]
#: Each is a name, an element type, a shape with negative dynamic sizes, a scale and a zero point.
Ports: TypeAlias = list[tuple[str, str, list[int], float, int]]


def get_bfloat16() -> np.dtype[Any]:
    # This import can take longer than all the rest of starting a chat.
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


@dataclass(frozen=True)
class Port:
    """An input or a result of a function. Dynamic sizes are `None`."""

    name: str
    element_type: str
    shape: tuple[int | None, ...]
    #: A code stands for `(code - zero_point) * scale`. Both are `None` for other data.
    scale: float | None = None
    zero_point: int | None = None

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of its arrays. NumPy has no bfloat16, so float32 stands in."""
        return np.dtype("float32" if self.element_type == "bfloat16" else self.element_type)

    @cached_property
    def memory_type(self) -> np.dtype[Any]:
        return get_bfloat16() if self.element_type == "bfloat16" else self.dtype

    def fits(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.shape) and all(
            wanted in (None, actual) for wanted, actual in zip(self.shape, shape, strict=True)
        )

    def __str__(self) -> str:
        return describe(self.dtype, self.shape)


def make_ports(described: Ports) -> tuple[Port, ...]:
    return tuple(
        Port(
            name,
            element_type,
            tuple(None if size < 0 else size for size in shape),
            scale or None,
            zero_point if scale else None,
        )
        for name, element_type, shape, scale, zero_point in described
    )


def get_kind(array: Array) -> str:
    """Like `dtype.kind`, which does not know that bfloat16 is a float."""
    return "f" if array.dtype.name == "bfloat16" else array.dtype.kind


def describe(dtype: np.dtype[Any], shape: Sequence[int | None]) -> str:
    return f"{dtype.name} [{', '.join('?' if size is None else str(size) for size in shape)}]"


def as_array(value: Any, what: str) -> Array:
    """Views a NumPy or DLPack array, and converts anything else."""
    if isinstance(value, np.ndarray):
        return value
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach()
        if value.dtype == torch.bfloat16:
            bits: Array = as_array(value.view(torch.int16), what).view(get_bfloat16())
            return bits
    try:
        return np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{what} is not an array in the CPU's memory: {error}") from error


def to_input(value: Any, port: Port) -> Array:
    """Checks an argument of a call, and lays it out."""
    if (
        type(value) is np.ndarray
        and value.dtype is port.dtype is port.memory_type
        and value.flags.carray
        and (value.shape == port.shape or port.fits(value.shape))
    ):
        return value
    array = as_array(value, f"input '{port.name}'")
    same_type = array.dtype == port.dtype or array.dtype.name in (
        port.dtype.name,
        port.element_type,
    )
    # Token ids come in any width. Codes of another type would mean other values.
    if not same_type and {array.dtype.kind, port.dtype.kind} <= {*"iu"} and not port.scale:
        same_type = bool(np.array_equal(array.astype(port.dtype), array))
    if not same_type or not port.fits(array.shape):
        actual = describe(array.dtype, array.shape)
        raise Error(f"input '{port.name}' expects {port}, but got {actual}")
    return to_memory(array, port)


def to_memory(array: Array, port: Port) -> Array:
    """Lays `array` out as compiled code reads it, copying only if it has to."""
    dtype = port.memory_type
    if not (array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned):
        array, source = allocate(array.shape, port).view(dtype), array
        array[...] = source
    return array.view(np.uint16) if port.element_type == "bfloat16" else array


def allocate(shape: Sequence[int], port: Port) -> Array:
    try:
        return np.empty(shape, np.uint16 if port.element_type == "bfloat16" else port.dtype)
    except (MemoryError, ValueError) as error:
        raise Error(f"out of memory for '{port.name}', {describe(port.dtype, shape)}") from error


def from_memory(array: Array, port: Port) -> Array:
    is_narrow = port.element_type == "bfloat16"
    return array.view(port.memory_type).astype(np.float32) if is_narrow else array
