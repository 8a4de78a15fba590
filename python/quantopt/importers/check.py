"""Compares an import with its source.

Results that agree end the matter. Those that do not may still differ only by rounding, which a
model can amplify without limit, as an argmax does. So each layer is then run on the source's own
inputs to it, and judged alone.
"""

import math
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._error import Error
from ..execution.arrays import Array
from ..execution.function import Function
from ..execution.jit import JitCode
from ..quantization.progress import show_step
from . import graph as g
from .source import RejectedError, Source, UnavailableError, assemble
from .trials import list_trials, read_sizes

# Larger values are masks, and say nothing of a tensor's magnitude.
MAX_TYPICAL = 1e8
# The codes by which two right quantized kernels may differ.
CODE_SLACK = 2
# The noise that stands for rounding, as a share of the tolerance.
NOISE = 1 / 30
# A difference is rounding if that noise causes at least this share of it.
MIN_EXPLAINED = 1 / 8
# Runtimes' sigmoid, erf and tanh are right only to a few roundings of 1, however small the result.
FUNCTION_ERROR = 2e-6
APPROXIMATED = re.compile(r"\bmath\.(erf|exp|tanh)")
# The elements that are widened at once.
PART_SIZE = 1 << 16

#: The inputs of several calls.
Calls: TypeAlias = Sequence[Sequence[Array]]


def call(function: Function, inputs: Sequence[Array], count: int = 1) -> list[Array]:
    """The results of the last of `count` calls, from a fresh state."""
    function.reset()
    for _ in range(count):
        results = function(*inputs)
    return list(results) if isinstance(results, tuple) else [results]


def run_in_blocks(module: _core.Module, builder: g.Builder, calls: Calls) -> list[list[Array]]:
    """The results of each call to `main`, of which one block is compiled at a time."""
    inputs = [
        np.require(array, port.tensor.dtype, ["C", "ALIGNED"])
        for arrays in calls
        for array, port in zip(arrays, builder.inputs, strict=True)
    ]
    tensors = iter(module.run_in_blocks("main", len(calls), inputs))
    return [
        [
            np.frombuffer(data, port.tensor.dtype).reshape(shape)
            for port, (shape, data) in zip(builder.results, tensors, strict=False)
        ]
        for _ in calls
    ]


def list_parts(values: Array) -> list[Array]:
    return np.array_split(values.reshape(-1), values.size // PART_SIZE + 1)


def get_magnitude(values: Array) -> float:
    energy, count = 0.0, 0
    for part in list_parts(values):
        sizes = np.abs(part.astype(np.float64))
        typical = sizes[sizes < MAX_TYPICAL]
        energy, count = energy + float(np.sum(typical**2)), count + typical.size
    return math.sqrt(energy / max(count, 1))


def get_gaps(first: Array, second: Array) -> Array:
    """Runtimes differ in what they make of NaN, so there is no gap where `second` is one."""
    with np.errstate(all="ignore"):
        gaps = np.abs(first.astype(np.float64) - second.astype(np.float64))
    return np.where((first == second) | (second != second), 0, np.nan_to_num(gaps, nan=np.inf))


def describe_gap(actual: Array, expected: Array, tolerance: float, slack: float = 0) -> str | None:
    """Says how `actual` is off by more than `slack` and the tolerance, if it is."""
    if actual.shape != expected.shape:
        return f"has the shape {list(actual.shape)} instead of {list(expected.shape)}"
    if not g.is_float(expected.dtype):
        tolerance = 0
    slack += tolerance and tolerance * get_magnitude(expected)
    worst, position, first = 0.0, 0, 0
    for own, wanted in zip(list_parts(actual), list_parts(expected), strict=True):
        # Nearly all parts pass this quicker test.
        with np.errstate(all="ignore"):
            is_close = tolerance and (np.abs(own - wanted) < slack).all()
        if own.size and not is_close:
            sizes = np.nan_to_num(np.abs(wanted.astype(np.float64)), posinf=0)
            excess = get_gaps(own, wanted) - slack - tolerance * sizes
            if excess.max() > worst:
                worst, position = excess.max(), first + int(excess.argmax())
        first += own.size
    if worst == 0:
        return None
    place = np.unravel_index(position, expected.shape)
    return f"is {actual[place]} instead of {expected[place]} at {list(map(int, place))}"


@dataclass
class Layer:
    subject: str
    tensor: g.Tensor
    #: The absolute error that the runtime's approximations of functions may have.
    slack: float
    expected: Array


class Checker:
    def __init__(self, source: Source, module: _core.Module, builder: g.Builder) -> None:
        self.source, self.module, self.builder = source, module, builder
        self.tolerance = source.tolerance
        self.runs_in_blocks = source.is_streamed and not builder.globals
        #: The import, compiled with the default options, unless it runs in blocks.
        self.function: Function | None = None
        self.is_done = False
        self.lock = threading.Lock()
        self.rejection = "no usual sizes fit"

    def compile(self) -> Function | None:
        return None if self.runs_in_blocks else Function(JitCode(self.module, self.source.function))

    def check_now(self) -> None:
        """Checks on the example or on seeded inputs. If the source takes none, it is not done."""
        # The passes release the GIL, so they run while the source does.
        with show_step("Check the import"), ThreadPoolExecutor(1) as pool, closing(self.source):
            compiling = pool.submit(self.compile)
            try:
                trials = map(self.run_source, list_trials(self.builder, self.source.example))
                outcomes = [outcome for outcome in trials if outcome]
            except UnavailableError as error:
                self.give_up(error)
                return
            self.function = compiling.result()
        actuals = self.run_import([inputs for inputs, _ in outcomes])
        for (inputs, expected), actual in zip(outcomes, actuals, strict=True):
            self.compare(inputs, expected, actual)
            if self.function and self.function.has_state:
                self.compare_state(inputs, expected)
        self.is_done = bool(outcomes)
        if not outcomes:
            # Only the first function of a model is checked later.
            own = self.source.function
            when = "until it is given samples or is called" if own == "main" else f"for '{own}'"
            self.warn(f"{when}, as {self.source.runtime} takes no seeded inputs", self.rejection)

    def check_on(self, inputs: list[Array]) -> list[Array]:
        """Makes up for a check that is not done, on the first inputs that the user gives."""
        with self.lock, closing(self.source):
            if self.is_done:
                return inputs
            try:
                self.compare(inputs, self.source.run(inputs), self.run_import([inputs])[0])
            except (RejectedError, UnavailableError) as error:
                # If the inputs are at fault, this says how, and the check waits for the next.
                if self.function:
                    self.function(*inputs)
                self.give_up(error)
            self.is_done = True
        return inputs

    def compare_state(self, inputs: list[Array], first: list[Array]) -> None:
        """What a call leaves shows in the next, unless rounding has parted the two already."""
        assert self.function
        if any(map(self.find_gap, call(self.function, inputs), first)):
            return
        with suppress(RejectedError):
            expected = self.source.run_repeatedly(inputs, 2)
            for gap in filter(None, map(self.find_gap, call(self.function, inputs, 2), expected)):
                raise Error(
                    f"its second call differs from that of {self.source.runtime}: a result {gap}; "
                    "state that is no registered buffer is not kept"
                )

    def warn(self, why: str, detail: object) -> None:
        warnings.warn(f"the import is unchecked {why}: {detail}", stacklevel=6)

    def give_up(self, error: Exception) -> None:
        self.is_done = True
        self.warn(f"because {self.source.runtime} cannot run the model", error)

    def run_source(self, alternatives: Any) -> tuple[list[Array], list[Array]] | None:
        """Prefers inputs that give no NaN, since that would hide everything else."""
        outcome = None
        for inputs in alternatives:
            try:
                outcome = inputs, self.source.run(inputs)
            except RejectedError as error:
                self.rejection = str(error)
                continue
            if not any((result != result).any() for result in outcome[1]):
                break
        return outcome

    def get_slack(self, expected: Array) -> float:
        """Narrow integers are rounded values, in a model that has such."""
        is_codes = expected.dtype.kind in "iu" and expected.dtype.itemsize <= 2
        if not (
            is_codes and expected.size and self.source.precisions & {"fixed point", "quantized"}
        ):
            return 0
        return CODE_SLACK + self.tolerance * float(expected.std())

    def find_gap(
        self, actual: Array, expected: Array, noisy: Sequence[Array] = (), slack: float = 0
    ) -> str | None:
        """`noisy` are two runs that show how much rounding can change."""
        slack += self.get_slack(expected)
        if noisy and noisy[0].size:
            slack += float(get_gaps(noisy[0], noisy[1]).max()) / MIN_EXPLAINED
        return describe_gap(actual, expected, self.tolerance, slack)

    def fail(self, what: str) -> Error:
        return Error(f"the import differs from {self.source.runtime}: {what}")

    def run_import(self, calls: Calls) -> list[list[Array]]:
        try:
            if self.function:
                return [call(self.function, inputs) for inputs in calls]
            return run_in_blocks(self.module, self.builder, calls)
        except Error as error:
            raise self.fail(f"it refuses inputs that the source takes: {error}") from error

    def compare(self, inputs: Sequence[Array], expected: list[Array], actual: list[Array]) -> None:
        if len(actual) != len(expected):
            raise self.fail(f"it has {len(actual)} results instead of {len(expected)}")
        if not any(map(self.find_gap, actual, expected)):
            return
        noisy = self.judge_layers(inputs)
        ports: Sequence[Any] = (self.function or self.builder).results
        for port, *results, first, second in zip(ports, actual, expected, *noisy, strict=True):
            if gap := self.find_gap(results[0], results[1], (first, second)):
                cause = self.source.explain(inputs) or "no layer differs by itself"
                raise self.fail(f"{cause}, and '{port.name}' {gap}")

    def read_layers(self, inputs: Sequence[Array]) -> dict[str, Layer]:
        found: dict[str, tuple[str, g.Tensor, float]] = {}
        with g.Builder().activate() as builder:

            def collect(key: str, tensor: g.Tensor) -> g.Tensor:
                slack = FUNCTION_ERROR * any(map(APPROXIMATED.search, builder.lines))
                found[key] = builder.constraints.subject, tensor, slack
                # This function is never finished, so it only needs the lines of one layer.
                builder.lines.clear()
                return tensor

            self.source.write(collect)
        # Weights are left out: whatever is wrong with them shows in the layer that reads them.
        follows = builder.constraints.follows_from_inputs
        keys = [key for key, (_, x, _) in found.items() if x.name or g.can_fold(x.shape)]
        keys = [key for key in keys if all(map(follows, found[key][1].shape))]
        values: dict[str, Array] = {}
        with suppress(RejectedError, UnavailableError):
            values = self.source.trace(inputs, keys)
        layers = {key: Layer(*found[key], values[key]) for key in keys if key in values}
        sizes = read_sizes(inputs, builder)
        for layer in layers.values():
            shape = [g.evaluate(size, sizes) for size in layer.tensor.shape]
            if shape != list(layer.expected.shape):
                actual = f"has the shape {shape} instead of {list(layer.expected.shape)}"
                raise self.fail(f"the first layer to differ is {layer.subject}, which {actual}")
        return layers

    def instrument(self, layers: dict[str, Layer]) -> Callable[[Calls], list[list[Array]]]:
        """Compiles the model with each layer as a further result, and as a further input.

        One more input says whether those replace the layers' own values, or are added to them.
        """
        with g.Builder().activate() as builder:
            replaces = builder.add_input("replaces", (), g.BOOL)
            given = {
                key: builder.add_input(f"given{number}", layer.tensor.shape, layer.tensor.dtype)
                for number, (key, layer) in enumerate(layers.items())
            }

            def mix(own: g.Scalar, other: g.Scalar, replacing: g.Scalar) -> g.Scalar:
                return g.where(replacing, other, own + other)

            def tap(key: str, tensor: g.Tensor) -> g.Tensor:
                if key not in layers:
                    return tensor
                builder.add_result("", tensor)
                return g.each(mix, tensor, given[key], replaces) if tensor.name else tensor

            self.source.write(tap)
            module = assemble([builder.finish("main")], builder.constants, self.source.is_streamed)
        if self.runs_in_blocks:
            return partial(run_in_blocks, module, builder)
        function = Function(JitCode(module, "main"))
        return lambda calls: [call(function, inputs) for inputs in calls]

    def make_noise(self, layer: Layer, rng: Any) -> Array:
        values = layer.expected.astype(layer.tensor.dtype)
        signs = rng.choice([-1, 1], values.shape)
        if g.is_float(values.dtype):
            sizes = np.where(np.abs(values) < MAX_TYPICAL, np.abs(values), 0)
            noise = signs * NOISE * self.tolerance * (sizes + get_magnitude(values) * (sizes > 0))
        elif self.get_slack(values):
            # Codes near the ends of their range would wrap around.
            low, high = g.get_limits(values.dtype)
            margin = (high - low) // 16
            is_inside = (values > low + margin) & (values < high - margin)
            noise = signs * is_inside * (rng.random(values.shape) < self.tolerance)
        else:
            noise = np.zeros(values.shape)
        return np.asarray(noise).astype(values.dtype)

    def judge_layers(self, inputs: Sequence[Array]) -> list[list[Array]]:
        """Fails at the first layer that differs. If none does, returns two noisy runs."""
        layers = self.read_layers(inputs)
        run_calls, rng = self.instrument(layers), np.random.default_rng(0)
        values = [layer.expected.astype(layer.tensor.dtype) for layer in layers.values()]
        noises = [self.make_noise(layer, rng) for layer in layers.values()]

        def both_ways() -> tuple[list[Array], list[Array]]:
            return noises, [noise if noise.dtype == g.BOOL else -noise for noise in noises]

        def run(replaces: bool, *givens: Any) -> list[list[Array]]:
            flag = np.array(replaces)
            return run_calls([[flag, *map(np.asarray, given), *inputs] for given in givens])

        alone, *disturbed = run(True, values, *(map(np.add, values, own) for own in both_ways()))
        for layer, noise, actual, *noisy in zip(
            layers.values(), noises, alone, *disturbed, strict=False
        ):
            if gap := self.find_gap(actual, layer.expected, noisy, layer.slack):
                raise self.fail(f"the first layer to differ is {layer.subject}, which {gap}")
            if layer.slack and g.is_float(noise.dtype):
                noise += get_gaps(actual, layer.expected).clip(0, layer.slack).astype(noise.dtype)
        return [results[len(layers) :] for results in run(False, *both_ways())]
