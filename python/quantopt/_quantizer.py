"""Takes a float module through marking, calibration and conversion."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from . import _core
from .execution.function import Check
from .exporters.formats import open_exporter
from .quantization.calibration import calibrate
from .quantization.jobs import study_on
from .quantization.options import format_options, format_pass, get_default
from .quantization.progress import show_steps
from .quantization.samples import Samples, read_kept
from .quantization.statistics import Statistics

if TYPE_CHECKING:
    from .exporters.exporter import Exporter

# A wider form is much slower, so one that is this many decibels under the default budget stays.
MAX_LOSS_FOR_SPEED = 5


class Form:
    """A model that is on its way to being quantized with one set of options."""

    def __init__(self, original: _core.Module, origin: Any, options: dict[str, Any]) -> None:
        self.options, self.exporter = options, None
        if options.get("deploy") in ("onnx", "tflite", "safetensors"):
            self.exporter = open_exporter(origin, original, options)
            self.options = options | self.exporter.get_options()
        self.module = original
        self.executor: Executor | None = None
        self.planner: _core.Planner | None = None

    def mark(self, pipeline: str = "mark") -> None:
        module = self.exporter.module if self.exporter else self.module
        self.module = module.transform(format_pass(pipeline, self.options))

    def use_statistics(self, shards: Sequence[Any]) -> None:
        self.mark()
        statistics = Statistics._wrap(self.module.empty_statistics())
        for shard in shards:
            statistics.merge(shard)
        self.module = self.module.attach(statistics._handle)

    def calibrate(
        self,
        samples: Samples,
        target: str = "host",
        executor: Executor | None = None,
        check: Check | None = None,
        may_adapt: bool = True,
    ) -> Statistics:
        """Unless it `may_adapt`, the statistics suit any options, as a file's have to."""
        if exporter := self.exporter:
            if may_adapt and self.options.get("repair", True):
                samples = exporter.adapt_to(samples)
            check = exporter.make_check(check)
        self.executor = executor
        self.mark("mark-for-samples" if may_adapt and target == "host" else "mark")
        function = self.options["function"]
        statistics, calibrator = calibrate(self.module, function, target, samples, executor, check)
        self.module = calibrator.attach_samples(self.module)
        if exporter:
            exporter.samples = read_kept(self.module, calibrator)
        del calibrator
        self.module = self.module.attach(statistics._handle)
        return statistics

    def convert(self, aim: float | None, may_miss: bool) -> _core.Module:
        """A later call goes on from the last one's plan, to reach an SQNR of `aim`."""
        with show_steps():
            if self.planner is None:
                options = format_options(self.options | ({"best_effort": True} if may_miss else {}))
                self.planner = _core.create_planner(self.module, options)
                if self.executor:
                    study_on(self.executor, self.planner, options)
            return self.planner.convert(math.nan if aim is None else aim)


class Quantizer:
    """Converts a form, and goes on to its exporter's wider ones while the budget is missed."""

    def __init__(self, first: Form, origin: Any) -> None:
        self.forms, self.origin = [first], origin
        #: What can write the last result of `convert`.
        self.exporter: Exporter | None = first.exporter
        self.wider = self.exporter.list_wider() if self.exporter and self.exporter.samples else []

    def get_form(self, number: int) -> Form:
        """The user's samples are read only once, so a wider form sees those that were kept."""
        if number == len(self.forms):
            first = self.forms[0].exporter
            assert first
            form = Form(first.original, self.origin, first.options | dict(self.wider[number - 1]))
            form.calibrate(first.samples)
            self.forms.append(form)
        return self.forms[number]

    def convert(self, aim: float | None = None) -> _core.Module:
        budget = self.forms[0].options.get("min_sqnr") if aim is None else aim
        budget = get_default("min-sqnr") - MAX_LOSS_FOR_SPEED if budget is None else budget
        best = None
        for number in range(len(self.wider) + 1):
            form, has_next = self.get_form(number), number < len(self.wider)
            module = form.convert(aim, may_miss=has_next)
            if best is None or module.sqnr() > best.sqnr():
                best, self.exporter = module, form.exporter
            if not has_next or best.sqnr() >= float(budget):
                break
        assert best
        return best
