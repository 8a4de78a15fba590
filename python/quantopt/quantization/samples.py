"""From what users give as samples to batches for a function.

The rules that bind arrays to inputs are the native ones, which files go through too.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, cycle
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._error import Error
from ..execution.arrays import Array, as_array, make_ports, to_memory
from .progress import track

Samples: TypeAlias = Iterable[Any] | str | os.PathLike[str]
NOTHING = np.empty(0, object)
MAX_PEEKED_BATCHES = 32
MAX_PEEKED_BYTES = 40 << 20


@dataclass
class Batches:
    """Samples that a `Reader` has cut already."""

    source: Iterator[list[Array]]

    def __iter__(self) -> Iterator[list[Array]]:
        return self.source


def to_native(value: Any, where: str, is_needed: bool) -> Array:
    """An item may also hold what is no array, such as a label or a text."""
    try:
        array = as_array(value, where)
    except Error:
        if is_needed:
            raise
        return NOTHING
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "fiub":
        return array
    dtype = np.dtype(np.float64) if array.dtype == np.longdouble else array.dtype
    return np.require(array, dtype.newbyteorder("="), "C")


def get_bytes(array: Array) -> Array:
    is_numbers = array.dtype.kind in "fiub"
    return array.reshape(-1).view(np.uint8) if is_numbers else np.empty(0, np.uint8)


class Reader:
    """Cuts samples into batches for the function of a calibrator."""

    def __init__(self, calibrator: _core.Calibrator) -> None:
        self._calibrator = calibrator
        self._ports = make_ports(calibrator.signature()[0])

    def read(self, samples: Samples) -> Iterator[list[Array]]:
        if isinstance(samples, Batches):
            yield from samples
            return
        if isinstance(samples, str | os.PathLike):
            opened = _core.open_samples(self._calibrator, os.fspath(samples))
            yield from track(self._drain(opened))
            return
        if isinstance(samples, Mapping) or hasattr(samples, "__dlpack__"):
            samples = [samples]
        # A map-style data set has only `__getitem__`.
        if not isinstance(samples, Iterable) and not hasattr(samples, "__getitem__"):
            raise Error(f"expected an iterable of samples, but got {type(samples).__name__}")
        for index, item in enumerate(track(samples)):
            yield from self._read_item(item, f"item {index}")

    def _read_item(self, item: Any, where: str) -> Iterator[list[Array]]:
        if by_name := isinstance(item, Mapping):
            names = [port.name for port in self._ports]
            entries = [(str(key), value, key in names) for key, value in item.items()]
        else:
            values = item if isinstance(item, tuple | list) else [item]
            entries = [("", value, i < len(self._ports)) for i, value in enumerate(values)]
        # These stay alive for as long as the native code reads them.
        arrays = [(name, to_native(value, where, is_needed)) for name, value, is_needed in entries]
        described = [(name, x.dtype.kind, x.itemsize, x.shape, get_bytes(x)) for name, x in arrays]
        yield from self._drain(_core.bind_samples(self._calibrator, described, by_name, where))

    def _drain(self, samples: _core.Samples) -> Iterator[list[Array]]:
        dtypes = [port.memory_type for port in self._ports]
        layouts = [(len(p.shape), t.itemsize) for p, t in zip(self._ports, dtypes, strict=True)]
        while (batch := samples.next(layouts)) is not None:
            yield [
                to_memory(np.frombuffer(data, dtype).reshape(shape), port)
                for (shape, data), dtype, port in zip(batch, dtypes, self._ports, strict=True)
            ]


def read_kept(module: _core.Module, calibrator: _core.Calibrator) -> list[list[Array]]:
    """The samples that `calibrator` has attached to `module`, as a `Function` takes them."""
    ports, tensors = make_ports(calibrator.signature()[0]), module.samples()
    arrays = [
        np.frombuffer(data, port.memory_type).reshape(shape).astype(port.dtype, copy=False)
        for (shape, data), port in zip(tensors, cycle(ports))
    ]
    return [arrays[first : first + len(ports)] for first in range(0, len(arrays), len(ports) or 1)]


def peek(module: _core.Module, samples: Samples) -> tuple[_core.Module, Samples]:
    """`module` with the first few batches attached, and all of the samples still to be read."""
    calibrator = module.calibrator("", "host", 0)
    source = Reader(calibrator).read(samples)
    first: list[list[Array]] = []
    size = 0
    while len(first) < MAX_PEEKED_BATCHES and size < MAX_PEEKED_BYTES:
        if (batch := next(source, None)) is None:
            break
        calibrator.keep(batch)
        first.append(batch)
        size += sum(array.nbytes for array in batch)
    return calibrator.attach_samples(module), Batches(chain(first, source))
