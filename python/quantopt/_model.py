"""Models, and their quantization."""

import math
import os
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from . import _core
from ._core import SampleUse
from ._error import Error
from ._files import check_outputs, list_sources
from ._quantizer import Form, Quantizer
from .execution.function import Check, Function, check_threads
from .execution.jit import ALL_X86_TARGETS, JitCode
from .exporters.formats import find_format
from .quantization.calibration import calibrate
from .quantization.metric import Goal, Metric
from .quantization.options import check_options, format_pass
from .quantization.progress import show_steps
from .quantization.report import Report
from .quantization.samples import Samples
from .quantization.statistics import Statistics

if TYPE_CHECKING:
    from .exporters.exporter import Exporter

StatisticsSource: TypeAlias = Statistics | str | os.PathLike[str]

REMARK = "remark: "
FOREIGN_SUFFIXES = (".onnx", ".tflite", ".safetensors", ".pt", ".pth", ".so", ".o", ".s", ".ptx")


class Model:
    """An MLIR module, float or quantized. Its methods leave it unchanged."""

    def __init__(
        self,
        module: _core.Module,
        *,
        origin: Any = None,
        sources: Sequence[Path] = (),
        exporter: "Exporter | None" = None,
        compiled: Function | None = None,
        check: Check | None = None,
    ) -> None:
        self._module = module
        # The file or the PyTorch module that a float model was imported from.
        self._origin = origin
        # The files and folders that it was made from, which nothing may replace.
        self._sources = [*sources, *list_sources(origin)]
        # What can write a model that was quantized with `deploy`.
        self._exporter = exporter
        # What checking the import compiled, which the first `compile` can hand out.
        self._compiled = compiled
        # The check of an import whose source took no seeded inputs, and so waits for real ones.
        self._check = check
        for line in module.warnings().splitlines():
            if line.startswith(REMARK):
                print(f"quantopt: {line.removeprefix(REMARK)}", file=sys.stderr)
            else:
                warnings.warn(line, stacklevel=3)

    def quantize(
        self,
        samples: Samples | None = None,
        *,
        data: Samples | None = None,
        stats: StatisticsSource | Sequence[StatisticsSource] = (),
        executor: Executor | None = None,
        function: str = "",
        scheme: str | None = None,
        target: str = "host",
        metric: Metric | None = None,
        max_drop: float | None = None,
        **options: Any,
    ) -> "Model":
        """Calibrates on `samples` or `data`, as `calibrate` does, and returns the integer model.

        With samples, `stats` is a path to save their statistics to. Without, it
        gives the statistics to use: a `Statistics`, a path, or a list of shards.

        Given samples, it measures the error on some of them, repairs what it can, and
        warns if the result still misses the default budget. Missing a `min_sqnr` that is
        given is an error, unless `best_effort` is set. The schemes `dynamic` and `fp8`
        quantize the linear layers alone, and need no samples.

        `outputs` names the results that this covers. `metric` takes a compiled function
        and returns a score, of which higher is better. Layers then get more precision
        until it is at most `max_drop` below the float model's.

        With `deploy`, it plans for `onnx`, `tflite`, `tosa` or `safetensors`, for `export`.

        The other options are those of `--quantopt-quantize`, with `_` for
        `-`. `overrides` is a dict such as `{"fc.input": {"method": "l1", "bits": 4}}`.
        """
        options |= {"scheme": scheme, "function": function}
        if samples is not None and data is not None:
            raise Error("expected either samples or 'data', but got both")
        samples = data if samples is None else samples
        shards = [stats] if isinstance(stats, Statistics | str | os.PathLike) else list(stats)
        paths = [shard for shard in shards if not isinstance(shard, Statistics)]
        if samples is not None and (len(shards) > 1 or len(paths) < len(shards)):
            raise Error("with samples, 'stats' is the one path to write to")
        sources = list(self._sources)
        if isinstance(samples, str | os.PathLike):
            sources.append(Path(samples).absolute())
        if samples is not None:
            check_outputs(paths, sources)
        sources += [Path(path).absolute() for path in paths]
        use = check_options(options)
        is_uncalibrated = use == SampleUse.NEVER or (use == SampleUse.OPTIONAL and samples is None)
        if shards and is_uncalibrated:
            raise Error("'stats' does not apply to a scheme that runs without samples")
        goal = None
        if metric is not None or max_drop is not None:
            if samples is None or use == SampleUse.NEVER or not options.get("repair", True):
                raise Error("'metric' needs samples and repairs, and so an integer scheme")
            goal = Goal(metric, max_drop, self._module, function)

        # It holds a packed copy of the float weights.
        self._compiled = None
        form = Form(self._module, self._origin, options)
        if is_uncalibrated:
            form.mark()
        elif samples is None:
            form.use_statistics(shards)
        else:
            check = self._get_check(function)
            statistics = form.calibrate(samples, target, executor, check, may_adapt=not paths)
            # Ahead of the rest, so that a failure there does not cost the calibration.
            if paths:
                statistics.save(paths[0])
        quantizer = Quantizer(form, self._origin)
        module = quantizer.convert()
        if goal:
            module = goal.meet(module, quantizer.convert)
        return Model(module, sources=sources, exporter=quantizer.exporter, check=self._check)

    @property
    def sqnr(self) -> float | None:
        """The signal-to-quantization-noise ratio that `quantize` measured, in dB."""
        sqnr = self._module.sqnr()
        return None if math.isnan(sqnr) else sqnr

    def to_fake_quant(self) -> "Model":
        """Returns a float model that simulates this quantized one."""
        return self.transform("quantopt-to-fake-quant")

    def report(
        self, model: "Model", samples: Samples, *, function: str = "", target: str = "host"
    ) -> Report:
        """Compares this integer model, layer by layer, with the float `model` it was made from.

        It reads `samples` once, and measures on a few. The kernels named are those for `target`.
        """
        if exporter := self._exporter:
            annotated = exporter.module.transform(format_pass("mark", exporter.get_options()))
        else:
            annotated = model._annotate(function, "int8")
        _, calibrator = calibrate(annotated, function, "host", samples, None)
        with show_steps():
            return Report(
                self._module.report(calibrator.attach_samples(annotated), function, target)
            )

    def calibrate(
        self,
        samples: Samples,
        *,
        executor: Executor | None = None,
        function: str = "",
        scheme: str = "int8",
        target: str = "host",
    ) -> Statistics:
        """Runs the float model on `samples`, and returns the histograms of its activations.

        `samples` is any iterable, and is read once. An item is an array, a tuple
        with an array for each input, or a dict of them. One array, one dict or
        the path of a sample file or folder will do too. An `executor` gets the
        samples in shards, and gives the same result. `target` may be a GPU.
        The scheme `tflite` counts more tensors than the others.
        """
        annotated = self._annotate(function, scheme)
        check = self._get_check(function)
        return calibrate(annotated, function, target, samples, executor, check)[0]

    def compile(
        self, target: str = "host", threads: int | None = None, *, function: str = ""
    ) -> Function:
        """Compiles for a CPU such as `avx2`, by default on all cores, or a GPU such as `sm_90`."""
        threads = check_threads(threads)
        if target == "host" and function in ("", "main") and (compiled := self._compiled):
            self._compiled = None
            return compiled._with_threads(threads)
        return Function(JitCode(self._module, function, target), threads, self._get_check(function))

    def transform(self, pipeline: str) -> "Model":
        """Runs QuantOpt's passes by name, such as `"quantopt-prepare,quantopt-annotate"`."""
        return Model(self._module.transform(pipeline), sources=self._sources, check=self._check)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes MLIR text, or bytecode if the name ends in `.mlirbc`."""
        if (suffix := Path(path).suffix.lower()) in FOREIGN_SUFFIXES:
            raise Error(f"save writes MLIR, not {suffix}; for that, use export")
        # A module that is still as it was loaded loses nothing by replacing its own file.
        if not (isinstance(self._origin, Path) and find_format(self._origin) is None):
            check_outputs([path], self._sources)
        self._module.save(os.fspath(path), suffix == ".mlirbc")

    def export(
        self, path: str | os.PathLike[str], target: str = ALL_X86_TARGETS, *, check: bool = True
    ) -> None:
        """Writes a `.so`, `.o` or `.s` file and its C header, as `quant-compile` does.

        By default that has code for every x86 CPU, and picks the best when it is loaded.
        A name that ends in `.tosa.mlir` gets the module as TOSA.

        A model that was quantized with `deploy` can also be an `.onnx` or `.tflite` file, or for
        `safetensors` a folder. Unless `check` is false, that is first run in its own runtime, and
        is an error if it does not load or falls more than 3 dB short of `sqnr`.
        """
        own = self._exporter.name if self._exporter else "native"
        wanted = find_format(path) or ("safetensors" if own == "safetensors" else "native")
        if wanted == "native":
            check_outputs([path, f"{path}.weights"], self._sources)
            self._module.export(os.fspath(path), target)
        elif wanted == "tosa":
            check_outputs([path], self._sources)
            self.transform("quantopt-lower-to-tosa").save(path)
        elif self._exporter and wanted == own:
            self._exporter.export(self._module, Path(path), self._sources, check)
        else:
            raise Error(
                f"to write '{path}', import the float model and quantize it with deploy={wanted}"
            )

    def __str__(self) -> str:
        return self._module.text()

    def __getstate__(self) -> dict[str, Any]:
        """Like a saved module, a pickled one does not carry the model that it came from."""
        origin = self._origin if isinstance(self._origin, Path) else None
        return (
            vars(self) | dict.fromkeys(("_exporter", "_compiled", "_check")) | {"_origin": origin}
        )

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _get_check(self, function: str) -> Check | None:
        return self._check if function in ("", "main") else None

    def _annotate(self, function: str, scheme: str) -> _core.Module:
        return self._module.transform(format_pass("mark", {"function": function, "scheme": scheme}))
