"""Applies a plan to the tensors and the operators of a subgraph."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..._error import Error
from ..exporter import add_arrays
from ..plan import Grid, LayerPlan, Plan, Weights
from .graph import Graph
from .kernels import LAYERS, Call, Codes, get_first_version


class Writer:
    """Tensors keep their numbers as floats, and get a twin for their codes.

    A cast is written when an operator first reads the form that is missing.
    """

    def __init__(
        self,
        graph: Graph,
        plan: Plan,
        marks: Mapping[int, str],
        shapes: Mapping[int, Sequence[int | None]],
        is_integer_only: bool,
    ) -> None:
        self.graph, self.plan, self.shapes = graph, plan, shapes
        self.is_integer_only = is_integer_only
        by_mark = {name: grid for name, grid in plan.tensors.items() if grid}
        for operator in graph.record.operators:
            if not (layer := self.get_plan(operator)) or not layer.input:
                continue
            if by_mark.setdefault(name := marks[operator.inputs[0]], layer.input) != layer.input:
                raise Error(f"TFLite has one grid for all readers of '{name}'; override that")
        self.grids = {tensor: by_mark[name] for tensor, name in marks.items() if name in by_mark}
        self.operators: list[Any] = []
        #: The twin of each tensor that has been written as codes.
        self.twins: dict[int, int] = {}
        #: The tensors whose floats, if they have any, come from their codes.
        self.defined_as_codes: set[int] = set()
        #: Those of them that have not been written as floats.
        self.only_codes: set[int] = set()

    def get_plan(self, operator: Any) -> LayerPlan | None:
        return self.plan.layers.get(self.graph.get_name(operator))

    def add_twin(self, tensor: int) -> int:
        grid = self.grids[tensor]
        twin = self.twins[tensor] = self.graph.add_tensor(tensor, ".codes")
        if (values := self.graph.read(tensor)) is not None:
            self.graph.fill(twin, grid.quantize(values))
        self.graph.set_params(twin, grid.dtype, grid.scale, grid.zero_point)
        return twin

    def define_codes(self, tensor: int) -> int:
        self.defined_as_codes.add(tensor)
        self.only_codes.add(tensor)
        return self.add_twin(tensor)

    def cast(self, kind: str, source: int, result: int, grid: Grid) -> None:
        code = self.graph.find_code(kind, get_first_version(kind, grid))
        self.operators.append(schema.OperatorT(code, [source], [result]))

    def get_codes(self, tensor: int) -> int:
        if tensor in self.grids and tensor not in self.twins:
            twin = self.add_twin(tensor)
            if self.graph.read(tensor) is None:
                self.cast("QUANTIZE", tensor, twin, self.grids[tensor])
        return self.twins.get(tensor, tensor)

    def get_float(self, tensor: int) -> int:
        if tensor in self.only_codes:
            self.only_codes.remove(tensor)
            self.cast("DEQUANTIZE", self.twins[tensor], tensor, self.grids[tensor])
        return tensor

    def describe(self, operator: Any) -> Call | None:
        """None if the plan leaves one of the operator's tensors in float."""
        kind = self.graph.get_kind(operator)
        tensors = [*self.graph.list_activations(operator), *operator.outputs]
        if not all(tensor in self.grids for tensor in tensors):
            return None
        codes = [Codes(self.grids[tensor], self.shapes[tensor]) for tensor in tensors]
        return Call(kind, operator.builtinOptions, codes[: -len(operator.outputs)], codes[-1])

    def write_weights(self, operator: Any, call: Call) -> bool:
        """Returns whether the layer has integer weights."""
        graph, layer = self.graph, self.get_plan(operator)
        if not (layer and isinstance(layer.weights, Weights)):
            return False
        weights, (_, matrix, vector) = layer.weights, [*operator.inputs, -1][:3]
        bias = add_arrays(graph.read(vector), layer.bias, weights.codes.shape[-1])
        steps, scales = weights.encode_bias(bias, call.operands[0].grid)
        codes, axis = weights.codes, 3 if call.kind == "DEPTHWISE_CONV_2D" else 0
        codes = np.moveaxis(codes, -1, 0) if axis == 0 else codes
        graph.fill(matrix, codes.reshape(graph.tensors[matrix].shape))
        graph.set_params(matrix, np.int8, weights.scales, 0, axis)
        vector = vector if vector >= 0 else graph.add_tensor(matrix, ".bias")
        graph.fill(vector, steps.astype(dtype := np.int64 if call.is_wide else np.int32))
        graph.set_params(vector, dtype, scales, 0)
        operator.inputs[1:] = matrix, vector
        return True

    def find_float_version(self, operator: Any, call: Call) -> int:
        """A layer's version in the source may be for weights that it no longer has."""
        if call.kind == "CONV_2D":
            channels = self.graph.tensors[operator.inputs[1]].shape[3]
            return 1 if call.operands[0].shape[3] in (channels, None) else 6
        if call.kind in LAYERS:
            return 5 if getattr(call.options, "keepNumDims", False) else 1
        return int(self.graph.model.operatorCodes[operator.opcodeIndex].version)

    def write_integer(self, operator: Any) -> bool:
        """Returns False, and changes nothing, if the operator has to stay in float."""
        call = self.describe(operator)
        if not call or call.overflows() or (call.is_coarse() and not self.is_integer_only):
            return False
        if call.kind in LAYERS and not self.write_weights(operator, call):
            return False
        if call.kind in ("ADD", "SUB"):
            # By default, scales that happen to be powers of two get a kernel with other limits.
            name = f"{call.kind.title()}Options"
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            operator.builtinOptions = call.options or getattr(schema, f"{name}T")()
            operator.builtinOptions.potScaleInt16 = False
        version = call.find_version(self.find_float_version(operator, call))
        operator.opcodeIndex = self.graph.find_code(call.kind, version)
        operator.inputs = list(map(self.get_codes, operator.inputs))
        operator.outputs = list(map(self.define_codes, operator.outputs))
        return True

    def get_rounded(self, tensor: int) -> int:
        """The floats that the codes of an activation stand for."""
        is_constant = tensor in self.grids and self.graph.read(tensor) is not None
        if tensor not in self.grids or tensor in self.defined_as_codes or is_constant:
            return self.get_float(tensor)
        rounded = self.graph.add_tensor(tensor, ".rounded")
        self.cast("DEQUANTIZE", self.get_codes(tensor), rounded, self.grids[tensor])
        return rounded

    def write_between_casts(self, operator: Any) -> None:
        """The plan's error was measured with these roundings, even among float operators."""
        operator.inputs = list(map(self.get_rounded, operator.inputs))
        self.operators.append(operator)
        operator.outputs = list(operator.outputs)
        for position, result in enumerate(operator.outputs):
            if result in self.grids:
                exact = operator.outputs[position] = self.graph.add_tensor(result, ".exact")
                self.cast("QUANTIZE", exact, self.define_codes(result), self.grids[result])

    def write(self, operator: Any, may_be_integer: bool) -> None:
        kind = self.graph.get_kind(operator)
        if kind == "SHAPE" and operator.inputs[0] in self.only_codes:
            operator.inputs = [self.twins[operator.inputs[0]]]
        elif not (may_be_integer and self.write_integer(operator)):
            if may_be_integer and self.is_integer_only:
                raise Error(
                    f"TFLite's kernels cannot compute {kind} '{self.graph.get_name(operator)}' "
                    "on the ranges of its operands and its result; leave integer_only out"
                )
            if may_be_integer:
                self.write_between_casts(operator)
                return
            operator.inputs = list(map(self.get_float, operator.inputs))
        self.operators.append(operator)

    def run(self, integer: Collection[int], has_integer_ports: bool) -> None:
        """The operators with the numbers in `integer` read codes, if their kernels allow."""
        graph, record = self.graph, self.graph.record
        ports = {*record.inputs, *record.outputs} & self.grids.keys() if has_integer_ports else ()
        record.inputs = [self.define_codes(own) if own in ports else own for own in record.inputs]
        for number, operator in enumerate(record.operators):
            results = [
                own for own in operator.outputs if own in record.outputs and own not in ports
            ]
            self.write(operator, number in integer)
            # LiteRT lets no operator overwrite a result, but may let one overwrite its codes.
            for result in results:
                self.get_float(result)
        record.outputs = [
            self.get_codes(own) if own in ports else self.get_float(own) for own in record.outputs
        ]
        record.operators = self.operators
        # A port has to keep its name, and so does a tensor that has only one form.
        for tensor in {*ports, *self.only_codes}:
            floats, codes = graph.tensors[tensor], graph.tensors[self.twins[tensor]]
            floats.name, codes.name = (floats.name or b"") + b".float", floats.name
        for entry in graph.list_signature_entries():
            if entry.tensorIndex in ports:
                entry.tensorIndex = self.twins[entry.tensorIndex]
