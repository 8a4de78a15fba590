"""Raising the error budget until the user's own score holds."""

import math
import warnings
from collections.abc import Callable
from typing import TypeAlias

from .. import _core
from .._error import Error
from ..execution.function import Function
from ..execution.jit import JitCode

#: Scores a compiled model. Higher is better.
Metric: TypeAlias = Callable[[Function], float]

# How many decibels each round asks for beyond the last. The final one promotes all that it can.
STEPS = (3, 3, 6, 6, 12, 200)


class Goal:
    """A score that has to stay within `max_drop` of the float model's."""

    def __init__(
        self,
        metric: Metric | None,
        max_drop: float | None,
        original: _core.Module,
        function: str,
    ) -> None:
        if metric is None or max_drop is None:
            raise Error("'metric' and 'max_drop' go together, but only one was given")
        if not max_drop >= 0:
            raise Error(f"expected a 'max_drop' of 0 or more, but got {max_drop}")
        self._metric, self._max_drop, self._function = metric, max_drop, function
        self._baseline = self._score(original)
        if not math.isfinite(self._baseline):
            raise Error(f"expected a finite number from 'metric', but float got {self._baseline}")

    def meet(self, module: _core.Module, convert: Callable[[float], _core.Module]) -> _core.Module:
        """Starts from `module`, and has `convert` go on to a higher budget."""
        score = self._score(module)
        for step in STEPS:
            if self._holds(score):
                return module
            budget = module.sqnr() + step
            module = convert(budget)
            score = self._score(module)
            if module.sqnr() < budget:
                break
        if not self._holds(score):
            warnings.warn(
                f"the metric is {score:g} against float's {self._baseline:g}, a loss of more than "
                f"max_drop={self._max_drop:g}, and no layer can get more precision",
                stacklevel=3,
            )
        return module

    def _holds(self, score: float) -> bool:
        # A drop of exactly `max_drop` must not fail by the rounding of the subtraction.
        drop = self._baseline - score
        return drop <= self._max_drop or math.isclose(drop, self._max_drop)

    def _score(self, module: _core.Module) -> float:
        score = self._metric(Function(JitCode(module, self._function)))
        if not hasattr(score, "__float__"):
            raise Error(f"expected a finite number from 'metric', but got {type(score).__name__}")
        return float(score)
