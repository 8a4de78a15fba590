"""Chooses the operators that run in integers, and the tensors that share a grid."""

import copy
import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import flatbuffers

from ... import _core
from ...execution.arrays import Array
from ...importers import graph as g
from ...importers.source import translate
from ...importers.tflite import TfliteSource
from ...importers.tflite.movement import COPIES
from ...importers.tflite.variable import File, decode
from ..exporter import Exporter, make_unique, mark
from ..plan import Plan
from .graph import Graph
from .preparing import prepare
from .writing import LAYERS, Writer

#: These need one grid for all their operands and results.
SHARING = {*COPIES, "CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", "PAD"}
#: These need a fixed one for their result.
FIXED = {"LOGISTIC": "probability", "SOFTMAX": "probability", "TANH": "unit"}
FIXED |= {"LOG_SOFTMAX": "log_probability", "L2_NORMALIZATION": "unit"}
FREE = {"ABS", "ADD", "BATCH_MATMUL", "GELU", "HARD_SWISH", "LEAKY_RELU", "MEAN", "MUL", "PRELU"}
FREE |= {"RELU", "RELU6", "SQUARED_DIFFERENCE", "SUB", "SUM"}
#: LiteRT has no kernel for these in 16 bits.
ONLY_BYTES = {"DEPTH_TO_SPACE", "HARD_SWISH", "L2_NORMALIZATION", "PRELU", "SPACE_TO_DEPTH"}
ONLY_BYTES |= {"SQUARED_DIFFERENCE"}


def copy_attachments(contents: bytes, path: Path) -> None:
    """Files such as a list of labels are in an archive at the end of a model."""
    with suppress(BadZipFile), ZipFile(io.BytesIO(contents)) as old, ZipFile(path, "a") as new:
        for entry in old.infolist():
            new.writestr(entry, old.read(entry))


class MarkedSource(TfliteSource):
    """Also marks inputs and constants."""

    exporter: "TfliteExporter"

    def enter(self, index: int, tensor: g.Tensor) -> g.Tensor:
        return self.exporter.tap(str(index), tensor)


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
        if self.wanted:
            raise self.refuse("quantizes all layers; leave 'layers' out")
        self.source = source = MarkedSource(origin, will_run=False)
        if len(source.file.model.subgraphs) > 1:
            raise self.refuse("needs a file with one subgraph; convert each signature by itself")
        self.graph = graph = Graph(source.file)
        prepare(graph)
        self.has_integer_ports = bool(options.get("integer_io") or options.get("integer_only"))
        #: The numbers of the operators that run in integers.
        self.operators: set[int] = set()
        #: For each tensor that becomes codes, the first of those that share its grid.
        self.leaders: dict[int, int] = {}
        #: The fixed ranges of some leaders.
        self.ranges: dict[int, str] = {}
        self.layers: list[str] = []
        names: set[str] = set()
        for number, operator in enumerate(graph.record.operators):
            kind = graph.get_kind(operator)
            if not any(map(graph.is_float, (*operator.inputs, *operator.outputs))):
                continue
            is_wanted = options.get("activations") != "i16" or kind not in ONLY_BYTES
            if is_wanted and self.add_operator(operator, kind):
                self.operators.add(number)
            elif options.get("integer_only"):
                raise self.refuse(f"has no integer form of {kind}; leave integer_only out")
            # A layer is named by its result.
            result = graph.tensors[operator.outputs[0]]
            result.name = make_unique(decode(result.name) or "tensor", names).encode()
            if kind in LAYERS and number in self.operators:
                self.layers.append(decode(result.name))
        source.exporter = self
        self.module = translate(source, self.tap)[0]
        if source.precisions != {"float32"}:
            raise self.refuse("needs a model that is in float32, and not quantized yet")

    def add_operator(self, operator: Any, kind: str) -> bool:
        """Returns whether it can run in integers."""
        graph = self.graph
        inputs = operator.inputs[:1] if kind in LAYERS else operator.inputs
        inputs = list(filter(graph.is_float, inputs))
        are_constant = [graph.read(own) is not None for own in operator.inputs if own >= 0]
        if kind in LAYERS:
            fits = not are_constant[0] and all(are_constant[1:])
        else:
            fits = kind in {*SHARING, *FIXED, *FREE} and not (
                kind == "BATCH_MATMUL" and any(are_constant)
            )
        leaders = {self.leaders.get(own, own) for own in inputs}
        if kind in SHARING:
            options = operator.builtinOptions
            has_clamp = kind == "CONCATENATION" and options and options.fusedActivationFunction
            fits = not has_clamp and len({self.ranges.get(own) for own in leaders}) == 1
        if not (fits and inputs and any(graph.read(own) is None for own in inputs)):
            return False
        for tensor in (*inputs, *operator.outputs):
            self.leaders.setdefault(tensor, tensor)
        if kind in FIXED:
            self.ranges[operator.outputs[0]] = FIXED[kind]
        if kind in SHARING:
            joined = leaders | set(operator.outputs)
            self.leaders |= {
                own: min(leaders) for own, old in self.leaders.items() if old in joined
            }
        return True

    def get_mark(self, tensor: int) -> str:
        leader = self.leaders[tensor]
        return f"{decode(self.graph.tensors[leader].name)}.{leader}"

    def tap(self, name: str, tensor: g.Tensor) -> g.Tensor:
        if (index := int(name)) not in self.leaders:
            return tensor
        return mark(tensor, self.get_mark(index), self.ranges.get(self.leaders[index], ""))

    def write(self, quantized: _core.Module, path: Path) -> None:
        graph = Graph(File(self.graph.file.contents, copy.deepcopy(self.graph.model)))
        marks = {tensor: self.get_mark(tensor) for tensor in self.leaders}
        Writer(graph, Plan(quantized), marks).run(self.operators, self.has_integer_ports)
        graph.drop_unused_data()
        builder = flatbuffers.Builder()
        builder.Finish(graph.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        copy_attachments(graph.file.contents, path)

    def run(self, path: Path, samples: Sequence[list[Array]]) -> Iterable[list[Array]]:
        with closing(TfliteSource(path, will_run=True)) as written:
            return [written.run(inputs) for inputs in samples]

    def trace(self, path: Path, inputs: list[Array], names: Sequence[str]) -> dict[str, Array]:
        return {}
