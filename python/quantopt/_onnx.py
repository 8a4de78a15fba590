"""The ONNX front end."""

from pathlib import Path
from typing import Any

import onnx
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras import onnx_importer

from . import _core
from ._core import Error
from ._torch_mlir import describe_ports, lower

# torch-mlir's lowerings start at this version, for the most part.
MIN_OPSET = 17


def read(path: Path) -> Any:
    model = onnx.load(path)
    if not model.graph.output:
        raise Error("it holds no graph")
    # Old files list their weights among the inputs.
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)

    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if opsets and opsets[0] < MIN_OPSET:
        model = onnx.version_converter.convert_version(model, MIN_OPSET)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def import_onnx(path: Path) -> _core.Module:
    context = ir.Context()
    torch_dialect.register_dialect(context)
    try:
        model = read(path)
        info = onnx_importer.ModelInfo(model)
        module = info.create_module(context=context).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    except Exception as error:
        raise Error(f"could not import '{path}': {error}") from error
    describe_ports(module, [value.name for value in model.graph.input])
    lowered = lower(module, "torch-onnx-to-torch-backend-pipeline")
    if any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        return lowered.transform("quantopt-prepare,quantopt-to-integer")
    return lowered
