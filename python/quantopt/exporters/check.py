"""Compares a written file, as its own runtime runs it, with what QuantOpt measured.

The file and the quantized module are both judged against the float model, on the same inputs.
"""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import _core
from .._error import Error
from ..execution.arrays import Array, Port
from ..execution.function import Function
from ..execution.jit import JitCode
from ..importers import graph as g
from ..importers.check import MAX_TYPICAL, call, get_gaps, get_magnitude
from ..importers.source import RejectedError, UnavailableError, translate
from ..importers.trials import list_trials
from ..quantization.options import format_pass
from .plan import Grid

if TYPE_CHECKING:
    from .exporter import Exporter

# The decibels by which a file may fall short.
MAX_SHORTFALL = 3
# These bound the time and the memory: the samples that are run, and the values of their results.
MAX_SAMPLES = 64
MAX_VALUES = 16 << 20
# Runtimes' float functions differ by this share of a tensor's largest value.
FLOAT_NOISE = 4 * np.finfo(np.float32).eps
# LiteRT's 16-bit softmax gives no probability much below this.
PROBABILITY_NOISE = 1e-4


def are_labels(port: Port) -> bool:
    """Narrow integers are pixels, sound or codes."""
    return port.dtype.kind == "b" or (port.dtype.kind in "iu" and port.dtype.itemsize > 2)


def measure(exact: Sequence[Array], actual: Sequence[Array], labels: bool = False) -> float:
    """The SQNR of one tensor over several samples, in dB."""
    if [x.shape for x in exact] != [x.shape for x in actual]:
        return -math.inf
    first, second = (
        [np.require(x, np.float32, "C") for x in side if x.size] for side in (exact, actual)
    )
    return _core.measure_sqnr(first, second, labels) if first else math.inf


def drop_float_noise(actual: Sequence[Array], planned: Sequence[Array]) -> list[Array]:
    """ONNX Runtime's Sigmoid gives 6e-8 for 1e-14, which ruins a channel that is always off."""
    if [x.shape for x in actual] != [x.shape for x in planned] or not g.is_float(planned[0].dtype):
        return list(actual)
    sizes = (np.abs(x, dtype=np.float64) for x in planned)
    peak = max(np.max(x, where=x < MAX_TYPICAL, initial=0) for x in sizes)
    are_shares = peak <= 1 and all(x.ndim and np.allclose(x.sum(-1), 1, 1e-2) for x in planned)
    noise = PROBABILITY_NOISE if are_shares else FLOAT_NOISE * peak
    pairs = zip(actual, planned, strict=True)
    return [np.where(get_gaps(x, own) <= noise, own, x) for x, own in pairs]


def encode(arrays: Sequence[Array], ports: Sequence[Port]) -> list[Array]:
    return [
        Grid(port.scale, port.zero_point or 0, port.dtype).quantize(x) if port.scale else x
        for x, port in zip(arrays, ports, strict=True)
    ]


def decode(arrays: Sequence[Array], ports: Sequence[Port]) -> list[Array]:
    if len(arrays) != len(ports):
        raise RejectedError(f"it has {len(arrays)} results instead of {len(ports)}")
    return [
        np.asarray((x.astype(np.float32) - (port.zero_point or 0)) * port.scale)
        if port.scale
        else x
        for x, port in zip(arrays, ports, strict=True)
    ]


class ExportCheck:
    def __init__(self, exporter: "Exporter", quantized: _core.Module, path: Path) -> None:
        self.exporter, self.quantized, self.path = exporter, quantized, path
        self.samples: list[list[Array]] = []
        #: The float model's results for each sample.
        self.exact: list[list[Array]] = []

    def choose_samples(self) -> None:
        """Takes the samples that quantization kept, or else seeded inputs."""
        function, source = Function(JitCode(self.exporter.original, "")), self.exporter.source
        trials = [iter([sample]) for sample in self.exporter.samples[:MAX_SAMPLES]]
        if not trials:
            with g.Builder().activate() as builder:
                source.write(lambda _, tensor: tensor)
            trials = list(list_trials(builder, source.example))
        for alternatives in trials:
            for inputs in alternatives:
                with suppress(Error):
                    results = call(function, inputs)
                    self.samples.append(inputs)
                    self.exact.append(results)
                    if not any((result != result).any() for result in results):
                        break
            if sum(result.size for results in self.exact for result in results) > MAX_VALUES:
                break

    def run(self) -> None:
        runtime = self.exporter.runtime
        self.choose_samples()
        if not self.samples:
            warnings.warn("the export is unchecked: the model takes no seeded inputs", stacklevel=4)
            return
        function = Function(JitCode(self.quantized, ""))
        ports, given = function.results, [encode(x, function.inputs) for x in self.samples]
        own = [decode(call(function, inputs), ports) for inputs in given]
        del function
        try:
            actual = [decode(results, ports) for results in self.exporter.run(self.path, given)]
        except (RejectedError, UnavailableError) as error:
            verb = "load" if isinstance(error, UnavailableError) else "run"
            raise Error(f"{runtime} cannot {verb} the exported model: {error}") from error
        for index, port in enumerate(ports):
            exact, planned, written = ([r[index] for r in run] for run in (self.exact, own, actual))
            written = drop_float_noise(written, planned)
            expected = min(measure(exact, planned, are_labels(port)), self.exporter.max_sqnr)
            if not math.isnan(reported := self.quantized.sqnr()):
                expected = min(expected, reported)
            if (sqnr := measure(exact, written, are_labels(port))) >= expected - MAX_SHORTFALL:
                continue
            gaps = [
                get_magnitude(np.minimum(get_gaps(a, b), 1e6)) if a.shape == b.shape else math.inf
                for a, b in zip(written, planned, strict=True)
            ]
            worst = int(np.argmax(gaps))
            layer = self.find_first_layer(self.samples[worst], given[worst])
            # Between two right runtimes, a near tie can fall either way.
            if layer or not are_labels(port) or math.isinf(sqnr):
                cause = f"the first layer to differ is {layer}" if layer else "no layer differs"
                raise Error(
                    f"in {runtime}, the exported model's '{port.name}' has an SQNR of "
                    f"{sqnr:.1f} dB instead of {expected:.1f}; {cause}"
                )

    def find_first_layer(self, inputs: list[Array], given: list[Array]) -> str | None:
        """Runs the float model, the plan and the file with each layer as a further result."""
        exporter, subjects = self.exporter, {}

        def collect(name: str, tensor: g.Tensor) -> g.Tensor:
            facts = g.get_constraints()
            has_sizes = all(map(facts.follows_from_inputs, tensor.shape))
            if tensor.name and g.is_float(tensor.dtype) and has_sizes:
                subjects[name] = facts.subject
            return tensor

        with g.Builder().activate():
            exporter.source.write(collect)
        traced: dict[str, Array] = {}
        with suppress(RejectedError, UnavailableError):
            traced = exporter.trace(self.path, given, list(subjects))
        shown: list[str] = []

        def show(name: str, tensor: g.Tensor) -> g.Tensor:
            tensor = exporter.tap(name, tensor)
            if name in traced:
                g.get_builder().add_result("", tensor)
                shown.append(name)
            return tensor

        module = translate(exporter.source, show)[0]
        exact, planned = (call(Function(JitCode(m, "")), inputs) for m in self.apply_plan(module))
        for name, wanted, own in zip(shown, exact, planned, strict=False):
            expected = min(measure([wanted], [own]), exporter.max_sqnr)
            if (
                measure([wanted], drop_float_noise([traced[name]], [own]))
                < expected - MAX_SHORTFALL
            ):
                return subjects[name]
        return None

    def apply_plan(self, module: _core.Module) -> tuple[_core.Module, _core.Module]:
        """Returns `module` in float, and rounded as the quantized model is."""
        options = self.exporter.options | self.exporter.get_options()
        marked = module.transform(format_pass("mark", options))
        if options.get("scheme") == "fp8":
            return module, marked.transform(format_pass("convert", options))
        fold = format_pass("fold-qparams", {"deploy": self.exporter.name})
        return module, marked.copy_plan(self.quantized).transform(f"quantopt-apply-plan,{fold}")
