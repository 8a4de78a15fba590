"""A TFLite file as a source.

Every operator is written in float. A quantized tensor is kept as codes, with a cast on either side.
"""

import copy
import functools
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from ..._error import Error
from ...execution.arrays import Array
from .. import graph as g
from ..runtime_process import RuntimeProcess
from ..source import FileSource, Source, Tap, layer

# These register their operators.
from . import elementwise, layers, movement  # noqa: F401
from .movement import COPIES
from .operator import OPERATORS, Operator
from .variable import File, Variable, decode, get_names, look_up, to_list

OPERATOR_NAMES = get_names(schema.BuiltinOperator)
DEFAULT_SIGNATURE = "serving_default"


def read(path: Path) -> File:
    contents = path.read_bytes()
    if contents[4:8] != b"TFL3":
        raise Error("it is no TFLite model")
    try:
        return File(contents, schema.ModelT.InitFromPackedBuf(contents))
    except (IndexError, TypeError, ValueError, struct.error) as error:
        # The schema's readers check nothing, and so fail in many ways.
        raise Error(f"it is truncated or damaged ({error})") from error


def get_key(signature: Any) -> str:
    return decode(signature.signatureKey) if signature else ""


def get_operator_kind(model: Any, record: Any) -> str:
    code = look_up(model.operatorCodes, record.opcodeIndex, "operator code")
    # The old field ends at 127, and some writers fill in only one of the two.
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    kind = OPERATOR_NAMES.get(number, f"number {number}")
    return f"CUSTOM {decode(code.customCode)}" if kind == "CUSTOM" else kind


def store(op: Operator, value: g.Tensor, output: Variable) -> g.Tensor:
    """Turns real values into what the output holds."""
    params = output.params
    if params and op.kind in COPIES and (own := op.variable(COPIES[op.kind]).params):
        # These copy the codes, even if the output's parameters say something else.
        params = own if own.scale.size == 1 and own.dtype == params.dtype else params
    if params and g.is_float(value.dtype):
        return g.quantize(value, params, "half_away")
    if value.dtype != g.widen(output.dtype):
        raise Error(f"it gives {value.dtype}, but the file says {output.dtype}")
    return value


class TfliteSource(FileSource):
    """One signature of a file, or its first subgraph if it has none."""

    runtime = "LiteRT"
    loads_as_integers = False
    #: Whether LiteRT runs it with XNNPACK, as it does by default, and not with its own kernels.
    uses_delegate = False

    def __init__(self, path: Path, will_run: bool) -> None:
        super().__init__()
        self.path, self.file = path.absolute(), read(path)
        signatures = self.file.model.signatureDefs or [None]
        self.signature, *self.other_signatures = sorted(
            signatures, key=lambda own: get_key(own) != DEFAULT_SIGNATURE
        )
        self.process = self.start() if will_run else None

    @property
    def graph(self) -> Any:
        index = self.signature.subgraphIndex if self.signature else 0
        return look_up(self.file.model.subgraphs, index, "subgraph")

    def list_others(self) -> Sequence[Source]:
        others = []
        for signature in self.other_signatures:
            others.append(other := copy.copy(self))
            other.signature, other.process = signature, None
            key = get_key(signature)
            other.function = f"{key}_signature" if key == self.function else key
        return others

    def name_ports(self, side: str) -> dict[int, str]:
        """The signature's names for the `inputs` or the `outputs`, by their tensors."""
        entries = getattr(self.signature, side, None) or []
        return {entry.tensorIndex: decode(entry.name) for entry in entries}

    def enter(self, index: int, tensor: g.Tensor) -> g.Tensor:
        """As a `Tap`, for the inputs and the constants."""
        return tensor

    def write(self, tap: Tap) -> None:
        builder, graph = g.get_builder(), self.graph

        @functools.cache
        def get_variable(index: int) -> Variable:
            try:
                variable = Variable(self.file, graph, index)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise Error(f"tensor {index} is damaged ({error})") from error
            self.note_type(variable.dtype)
            if variable.params or getattr(variable.record.quantization, "details", None):
                self.precisions.add("quantized")
            variable.value = variable.value and self.enter(index, variable.value)
            return variable

        names = self.name_ports("inputs")
        for index in to_list(graph.inputs):
            x = get_variable(index)
            name = names.get(index, x.name)
            port = builder.add_input(name, x.get_input_shape(), x.dtype, x.params)
            x.value = self.enter(index, g.from_port(port))
        for record in graph.operators or []:
            self.write_operator(record, get_variable, tap)
        names = self.name_ports("outputs")
        for index in to_list(graph.outputs):
            if not (y := get_variable(index)).value:
                raise Error(f"it does not compute its output '{y.name}'")
            result = g.to_port(g.refine(y.value), y.dtype)
            builder.add_result(names.get(index, y.name), result, y.params)
        if not builder.results:
            raise Error("it has no outputs")

    def write_operator(self, record: Any, get_variable: Any, tap: Tap) -> None:
        kind = get_operator_kind(self.file.model, record)
        indices = to_list(record.outputs)
        name = decode(look_up(self.graph.tensors, indices[0], "tensor").name) if indices else ""
        with layer(name, kind, f"tensor_{indices[0]}" if indices else ""):
            if kind not in OPERATORS:
                raise Error(f"unsupported operator '{kind}'")
            inputs = [
                None if index == -1 else get_variable(index) for index in to_list(record.inputs)
            ]
            options = record.builtinOptions or record.builtinOptions2 or record.customOptions
            op = Operator(kind, options, inputs, list(map(get_variable, indices)))
            results = OPERATORS[kind](op)
            results = results if isinstance(results, list) else [results]
            for index, value, output in zip(indices, results, op.outputs, strict=True):
                output.value = tap(str(index), store(op, value, output))

    def start(self, names: Sequence[str] = ()) -> RuntimeProcess:
        tensors = list(map(int, names)) or to_list(self.graph.outputs)
        key = get_key(self.signature)
        return RuntimeProcess("open_tflite", str(self.path), key, tensors, self.uses_delegate)

    def name_inputs(self, inputs: Sequence[Array]) -> dict[Any, Array]:
        names, pairs = (
            self.name_ports("inputs"),
            zip(to_list(self.graph.inputs), inputs, strict=True),
        )
        return {names.get(index, index): array for index, array in pairs}
