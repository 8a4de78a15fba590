"""What the function for an operator sees of a node."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx

from ..._error import Error
from ...execution.arrays import Array
from .. import graph as g
from ..source import OperatorTable

if TYPE_CHECKING:
    from .scope import Scope


@dataclass(frozen=True)
class Codes:
    """A tensor that only quantization operators take, if its type has no arithmetic."""

    #: A byte for each element of such a type: its value if it is an integer, and else its bits.
    data: g.Tensor
    dtype: g.DType


#: A sequence has a fixed length here, and so is a list.
Value: TypeAlias = g.Tensor | list[g.Tensor] | Codes

#: By name, with the domain in front unless it is ONNX's own. Each takes a `Node`, and returns the
#: one output, or a tuple of them, in which those that the node lacks may be None.
OPERATORS = OperatorTable()
register = OPERATORS.register
REQUIRED = object()


def get_any_dtype(code: int) -> g.DType:
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise Error(f"there is no element type {code}")
    dtype: g.DType = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    return dtype


def get_dtype(code: int) -> g.DType:
    """It refuses the types that there is no arithmetic for."""
    g.widen(dtype := get_any_dtype(code))
    return dtype


def wrap(data: g.Tensor, dtype: g.DType) -> Value:
    return Codes(data, dtype) if g.is_narrow(dtype) else data


def unwrap(value: Value | None) -> g.Tensor | list[g.Tensor] | None:
    """Refuses what only quantization operators take."""
    if isinstance(value, Codes):
        raise Error(f"the type {value.dtype.name} is unsupported")
    return value


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decode, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Node:
    """It keeps track of what has been read, so that nothing is ignored without a word."""

    def __init__(
        self,
        proto: Any,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        schema: Any,
        scope: "Scope",
    ) -> None:
        self.proto, self.inputs, self.schema, self.scope = proto, inputs, schema, scope
        self.attributes = attributes
        #: The opset that gave the operator its present form.
        self.version: int = schema.since_version if schema else 1
        self.unread_inputs = {index for index, value in enumerate(inputs) if value is not None}
        self.unread_attributes = set(attributes)

    def __len__(self) -> int:
        return len(self.inputs)

    def __iter__(self) -> Iterator[g.Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> g.Tensor:
        if not (tensor := self.get(index)):
            raise Error(f"it lacks input {index}")
        return tensor

    def value(self, index: int) -> g.Tensor | list[g.Tensor] | None:
        self.unread_inputs.discard(index)
        return unwrap(self.inputs[index]) if index < len(self) else None

    def codes(self, index: int) -> Codes | None:
        """An input of any type."""
        if index < len(self) and isinstance(value := self.inputs[index], Codes):
            self.unread_inputs.discard(index)
            return value
        return Codes(tensor, tensor.dtype) if (tensor := self.get(index)) else None

    def get(self, index: int) -> g.Tensor | None:
        value = self.value(index)
        if isinstance(value, list):
            raise Error(f"its input '{self.proto.input[index]}' is a sequence")
        return value and g.refine(value)

    def sequence(self, index: int) -> list[g.Tensor]:
        if not isinstance(value := self.value(index), list):
            raise Error(f"its input {index} is no sequence")
        return list(value)

    def known(self, index: int) -> Array:
        """The elements of an input, which may be expressions of sizes."""
        known = self[index].known
        if known is None:
            name = self.proto.input[index]
            raise Error(f"its input '{name}' has to be a constant, or follow from sizes alone")
        return known

    def constant(self, index: int) -> Array:
        if (known := self.known(index)).dtype == object:
            raise Error(f"its input '{self.proto.input[index]}' has to be a constant")
        return known

    def sizes(self, index: int) -> list[g.Size]:
        return [g.normalize(size) for size in self.known(index).flat]

    def size(self, index: int) -> g.Size:
        [size] = self.sizes(index)
        return size

    def attribute(self, name: str, default: Any = REQUIRED) -> Any:
        """ONNX's own default for the opset goes before `default`."""
        self.unread_attributes.discard(name)
        if name in self.attributes:
            return decode(onnx.helper.get_attribute_value(self.attributes[name]))
        if (standard := self.get_default(name)) is not None:
            return standard
        if default is REQUIRED:
            raise Error(f"it lacks the attribute '{name}'")
        return default

    def get_default(self, name: str) -> Any:
        declared = self.schema.attributes.get(name) if self.schema else None
        if not declared or not declared.default_value.type:
            return None
        return decode(onnx.helper.get_attribute_value(declared.default_value))

    def choice(self, name: str, choices: Mapping[Any, Any], default: Any = REQUIRED) -> Any:
        if (value := self.attribute(name, default)) not in choices:
            raise Error(f"the value {value!r} of its attribute '{name}' is unsupported")
        return choices[value]

    def numbers(self, name: str, index: int) -> list[Any] | None:
        """What is an attribute in earlier opsets, and an input in later ones."""
        if self.get(index):
            return self.sizes(index)
        return None if (value := self.attribute(name, None)) is None else list(value)

    def axis(self, rank: int, default: Any = REQUIRED) -> int:
        return g.get_axis(self.attribute("axis", default), rank)

    def wants(self, output: int) -> bool:
        return output < len(self.proto.output) and bool(self.proto.output[output])

    def disregard(self, *names: str) -> None:
        """For attributes that cannot change the result."""
        self.unread_attributes -= set(names)

    def check_all_read(self) -> None:
        for index in sorted(self.unread_inputs):
            raise Error(f"its input {index}, '{self.proto.input[index]}', is unsupported")
        for name in sorted(self.unread_attributes):
            if (value := self.attribute(name)) != self.get_default(name):
                raise Error(f"the value {value!r} of its attribute '{name}' is unsupported")
