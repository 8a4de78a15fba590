"""Looks things up in a graph, and adds to it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from ...execution.arrays import Array
from ...importers.onnx.reference import list_graphs
from ...importers.onnx.scope import get_domain, list_reads, order_nodes
from ..exporter import make_unique

LAYERS = ("Conv", "Gemm", "MatMul")
CLAMPS = ("Relu", "Clip")
CONTRIB = "com.microsoft"


def get_kind(node: Any) -> str:
    """Empty for an operator that is not ONNX's own."""
    return "" if get_domain(node.domain) else str(node.op_type)


def get_attribute(node: Any, name: str, default: Any) -> Any:
    values = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(values, default)


def set_attribute(node: Any, name: str, value: Any) -> None:
    """None removes it."""
    keep_only(node.attribute, lambda attribute: attribute.name != name)
    if value is not None:
        node.attribute.append(onnx.helper.make_attribute(name, value))


def get_input(node: Any, index: int) -> str:
    return str(node.input[index]) if index < len(node.input) else ""


def set_input(node: Any, index: int, name: str) -> None:
    node.input.extend([""] * (index + 1 - len(node.input)))
    node.input[index] = name


class Graph:
    """The tables describe the graph as it was when this was made."""

    def __init__(self, proto: Any) -> None:
        self.proto = proto
        self.constants = {tensor.name: tensor for tensor in proto.initializer}
        self.results = {value.name for value in proto.output}
        self.makers = {name: node for node in proto.node for name in node.output}
        self.readers = defaultdict(list)
        for node in proto.node:
            for name in list_reads(node):
                self.readers[name].append(node)
        nodes = [node for graph in list_graphs(proto) for node in graph.node]
        self.names = {name for node in nodes for name in (node.name, *node.input, *node.output)}
        self.names |= self.constants.keys() | {value.name for value in proto.input}
        values = *proto.input, *proto.value_info, *proto.output
        shapes = {value.name: value.type.tensor_type.shape for value in values}
        self.vectors = {name for name, shape in shapes.items() if len(shape.dim) == 1}
        #: The tensors that depend on the inputs.
        self.varying = {value.name for value in proto.input}
        for node in order_nodes(proto.node, list(self.results)):
            if not self.varying.isdisjoint(list_reads(node)):
                self.varying.update(node.output)

    def make_name(self, stem: str) -> str:
        return make_unique(stem, self.names)

    def add_node(self, kind: str, inputs: Sequence[str], result: str, **attributes: Any) -> Any:
        """The node goes to the end, so the graph has to be sorted afterwards."""
        name = self.make_name(f"{result}.{kind.lower()}")
        self.proto.node.append(onnx.helper.make_node(kind, inputs, [result], name, **attributes))
        return self.proto.node[-1]

    def rename(self, names: Mapping[str, str]) -> None:
        """Changes what the nodes read and write, in subgraphs too. The ports stay."""
        for graph in list_graphs(self.proto):
            for tensors in (own for node in graph.node for own in (node.input, node.output)):
                tensors[:] = [names.get(name, name) for name in tensors]
            for value in graph.output if graph is not self.proto else ():
                value.name = names.get(value.name, value.name)

    def read(self, name: str) -> Array | None:
        tensor = self.constants.get(name)
        return None if tensor is None else np.asarray(onnx.numpy_helper.to_array(tensor))

    def add_constant(self, name: str, array: Any) -> str:
        name = self.make_name(name)
        self.proto.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        self.constants[name] = self.proto.initializer[-1]
        return name

    def replace_constant(self, node: Any, index: int, array: Array) -> None:
        """Leaves the constant as it is for its other readers."""
        if self.get_only_reader(name := node.input[index]):
            self.constants[name].CopyFrom(onnx.numpy_helper.from_array(array, name))
        else:
            node.input[index] = name = self.add_constant(name, array)
            self.readers[name] = [node]

    def get_only_reader(self, name: str) -> Any:
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and name not in self.results else None

    def get_bounds(self, node: Any) -> tuple[float, float] | None:
        """Those of a clamp, if `node` is one with constant bounds."""
        if node is None or get_kind(node) not in CLAMPS:
            return None
        if node.op_type == "Relu":
            return 0, np.inf
        names = get_input(node, 1), get_input(node, 2)
        low, high = (
            self.read(n) if n else np.array(sign * np.inf)
            for n, sign in zip(names, (-1, 1), strict=True)
        )
        return None if low is None or high is None else (low.item(), high.item())

    def find_addend(self, name: str) -> tuple[Any, int] | None:
        """The Add that alone reads `name`, and which of its inputs is a constant."""
        reader = self.get_only_reader(name)
        if reader is None or get_kind(reader) != "Add":
            return None
        index = int(reader.input[0] == name)
        return (reader, index) if reader.input[index] in self.constants else None


def is_layer(graph: Graph, node: Any) -> bool:
    """Whether it has a form that `Writer` knows."""
    kind = get_kind(node)
    if kind not in LAYERS:
        return False
    weights = graph.constants.get(node.input[1])
    if node.input[0] not in graph.varying or (
        weights and weights.data_type != onnx.TensorProto.FLOAT
    ):
        return False
    if kind == "MatMul" and weights:
        return len(weights.dims) == 2
    if kind == "MatMul":
        # In a product with a vector, the plan's input may be either operand.
        return node.input[1] in graph.varying and graph.vectors.isdisjoint(node.input)
    bias = graph.constants.get(get_input(node, 2))
    has_plain_bias = not get_input(node, 2) or (bias and all(n == 1 for n in bias.dims[:-1]))
    return bool(weights and has_plain_bias and not get_attribute(node, "transA", 0))


def keep_only(items: Any, is_kept: Any) -> None:
    for index in reversed(range(len(items))):
        if not is_kept(items[index]):
            del items[index]
