"""The tensors and the operators of a TFLite file."""

import math
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from ._linalg import Builder, Tensor, get_element, quote

DTYPES = {
    getattr(tflite.TensorType, name.upper()): np.dtype(name)
    for name in ("float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")
}


def get_names(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int)}


OPERATOR_NAMES = get_names(tflite.BuiltinOperator)
OPTION_NAMES = get_names(tflite.BuiltinOptions)


def to_list(vector: Any) -> list[Any]:
    """The schema gives 0 for a vector that is absent."""
    return [] if isinstance(vector, int) else list(vector.tolist())


def check_index(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise ValueError(f"there is no {what} {index}")
    return index


class Variable:
    """A tensor of the file."""

    def __init__(self, model: Any, graph: Any, index: int, file: bytes) -> None:
        tensor = graph.Tensors(check_index(index, graph.TensorsLength(), "tensor"))
        self.name = (tensor.Name() or b"").decode(errors="replace").replace("\0", "")
        self.name = self.name or f"tensor_{index}"
        if tensor.Type() not in DTYPES or tensor.Sparsity() or tensor.IsVariable():
            kind = get_names(tflite.TensorType).get(tensor.Type(), "unknown")
            raise ValueError(f"tensor '{self.name}' is sparse, a variable, or of the type {kind}")
        self.dtype = DTYPES[tensor.Type()]
        self.shape = tuple(to_list(tensor.ShapeAsNumpy()))
        if min(self.shape, default=0) < 0:
            raise ValueError(f"tensor '{self.name}' has the shape {self.shape}")

        buffer = model.Buffers(check_index(tensor.Buffer(), model.BuffersLength(), "buffer"))
        # A large model keeps its data after the flatbuffer.
        raw = (
            file[buffer.Offset() : buffer.Offset() + buffer.Size()] if buffer.Offset() > 1 else b""
        )
        if buffer.DataLength():
            raw = buffer.DataAsNumpy()
        self.data: NDArray[Any] | None = None
        if len(raw) or math.prod(self.shape) == 0:
            self.data = np.frombuffer(raw, self.dtype).reshape(self.shape)
        self.params = self.read_params(tensor.Quantization())
        #: As it is stored, once it is defined.
        self.value: Tensor | None = None

    def read_params(self, record: Any) -> str:
        """As the dialect spells them; empty for a tensor that is not quantized."""
        if not record or not record.ScaleLength() or self.dtype.kind not in "iu":
            return ""
        # Converters give a channel of zeros a scale of zero.
        self.scales = [scale or 1.0 for scale in to_list(record.ScaleAsNumpy())]
        self.zero_points = to_list(record.ZeroPointAsNumpy()) or [0]
        # Some give a bias the axis of its weights.
        axis = record.QuantizedDimension() if len(self.shape) > 1 else 0
        return (
            f"<{self.dtype.kind}{8 * self.dtype.itemsize}, "
            + (f"axes = [{axis}], " if len(self.scales) > 1 else "")
            + f"scale = [{', '.join(f'{scale:.17e}' for scale in self.scales)}], "
            + f"zero_point = {self.zero_points}>"
        )

    def describe_port(self) -> str:
        fields = [f"quantopt.name = {quote(self.name)}"]
        fields += ["quantopt.unsigned"] * (self.dtype.kind == "u")
        fields += [f"quantopt.params = #quantopt.params{self.params}"] * bool(self.params)
        return f"{Tensor('', self.shape, get_element(self.dtype)).type} {{{', '.join(fields)}}}"


class Operator:
    """What the functions of `_tflite_ops` see of an operator."""

    def __init__(
        self, b: Builder, record: Any, variables: list[Variable | None], outputs: list[Variable]
    ) -> None:
        self.b, self.variables = b, variables
        self.shapes = [output.shape for output in outputs]
        self.shape, self.dtype = self.shapes[0], outputs[0].dtype
        self.options: Any = None
        if table := record.BuiltinOptions():
            self.options = getattr(tflite, OPTION_NAMES[record.BuiltinOptionsType()])()
            self.options.Init(table.Bytes, table.Pos)

    def __len__(self) -> int:
        return len(self.variables)

    def has(self, index: int) -> bool:
        return index < len(self) and self.variables[index] is not None

    def get(self, index: int) -> Variable:
        variable = self.variables[index] if self.has(index) else None
        if variable is None:
            raise ValueError(f"it lacks input {index}")
        return variable

    def constant(self, index: int) -> NDArray[Any]:
        """The stored numbers of an input that has to be constant."""
        variable = self.get(index)
        if variable.data is None:
            raise ValueError(f"its input '{variable.name}' has to be a constant")
        return variable.data

    def read(self, index: int, data: NDArray[Any] | None = None) -> Tensor:
        """An input's real values. `data` takes the place of a constant's own."""
        variable = self.get(index)
        data = variable.data if data is None else data
        value = variable.value
        if data is not None:
            value = self.b.constant(data.astype(np.float32) if data.dtype.kind == "f" else data)
        if value is None:
            raise ValueError(f"its input '{variable.name}' is not defined before it")
        if not variable.params:
            return value
        return self.b.emit(
            f"quantopt.dequantize {value.name} {variable.params} : {value.type} to", value.shape
        )

    def __getitem__(self, index: int) -> Tensor:
        return self.read(index)

    def number(self, index: int) -> float:
        """The real value of a constant with one element."""
        variable, value = self.get(index), self.constant(index).item()
        if variable.params:
            value = (value - variable.zero_points[0]) * variable.scales[0]
        return float(value)
