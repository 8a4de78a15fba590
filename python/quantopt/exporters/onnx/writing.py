"""Applies a plan to the nodes of a graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ...execution.arrays import Array
from ...importers.onnx.scope import list_reads, read_opsets
from ..exporter import add_arrays
from ..plan import Grid, LayerPlan, Plan, Weights
from .graph import CONTRIB, Graph, get_attribute, get_input, set_input
from .sharing import find_twins
from .storing import StoredWeights

# What two weights of one sign may add up to, if their products with bytes are to fit in 16 bits.
MAX_PAIR = 128


def can_saturate(codes: Array) -> bool:
    """ONNX Runtime's AVX2 kernels for signed weights take them in pairs."""
    rows = codes.reshape(-1, codes.shape[-1]).astype(np.int16)
    return bool((np.abs(rows[:-1:2] + rows[1::2]) > MAX_PAIR).any())


def pack_rows(codes: Array, bits: int, multiple: int) -> Array:
    """The first code takes the lowest bits of a byte."""
    codes = np.pad(codes.astype(np.uint8), ((0, 0), (0, -codes.shape[1] % multiple)))
    shifted = codes.reshape(len(codes), -1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(np.bitwise_or.reduce(shifted, axis=-1))


class Writer:
    """New nodes go to the end of the graph, which has to be sorted afterwards."""

    def __init__(
        self, model: Any, plan: Plan, marks: Mapping[str, str], unclamped: Collection[str]
    ) -> None:
        self.model, self.graph, self.plan = model, Graph(model.graph), plan
        self.marks, self.unclamped = marks, unclamped
        self.rounded: dict[tuple[str, Grid], str] = {}

    def add_node(self, kind: str, inputs: Sequence[str], name: str, **attributes: Any) -> str:
        return str(
            self.graph.add_node(kind, inputs, self.graph.make_name(name), **attributes).output[0]
        )

    def add_params(self, name: str, scales: Any, zero_points: Any) -> list[str]:
        scale = self.graph.add_constant(f"{name}.scale", np.float32(scales))
        return [scale, self.graph.add_constant(f"{name}.zero_point", zero_points)]

    def round(self, name: str, grid: Grid) -> str:
        """A tensor with the values of `name` on `grid`."""
        if (name, grid) in self.rounded:
            return self.rounded[name, grid]
        source, maker = name, self.graph.makers.get(name)
        # Nothing may come between an operator and the cast that it is fused with.
        if maker and (bounds := self.graph.get_bounds(maker)) and maker.input[0] in self.unclamped:
            low, high = grid.get_range()
            if low > bounds[0] - grid.scale / 2 and high < bounds[1] + grid.scale / 2:
                source = maker.input[0]
            else:
                inputs = self.round(maker.input[0], grid), *maker.input[1:]
                source = self.add_node(maker.op_type, inputs, f"{name}.clamped")
        params = self.add_params(name, grid.scale, np.array(grid.zero_point, grid.dtype))
        codes = self.add_node("QuantizeLinear", [source, *params], f"{name}.codes")
        self.rounded[name, grid] = self.add_node(
            "DequantizeLinear", [codes, *params], f"{name}.rounded"
        )
        return self.rounded[name, grid]

    def add_codes(self, name: str, codes: Array, scales: Array, zeros: Array, axis: int) -> str:
        if scales.size == 1:
            scales, zeros = scales.reshape(()), zeros.reshape(())
        inputs = [self.graph.add_constant(f"{name}.codes", codes)]
        inputs += self.add_params(name, scales, zeros.astype(codes.dtype))
        return self.add_node("DequantizeLinear", inputs, f"{name}.rounded", axis=axis)

    def add_folded_codes(self, name: str, codes: Array, scales: Array, zeros: Any = 0) -> str:
        """For operators in float. Runtimes compute this when they load a file, unlike a cast."""
        inputs = [self.graph.add_constant(f"{name}.codes", codes)]
        steps = self.add_node("Cast", inputs, f"{name}.steps", to=onnx.TensorProto.FLOAT)
        if np.any(zeros):
            inputs = [steps, self.graph.add_constant(f"{name}.zero_point", np.float32(zeros))]
            steps = self.add_node("Sub", inputs, f"{name}.centered")
        inputs = [steps, self.graph.add_constant(f"{name}.scale", scales)]
        return self.add_node("Mul", inputs, f"{name}.rounded")

    def find_bias(self, node: Any, is_needed: bool) -> tuple[Any, int] | None:
        """The node and the input that hold the bias of a layer, or can."""
        if node.op_type != "MatMul":
            return node, 2
        found = self.graph.find_addend(node.output[0])
        columns = self.graph.constants[node.input[1]].dims[1]
        if found and self.graph.constants[found[0].input[found[1]]].dims == [columns]:
            return found
        if not is_needed:
            return None
        result, node.output[0] = node.output[0], self.graph.make_name(node.output[0])
        return self.graph.add_node("Add", [node.output[0]], result), 1

    def write_groups(self, node: Any, weights: Weights, bias: Array) -> None:
        shape = self.graph.constants[node.input[1]].dims
        depth, columns = reversed(shape) if get_attribute(node, "transB", 0) else shape
        bits, size, name = weights.bits, weights.group_size, node.input[1]
        is_signed = weights.codes.dtype.kind == "i"
        # A group that is as long as a column has become the whole column.
        size = max(16, 1 << (size - 1).bit_length()) if size >= depth else size
        codes = weights.codes[:depth].T.astype(np.int16) + (is_signed << (bits - 1))
        arrays = {
            "codes": pack_rows(codes, bits, size).reshape(columns, -1, size * bits // 8),
            "scale": weights.scales.T,
            "zero_point": None if is_signed else pack_rows(weights.zero_points.T, bits, 8 // bits),
            "order": None,
            "bias": bias if bias.any() else None,
        }
        del node.input[1:], node.attribute[:]
        for index, (role, array) in enumerate(arrays.items(), 1):
            if array is not None:
                set_input(node, index, self.graph.add_constant(f"{name}.{role}", array))
        node.op_type, node.domain = "MatMulNBits", CONTRIB
        settings = {"K": depth, "N": columns, "bits": bits, "block_size": size, "accuracy_level": 4}
        node.attribute.extend(onnx.helper.make_attribute(*pair) for pair in settings.items())
        if all(entry.domain != CONTRIB for entry in self.model.opset_import):
            self.model.opset_import.append(onnx.helper.make_opsetid(CONTRIB, 1))

    def write_bias(self, node: Any, weights: Weights, plan: LayerPlan) -> None:
        """ONNX Runtime runs a layer in integers only if its bias is in steps of its products."""
        if not (place := self.find_bias(node, plan.bias is not None)):
            return
        own, name = self.graph.read(get_input(*place)), f"{node.name}.bias"
        bias = add_arrays(own, plan.bias, weights.codes.shape[-1]).ravel()
        if not plan.input:
            set_input(*place, self.graph.add_constant(name, bias))
            return
        steps, scales = weights.encode_bias(bias, plan.input)
        if plan.input.dtype == np.int8:
            # Every cast then has int8 codes, for TensorRT. ONNX Runtime finds the same steps again.
            bias = (steps * scales).astype(np.float32)
            # From opset 21, it cannot load the Gemm that it makes of a MatMul and a flat bias.
            is_added = place[0] is not node and place[0].output[0] not in self.graph.vectors
            bias = bias[np.newaxis] if is_added and read_opsets(self.model)[""] >= 21 else bias
            set_input(*place, self.graph.add_constant(name, bias))
        else:
            set_input(*place, self.add_codes(name, steps.astype(np.int32), scales, 0 * scales, 0))

    def write_weights(self, node: Any, weights: Weights, is_integer: bool) -> None:
        name, is_conv = node.input[1], node.op_type == "Conv"
        shape, groups = self.graph.constants[name].dims, get_attribute(node, "group", 1)
        is_depthwise = groups > 1 and groups == shape[0] and shape[1] == 1
        # Its kernels for unsigned weights are slower, and exact.
        if (
            is_integer
            and weights.codes.dtype == np.int8
            and not is_depthwise
            and can_saturate(weights.codes)
        ):
            codes = weights.codes.view(np.uint8) ^ 128
            weights = replace(weights, codes=codes, zero_points=weights.zero_points + 128)
        codes, axis = weights.codes, 1
        if is_conv:
            codes = np.moveaxis(codes.reshape(*shape[2:], shape[1], shape[0]), (-1, -2), (0, 1))
        if is_conv or get_attribute(node, "transB", 0):
            codes, axis = codes if is_conv else codes.T, 0
        params = weights.scales, weights.zero_points
        if is_integer:
            node.input[1] = self.add_codes(name, codes, *params, axis)
        else:
            sizes = [-1 if own == axis else 1 for own in range(codes.ndim)]
            node.input[1] = self.add_folded_codes(name, codes, *(p.reshape(sizes) for p in params))

    def write_layer(self, node: Any, plan: LayerPlan) -> None:
        for kind, role, values in (("Sub", "shift", plan.shift), ("Mul", "factor", plan.factor)):
            if values is not None:
                inputs = node.input[0], self.graph.add_constant(f"{node.name}.{role}", values)
                node.input[0] = self.add_node(kind, inputs, f"{node.name}.{kind.lower()}")
        # ONNX Runtime has no kernels for wider codes, and floats are nearer still.
        if plan.input and plan.input.dtype.itemsize > 1:
            plan = replace(plan, input=None)
        if plan.input:
            node.input[0] = self.round(node.input[0], plan.input)
        if isinstance(plan.weights, Grid):
            node.input[1] = self.round(node.input[1], plan.weights)
        elif plan.weights and plan.weights.group_size:
            own = self.graph.read(get_input(node, 2))
            bias = add_arrays(own, plan.bias, plan.weights.codes.shape[-1]).ravel()
            self.write_groups(node, plan.weights, bias)
        elif plan.weights:
            self.write_bias(node, plan.weights, plan)
            self.write_weights(node, plan.weights, bool(plan.input))

    def write_stored(self, stored: Mapping[str, StoredWeights], twins: Mapping[str, str]) -> None:
        """Codes would only add to the size of weights that another operator needs in float."""
        graph = self.graph
        rounded = {alias for alias, own in stored.items() if own.name in self.plan.scales}
        others = (node for node in graph.proto.node if rounded.isdisjoint(node.output))
        exact = {twins.get(name, name) for node in others for name in list_reads(node)}
        for alias in filter(rounded.__contains__, stored):
            node, axes = graph.makers[alias], stored[alias].axes
            if twins.get(name := node.input[0], name) in exact:
                continue
            values: Any = graph.read(name)
            shape = [size if axis in axes else 1 for axis, size in enumerate(values.shape)]
            scales = self.plan.scales[stored[alias].name]
            scales = scales.reshape(shape) if scales.size > 1 else scales
            codes = np.rint(values / scales).clip(-127, 127).astype(np.int8)
            node.input[0] = self.add_folded_codes(name, codes, scales)

    def list_shown(self, grids: Mapping[str, Grid]) -> dict[str, str]:
        """The tensors that can be made results and leave ONNX Runtime's fusions as they are."""
        graph, cast = self.graph, {name for name, _ in self.rounded}
        biased = {name for name in graph.makers if graph.find_addend(name)}
        shown = {name: name for name in graph.makers.keys() - cast - biased - {*self.unclamped}}
        shown |= {
            name: own for (name, grid), own in self.rounded.items() if grids.get(name) == grid
        }
        return shown | {name: name for name in graph.results}

    def run(self, stored: Mapping[str, StoredWeights]) -> dict[str, str]:
        """Returns the result of `list_shown`."""
        twins = find_twins(self.graph) if stored else {}
        graph, layers = self.graph.proto, self.plan.layers
        nodes = list(graph.node)
        # Other readers get a tensor's codes only if its layers all take those as they are.
        unshared = {
            n.input[0] for n in nodes if n.name in layers and not layers[n.name].shares_input
        }
        grids = {
            name: grid
            for name, mark in self.marks.items()
            if name not in unshared and (grid := self.plan.tensors.get(mark))
        }
        for node in nodes:
            if node.name in layers:
                self.write_layer(node, layers[node.name])
            else:
                node.input[:] = [self.round(n, grids[n]) if n in grids else n for n in node.input]
        self.write_stored(stored, {name: first for name, (first, _) in twins.items()})
        for name in sorted(self.graph.results & grids.keys()):
            rounded = self.round(name, grids[name])
            self.graph.rename({name: self.graph.make_name(f"{name}.exact"), rounded: name})
        return self.list_shown(grids)
