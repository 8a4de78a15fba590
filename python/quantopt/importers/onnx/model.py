"""An ONNX file as a source."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ..._arrays import Array
from ..._core import Error
from .. import graph as g
from ..runtime_process import RuntimeProcess
from ..source import Source, Tap, run_in

# These register their operators.
from . import (  # noqa: F401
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
from .node import get_dtype
from .scope import Scope, read_opsets

# Earlier ones broadcast by attributes.
MIN_OPSET = 7


def read(path: Path) -> Any:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError as error:
        raise Error(f"it is truncated, damaged or no ONNX model ({error})") from error
    if not model.graph.output:
        raise Error("it holds no graph")
    opset = read_opsets(model).get("", MIN_OPSET)
    if opset > onnx.defs.onnx_opset_version():
        raise Error(f"its opset, {opset}, is too new for onnx {onnx.__version__}")
    try:
        return onnx.version_converter.convert_version(model, 13) if opset < MIN_OPSET else model
    except RuntimeError as error:
        raise Error(f"its opset, {opset}, is too old: {error}") from error


def add_input(value: Any) -> g.Tensor:
    declared = value.type.tensor_type
    if not declared.HasField("shape"):
        raise Error(f"its input '{value.name}' is no tensor of a known rank")
    shape = [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else None
        for size in declared.shape.dim
    ]
    try:
        return g.get_builder().add_input(value.name, shape, get_dtype(declared.elem_type))
    except Error as error:
        raise Error(f"for its input '{value.name}', {error}") from error


def fix_counted_sizes(x: g.Tensor, value: Any) -> g.Tensor:
    """A result's size cannot depend on the data, but can be required to be the declared one."""
    declared = [size.dim_value for size in value.type.tensor_type.shape.dim]
    if len(declared) != x.rank:
        return x
    follows = g.get_constraints().follows_from_inputs
    pairs = zip(x.shape, declared, strict=True)
    return g.conform(x, [size if follows(size) or fixed <= 0 else fixed for size, fixed in pairs])


class OnnxSource(Source):
    runtime = "ONNX Runtime"

    def __init__(self, path: Path, will_run: bool) -> None:
        super().__init__()
        self.path, self.model = path.absolute(), read(path)
        self.process = self.start() if will_run else None
        # Old files list their weights among the inputs.
        weights = {tensor.name for tensor in self.model.graph.initializer}
        self.inputs = [value for value in self.model.graph.input if value.name not in weights]

    def write(self, tap: Tap) -> None:
        graph = self.model.graph
        functions = {(f.domain, f.name, f.overload): f for f in self.model.functions}
        scope = Scope(self, str(self.path.parent), read_opsets(self.model), functions)
        inputs = {value.name: add_input(value) for value in self.inputs}
        for tensor in inputs.values():
            self.note_type(tensor.dtype)
        results = scope.run_graph(graph, {name: g.from_port(x) for name, x in inputs.items()}, tap)
        for value, result in zip(graph.output, results, strict=True):
            if isinstance(result, list):
                raise Error(f"its output '{value.name}' is a sequence")
            code = value.type.tensor_type.elem_type
            result = g.to_port(
                fix_counted_sizes(g.refine(result), value),
                get_dtype(code) if code else result.dtype,
            )
            g.get_builder().add_result(value.name, result)

    def start(self) -> RuntimeProcess:
        return RuntimeProcess("open_onnx", str(self.path), "")

    def name_inputs(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return {value.name: array for value, array in zip(self.inputs, inputs, strict=True)}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self.process = self.process or self.start()
        return run_in(self.process, self.name_inputs(inputs))

    def trace(self, inputs: Sequence[Array], layers: Sequence[str]) -> dict[str, Array]:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in layers)
        arguments = model.SerializeToString(), str(self.path.parent)
        with closing(RuntimeProcess("open_onnx", *arguments)) as process:
            return dict(zip(layers, run_in(process, self.name_inputs(inputs)), strict=True))

    def close(self) -> None:
        if self.process:
            self.process.close()
        self.process = None
