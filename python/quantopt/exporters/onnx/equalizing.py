"""Evens out the channels of images, within the weights of the layers around them.

An image has one range, so a few large channels leave the others few codes. A positive factor for
each channel passes through ReLU, pooling and sums. So the layers that write a channel can divide
by it, and those that read it can multiply by it, at no cost when the model runs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...execution.arrays import Array
from ...execution.function import Function
from ...execution.jit import JitCode
from ...importers import graph as g
from ...importers.onnx import OnnxSource
from ...importers.source import translate
from .graph import Graph, get_attribute, get_input, get_kind, is_layer

Shapes = Mapping[str, Sequence[g.Size]]

POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMean")
#: A factor on the first input of these comes out on the result.
LINEAR = ("Flatten", "LeakyRelu", "Relu", "Reshape", "Squeeze", *POOLS)
# At 1, the readers' weights would become as uneven as the channels were.
STRENGTH = 0.75


@dataclass
class Stream:
    """Tensors that have the same channels, with the layers that write and read them."""

    tensors: set[str] = field(default_factory=set)
    #: By the nodes' names.
    writers: dict[str, Any] = field(default_factory=dict)
    readers: dict[str, Any] = field(default_factory=dict)


def list_passed(graph: Graph, node: Any, shapes: Shapes) -> list[str]:
    """The tensors of `node` that can share a factor for each index of axis 1."""
    kind = get_kind(node)
    names = [*node.input[: 1 + (kind == "Add")], *node.output]
    if kind not in (*LINEAR, "Add") or any(len(shapes.get(name, ())) < 2 for name in names):
        return []
    if len({tuple(shapes[name][:2]) for name in names}) > 1:
        return []
    rank = len(shapes[names[0]])
    if kind == "ReduceMean":
        axes = get_attribute(node, "axes", graph.read(get_input(node, 1)))
        return names if axes is not None and min(np.mod(axes, rank), default=0) > 1 else []
    return names if kind != "Add" or len(shapes[names[1]]) == rank else []


def follow(graph: Graph, start: str, shapes: Shapes) -> tuple[Stream, bool]:
    """Also says whether nothing else touches the stream."""
    stream, pending, is_closed = Stream(), [start], True
    while pending:
        if (name := pending.pop()) in stream.tensors:
            continue
        stream.tensors.add(name)
        is_closed &= name in graph.makers and name not in graph.results
        for node in filter(None, (graph.makers.get(name), *graph.readers[name])):
            if name in (passed := list_passed(graph, node, shapes)):
                pending += passed
            elif node.op_type == "MatMul" or not is_layer(graph, node):
                is_closed = False
            elif not graph.get_only_reader(node.input[1]):
                # Each layer would need its own copy of the weights that they share.
                is_closed = False
            elif name not in node.output:
                stream.readers[node.name] = node
            elif node.op_type == "Conv":
                stream.writers[node.name] = node
            else:
                is_closed = False
    return stream, is_closed


def find_streams(graph: Graph, shapes: Shapes) -> Iterator[Stream]:
    seen: set[str] = set()
    for node in graph.proto.node:
        if get_kind(node) == "Conv" and node.output[0] not in seen:
            stream, is_closed = follow(graph, node.output[0], shapes)
            seen |= stream.tensors
            if is_closed:
                yield stream


def list_rounded(graph: Graph, stream: Stream) -> list[str]:
    """A ReLU is fused with what comes before it."""
    return [name for name in stream.tensors if not graph.get_bounds(graph.get_only_reader(name))]


def measure_peaks(model: Any, names: set[str], batches: Sequence[list[Array]]) -> dict[str, Array]:
    """The largest magnitude in each channel of those tensors."""
    added: list[str] = []

    def add_peak(name: str, x: g.Tensor) -> g.Tensor:
        if name in names:
            peaks = g.largest(g.each(g.absolute, x), [0, *range(2, x.rank)], keep=False)
            g.get_builder().add_result("", peaks)
            added.append(name)
        return x

    module = translate(OnnxSource(Path(), will_run=False, model=model), add_peak)[0]
    run = Function(JitCode(module, ""))
    peaks = zip(*(run(*batch)[: len(added)] for batch in batches), strict=True)
    return {name: np.max(own, axis=0) for name, own in zip(added, peaks, strict=True)}


def multiply(graph: Graph, node: Any, index: int, factors: Array, axis: int) -> None:
    """`factors` have a row for each group along the first axis, and a column for each of `axis`."""
    if (values := graph.read(get_input(node, index))) is not None:
        grouped = values.reshape(len(factors), -1, *values.shape[1:])
        others = tuple(other for other in range(1, grouped.ndim) if other != axis + 1)
        scaled = (grouped * np.expand_dims(factors, others)).reshape(values.shape)
        graph.replace_constant(node, index, scaled)


def equalize(model: Any, streams: Sequence[Stream], batches: Sequence[list[Array]]) -> None:
    """Biases that layers share are copied, which may leave them unused."""
    graph = Graph(model.graph)
    names = {name for stream in streams for name in list_rounded(graph, stream)}
    peaks = measure_peaks(model, names, batches)
    for stream in streams:
        peak = np.max([peaks[name] for name in stream.tensors & peaks.keys()], axis=0)
        if not (np.isfinite(peak).all() and peak.any()):
            continue
        # A small channel may only have been idle in these samples, so none is enlarged.
        factors = np.maximum(peak / np.median(peak[peak > 0]), 1) ** np.float32(STRENGTH)
        for node in stream.writers.values():
            for index in (1, 2):
                multiply(graph, node, index, 1 / factors[np.newaxis], 0)
        for node in stream.readers.values():
            axis = 1 if node.op_type == "Conv" else get_attribute(node, "transB", 0)
            multiply(graph, node, 1, factors.reshape(get_attribute(node, "group", 1), -1), axis)
