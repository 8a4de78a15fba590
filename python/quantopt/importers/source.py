"""What the front ends have in common."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .. import _core
from .._error import Error
from ..execution.arrays import Array
from . import graph as g
from .mappings import list_mappings, locate
from .runtime_process import RuntimeProcess

#: Sees the result of each layer under the source's name for it, and gives what to go on with.
Tap: TypeAlias = Callable[[str, g.Tensor], g.Tensor]

# How far right implementations may differ, as a share of a tensor's typical magnitude.
TOLERANCES = {
    "float32": 1e-3,
    "float16": 2e-2,
    "bfloat16": 1e-1,
    "fixed point": 2e-2,
    "quantized": 5e-2,
}


Function = TypeVar("Function", bound=Callable[..., Any])


class OperatorTable(dict[str, Callable[..., Any]]):
    """A front end's function for each of its operators."""

    def register(self, *names: str) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            self.update(dict.fromkeys(names, function))
            return function

        return add


class RejectedError(Exception):
    """The source's own runtime does not take some inputs."""


class UnavailableError(Exception):
    """The source's own runtime cannot load the model."""


class Source(ABC):
    """A model in another format, which can be both translated and run as it is."""

    #: Such as "ONNX Runtime".
    runtime: str
    #: The name of its function in the module.
    function = "main"
    #: Whether a quantized model gets its integer layers at once, rather than when it is compiled.
    loads_as_integers = True
    #: Whether mapped weights stay in their files, and the check compiles one block at a time.
    is_streamed = False
    #: Inputs that the user gave.
    example: list[Array] | None = None

    def __init__(self) -> None:
        #: The keys of `TOLERANCES` that apply. `write` adds to them.
        self.precisions = {"float32"}

    @property
    def tolerance(self) -> float:
        return max(TOLERANCES[name] for name in self.precisions)

    @abstractmethod
    def write(self, tap: Tap) -> None:
        """Writes the model into the active builder."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The results, as the source's own runtime computes them."""

    @abstractmethod
    def trace(self, inputs: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        """The same for as many of the layers, named as for a `Tap`, as the runtime shows."""

    def run_repeatedly(self, inputs: Sequence[Array], count: int) -> list[Array]:
        """The results of the last of `count` calls, which differ only if there is state."""
        return self.run(inputs)

    def list_others(self) -> Sequence["Source"]:
        """The further functions of the same model."""
        return []

    def explain(self, inputs: Sequence[Array]) -> str | None:
        """Names the layer at which `run` and `trace` part, if they do."""
        return None

    def close(self) -> None:  # noqa: B027
        """Frees what the runs needed. It can still be run afterwards."""

    def note_type(self, dtype: g.DType) -> None:
        self.precisions |= {dtype.name} & TOLERANCES.keys()


class FileSource(Source):
    """A source that is run by a runtime in another process."""

    path: Path
    process: RuntimeProcess | None = None

    @abstractmethod
    def start(self, names: Sequence[str] = ()) -> RuntimeProcess:
        """A process that gives the layers with those `names`, or else the results."""

    @abstractmethod
    def name_inputs(self, inputs: Sequence[Array]) -> dict[Any, Array]:
        """The inputs, by what the runtime knows them by."""

    def run_in(self, process: RuntimeProcess, inputs: Sequence[Array]) -> list[Array]:
        outcome, value = process.run(self.name_inputs(inputs))
        if outcome != "done":
            raise (RejectedError if outcome == "rejected" else UnavailableError)(value)
        return list(value)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self.process = self.process or self.start()
        return self.run_in(self.process, inputs)

    def trace(self, inputs: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        with closing(self.start(names)) as process:
            values = zip(names, self.run_in(process, inputs), strict=False)
        return {name: value for name, value in values if value is not None}

    def close(self) -> None:
        if self.process:
            self.process.close()
        self.process = None


@contextmanager
def layer(name: str, kind: str, fallback: str = "") -> Iterator[None]:
    """The ops that are written inside are for this layer of the source, and so are the errors.

    Messages call a layer that has no name by `fallback`.
    """
    builder = g.get_builder()
    outer = builder.location, builder.constraints.subject
    builder.location = f"{g.quote(name)}({g.quote(kind)})" if name else "unknown"
    builder.constraints.subject = subject = f"{kind} '{name or fallback}'"
    try:
        yield
    except Error as error:
        raise Error(f"in {subject}, {error}") from error
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        # Files come from anywhere, and the ops do not check each rank and count by themselves.
        raise Error(f"in {subject}, the operands or attributes are invalid ({error})") from error
    finally:
        builder.location, builder.constraints.subject = outer


def assemble(
    functions: Sequence[str], constants: Sequence[g.Constant], keeps_files: bool = False
) -> _core.Module:
    """With `keeps_files`, a large model reads mapped arrays from their files when needed."""
    mappings, data = list_mappings() if keeps_files else [], []
    for elements, dtype in constants:
        flat = np.ascontiguousarray(elements).ravel().view("uint8")
        stored_type = "" if elements.dtype == dtype else g.spell_element(elements.dtype)
        data.append((flat, stored_type, *locate(flat, mappings)))
    return _core.assemble("\n".join(functions), data).transform("quantopt-import")


def translate(
    main: Source, tap: Tap = lambda _, tensor: tensor
) -> tuple[_core.Module, dict[Source, g.Builder]]:
    """Further functions that cannot be translated are left out, with a warning."""
    constants: list[g.Constant] = []
    builders, functions = {}, []
    for source in (main, *main.list_others()):
        try:
            with g.Builder(constants).activate() as builder:
                source.write(tap)
                functions.append(builder.finish(source.function))
            builders[source] = builder
        except Error as error:
            if source is main:
                raise
            warnings.warn(f"the function '{source.function}' is left out: {error}", stacklevel=4)
    module = assemble(functions, constants, main.is_streamed)
    if main.loads_as_integers and "quantized" in main.precisions:
        module = module.transform("quantopt-prepare,quantopt-to-integer")
    return module, builders
