"""Makes ONNX Runtime an exact reference for products of bytes.

Without VNNI, its kernels for signed bytes saturate in 16 bits. Its own cure is one of the graph
optimisations, which have to stay off. Its kernels for unsigned bytes are exact, so this moves each
signed operand and its zero point up by 128.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

#: For each operator, where its operands are, each with its zero point. None is the result.
PRODUCTS: dict[str, list[tuple[int | None, int]]] = {
    "ConvInteger": [(0, 2), (1, 3)],
    "DynamicQuantizeLSTM": [(1, 9), (2, 11)],
    "DynamicQuantizeMatMul": [(1, 3)],
    "MatMulInteger": [(0, 2), (1, 3)],
    "MatMulIntegerToFloat": [(0, 4), (1, 5)],
    "QAttention": [(0, 6), (1, 7)],
    "QGemm": [(0, 2), (3, 5), (None, 8)],
    "QLinearConv": [(0, 2), (3, 5), (None, 7)],
    "QLinearMatMul": [(0, 2), (3, 5), (None, 7)],
}


def list_graphs(graph: Any) -> Iterator[Any]:
    """The inner ones come first."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from list_graphs(attribute.g)
    yield graph


def has_byte_products(model: Any) -> bool:
    return any(
        node.op_type in PRODUCTS for graph in list_graphs(model.graph) for node in graph.node
    )


def make_constant(name: str, value: Any) -> Any:
    return helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(value))


def make_shift(source: str, result: str, to_unsigned: bool, prefix: str) -> list[Any]:
    wide, offset, moved = (f"{prefix}.{part}" for part in ("wide", "offset", "moved"))
    code = TensorProto.UINT8 if to_unsigned else TensorProto.INT8
    return [
        helper.make_node("Cast", [source], [wide], to=TensorProto.INT32),
        make_constant(offset, np.array(128 if to_unsigned else -128, np.int32)),
        helper.make_node("Add", [wide, offset], [moved]),
        helper.make_node("Cast", [moved], [result], to=code),
    ]


def make_unsigned(node: Any, signed: set[str], names: Iterator[str]) -> list[Any]:
    """Changes `node`, and returns it among the nodes that it now needs."""
    before, after = [], []
    for operand, zero in PRODUCTS.get(node.op_type, []):
        given = [i for i in (operand, zero) if i is not None and node.input[i:] and node.input[i]]
        if not any(node.input[index] in signed for index in given):
            continue
        for index in given:
            before += make_shift(node.input[index], name := next(names), True, name)
            node.input[index] = name
        if zero not in given:
            node.input.extend([""] * (zero + 1 - len(node.input)))
            node.input[zero] = next(names)
            before.append(make_constant(node.input[zero], np.array(128, np.uint8)))
        if operand is None:
            after = make_shift(name := next(names), node.output[0], False, name)
            node.output[0] = name
    return [*before, node, *after]


def avoid_saturation(model: Any, signed: set[str]) -> None:
    """`signed` names the values of the main graph that are int8."""
    graphs = list(list_graphs(model.graph))
    weights = (tensor for graph in graphs for tensor in graph.initializer)
    signed = signed | {tensor.name for tensor in weights if tensor.data_type == TensorProto.INT8}
    names = (f"quantopt.unsigned{number}" for number in itertools.count())
    for graph in graphs:
        nodes = [new for node in graph.node for new in make_unsigned(node, signed, names)]
        count = len(graph.node)
        graph.node.extend(nodes)
        del graph.node[:count]
