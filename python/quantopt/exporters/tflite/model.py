"""Marks the tensors of a TFLite model that become codes, and writes and runs the result."""

import copy
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ... import _core
from ...execution.arrays import Array
from ...importers import graph as g
from ...importers.source import Tap, translate
from ...importers.tflite import TfliteSource
from ...importers.tflite.model import read
from ...importers.tflite.variable import File, Variable, decode
from ..exporter import Exporter, make_unique, mark
from ..plan import Plan
from .choosing import Choice
from .graph import Graph
from .kernels import FIXED, FREE, LAYERS, ONLY_BYTES, SHARING
from .preparing import prepare
from .saving import serialize
from .writing import Writer


class MarkedSource(TfliteSource):
    """Also marks the tensors that no integer operator writes."""

    exporter: "TfliteExporter"

    def enter(self, index: int, tensor: g.Tensor) -> g.Tensor:
        return self.exporter.tap(str(index), tensor)

    def write_operator(self, record: Any, get_variable: Any, tap: Tap) -> None:
        choice = self.exporter.choice
        is_integer = not choice.results.isdisjoint(record.outputs)

        def get_cast(index: int) -> Variable:
            variable: Variable = get_variable(index)
            if is_integer and index in choice.leaders and index not in choice.rounded:
                value, variable = variable.value, copy.copy(variable)
                variable.value = value and self.exporter.mark(index, value)
            return variable

        super().write_operator(record, get_cast, tap)


class WrittenSource(TfliteSource):
    uses_delegate = True


class TfliteExporter(Exporter):
    name = "tflite"
    runtime = "LiteRT"
    choices = {  # noqa: RUF012
        "scheme": ("tflite",),
        "activations": ("i8", "i16"),
        "weights": ("i8",),
        "granularity": ("channel", "tensor"),
        "strict": (True,),
    }

    def __init__(self, origin: Any, options: Mapping[str, Any], original: _core.Module) -> None:
        super().__init__(options, original)
        if not (isinstance(origin, Path) and origin.suffix.lower() == ".tflite"):
            raise self.refuse("needs a model from a float .tflite file")
        self.source = source = MarkedSource(origin, will_run=False)
        if len(source.file.model.subgraphs) > 1:
            raise self.refuse("needs a file with one subgraph; convert each signature by itself")
        self.graph = Graph(source.file)
        prepare(self.graph)
        self.name_results()
        self.is_integer_only = bool(options.get("integer_only"))
        self.has_integer_ports = self.is_integer_only or bool(options.get("integer_io"))
        self.choice = self.choose(is_wide=options.get("activations") == "i16")
        if self.is_integer_only and (kinds := self.list_float_kinds(self.choice)):
            raise self.refuse(f"has no integer form of {kinds[0]}; leave integer_only out")
        self.layers = [
            self.graph.get_name(operator)
            for number, operator in enumerate(self.graph.record.operators)
            if number in self.choice.operators and self.graph.get_kind(operator) in LAYERS
        ]
        #: Those of the marked tensors, with None for a dynamic size.
        self.shapes: dict[int, list[int | None]] = {}
        source.exporter = self
        self.module = translate(source, self.tap)[0]
        if source.precisions != {"float32"}:
            raise self.refuse("needs a model that is in float32, and not quantized yet")

    def name_results(self) -> None:
        """The plan knows a layer by the name of its result, and so does `trace`."""
        names: set[str] = set()
        for operator in self.graph.record.operators:
            for record in (self.graph.tensors[tensor] for tensor in operator.outputs):
                record.name = make_unique(decode(record.name) or "tensor", names).encode()

    def choose(self, is_wide: bool) -> Choice:
        graph, kinds = self.graph, {*LAYERS, *SHARING, *FIXED, *FREE}
        kinds -= ONLY_BYTES if is_wide else set()
        allowed = {
            number
            for number, operator in enumerate(graph.record.operators)
            if graph.get_kind(operator) in (LAYERS if self.wanted else kinds)
            and (not self.wanted or graph.get_name(operator) in self.wanted)
        }
        return Choice(graph, allowed, self.has_integer_ports)

    def list_float_kinds(self, choice: Choice) -> list[str]:
        graph = self.graph
        return [
            kind
            for number, operator in enumerate(graph.record.operators)
            if number not in choice.operators and (kind := graph.get_kind(operator)) != "SHAPE"
            if any(map(graph.is_float, (*operator.inputs, *operator.outputs)))
        ]

    def list_wider(self) -> Sequence[Mapping[str, Any]]:
        """16x8, and then 16x8 for the layers alone, as a mask of -1e9 ruins any grid."""
        given = self.options.get("activations")
        wider: list[dict[str, Any]] = []
        if given == "i8" or (self.is_integer_only and self.list_float_kinds(self.choose(True))):
            return []
        if not given:
            wider.append({"activations": "i16"})
        if not self.has_integer_ports and len(self.choice.operators) > len(self.layers):
            wider.append({"activations": "i16", "layers": self.layers})
        return wider

    def get_mark(self, tensor: int) -> str:
        leader = self.choice.leaders[tensor]
        return f"{decode(self.graph.tensors[leader].name)}.{leader}"

    def tap(self, name: str, tensor: g.Tensor) -> g.Tensor:
        return self.mark(int(name), tensor) if int(name) in self.choice.rounded else tensor

    def mark(self, index: int, tensor: g.Tensor) -> g.Tensor:
        leader, sizes = self.choice.leaders[index], g.refine(tensor).shape
        self.shapes[index] = [int(size) if g.is_static(size) else None for size in sizes]
        return mark(tensor, self.get_mark(index), self.choice.ranges.get(leader, ""))

    def write(self, quantized: _core.Module, path: Path) -> None:
        graph = Graph(File(self.graph.file.contents, copy.deepcopy(self.graph.model)))
        marks = {tensor: self.get_mark(tensor) for tensor in self.choice.leaders}
        writer = Writer(graph, Plan(quantized), marks, self.shapes, self.is_integer_only)
        writer.run(self.choice.operators, self.has_integer_ports)
        path.write_bytes(serialize(graph))

    def run(self, path: Path, samples: Sequence[list[Array]]) -> Iterable[list[Array]]:
        with closing(WrittenSource(path, will_run=True)) as written:
            return [written.run(inputs) for inputs in samples]

    def trace(self, path: Path, inputs: list[Array], names: Sequence[str]) -> dict[str, Array]:
        """XNNPACK keeps only the results, so this runs a copy in which each tensor is one."""
        graph = Graph(read(path))
        written = {
            decode(graph.tensors[tensor].name): tensor
            for operator in graph.record.operators
            for tensor in operator.outputs
        }
        shown = {}
        for name in names:
            if (own := decode(self.graph.tensors[int(name)].name)) in written:
                shown[name] = written[own]
        records = [graph.tensors[tensor] for tensor in shown.values()]
        graph.record.outputs, graph.model.signatureDefs = list(shown.values()), None
        with tempfile.TemporaryDirectory() as folder:
            (variant := Path(folder, path.name)).write_bytes(serialize(graph))
            [results] = self.run(variant, [inputs])
        return dict(zip(shown, map(to_real, results, records), strict=True))


def to_real(values: Array, record: Any) -> Array:
    if g.is_float(values.dtype):
        return values
    [scale], [zero_point] = record.quantization.scale, record.quantization.zeroPoint
    return np.asarray((values.astype(np.float32) - int(zero_point)) * np.float32(scale))
