"""Translates the nodes of a graph, or of a function's body, in order."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from ..._error import Error
from ...execution.arrays import Array
from .. import graph as g
from ..source import Source, Tap, layer
from .node import OPERATORS, Codes, Node, Value, get_any_dtype, get_dtype, unwrap, wrap

# Bounds the functions that call each other, so that a cycle among them ends in an error.
MAX_DEPTH = 32


def get_domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def read_opsets(proto: Any) -> dict[str, int]:
    return {get_domain(entry.domain): entry.version for entry in proto.opset_import}


def describe_type(value: Value | None) -> bytes:
    if not isinstance(value, g.Tensor):
        return b""
    shape = [size if g.is_static(size) else None for size in value.shape]
    element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return bytes(onnx.helper.make_tensor_type_proto(element, shape).SerializeToString())


@dataclass
class Scope:
    source: Source
    #: Where external data is.
    folder: str
    opsets: Mapping[str, int]
    #: The model's own, by domain, name and overload.
    functions: Mapping[tuple[str, str, str], Any]
    #: A constant stays as the file has it until it is first read.
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    #: The attributes of the node whose body this is. Its nodes are then no layers of their own.
    caller: Mapping[str, Any] | None = None
    depth: int = 0

    def read_tensor(self, proto: Any) -> Value:
        if isinstance(proto, onnx.SparseTensorProto):
            values, places = map(self.read_array, (proto.values, proto.indices))
            dense = np.zeros(proto.dims, values.dtype)
            dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else (*places.T,)] = (
                values
            )
            return g.constant(dense)
        array = self.read_array(proto)
        return wrap(g.constant(g.to_bytes(array)), array.dtype)

    def read_array(self, proto: Any) -> Array:
        if not g.is_narrow(get_any_dtype(proto.data_type)):
            self.source.note_type(get_dtype(proto.data_type))
        try:
            array: Array = onnx.numpy_helper.to_array(proto, self.folder)
            return array
        except (OSError, onnx.checker.ValidationError) as error:
            raise Error(f"cannot read the tensor '{proto.name}': {error}") from error

    def look_up(self, name: str) -> Value:
        values = next((values for values in self.values.maps if name in values), None)
        if values is None:
            raise Error(f"'{name}' is not defined")
        if not isinstance(values[name], g.Tensor | list | Codes):
            values[name] = self.read_tensor(values[name])
        value: Value = values[name]
        return value

    def run_graph(
        self, graph: Any, inputs: Mapping[str, Value], tap: Tap | None = None
    ) -> list[Value]:
        """A subgraph sees the values around it."""
        weights = {tensor.name: tensor for tensor in graph.initializer}
        weights |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}

        def write() -> list[Value]:
            inner = replace(self, values=self.values.new_child(weights | dict(inputs)))
            return inner.run_nodes(graph.node, [value.name for value in graph.output], tap)

        return revise_assumptions(write)

    def call(self, graph: Any, inputs: Sequence[Value]) -> list[Value]:
        names = [value.name for value in graph.input]
        results = self.run_graph(graph, dict(zip(names, inputs, strict=True)))
        for result in results:
            unwrap(result)
        return results

    def run_nodes(
        self, nodes: Sequence[Any], outputs: Sequence[str], tap: Tap | None
    ) -> list[Value]:
        for proto in order_nodes(nodes, outputs):
            domain = get_domain(proto.domain)
            if self.caller is not None:
                self.run_node(proto, domain, None)
                continue
            with layer(proto.name, proto.op_type, next(filter(None, proto.output), "")):
                self.run_node(proto, domain, tap)
        return list(map(self.look_up, outputs))

    def run_node(self, proto: Any, domain: str, tap: Tap | None) -> None:
        kind = f"{domain}.{proto.op_type}" if domain else proto.op_type
        schema = None
        if domain in self.opsets and onnx.defs.has(proto.op_type, self.opsets[domain], domain):
            schema = onnx.defs.get_schema(proto.op_type, self.opsets[domain], domain)
        body = self.functions.get((domain, proto.op_type, proto.overload))
        has_body = schema and (schema.has_function or schema.has_context_dependent_function)
        if not (body or has_body or kind in OPERATORS):
            raise Error(f"unsupported operator '{kind}'")
        attributes = {}
        for attribute in proto.attribute:
            reference = attribute.ref_attr_name
            if value := (self.caller or {}).get(reference) if reference else attribute:
                attributes[attribute.name] = value
        # An optional input that a function was not given is None in its body.
        inputs = [
            self.look_up(n) if n and self.values.get(n, 0) is not None else None
            for n in proto.input
        ]
        node = Node(proto, inputs, attributes, schema, self)
        if body or kind not in OPERATORS:
            results = self.expand(node, body or self.get_standard_body(node))
        else:
            results = OPERATORS[kind](node)
            results = results if isinstance(results, tuple) else (results,)
            node.check_all_read()
        for index, name in enumerate(proto.output):
            value = results[index] if index < len(results) else None
            if name and value is None:
                raise Error(f"its output {index}, '{name}', is unsupported")
            if name:
                self.values[name] = (
                    tap(name, value) if tap and isinstance(value, g.Tensor) else value
                )

    def get_standard_body(self, node: Node) -> Any:
        """ONNX defines many operators in terms of others."""
        schema, proto = node.schema, onnx.NodeProto()
        for name in node.attributes.keys() - schema.attributes.keys():
            raise Error(f"its attribute '{name}' is unsupported")
        if len(node) > schema.max_input:
            raise Error(f"its input {schema.max_input} is unsupported")
        if not schema.has_context_dependent_function:
            version = schema.function_opset_versions[-1]
            return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
        proto.CopyFrom(node.proto)
        proto.input[:] = [n if x else "" for n, x in zip(proto.input, node.inputs, strict=True)]
        del proto.attribute[:]
        for name, attribute in node.attributes.items():
            proto.attribute.add().CopyFrom(attribute)
            proto.attribute[-1].name = name
        body = schema.get_context_dependent_function_with_opset_version(
            schema.context_dependent_function_opset_versions[-1],
            proto.SerializeToString(),
            list(map(describe_type, node.inputs)),
        )
        if not body:
            raise Error("this form of it is unsupported")
        return onnx.FunctionProto.FromString(body)

    def expand(self, node: Node, body: Any) -> Sequence[Value | None]:
        if self.depth > MAX_DEPTH:
            raise Error("its function calls itself")
        declared = node.schema.attributes if node.schema else {}
        attributes = {name: a.default_value for name, a in declared.items() if a.default_value.type}
        attributes |= {attribute.name: attribute for attribute in body.attribute_proto}
        inner = replace(
            self,
            opsets={**self.opsets, **read_opsets(body)},
            values=ChainMap({name: node.value(index) for index, name in enumerate(body.input)}),
            caller=attributes | dict(node.attributes),
            depth=self.depth + 1,
        )
        wanted = [name for index, name in enumerate(body.output) if node.wants(index)]
        results = dict(zip(wanted, inner.run_nodes(body.node, wanted, None), strict=True))
        return [results.get(name) for name in body.output]


def revise_assumptions(write: Callable[[], list[Value]]) -> list[Value]:
    """Runs `write`, and after an error runs it again with its last assumption turned around.

    Exporters guard a Squeeze with an If on sizes, though what follows takes only one of the ranks.
    """
    builder = g.get_builder()
    start, errors = builder.constraints.copy(), []
    num_lines, num_results = len(builder.lines), len(builder.results)
    while True:
        try:
            return write()
        except Error as error:
            errors.append(error)
        made = [
            pair for pair in builder.constraints.assumed.items() if pair[0] not in start.assumed
        ]
        if not made:
            raise errors[0]
        condition, holds = made[-1]
        start.assumed[condition] = not holds
        builder.constraints = start.copy()
        del builder.lines[num_lines:], builder.results[num_results:]


def list_reads(node: Any) -> list[str]:
    """With what its subgraphs read."""
    graphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    names = [name for graph in graphs for inner in graph.node for name in list_reads(inner)]
    return [*node.input, *names, *(value.name for graph in graphs for value in graph.output)]


def order_nodes(nodes: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
    """The nodes that `outputs` need, each after its inputs. Some tools write them in any order."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    reads = [[makers[name] for name in list_reads(node) if name in makers] for node in nodes]
    needed, pending = set(), [makers[name] for name in outputs if name in makers]
    while pending:
        if (index := pending.pop()) not in needed:
            needed.add(index)
            pending += reads[index]
    order: dict[int, None] = {}
    entered = set()
    pending = sorted(needed, reverse=True)
    while pending:
        if pending[-1] in entered:
            order[pending.pop()] = None
        else:
            entered.add(pending[-1])
            pending += [index for index in reads[pending[-1]] if index not in entered]
    return [nodes[index] for index in order]
