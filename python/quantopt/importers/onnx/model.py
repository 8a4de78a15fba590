"""An ONNX file as a source."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from ..._error import Error
from ...execution.arrays import Array
from .. import graph as g
from ..runtime_process import RuntimeProcess
from ..source import FileSource, Tap

# These register their operators.
from . import (  # noqa: F401
    blocked,
    control,
    elementwise,
    fused,
    layers,
    movement,
    quantized,
    recurrent,
    resampling,
    searches,
    signals,
)
from .node import Codes, Value, get_any_dtype, get_dtype, wrap
from .reference import avoid_saturation, has_byte_products
from .scope import Scope, list_reads, read_opsets

# Earlier ones broadcast by attributes.
MIN_OPSET = 7


def check_text(message: Any) -> None:
    """Protobuf gives a string that is not UTF-8 as bytes."""
    if isinstance(message, onnx.TensorProto):
        # Listing the fields would copy the weights.
        fields = [(message.DESCRIPTOR.fields_by_name["name"], message.name)]
    else:
        fields = message.ListFields()
    for field, value in fields:
        if field.type == field.TYPE_MESSAGE:
            for inner in [value] if isinstance(value, Message) else value:
                check_text(inner)
        elif field.type == field.TYPE_STRING and field.name != "doc_string":
            for text in [value] if isinstance(value, str | bytes) else value:
                if isinstance(text, bytes):
                    raise Error(f"it is damaged: the {field.name} {text!r} is not UTF-8")


def read(path: Path) -> Any:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError as error:
        raise Error(f"it is truncated, damaged or no ONNX model ({error})") from error
    if not model.graph.output:
        raise Error("it holds no graph")
    for part in (model.graph, *model.functions, *model.opset_import):
        check_text(part)
    opset = read_opsets(model).get("", MIN_OPSET)
    if opset > onnx.defs.onnx_opset_version():
        raise Error(f"its opset, {opset}, is too new for onnx {onnx.__version__}")
    try:
        return onnx.version_converter.convert_version(model, 13) if opset < MIN_OPSET else model
    except RuntimeError as error:
        raise Error(f"its opset, {opset}, is too old: {error}") from error


@contextmanager
def port(graph: Any, name: str) -> Iterator[None]:
    """Errors about an input or an output name it, and the first node that it is for."""
    try:
        yield
    except Error as error:
        kinds = (node.op_type for node in graph.node if name in (*node.output, *list_reads(node)))
        raise Error(f"for '{name}' of {next(kinds, 'the graph')}, {error}") from error


def add_input(graph: Any, value: Any) -> Value:
    declared = value.type.tensor_type
    shape = [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else None
        for size in declared.shape.dim
    ]
    with port(graph, value.name):
        if not declared.HasField("shape"):
            raise Error("an input has to be a tensor of a known rank")
        dtype = get_any_dtype(declared.elem_type)
        held = g.get_byte_type(dtype) if g.is_narrow(dtype) else get_dtype(declared.elem_type)
        return wrap(g.get_builder().add_input(value.name, shape, held), dtype)


def add_result(graph: Any, value: Any, result: Value) -> None:
    with port(graph, value.name):
        if isinstance(result, list):
            raise Error("an output has to be a tensor")
        code = value.type.tensor_type.elem_type
        if isinstance(result, Codes):
            result, code = result.data, 0
        result = fix_counted_sizes(g.refine(result), value)
        g.get_builder().add_result(
            value.name, g.to_port(result, get_dtype(code) if code else result.dtype)
        )


def fix_counted_sizes(x: g.Tensor, value: Any) -> g.Tensor:
    """A result's size cannot depend on the data, but can be required to be the declared one."""
    declared = [size.dim_value for size in value.type.tensor_type.shape.dim]
    if len(declared) != x.rank:
        return x
    follows = g.get_constraints().follows_from_inputs
    pairs = zip(x.shape, declared, strict=True)
    return g.conform(x, [size if follows(size) or fixed <= 0 else fixed for size, fixed in pairs])


class OnnxSource(FileSource):
    runtime = "ONNX Runtime"

    def __init__(self, path: Path, will_run: bool, model: Any = None) -> None:
        """A `model` takes the place of the file's."""
        super().__init__()
        self.path, self.model = path.absolute(), model or read(path)
        #: The values that are int8.
        self.signed: set[str] = set()
        self.process = self.start() if will_run and not has_byte_products(self.model) else None
        # Old files list their weights among the inputs.
        weights = {tensor.name for tensor in self.model.graph.initializer}
        self.inputs = [value for value in self.model.graph.input if value.name not in weights]

    def write(self, tap: Tap) -> None:
        graph = self.model.graph
        functions = {(f.domain, f.name, f.overload): f for f in self.model.functions}
        scope = Scope(self, str(self.path.parent), read_opsets(self.model), functions)
        inputs = {value.name: add_input(graph, value) for value in self.inputs}

        def note_sign(name: str, tensor: g.Tensor) -> g.Tensor:
            self.signed |= {name} if tensor.dtype == "int8" else set()
            return tensor

        for name, x in inputs.items():
            if isinstance(x, g.Tensor):
                self.note_type(x.dtype)
                inputs[name] = g.from_port(note_sign(name, x))
        results = scope.run_graph(graph, inputs, lambda name, x: tap(name, note_sign(name, x)))
        for value, result in zip(graph.output, results, strict=True):
            add_result(graph, value, result)

    def start(self, names: Sequence[str] = ()) -> RuntimeProcess:
        if not (names or has_byte_products(self.model)):
            return RuntimeProcess("open_onnx", str(self.path), "")
        model = copy.deepcopy(self.model)
        avoid_saturation(model, self.signed)
        if names:
            del model.graph.output[:]
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return RuntimeProcess("open_onnx", model.SerializeToString(), str(self.path.parent))

    def name_inputs(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return {value.name: array for value, array in zip(self.inputs, inputs, strict=True)}
