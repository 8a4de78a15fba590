"""Rewrites of a float graph that keep its meaning, but for the rounding of floats."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from ...execution.arrays import Array
from ...importers.onnx.elementwise import ACTIVATIONS
from ...importers.onnx.reference import list_graphs
from ..plan import Fields
from .graph import (
    CONTRIB,
    Graph,
    get_attribute,
    get_input,
    get_kind,
    keep_only,
    set_attribute,
    set_input,
)
from .sharing import MIN_SHARED

FOLDING = ("Conv", "Gemm")
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def widen_halves(graph: Graph) -> None:
    """Computes in f32 what the graph computes in 16-bit floats. Its ports keep their types."""

    def widen(tensor: Any) -> None:
        if tensor.data_type in HALVES:
            values = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))

    main = graph.proto
    for own in list_graphs(main):
        for tensor in own.initializer:
            widen(tensor)
        for attribute in (attribute for node in own.node for attribute in node.attribute):
            widen(attribute.t)
            if attribute.name in ("to", "dtype") and attribute.i in HALVES:
                attribute.i = TensorProto.FLOAT
        for value in (*own.value_info, *((*own.input, *own.output) if own is not main else ())):
            if value.type.tensor_type.elem_type in HALVES:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    ports = {value.name: value.type.tensor_type.elem_type for value in (*main.input, *main.output)}
    inputs = {value.name for value in main.input}
    wide = {name: graph.make_name(f"{name}.f32") for name in ports if ports[name] in HALVES}
    graph.rename(wide)
    keep_only(main.value_info, lambda value: value.name not in wide)
    for name, inner in wide.items():
        if name in inputs:
            graph.add_node("Cast", [name], inner, to=TensorProto.FLOAT)
        else:
            graph.add_node("Cast", [inner], name, to=ports[name])


def split_fused_layers(graph: Graph) -> None:
    """Takes apart what ONNX Runtime has fused in a file that it optimised."""
    for node in list(graph.proto.node):
        if node.domain != CONTRIB or node.op_type not in ("FusedConv", "FusedGemm"):
            continue
        kind = get_attribute(node, "activation", b"").decode()
        given = [get_attribute(node, f"activation_{n}", None) for n in ("alpha", "beta", "gamma")]
        given = get_attribute(node, "activation_params", [n for n in given if n is not None])
        steps: list[tuple[str, list[str], dict[str, float]]] = []
        if addend := get_input(node, 3):
            steps.append(("Add", [addend], {}))
        if kind == "Clip":
            bounds = [graph.add_constant(f"{node.name}.bound", np.float32(n)) for n in given]
            steps.append((kind, bounds, {}))
        elif kind:
            steps.append((kind, [], dict(zip(ACTIVATIONS[kind][1], given, strict=False))))
        node.domain, node.op_type = "", node.op_type.removeprefix("Fused")
        del node.input[3:]
        keep_only(node.attribute, lambda attribute: not attribute.name.startswith("activation"))
        for kind, operands, attributes in steps:
            result, node.output[0] = node.output[0], graph.make_name(node.output[0])
            node = graph.add_node(kind, [node.output[0], *operands], result, **attributes)


def fold_gemm_factors(graph: Graph, node: Any) -> None:
    # `beta` would apply to a bias that the layer gets later.
    if not get_input(node, 2):
        set_attribute(node, "beta", None)
    for index, name in ((1, "alpha"), (2, "beta")):
        factor = get_attribute(node, name, 1)
        if factor != 1 and (values := graph.read(get_input(node, index))) is not None:
            node.input[index] = graph.add_constant(node.input[index], values * factor)
            set_attribute(node, name, None)


def fold_padding(graph: Graph, conv: Any) -> None:
    pad, rank = graph.makers.get(conv.input[0]), len(graph.constants[conv.input[1]].dims)
    if not pad or get_kind(pad) != "Pad" or get_attribute(pad, "mode", b"constant") != b"constant":
        return
    pads = graph.read(get_input(pad, 1))
    value = graph.read(pad.input[2]) if get_input(pad, 2) else np.zeros(())
    if pads is None or value is None or value.any() or get_input(pad, 3) or (pads < 0).any():
        return
    sides, mode = pads.reshape(2, rank), get_attribute(conv, "auto_pad", b"NOTSET")
    if not sides[:, :2].any() and mode in (b"NOTSET", b"VALID"):
        own = get_attribute(conv, "pads", 0) if mode == b"NOTSET" else 0
        set_attribute(conv, "pads", (sides[:, 2:].ravel() + own).tolist())
        set_attribute(conv, "auto_pad", None)
        conv.input[0] = pad.input[0]


def read_affine(graph: Graph, node: Any, name: str, rank: int) -> tuple[Array, Array] | None:
    """A factor and an addend for each index of axis 1, if that is what `node` applies to `name`."""
    kind = get_kind(node)
    constants: list[Any] = [graph.read(own) for own in node.input if own != name]
    if not constants or any(values is None for values in constants):
        return None
    if kind == "BatchNormalization" and not get_attribute(node, "training_mode", 0):
        scale, shift, mean, variance = (values.astype(np.float64) for values in constants)
        factor = scale / np.sqrt(variance + get_attribute(node, "epsilon", 1e-5))
        return factor, shift - mean * factor
    if kind not in ("Add", "Mul") or (values := constants[0]).ndim > rank:
        return None
    if values.size != (1, *[1] * (rank - values.ndim), *values.shape)[2]:
        return None
    return (values.ravel(), np.zeros(1)) if kind == "Mul" else (np.ones(1), values.ravel())


def list_factors(graph: Graph, node: Any) -> list[bytes]:
    """Those of the scales and shifts that follow a layer."""
    factors, rank = [], len(graph.constants[node.input[1]].dims)
    while (reader := graph.get_only_reader(node.output[0])) and (
        affine := read_affine(graph, reader, node.output[0], rank)
    ):
        factors += [affine[0].tobytes()] if (affine[0] != 1).any() else []
        node = reader
    return factors


def find_fixed_weights(graph: Graph) -> set[str]:
    """Those that are shared, and would need a copy for each reader's factors."""
    fixed = set()
    for name, tensor in graph.constants.items():
        readers = graph.readers[name]
        if len(readers) > 1 and np.prod(tensor.dims) >= MIN_SHARED:
            are_layers = all(get_kind(n) in FOLDING and n.input[1] == name for n in readers)
            if not are_layers or len({tuple(list_factors(graph, n)) for n in readers}) > 1:
                fixed.add(name)
    return fixed


def fold_affine(graph: Graph, node: Any, may_scale: bool) -> bool:
    """Moves the next node into the weights and the bias of a layer, if it can."""
    reader, weights = graph.get_only_reader(node.output[0]), graph.read(node.input[1])
    bias = graph.read(node.input[2]) if get_input(node, 2) else np.zeros(1)
    if reader is None or weights is None or bias is None or weights.dtype != np.float32:
        return False
    affine = read_affine(graph, reader, node.output[0], weights.ndim)
    axis = int(node.op_type == "Gemm" and not get_attribute(node, "transB", 0))
    channels = weights.shape[axis]
    if not affine or {part.size for part in affine} - {1, channels} or len(reader.output) > 1:
        return False
    factor, addend = (np.broadcast_to(part, channels) for part in affine)
    if get_attribute(node, "beta", 1) != 1 or not np.isfinite([factor, addend]).all():
        return False
    if (factor != 1).any():
        if not may_scale:
            return False
        scaled = np.moveaxis(np.moveaxis(weights, axis, -1) * factor, -1, axis)
        graph.replace_constant(node, 1, scaled.astype(np.float32))
    biases = (bias * factor + addend).astype(np.float32)
    set_input(node, 2, graph.add_constant(f"{node.name}.bias", biases))
    node.output[0], reader.output[0] = reader.output[0], node.output[0]
    graph.makers[node.output[0]] = node
    return True


def fold_into_layers(graph: Graph) -> None:
    """Gives each Conv and Gemm the padding before it, and the scales and shifts after it."""
    fixed = find_fixed_weights(graph)
    for node in graph.proto.node:
        kind = get_kind(node)
        if kind == "Gemm":
            fold_gemm_factors(graph, node)
        if kind == "Conv" and node.input[1] in graph.constants:
            fold_padding(graph, node)
        while kind in FOLDING and fold_affine(graph, node, node.input[1] not in fixed):
            pass


def simplify_pools(graph: Graph) -> None:
    """Drops the settings that have no effect, and that ONNX Runtime's integer kernel mistakes."""
    for node in graph.proto.node:
        if get_kind(node) != "AveragePool":
            continue
        if set(get_attribute(node, "dilations", [])) == {1}:
            set_attribute(node, "dilations", None)
        is_same = get_attribute(node, "auto_pad", b"").startswith(b"SAME")
        if not is_same and not any(get_attribute(node, "pads", [])):
            set_attribute(node, "count_include_pad", None)


def multiply(graph: Graph, node: Any, index: int, factors: Array, axis: int) -> None:
    """`factors` have a row for each group along the first axis, and a column for each of `axis`."""
    if (values := graph.read(get_input(node, index))) is not None:
        grouped = values.reshape(len(factors), -1, *values.shape[1:])
        others = tuple(other for other in range(1, grouped.ndim) if other != axis + 1)
        scaled = (grouped * np.expand_dims(factors, others)).reshape(values.shape)
        graph.replace_constant(node, index, scaled)


def equalize(graph: Graph, layers: Mapping[str, Fields]) -> None:
    """Applies the factors of `plan_equalization`. Biases that layers share are copied."""
    for node in graph.proto.node:
        if (factors := layers.get(node.name, {}).get("output_factor")) is not None:
            for index in (1, 2):
                multiply(graph, node, index, factors[np.newaxis], 0)
        if (factors := layers.get(node.name, {}).get("input_factor")) is not None:
            axis = 1 if node.op_type == "Conv" else get_attribute(node, "transB", 0)
            multiply(graph, node, 1, factors.reshape(get_attribute(node, "group", 1), -1), axis)
