"""Chooses the tensors of an ONNX graph that become codes."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import onnx

from ... import _core
from ..._files import list_external_data
from ...execution.arrays import Array
from ...importers import graph as g
from ...importers.onnx import OnnxSource
from ...importers.onnx.scope import list_reads
from ...importers.runtime_process import RuntimeProcess
from ...importers.source import translate
from ...quantization.options import format_pass
from ...quantization.samples import Samples, peek
from ..exporter import Exporter, mark
from ..plan import Plan, read_fields
from .graph import CLAMPS, LAYERS, Graph, get_attribute, get_kind, is_layer
from .preparing import export_module, prepare, read_file, remove_unused
from .rewriting import equalize
from .sharing import store_once
from .storing import separate_stored_weights
from .writing import Writer

#: These keep the codes of their first input.
COPIES = ("Flatten", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
#: These give some of the elements of their first input, but end the codes.
PASSING = ("Expand", "Identity", "Slice")
#: These run in integers if all of their inputs are codes.
JOINS = ("Add", "AveragePool", "Concat", "GlobalAveragePool")
NO_LAYER = "(none)"
# Half of what one protobuf message can hold.
MAX_INLINE_BYTES = 1 << 30
# Smaller tensors, such as shapes, stay where shape inference can read them.
MIN_EXTERNAL_BYTES = 1024


def is_pooled_wrongly(node: Any) -> bool:
    """ONNX Runtime's integer AveragePool has no dilations, and counts what `ceil_mode` adds."""
    has_both = get_attribute(node, "ceil_mode", 0) and get_attribute(node, "count_include_pad", 0)
    return bool(has_both or get_attribute(node, "dilations", None))


class OnnxExporter(Exporter):
    name = "onnx"
    runtime = "ONNX Runtime"
    source: OnnxSource
    choices = {  # noqa: RUF012
        "scheme": ("int8", "dynamic"),
        "activations": ("u8", "i8"),
        "granularity": ("channel", "tensor"),
        "integer_io": (False,),
        "integer_only": (False,),
    }
    override_words = ("float",)

    def __init__(self, origin: Any, options: Mapping[str, Any], original: _core.Module) -> None:
        super().__init__(options, original)
        if not (options.get("bits") or options.get("group_size")):
            if options.get("scheme") == "dynamic":
                raise self.refuse("has no scale for each token; give samples, or a group_size")
            if options.get("weights") not in (None, "i8", "u8"):
                raise self.refuse("takes weights of i8 or u8, or integers with a group_size")
        is_file = isinstance(origin, Path)
        if not origin or (is_file and origin.suffix.lower() != ".onnx"):
            raise self.refuse("needs a model from an .onnx file or from PyTorch")
        try:
            self.model = prepare(
                read_file(origin) if is_file else export_module(origin), not is_file
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise self.refuse(f"could not make a float ONNX graph: {error}") from error
        self.stored = {} if self.wanted else separate_stored_weights(Graph(self.model.graph))
        remove_unused(self.model.graph)
        self.import_model()

    def import_model(self) -> None:
        self.graph = Graph(self.model.graph)
        self.layers: list[str] = []
        #: The name of the mark of each tensor that has one.
        self.marks: dict[str, str] = {}
        #: The results of operators in integers, ahead of the clamps that are fused with them.
        self.unclamped: set[str] = set()
        #: For the tensors that `trace` can show, their names in the last file written.
        self.shown: dict[str, str] = {}
        self.source = source = OnnxSource(Path(), will_run=False, model=self.model)
        self.module = translate(source, self.tap)[0]
        if "quantized" in source.precisions:
            raise self.refuse("needs a float model, which is not quantized yet")

    def select_layers(self) -> Sequence[str]:
        # An empty list would stand for all layers.
        return [NO_LAYER] if self.stored and not self.layers else super().select_layers()

    def adapt_to(self, samples: Samples) -> Samples:
        if not any(n.op_type == "Conv" and n.name in self.layers for n in self.model.graph.node):
            return samples
        options = {"deploy": self.name, "layers": self.layers}
        marked, samples = peek(self.module.transform(format_pass("mark", options)), samples)
        if factors := read_fields(marked.plan_equalization(""), of_layers=True):
            equalize(self.graph, factors)
            remove_unused(self.model.graph)
            self.import_model()
        return samples

    def is_quantized(self, node: Any) -> bool:
        return is_layer(self.graph, node) and (not self.wanted or node.name in self.wanted)

    def may_read_codes(self, node: Any, name: str) -> bool:
        """Whether ONNX Runtime computes `node` as planned if `name` comes from a cast."""
        kind = get_kind(node)
        # Between two casts, it would round float weights by itself.
        if kind in (*LAYERS, "ConvTranspose", "Einsum"):
            return self.is_quantized(node)
        if kind == "AveragePool" and is_pooled_wrongly(node):
            return False
        # Its integer Softmax, which a later cast would bring in, is only approximate.
        if kind == "Softmax" and self.leads_to_layer(node.output[0]):
            return False
        # It moves casts past these.
        if kind in (*COPIES, *PASSING) and not self.may_be_codes(node.output[0]):
            return False
        # The nodes of a subgraph stay as they are.
        return name not in list_reads(node)[len(node.input) :]

    def may_be_codes(self, name: str) -> bool:
        return all(self.may_read_codes(reader, name) for reader in self.graph.readers[name])

    def leads_to_layer(self, name: str) -> bool:
        """Whether the codes of `name` could get as far as a quantized layer."""
        return any(
            self.is_quantized(node)
            or (
                get_kind(node) in (*COPIES, *JOINS, *CLAMPS) and self.leads_to_layer(node.output[0])
            )
            for node in self.graph.readers[name]
        )

    def tap(self, name: str, tensor: g.Tensor) -> g.Tensor:
        """A convolution is fast only if it gives codes. Those go on while they serve a layer."""
        if stored := self.stored.get(name):
            return mark(tensor, stored.name, axes=stored.axes)
        if tensor.dtype != g.F32 or not tensor.name:
            return tensor
        node, marks = self.graph.makers[name], self.marks
        kind = get_kind(node)
        if is_layer(self.graph, node) and node.name not in self.layers:
            self.layers.append(node.name)
        if not self.may_be_codes(name):
            return tensor
        if kind in COPIES and node.input[0] in marks and len(node.output) == 1:
            marks[name] = marks[node.input[0]]
        elif (
            (kind == "Conv" and self.is_quantized(node))
            or (
                kind in JOINS
                and all(own in marks for own in node.input)
                and self.leads_to_layer(name)
            )
            or (self.graph.get_bounds(node) and node.input[0] in self.unclamped)
        ):
            if self.graph.get_bounds(self.graph.get_only_reader(name)) and kind != "Clip":
                self.unclamped.add(name)
            else:
                marks[name] = name
        return mark(tensor, marks[name]) if name in marks else tensor

    def write(self, quantized: _core.Module, path: Path) -> None:
        model = copy.deepcopy(self.model)
        self.shown = Writer(model, Plan(quantized), self.marks, self.unclamped).run(self.stored)
        remove_unused(model.graph)
        store_once(Graph(model.graph))
        remove_unused(model.graph)
        tensors = model.graph.initializer
        if sum(tensor.ByteSize() for tensor in tensors) > MAX_INLINE_BYTES:
            for tensor in tensors:
                if tensor.HasField("raw_data") and tensor.ByteSize() >= MIN_EXTERNAL_BYTES:
                    onnx.external_data_helper.set_external_data(tensor, f"{path.name}.data")
        onnx.save(model, path, "protobuf")

    def list_earlier_files(self, path: Path) -> Iterable[Path]:
        data = path.with_name(f"{path.name}.data")
        return {data} & list_external_data(path) if data.exists() else []

    def run(self, path: Path, samples: Sequence[list[Array]]) -> Iterable[list[Array]]:
        with closing(RuntimeProcess("open_onnx", str(path), "", True)) as process:
            return [self.source.run_in(process, inputs) for inputs in samples]

    def trace(self, path: Path, inputs: list[Array], names: Sequence[str]) -> dict[str, Array]:
        model = onnx.load(path, "protobuf", load_external_data=False)
        present = Graph(model.graph).makers
        shown = {name: self.shown[name] for name in names if self.shown.get(name) in present}
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in shown.values())
        arguments = model.SerializeToString(), str(path.parent), True
        with closing(RuntimeProcess("open_onnx", *arguments)) as process:
            return dict(zip(shown, self.source.run_in(process, inputs), strict=True))
