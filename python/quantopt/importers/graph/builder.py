"""Tensors, and the function that their ops are written into."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import sympy

from ..._error import Error
from ...execution.arrays import Array
from .constraints import Constraints
from .size_code import SizeCode
from .sizes import Shape, Size, is_static, normalize
from .types import BOOL, DType, is_float, quote, spell_element, spell_number, spell_tensor


@dataclass(frozen=True, eq=False)
class Params:
    """A code stands for `(code - zero_point) * scale`. Both arrays broadcast against the codes."""

    scale: Array
    zero_point: Array
    dtype: DType
    #: The lowest and the highest code, where they are not those of `dtype`.
    limits: tuple[int, int] | None = None

    def covers(self, shape: Sequence[int]) -> bool:
        """Whether they also broadcast against codes of `shape`."""
        own = np.broadcast(self.scale, self.zero_point).shape
        return all(size in (1, other) for size, other in zip(own[::-1], shape[::-1], strict=False))

    def __str__(self) -> str:
        scale, zero_point = np.broadcast_arrays(self.scale, self.zero_point)
        axes = [axis for axis, size in enumerate(scale.shape) if size != 1]
        return (
            f"<{self.dtype.kind}{8 * self.dtype.itemsize}"
            + (f" in {list(self.limits)}" if self.limits else "")
            + (f", axes = {axes}" if axes else "")
            + f", scale = [{', '.join(f'{number:.17e}' for number in scale.ravel().tolist())}]"
            + f", zero_point = {zero_point.ravel().tolist()}>"
        )


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the function. It has a name in the IR, or known elements, or known codes.

    The IR gets a known tensor only when an op first reads it.
    """

    shape: Shape
    dtype: DType
    name: str = ""
    #: The elements. If some depend on the inputs' sizes, this is an array of objects. Large
    #: weights of f32 may be held in f16 or bf16.
    known: Array | None = None
    #: What constant weights were dequantized from, so that moving them moves their codes.
    codes: tuple[Array, Params] | None = None
    #: What it is a reshape of, so that chains of reshapes become one.
    unshaped: "Tensor | None" = None

    @property
    def type(self) -> str:
        return spell_tensor(self.shape, self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class Port:
    """An input or a result of the function, as callers see it."""

    name: str
    tensor: Tensor
    params: Params | None = None

    def __str__(self) -> str:
        fields = [f"quantopt.name = {quote(self.name)}"] * bool(self.name)
        fields += ["quantopt.unsigned"] * (self.tensor.dtype.kind == "u")
        fields += [f"quantopt.params = #quantopt.encoding{self.params}"] * bool(self.params)
        return f"{self.tensor.type} {{{', '.join(fields)}}}"


class Constant(NamedTuple):
    elements: Array
    #: The type in the IR, which may be wider than that of the elements.
    dtype: DType


@dataclass
class Builder:
    """Writes one function as text. The elements of its constants go into `constants`."""

    constants: list[Constant] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.constraints = Constraints()
        self.inputs: list[Port] = []
        self.results: list[Port] = []
        #: That of the ops to come.
        self.location = "unknown"
        self.lines: list[str] = []
        self.counter = itertools.count()
        #: Constants and the inputs' sizes, which any region can then read.
        self.prologue: list[str] = []
        #: The declarations of the state, which go ahead of the function.
        self.globals: list[str] = []
        self.placed: dict[Tensor, str] = {}
        self.symbols: dict[Any, str] = {}
        self.size_code = SizeCode("s", self.symbols, [])

    @contextmanager
    def activate(self) -> Iterator["Builder"]:
        token = active.set(self)
        try:
            yield self
        finally:
            active.reset(token)

    def make_name(self) -> str:
        return f"%{next(self.counter)}"

    def add_result(self, name: str, tensor: Tensor, params: Params | None = None) -> None:
        if not all(map(self.constraints.follows_from_inputs, tensor.shape)):
            raise Error(f"the size of its result '{name or len(self.results)}' depends on the data")
        self.results.append(Port(name, tensor, params))

    def add_input(
        self, name: str, shape: Sequence[Size | None], dtype: DType, params: Params | None = None
    ) -> Tensor:
        """A size of None is free."""
        argument = f"%arg{len(self.inputs)}"
        sizes = [self.constraints.declare(name, i) if n is None else n for i, n in enumerate(shape)]
        tensor = Tensor(tuple(sizes), dtype, argument)
        for axis in (axis for axis, size in enumerate(shape) if size is None):
            index = self.symbols[sizes[axis]] = f"{argument}_{axis}"
            self.prologue.append(f"{index}_axis = arith.constant {axis} : index")
            self.prologue.append(f"{index} = tensor.dim {argument}, {index}_axis : {tensor.type}")
        self.inputs.append(Port(name, tensor, params))
        return tensor

    def load_state(self, name: str, initial: Array) -> Tensor:
        """Declares a tensor that lasts between calls, and gives what the last call left in it."""
        state = Tensor(initial.shape, initial.dtype)
        value = f"dense_resource<c{len(self.constants)}>"
        if initial.tobytes().strip(b"\0"):
            self.constants.append(Constant(initial, initial.dtype))
        else:
            value = "dense<0.0>" if is_float(initial.dtype) else "dense<0>"
        declared = f"@{quote(f'state.{name}')}({value} : {state.type}) : {state.type}"
        self.globals.append(f"ml_program.global private mutable {declared}")
        load = f"ml_program.global_load @{quote(f'state.{name}')} :"
        return self.emit(load, state.shape, state.dtype)

    def store_state(self, name: str, tensor: Tensor) -> None:
        operand = self.list_operands([tensor])
        self.lines.append(f"ml_program.global_store @{quote(f'state.{name}')} = {operand}")

    def emit(self, text: str, shape: Sequence[Size], dtype: DType) -> Tensor:
        """`text` is an op up to its result's type."""
        result = Tensor(tuple(map(normalize, shape)), dtype, self.make_name())
        self.lines.append(f"{result.name} = {text} {result.type} loc({self.location})")
        return result

    @contextmanager
    def region(self) -> Iterator[list[str]]:
        """Collects the ops to come in a list of their own."""
        outer, self.lines = self.lines, []
        try:
            yield self.lines
        finally:
            self.lines = outer

    def get_size_code(self, size: Any) -> SizeCode:
        """What follows from the inputs' sizes is computed first, and the rest where it is used."""
        if self.constraints.follows_from_inputs(size):
            return self.size_code
        return SizeCode(f"s{next(self.counter)}_", self.symbols, self.lines)

    def name_size(self, index: str, limit: Size | None) -> Size:
        """Makes a size of an `index` value, such as a loop's counter.

        It runs from 0 to `limit`, or is any integer if that is None.
        """
        size = sympy.Symbol(index, integer=True)
        self.symbols[size] = index
        self.constraints.bounds[size] = (
            -math.inf if limit is None else 0,
            limit if isinstance(limit, int) else math.inf,
        )
        return size

    def index(self, size: Size) -> str:
        """An `index` value."""
        size = normalize(size)
        return self.get_size_code(size).integer(size)

    def mixed(self, sizes: Sequence[Size]) -> str:
        """A list of numbers and `index` values."""
        sizes = list(map(normalize, sizes))
        return f"[{', '.join(str(n) if is_static(n) else self.index(n) for n in sizes)}]"

    def scalar(self, value: Any, dtype: DType) -> str:
        """A number, or an expression of sizes, as a value of `dtype`."""
        if not isinstance(value, sympy.Expr) or value.is_number:
            return self.size_code.emit(f"arith.constant {spell_number(value, dtype)}")
        code, element = self.get_size_code(value), spell_element(dtype)
        if dtype == BOOL:
            return code.test("ne", value)
        if not is_float(dtype):
            return code.emit(f"arith.index_cast {code.integer(value)} : index to {element}")
        wide = code.real(value)
        return wide if element == "f64" else code.emit(f"arith.truncf {wide} : f64 to {element}")

    def use(self, tensor: Tensor) -> str:
        """The name of `tensor`, which is written into the IR if it is not there yet."""
        if tensor.name:
            return tensor.name
        if tensor.known is not None and tensor.known.dtype == object:
            elements = ", ".join(self.scalar(n, tensor.dtype) for n in tensor.known.flat)
            return self.emit(f"tensor.from_elements {elements} :", tensor.shape, tensor.dtype).name
        if tensor not in self.placed:
            known, result = tensor.known, tensor.type
            if tensor.codes:
                codes, params = tensor.codes
                source = Tensor(tensor.shape, params.dtype, known=codes)
                op = f"quantopt.dequantize {self.use(source)} {params} : {source.type} to"
            elif 0 in tensor.shape:
                op = "tensor.empty() :"
            elif known is not None and known.dtype != tensor.dtype and np.isfortran(known):
                # Transposing narrow weights here would copy all of them at once.
                source = Tensor(tensor.shape[::-1], tensor.dtype, known=known.T)
                operands, init = self.list_operands([source]), self.make_name()
                self.prologue.append(f"{init} = tensor.empty() : {tensor.type}")
                op = f"linalg.transpose ins({operands}) outs({init} : {tensor.type})"
                result = f"permutation = {list(range(tensor.rank))[::-1]}"
            else:
                assert known is not None
                op = f"arith.constant dense_resource<c{len(self.constants)}> :"
                self.constants.append(Constant(known, tensor.dtype))
            self.placed[tensor] = self.make_name()
            self.prologue.append(f"{self.placed[tensor]} = {op} {result}")
        return self.placed[tensor]

    def list_operands(self, tensors: Sequence[Tensor]) -> str:
        return f"{', '.join(map(self.use, tensors))} : {', '.join(t.type for t in tensors)}"

    def check_sizes(self, conditions: dict[Any, str], prefix: str) -> list[str]:
        """The assertions for those of the `conditions` that have a message."""
        checks = SizeCode(prefix, self.symbols, [])
        for condition, message in conditions.items():
            if message:
                text = quote(f"the sizes of the inputs do not fit: {message}")
                checks.lines.append(f"cf.assert {checks.test('ne', condition)}, {text}")
        return checks.lines

    def finish(self, name: str) -> str:
        """Returns the function, with its state."""
        returned = self.list_operands([port.tensor for port in self.results])
        checks = self.check_sizes(self.constraints.conditions, "r")
        arguments = ", ".join(f"{port.tensor.name}: {port}" for port in self.inputs)
        results = ", ".join(map(str, self.results))
        body = [*self.prologue, *checks, *self.size_code.lines, *self.lines]
        header = f"func.func @{quote(name)}({arguments}) -> ({results}) {{"
        return "\n".join([*self.globals, header, *body, f"return {returned}", "}"])


active: ContextVar[Builder] = ContextVar("builder")


def get_builder() -> Builder:
    return active.get()


def get_constraints() -> Constraints:
    return active.get().constraints
