"""Makes the float graph that a plan is made for: one with its constants folded into its layers."""

import ast
import sys
from pathlib import Path
from typing import Any

import onnx
import onnx_ir
import onnxscript.optimizer

from ...importers.onnx.reference import list_graphs
from ...importers.onnx.scope import list_reads, order_nodes
from ..exporter import make_unique
from .graph import LAYERS, Graph, keep_only
from .rewriting import fold_into_layers, simplify_pools, split_fused_layers, widen_halves
from .sharing import merge_equal_constants

# The first with a scale for each channel.
MIN_OPSET = 13


def read_file(path: Path) -> Any:
    model = onnx_ir.load(path, "protobuf")
    onnx_ir.external_data.load_to_model(model)
    # Old files list their weights among the inputs.
    onnx_ir.passes.common.RemoveInitializersFromInputsPass()(model)
    model.ir_version = max(model.ir_version, 7)
    if model.opset_imports.get("", 0) < MIN_OPSET:
        proto = onnx.version_converter.convert_version(onnx_ir.to_proto(model), MIN_OPSET)
        return onnx_ir.from_proto(proto)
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


def remove_unused(graph: Any) -> None:
    nodes = order_nodes(list(graph.node), [value.name for value in graph.output])
    count = len(graph.node)
    graph.node.extend(nodes)
    del graph.node[:count]
    used = {name for node in graph.node for name in (*list_reads(node), *node.output)}
    used |= {value.name for value in graph.output}
    for values in (graph.initializer, graph.value_info):
        keep_only(values, lambda value: value.name in used)


def fold_constants(model: Any) -> None:
    """The optimizer's rewrite rules are left out. Some are inexact: one drops `x + 1e-12`."""
    passes = onnx_ir.passes.common
    passes.InlinePass()(model)
    # A layer needs its weights as an initializer, even if they are a large table's transpose.
    onnxscript.optimizer.fold_constants(
        model,
        onnx_shape_inference=True,
        input_size_limit=sys.maxsize,
        should_fold=lambda node: node.op_type in ("Cast", "Transpose") or None,
    )
    for step in (
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.LiftSubgraphInitializersToMainGraphPass(),
        passes.DeduplicateInitializersPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    ):
        step(model)


def prepare(model: Any, is_own: bool) -> Any:
    """Takes the result of `read_file` or `export_module`. The one from PyTorch `is_own`."""
    model.graph.sort()
    fold_constants(model)
    if is_own:
        # These hold stack traces, with the paths of the user's machine.
        onnx_ir.passes.common.ClearMetadataAndDocStringPass()(model)
    proto = onnx_ir.to_proto(model)
    taken: set[str] = set()
    for node in (node for graph in list_graphs(proto.graph) for node in graph.node):
        node.name = make_unique(node.name or node.op_type, taken)
    for rewrite in (
        widen_halves,
        merge_equal_constants,
        split_fused_layers,
        fold_into_layers,
        merge_equal_constants,
        simplify_pools,
    ):
        rewrite(Graph(proto.graph))
        remove_unused(proto.graph)
    return proto
