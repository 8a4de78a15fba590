"""Makes the float model that a plan is made for."""

from collections import Counter

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...importers.tflite.variable import Variable, to_list
from .graph import Graph
from .kernels import LAYERS

#: The operators that can apply one of these to their own result.
FUSING, ACTIVATIONS = {*LAYERS, "ADD", "MUL", "SUB"}, {"RELU", "RELU6", "RELU_N1_TO_1"}


def drop_dead_operators(graph: Graph) -> None:
    """Calibration would not see their tensors."""
    live, kept = set(graph.record.outputs), []
    for operator in reversed(graph.record.operators):
        if not operator.outputs or live.intersection(operator.outputs):
            live.update(operator.inputs)
            kept.append(operator)
    graph.record.operators = kept[::-1]


def widen_weights(graph: Graph) -> None:
    """Many float models store their weights in f16 or int8, or sparse."""
    for operator in list(graph.record.operators):
        kind = graph.get_kind(operator)
        is_layer = kind in LAYERS and graph.is_float(operator.inputs[0])
        if not (is_layer or kind in ("DENSIFY", "DEQUANTIZE")):
            continue
        stored = Variable(graph.file, graph.record, tensor := operator.inputs[is_layer])
        if is_layer and graph.is_float(tensor) and not stored.record.sparsity:
            continue
        if not stored.value or (values := stored.value.known) is None:
            continue
        if params := stored.params:
            values = (values.astype(np.float32) - params.zero_point) * params.scale
        if is_layer:
            operator.inputs[1] = graph.add_tensor(tensor, ".float")
        else:
            graph.record.operators.remove(operator)
        graph.fill(
            operator.inputs[1] if is_layer else operator.outputs[0], values.astype(np.float32)
        )


def separate_constants(graph: Graph) -> None:
    """Each operator may need its own codes for a constant that they share."""
    seen = set()
    for operator in graph.record.operators:
        for position, tensor in enumerate(operator.inputs):
            if tensor in seen and graph.read(tensor) is not None:
                operator.inputs[position] = graph.add_tensor(tensor)
            seen.add(tensor)


def replace_global_pools(graph: Graph) -> None:
    """An average is far smaller than its terms, and only MEAN can give it a grid of its own."""
    for operator in graph.record.operators:
        if graph.get_kind(operator) != "AVERAGE_POOL_2D":
            continue
        options, source = operator.builtinOptions, graph.tensors[operator.inputs[0]]
        sizes = to_list(source.shapeSignature) or to_list(source.shape)
        if (
            sizes[1:3] == [options.filterHeight, options.filterWidth]
            and options.padding == schema.Padding.VALID
            and not options.fusedActivationFunction
        ):
            operator.inputs.append(axes := graph.add_tensor(operator.outputs[0], ".axes"))
            graph.fill(axes, np.array([1, 2], np.int32))
            operator.opcodeIndex = graph.find_code("MEAN", 2)
            operator.builtinOptionsType = schema.BuiltinOptions.ReducerOptions
            operator.builtinOptions = schema.ReducerOptionsT(keepDims=True)


def fuse_activations(graph: Graph) -> None:
    """The codes of the tensor between the two would be spent on values that are then clamped."""
    record = graph.record
    readers = Counter([*record.outputs, *(own for op in record.operators for own in op.inputs)])
    writers = {op.outputs[0]: op for op in record.operators if graph.get_kind(op) in FUSING}
    for operator in list(record.operators):
        if (kind := graph.get_kind(operator)) not in ACTIVATIONS:
            continue
        [source], [result] = operator.inputs, operator.outputs
        options = writers[source].builtinOptions if source in writers else None
        if not options or options.fusedActivationFunction or readers[source] > 1:
            continue
        options.fusedActivationFunction = getattr(schema.ActivationFunctionType, kind)
        writers[source].outputs = [result]
        record.operators.remove(operator)
        # A layer is named by its result.
        if result not in record.outputs:
            graph.tensors[result].name = graph.tensors[source].name


def prepare(graph: Graph) -> None:
    drop_dead_operators(graph)
    widen_weights(graph)
    fuse_activations(graph)
    separate_constants(graph)
    replace_global_pools(graph)
