"""Makes the float graph that a plan is made for: one with its constants folded into its layers."""

import ast
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import onnx_ir
import onnxscript.optimizer
import onnxscript.version_converter

from ...importers.onnx.scope import list_reads, order_nodes
from ..exporter import make_unique
from .graph import LAYERS, Graph, get_attribute, get_input, get_kind, keep_only, set_input

# The first with a scale for each channel.
MIN_OPSET = 13


def read_file(path: Path) -> Any:
    model = onnx_ir.load(path, "protobuf")
    onnx_ir.external_data.load_to_model(model)
    # Old files list their weights among the inputs.
    onnx_ir.passes.common.RemoveInitializersFromInputsPass()(model)
    model.ir_version = max(model.ir_version, 7)
    if model.opset_imports.get("", 0) < MIN_OPSET:
        onnxscript.version_converter.convert_version(model, MIN_OPSET, fallback=True)
    return model


def export_module(source: Any) -> Any:
    """Takes a `TorchSource`. Its inputs, results and layers keep their names."""
    import torch

    leaves = sorted(source.ports)
    model = torch.onnx.export(
        source.program,
        input_names=[source.ports[leaf] for leaf in leaves],
        output_names=[name or f"output{i}" for i, name in enumerate(source.result_names)],
        optimize=False,
        verbose=False,
    ).model
    inputs = {value.name: value for value in model.graph.inputs}
    model.graph.inputs.clear()
    model.graph.inputs.extend(inputs[name] for name in source.ports.values())
    for node in model.graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        if node.op_type in LAYERS and len(scopes) > 2:
            node.name = scopes[-2]
    return model


def fold_into_layers(graph: Graph) -> None:
    """Leaves each Conv and Gemm with its own bias and no factors, where those are constants."""
    for node in graph.proto.node:
        if get_kind(node) == "Gemm":
            for index, name in ((1, "alpha"), (2, "beta")):
                factor = get_attribute(node, name, 1)
                if factor != 1 and (values := graph.read(get_input(node, index))) is not None:
                    node.input[index] = graph.add_constant(node.input[index], values * factor)
                    keep_only(node.attribute, lambda attribute, name=name: attribute.name != name)
        found = get_kind(node) == "Conv" and graph.find_addend(node.output[0])
        if found and not get_input(node, 2) and node.input[1] in graph.constants:
            add, index = found
            channels, _, *taps = graph.constants[node.input[1]].dims
            addend, shape = graph.read(add.input[index]), (channels, *[1] * len(taps))
            if addend is not None and addend.shape in (shape, (1, *shape)):
                set_input(node, 2, graph.add_constant(add.input[index], addend.ravel()))
                node.output[0], add.output[0] = add.output[0], node.output[0]


def remove_unused(graph: Any) -> None:
    nodes = order_nodes(list(graph.node), [value.name for value in graph.output])
    count = len(graph.node)
    graph.node.extend(nodes)
    del graph.node[:count]
    used = {name for node in graph.node for name in (*list_reads(node), *node.output)}
    used |= {value.name for value in graph.output}
    for values in (graph.initializer, graph.value_info):
        keep_only(values, lambda value: value.name in used)


def prepare(model: Any, is_own: bool) -> Any:
    """Takes the result of either function above. The one from PyTorch `is_own`."""
    # A layer that is rewritten loses its name, but still reads the same tensor.
    names = defaultdict(list)
    for node in model.graph:
        if node.op_type in LAYERS:
            names[node.inputs[0].name].append(node.name)
    onnxscript.optimizer.optimize(model, input_size_limit=sys.maxsize)
    onnx_ir.passes.common.LiftConstantsToInitializersPass(size_limit=0)(model)
    if is_own:
        # These hold stack traces, with the paths of the user's machine.
        onnx_ir.passes.common.ClearMetadataAndDocStringPass()(model)
    proto = onnx_ir.to_proto(model)
    fold_into_layers(Graph(proto.graph))
    remove_unused(proto.graph)
    taken: set[str] = set()
    present = {node.name for node in proto.graph.node}
    known = {name for own in names.values() for name in own}
    for node in proto.graph.node:
        if node.op_type in LAYERS and node.name not in known:
            lost = (name for name in names[node.input[0]] if name not in present | taken)
            node.name = next(lost, node.name)
        node.name = make_unique(node.name or node.op_type, taken)
    return proto
