"""Histograms, the range search, and the statistics of whole models."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import _core
from .._error import Error
from ..execution.arrays import as_array, get_kind


def read(path: str | os.PathLike[str]) -> _core.Statistics:
    try:
        return _core.parse_statistics(Path(path).read_text("utf-8", "replace"), os.fspath(path))
    except OSError as error:
        raise Error(str(error)) from error


class Stored:
    """What can be merged, saved, loaded and pickled. One thread at a time may change it."""

    _handle: _core.Statistics

    @classmethod
    def _wrap(cls, handle: _core.Statistics) -> Self:
        self = cls.__new__(cls)
        self._handle = handle
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls._wrap(read(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        self._handle.save(os.fspath(path))

    def merge(self, other: Self | str | os.PathLike[str]) -> Self:
        """Adds the counts of another shard, or of its file, exactly. Returns `self`."""
        if isinstance(other, Stored):
            self._handle.merge(other._handle, "the other shard")
        else:
            self._handle.merge(read(other), os.fspath(other))
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stored) and self.__getstate__() == other.__getstate__()

    def __getstate__(self) -> str:
        return self._handle.text()

    def __setstate__(self, text: str) -> None:
        self._handle = _core.parse_statistics(text, "the pickle")


class Histogram(Stored):
    """Counts values on a fixed grid, so that their order and batching do not matter."""

    def __init__(self, values: Any = ()) -> None:
        self._handle = _core.single_statistics()
        self.add(values)

    @classmethod
    def from_counts(cls, low: float, high: float, counts: Any) -> Self:
        """Takes a histogram that was recorded elsewhere, in equal bins over `[low, high]`."""
        array = as_array(counts, "counts")
        if array.ndim != 1 or get_kind(array) not in "iuf" or (np.rint(array) != array).any():
            raise Error("expected a vector of whole counts")
        return cls._wrap(_core.statistics_from_counts(low, high, array.astype(np.int64).tolist()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        handle = read(path).single("")
        if handle is None:
            raise Error(f"'{path}' holds the statistics of a model, not one histogram")
        return cls._wrap(handle)

    def add(self, values: Any) -> Self:
        """Counts the finite `values`. Returns `self`."""
        array = as_array(values, "values")
        if get_kind(array) not in "biuf":
            raise Error(f"expected real numbers, but got {array.dtype}")
        self._handle.add(np.require(array, np.float32, ["C", "A"]).ravel())
        return self

    @property
    def count(self) -> int:
        return self._handle.summarize()[0]

    @property
    def min(self) -> float:
        return self._handle.summarize()[1]

    @property
    def max(self) -> float:
        return self._handle.summarize()[2]

    def choose_qparams(
        self,
        method: str = "l2",
        bits: int = 8,
        symmetric: bool = False,
        *,
        signed: bool = False,
        power_of_two: bool = False,
        min_scale: float = 0,
        percentile: float = 99.99,
    ) -> tuple[float, int]:
        """The scale and the zero point, for the codes from 0 to `2**bits - 1` unless `signed`.

        The methods are `l2`, `l1`, `l2-approx`, `minmax`, `percentile` and `kl`.
        """
        if bits not in range(2, 17):
            raise Error(f"expected 2 to 16 bits, but got {bits}")
        return self._handle.choose(
            method,
            int(bits),
            bool(signed),
            bool(symmetric),
            bool(power_of_two),
            min_scale,
            percentile,
        )


class Statistics(Stored, Mapping[str, Histogram]):
    """A histogram for each quantized activation of a model; see `Model.calibrate`."""

    def __getitem__(self, name: str) -> Histogram:
        """A copy of the histogram."""
        handle = self._handle.single(name)
        if handle is None:
            raise KeyError(name)
        return Histogram._wrap(handle)

    def __iter__(self) -> Iterator[str]:
        return iter(self._handle.names())

    def __len__(self) -> int:
        return len(self._handle.names())


def choose_qparams(
    values: Any,
    method: str = "l2",
    bits: int = 8,
    symmetric: bool = False,
    *,
    axis: int | None = None,
    **options: Any,
) -> tuple[Any, Any]:
    """Does `Histogram.choose_qparams` for `values`, or for a `Histogram`.

    With `axis`, gives arrays with a scale and a zero point for each channel along it.
    """
    if isinstance(values, Histogram):
        if axis is not None:
            raise Error("a histogram has no axis; give the values themselves")
        return values.choose_qparams(method, bits, symmetric, **options)
    array = as_array(values, "values")
    if axis is not None:
        if not -array.ndim <= axis < array.ndim:
            raise Error(f"the values have {array.ndim} axes, and so no axis {axis}")
        channels = np.moveaxis(array, axis, 0)
        pairs = [choose_qparams(part, method, bits, symmetric, **options) for part in channels]
        return np.array([p[0] for p in pairs], np.float32), np.array([p[1] for p in pairs], int)
    histogram = Histogram(array)
    if np.isnan(array).any():
        raise Error("the values hold NaN")
    return histogram.choose_qparams(method, bits, symmetric, **options)
