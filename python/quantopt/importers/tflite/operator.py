"""What the function for an operator sees of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from ..._error import Error
from ...execution.arrays import Array
from .. import graph as g
from ..source import OperatorTable
from .variable import Variable, get_names

#: Each returns its output's real values, or a list with those of each output.
OPERATORS = OperatorTable()
register = OPERATORS.register

ACTIVATION_NAMES = get_names(schema.ActivationFunctionType)
ACTIVATIONS: dict[str, Callable[[g.Scalar], g.Scalar]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: g.clamp(x, 0, g.get_limits(x.dtype)[1]),
    "RELU6": lambda x: g.clamp(x, 0, 6),
    "RELU_N1_TO_1": lambda x: g.clamp(x, -1, 1),
}


@dataclass
class Operator:
    kind: str
    options: Any
    inputs: list[Variable | None]
    outputs: list[Variable]

    def __iter__(self) -> Iterator[g.Tensor]:
        return (self[index] for index in range(len(self.inputs)))

    def __getitem__(self, index: int) -> g.Tensor:
        """An input's real values."""
        params = self.variable(index).params
        return g.dequantize(self.stored(index), params) if params else self.stored(index)

    def get(self, index: int) -> g.Tensor | None:
        return self[index] if index < len(self.inputs) and self.inputs[index] else None

    def variable(self, index: int) -> Variable:
        if index >= len(self.inputs) or not (variable := self.inputs[index]):
            raise Error(f"it lacks input {index}")
        return variable

    def stored(self, index: int) -> g.Tensor:
        variable = self.variable(index)
        if not variable.value:
            raise Error(f"its input '{variable.name}' is not defined before it")
        return g.refine(variable.value)

    def known(self, index: int) -> Array:
        """The stored elements of an input, which may be expressions of sizes."""
        if (known := self.stored(index).known) is None:
            name = self.variable(index).name
            raise Error(f"its input '{name}' has to be a constant, or follow from sizes alone")
        return known

    def sizes(self, index: int) -> list[g.Size]:
        return [g.normalize(size) for size in self.known(index).flat]

    def pairs(self, index: int) -> list[tuple[g.Size, g.Size]]:
        sizes = self.sizes(index)
        return list(zip(sizes[::2], sizes[1::2], strict=True))

    def numbers(self, index: int) -> list[int]:
        if not g.is_static(*(sizes := self.sizes(index))):
            raise Error(f"its input '{self.variable(index).name}' has to be a constant")
        return sizes

    def number(self, index: int) -> int:
        [number] = self.numbers(index)
        return number

    def option(self, name: str, default: Any = 0) -> Any:
        """A file may leave all of an operator's options out."""
        return getattr(self.options, name, default)

    def get_activation(self) -> str:
        return ACTIVATION_NAMES.get(self.option("fusedActivationFunction"), "unknown")

    def activate(self, x: g.Tensor) -> g.Tensor:
        if (name := self.get_activation()) not in ACTIVATIONS:
            raise Error(f"its fused activation, {name}, is unsupported")
        return x if name == "NONE" else g.each(ACTIVATIONS[name], x)
