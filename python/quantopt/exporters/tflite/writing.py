"""Applies a plan to the tensors and the operators of a subgraph."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..._error import Error
from ...importers.tflite.variable import decode
from ..exporter import add_arrays
from ..plan import Grid, LayerPlan, Plan, Weights
from .graph import Graph

#: With the first versions that take a scale for each channel, for inputs of 8 and of 16 bits.
LAYERS = {"CONV_2D": (3, 4), "DEPTHWISE_CONV_2D": (3, 5), "FULLY_CONNECTED": (12, 12)}
# The rest of a sum is for the products. Kernels of 16 bits take sums of 48.
MAX_BIAS_STEPS = {1: 2**30, 2: 2**46}


class Writer:
    def __init__(self, graph: Graph, plan: Plan, marks: Mapping[int, str]) -> None:
        self.graph, self.plan = graph, plan
        by_mark = {name: grid for name, grid in plan.tensors.items() if grid}
        for operator in graph.record.operators:
            if not (layer := self.get_plan(operator)) or not layer.input:
                continue
            if by_mark.setdefault(name := marks[operator.inputs[0]], layer.input) != layer.input:
                raise Error(f"TFLite has one grid for all readers of '{name}'; override that")
        self.grids = {tensor: by_mark[name] for tensor, name in marks.items() if name in by_mark}
        self.operators: list[Any] = []
        #: The float form of each tensor of codes that has one.
        self.floats: dict[int, int] = {}

    def get_plan(self, operator: Any) -> LayerPlan | None:
        return self.plan.layers.get(decode(self.graph.tensors[operator.outputs[0]].name))

    def add_float_twin(self, tensor: int) -> int:
        """It takes over the name, which a port has to keep."""
        twin = self.graph.add_tensor(tensor)
        record = self.graph.tensors[tensor]
        record.name = (record.name or b"") + b".codes"
        return twin

    def cast(self, kind: str, source: int, result: int, version: int) -> None:
        code = self.graph.find_code(kind, version)
        self.operators.append(schema.OperatorT(code, [source], [result]))

    def get_float(self, tensor: int) -> int:
        if tensor in self.grids and tensor not in self.floats:
            self.floats[tensor] = self.add_float_twin(tensor)
            version = 1 + self.grids[tensor].dtype.itemsize
            self.cast("DEQUANTIZE", tensor, self.floats[tensor], version)
        return self.floats.get(tensor, tensor)

    def write_layer(self, operator: Any, grid: Grid, weights: Weights, shift: Any) -> None:
        graph, kind = self.graph, self.graph.get_kind(operator)
        operator.inputs += [-1] * (3 - len(operator.inputs))
        _, matrix, vector = operator.inputs
        bias = add_arrays(graph.read(vector), shift, weights.codes.shape[-1])
        size = grid.dtype.itemsize
        weights, steps = weights.join_bias(bias, grid.scale, MAX_BIAS_STEPS[size])
        codes, axis = weights.codes, 3 if kind == "DEPTHWISE_CONV_2D" else 0
        codes = np.moveaxis(codes, -1, 0) if axis == 0 else codes
        graph.fill(matrix, codes.reshape(graph.tensors[matrix].shape))
        graph.set_params(matrix, np.int8, weights.scales, 0, axis)
        vector = operator.inputs[2] = vector if vector >= 0 else graph.add_tensor(matrix, ".bias")
        graph.fill(vector, steps.astype(dtype := f"i{4 * size}"))
        graph.set_params(vector, dtype, weights.scales * np.float32(grid.scale), 0)
        operator.opcodeIndex = graph.find_code(kind, LAYERS[kind][size - 1])

    def run(self, integer: Collection[int], has_integer_ports: bool) -> None:
        """The operators with the numbers in `integer` read codes, and the others get casts."""
        graph, record, grids = self.graph, self.graph.record, self.grids
        twins: dict[int, int] = {}
        for tensor in (own for own in record.inputs if own in grids and not has_integer_ports):
            twins[tensor] = self.add_float_twin(tensor)
            self.cast("QUANTIZE", twins[tensor], tensor, 1)
        record.inputs = [twins.get(tensor, tensor) for tensor in record.inputs]
        for number, operator in enumerate(record.operators):
            if number in integer:
                layer = self.get_plan(operator)
                if layer and layer.input and isinstance(layer.weights, Weights):
                    self.write_layer(operator, layer.input, layer.weights, layer.bias)
                self.operators.append(operator)
                continue
            operator.inputs = list(map(self.get_float, operator.inputs))
            self.operators.append(operator)
            for position, tensor in enumerate(operator.outputs):
                if tensor in grids:
                    operator.outputs[position] = self.add_float_twin(tensor)
                    self.cast("QUANTIZE", operator.outputs[position], tensor, 1)
        results = {own: own if has_integer_ports else self.get_float(own) for own in record.outputs}
        record.outputs, record.operators = [results[own] for own in record.outputs], self.operators
        for signature in graph.model.signatureDefs or []:
            for entries, moved in ((signature.inputs, twins), (signature.outputs, results)):
                for entry in entries or []:
                    entry.tensorIndex = moved.get(entry.tensorIndex, entry.tensorIndex)
        for tensor, grid in grids.items():
            if (values := graph.read(tensor)) is not None:
                graph.fill(tensor, grid.quantize(values))
            graph.set_params(tensor, grid.dtype, grid.scale, grid.zero_point)
