"""The TFLite front end: from the file's tensors and operators to a module.

Every operator is written in float. A quantized tensor is kept as codes, with a cast on either side.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from . import _core
from ._core import Error
from ._linalg import Builder, Tensor, get_element, quote
from ._tflite_ops import OPERATORS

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

    __getitem__ = read

    def number(self, index: int) -> float:
        """The real value of a constant with one element."""
        variable, value = self.get(index), self.constant(index).item()
        if variable.params:
            value = (value - variable.zero_points[0]) * variable.scales[0]
        return float(value)


def store(b: Builder, value: Tensor, variable: Variable) -> None:
    if value.shape != variable.shape:
        raise ValueError(f"it gives the shape {value.shape}, but the file says {variable.shape}")
    if variable.params:
        cast = f"quantopt.quantize half_away {value.name} {variable.params} : {value.type} to"
        value = b.emit(cast, value.shape, get_element(variable.dtype))
    variable.value = value


def translate(file: bytes) -> str:
    if file[4:8] != b"TFL3":
        raise ValueError("it is no TFLite model")
    model = tflite.Model.GetRootAs(file)
    graph = model.Subgraphs(check_index(0, model.SubgraphsLength(), "subgraph"))
    known: dict[int, Variable] = {}

    def look_up(index: int) -> Variable:
        if index not in known:
            known[index] = Variable(model, graph, index, file)
        return known[index]

    b = Builder()
    inputs = list(map(look_up, to_list(graph.InputsAsNumpy())))
    for position, variable in enumerate(inputs):
        variable.value = Tensor(f"%arg{position}", variable.shape, get_element(variable.dtype))
    for record in map(graph.Operators, range(graph.OperatorsLength())):
        code = model.OperatorCodes(
            check_index(record.OpcodeIndex(), model.OperatorCodesLength(), "operator code")
        )
        kind = OPERATOR_NAMES.get(code.BuiltinCode(), f"number {code.BuiltinCode()}")
        if kind not in OPERATORS:
            custom = (code.CustomCode() or b"").decode(errors="replace")
            raise ValueError(f"unsupported operator '{custom or kind}'")
        operands = [None if i == -1 else look_up(i) for i in to_list(record.InputsAsNumpy())]
        outputs = list(map(look_up, to_list(record.OutputsAsNumpy())))
        b.location = f"{quote(outputs[0].name)}({quote(kind)})"
        try:
            results = OPERATORS[kind](Operator(b, record, operands, outputs))
            for value, output in zip(
                results if isinstance(results, list) else [results], outputs, strict=True
            ):
                if isinstance(value, Tensor):
                    store(b, value, output)
                else:
                    output.data = value
                    output.value = b.constant(value)
        except ValueError as error:
            raise ValueError(f"in {kind} '{outputs[0].name}', {error}") from error

    results = list(map(look_up, to_list(graph.OutputsAsNumpy())))
    values = [variable.value for variable in results if variable.value]
    if not values or len(values) < len(results):
        raise ValueError("it does not compute its outputs")
    arguments = ", ".join(
        f"%arg{i}: {variable.describe_port()}" for i, variable in enumerate(inputs)
    )
    body = "\n".join(b.lines)
    return (
        f"func.func @main({arguments}) -> ({', '.join(v.describe_port() for v in results)}) {{\n"
        f"{body}\nreturn {', '.join(v.name for v in values)} : {', '.join(v.type for v in values)}\n}}"
    )


def import_tflite(path: Path) -> _core.Module:
    try:
        return _core.parse(translate(path.read_bytes()).encode())
    except (Error, OSError, ValueError) as error:
        raise Error(f"could not import '{path}': {error}") from error
    except Exception as error:
        # The schema's readers check nothing, and so fail in many ways.
        raise Error(f"could not import '{path}': it is truncated or damaged ({error})") from error
