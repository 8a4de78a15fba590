"""Models, and their quantization."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from tqdm import tqdm

from . import _core
from ._arrays import make_ports
from ._core import Error
from ._function import Function
from ._samples import batches

Samples: TypeAlias = Iterable[Any] | str | os.PathLike[str]


class Model:
    """An MLIR module, float or quantized. Its methods leave it unchanged."""

    def __init__(self, module: _core.Module) -> None:
        self._module = module
        for line in module.warnings().splitlines():
            warnings.warn(line, stacklevel=3)

    def quantize(
        self,
        samples: Samples | None = None,
        *,
        data: Samples | None = None,
        function: str = "",
        **options: str | bool,
    ) -> "Model":
        """Calibrates on `samples`, and returns the integer model.

        `samples` is any iterable, and is read once. An item is an array, a tuple
        with an array for each input, or a dict of them. One array, one dict or
        the path of a `.npy` or `.npz` file will do too.

        The options are those of `--quantopt-quantize`: `data`, `method`,
        `activations`, `weights`, `symmetric` and `granularity`.
        """
        if samples is not None and data is not None:
            raise Error("expected either samples or 'data', but got both")
        finish = f"quantopt-fold-qparams{{{format_options(options)}}},quantopt-to-integer"
        # A mistyped option should not cost a whole calibration.
        _core.parse("").transform(finish)

        module = self._module.transform(
            f"quantopt-prepare,quantopt-annotate{{{format_options({'function': function})}}}"
        )
        if calibrator := module.calibrator(function):
            calibrate(calibrator, data if samples is None else samples)
            module = calibrator.module()
        return Model(module.transform(finish))

    def compile(
        self, target: str = "host", threads: int | None = None, *, function: str = ""
    ) -> Function:
        """Compiles for `host`, `avx2`, `generic` or `reference`; by default for all cores."""
        if threads is not None and not 1 <= threads < 2**31:
            raise Error(f"expected at least 1 thread, but got {threads}")
        return Function(self._module, function, target, threads or 0)

    def transform(self, pipeline: str) -> "Model":
        """Runs QuantOpt's passes by name, such as `"quantopt-prepare,quantopt-annotate"`."""
        return Model(self._module.transform(pipeline))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes MLIR text, or bytecode if the name ends in `.mlirbc`."""
        self._module.save(os.fspath(path), Path(path).suffix == ".mlirbc")

    def export(self, path: str | os.PathLike[str], target: str = "host") -> None:
        """Writes a `.so`, `.o` or `.s` file and its C header, as `quant-compile` does."""
        self._module.export(os.fspath(path), target)

    def __str__(self) -> str:
        return self._module.text()


def format_options(options: Mapping[str, str | bool]) -> str:
    """Spells keywords as the options of a pass."""
    words = []
    for name, value in options.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if not name.isidentifier() or re.search(r"""["'{}()]""", text):
            raise Error(f"option '{name}' cannot be {value!r}")
        if text:
            words.append(f'{name.replace("_", "-")}="{text}"')
    return " ".join(words)


def calibrate(calibrator: _core.Calibrator, samples: Samples | None) -> None:
    if samples is None:
        raise Error("calibration needs samples")
    if isinstance(samples, str | os.PathLike):
        calibrator.add_file(os.fspath(samples))
        return
    if isinstance(samples, Mapping) or hasattr(samples, "__dlpack__"):
        samples = [samples]
    # A map-style data set has only `__getitem__`.
    if not isinstance(samples, Iterable) and not hasattr(samples, "__getitem__"):
        raise Error(f"expected an iterable of samples, but got {type(samples).__name__}")
    ports = make_ports(calibrator.signature()[0])
    # `disable=None` shows the bar on a terminal only.
    with tqdm(samples, desc="calibrating", disable=None, leave=False) as progress:
        for index, item in enumerate(progress):
            for batch in batches(item, ports, f"sample {index}"):
                calibrator.add(batch)
