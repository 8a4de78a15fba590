"""What the exporters have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._error import Error
from .._files import Paths, staged
from ..execution.arrays import Array
from ..execution.function import Check, Function
from ..execution.jit import JitCode
from ..importers import graph as g
from ..importers.check import call, get_gaps, get_magnitude
from ..importers.source import Source
from ..quantization.options import format_overrides
from ..quantization.samples import Samples
from .check import ExportCheck

# The relative error up to which the graph to export is still the model.
MAX_DRIFT = 2e-2
METHODS = ("l2", "l1", "l2-approx", "minmax", "percentile", "kl")
ROLES = (".input", ".weights", ".output")


class Exporter(ABC):
    """Holds a float graph in some format, until there is a plan to apply to it."""

    #: The value of `deploy`.
    name: str
    #: What runs the format, such as "ONNX Runtime".
    runtime: str
    #: Whether it writes a folder, and not a file.
    is_folder = False
    #: For some options, the only values that the format can express.
    choices: Mapping[str, Collection[Any]]
    #: Besides a method, what an override may say.
    override_words: Collection[str] = ()

    #: The float graph. Translating it with `tap` gives `module`.
    source: Source
    #: The graph as QuantOpt runs it, with marks on the tensors that the runtime wants as codes.
    module: _core.Module
    #: The names of the layers that it can write quantized.
    layers: Sequence[str]

    def __init__(self, options: Mapping[str, Any], original: _core.Module) -> None:
        """`original` is the float model as the user imported it."""
        self.options, self.original = dict(options), original
        #: The samples that calibration has kept, if it had any.
        self.samples: list[list[Array]] = []
        wanted = options.get("layers") or []
        self.wanted = wanted.split(",") if isinstance(wanted, str) else list(wanted)
        for option, allowed in self.choices.items():
            if (value := options.get(option)) is not None and value not in allowed:
                hint = " or ".join(f"{option}={own}" for own in allowed)
                raise self.refuse(f"cannot express {option}={value}; give {hint}")
        given = options.get("overrides") or []
        given = format_overrides(given) if isinstance(given, Mapping) else given
        self.overrides = given.split(",") if isinstance(given, str) else list(given)

    def refuse(self, why: str) -> Error:
        return Error(f"deploy={self.name} {why}")

    def select_layers(self) -> Sequence[str]:
        """Those of `layers` that the options ask for."""
        if not self.layers:
            raise self.refuse("finds no layer that the format can store quantized")
        for name in set(self.wanted) - set(self.layers):
            raise self.refuse(f"cannot quantize '{name}'; leave it out of 'layers'")
        for override in self.overrides:
            self.check_override(override)
        return self.wanted or self.layers

    def check_override(self, override: str) -> None:
        name = override
        while ":" in name and name.rpartition(":")[2] in (*METHODS, *self.override_words):
            name = name.rpartition(":")[0]
        # A name may hold colons too, but a tensor's ends with its role.
        if ":" in name and name not in self.layers and not name.endswith(ROLES):
            words = ", ".join(("a method", *self.override_words))
            raise self.refuse(f"cannot express the override '{override}'; give one of: {words}")

    def get_options(self) -> dict[str, Any]:
        """What it adds to those of the user."""
        return {"deploy": self.name, "layers": list(self.select_layers())}

    def adapt_to(self, samples: Samples) -> Samples:
        """May change the float graph to suit `samples`. Returns what to read in their place."""
        return samples

    def make_check(self, earlier: Check | None) -> Check:
        """Adds a comparison of `module` with `original`, on the first inputs."""
        pending = [self.original] if self.original is not self.module else []

        def check(inputs: list[Array]) -> list[Array]:
            inputs = earlier(inputs) if earlier else inputs
            if pending:
                self.compare(pending.pop(), inputs)
            return inputs

        return check

    def compare(self, original: _core.Module, inputs: list[Array]) -> None:
        """Other tools have worked on the graph, and its source may have changed meanwhile."""
        own, expected = (call(Function(JitCode(m, "")), inputs) for m in (self.module, original))
        for result, wanted in zip(own, expected, strict=True):
            if result.shape != wanted.shape or (
                g.is_float(wanted.dtype)
                and get_magnitude(get_gaps(result, wanted)) > MAX_DRIFT * get_magnitude(wanted)
            ):
                raise self.refuse(
                    "got another model from the source; if that has changed, import it again"
                )

    def list_wider(self) -> Sequence[Mapping[str, Any]]:
        """Changes to `options` that give more precision, from the cheapest on.

        While the measured error misses the budget, `quantize` tries each with a new exporter.
        """
        return []

    def tap(self, name: str, tensor: g.Tensor) -> g.Tensor:
        """Marks a layer's result, if the runtime wants it as codes."""
        return tensor

    def export(self, quantized: _core.Module, path: Path, inputs: Paths, check: bool) -> None:
        with staged(path, inputs, self.list_earlier_files, self.is_folder) as stand_in:
            self.write(quantized, stand_in)
            if check:
                ExportCheck(self, quantized, stand_in).run()

    @abstractmethod
    def write(self, quantized: _core.Module, path: Path) -> None:
        """Takes what has become of `module`. `path` is a new file, or an empty folder."""

    def list_earlier_files(self, path: Path) -> Iterable[Path]:
        """The files of the export that is at `path`. Those that are not written again go."""
        return []

    @property
    def max_sqnr(self) -> float:
        """Past this many decibels, the runtime's float arithmetic decides the error."""
        return -20 * math.log10(self.source.tolerance)

    @abstractmethod
    def run(self, path: Path, samples: Sequence[list[Array]]) -> Iterable[list[Array]]:
        """The results of the written model for each sample, with the runtime's default settings.

        Inputs and results have the types of the quantized module's, so they may be codes.
        It raises `UnavailableError` if the model does not load, and `RejectedError` if a run fails.
        """

    @abstractmethod
    def trace(self, path: Path, inputs: list[Array], names: Sequence[str]) -> dict[str, Array]:
        """As `run`, for as many layers' results as the runtime shows, named as for `tap`.

        These are real values and not codes, after any rounding that their marks stand for.
        """


def mark(tensor: g.Tensor, name: str, fixed: str = "", axes: Sequence[int] = ()) -> g.Tensor:
    """Marks of one name share a grid. `fixed` and `axes` are as for `quantopt.calibrate`."""
    builder, suffix = g.get_builder(), f" fixed {fixed}" if fixed else ""
    if axes:
        suffix += f" {{channel_axes = array<i64: {', '.join(map(str, axes))}>}}"
    text = f"quantopt.calibrate {g.quote(name)} {builder.use(tensor)}{suffix} :"
    return builder.emit(text, tensor.shape, tensor.dtype)


def make_unique(name: str, taken: set[str]) -> str:
    """The result joins `taken`, and has nothing that an option could not hold."""
    stem = name = "".join(c if c.isprintable() and c not in '"{}\\' else "_" for c in name)
    number = 1
    while not name or name in taken:
        name, number = f"{stem}_{number}", number + 1
    taken.add(name)
    return name


def add_arrays(first: Array | None, second: Array | None, count: int) -> Array:
    parts = (part for part in (first, second) if part is not None)
    return np.asarray(sum(parts, np.zeros(count, np.float32)))
