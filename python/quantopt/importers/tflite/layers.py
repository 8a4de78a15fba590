"""Products, convolutions, pooling, resizing and the LSTM."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from ..._error import Error
from .. import graph as g
from .operator import ACTIVATIONS, Operator, register
from .variable import to_list


def read_bias(op: Operator, index: int, input_index: int = 0) -> g.Tensor | None:
    """An integer bias is in the steps of the products, whatever parameters it has itself."""
    x, w = op.variable(input_index), op.variable(1)
    if not (op.get(index) and x.params and w.params) or g.is_float(op.stored(index).dtype):
        return op.get(index)
    bias, scales = g.reshape(op.stored(index), [-1]), (x.scales * w.scales).ravel()
    if not scales.all():
        bias = g.each(operator.mul, bias, g.constant(scales != 0, bias.dtype))
    return g.dequantize(
        bias, g.make_params(np.where(scales, scales, x.scales), 0, bias.dtype, 0, 1)
    )


def read_windows(op: Operator, taps: Sequence[Any], sizes: Sequence[g.Size]) -> list[g.Window]:
    windows = [
        g.Window(count, op.option(f"stride{axis}"), op.option(f"dilation{axis}Factor", 1))
        for count, axis in zip(taps, "HW", strict=True)
    ]
    if op.option("padding") == schema.Padding.VALID:
        return windows
    return [window.pad_same(size) for window, size in zip(windows, sizes, strict=True)]


@register("CONV_2D", "DEPTHWISE_CONV_2D")
def convolve(op: Operator) -> g.Tensor:
    x, w = op[0], g.transpose(op[1], (0, 3, 1, 2) if op.kind == "CONV_2D" else (3, 0, 1, 2))
    groups = g.divide(x.shape[3], w.shape[1])
    if not g.is_static(groups) and op.kind == "CONV_2D":
        # The stored size is only a guess, which the convolution then requires of its input.
        stored = to_list(op.variable(0).record.shape)[3:]
        groups = max(1, sum(stored) // w.shape[1])
    elif not g.is_static(groups):
        groups = w.shape[0] // (op.option("depthMultiplier") or 1)
    windows = read_windows(op, w.shape[2:], x.shape[1:3])
    return op.activate(g.convolve(x, w, read_bias(op, 2), windows, groups, channels_last=True))


@register("TRANSPOSE_CONV")
def convolve_transposed(op: Operator) -> g.Tensor:
    x, w, sizes = op[2], g.transpose(op[1], (3, 0, 1, 2)), op.sizes(0)[1:3]
    windows = [
        replace(
            window, high=g.normalize((old - 1) * window.stride + window.span - window.low - new)
        )
        for window, old, new in zip(
            read_windows(op, w.shape[2:], sizes), x.shape[1:3], sizes, strict=True
        )
    ]
    y = g.convolve_transposed(x, w, read_bias(op, 3, 2), windows, channels_last=True)
    return op.activate(g.conform(y, op.sizes(0)))


@register("FULLY_CONNECTED")
def fully_connect(op: Operator) -> g.Tensor:
    if op.option("weightsFormat"):
        raise Error("shuffled weights are unsupported")
    x, w = op[0], op[1]
    x = x if op.option("keepNumDims") else g.reshape(x, (-1, w.shape[1]))
    return op.activate(g.linear(x, w, read_bias(op, 2)))


register("BATCH_MATMUL")(lambda op: g.matmul(op[0], op[1], (op.option("adjX"), op.option("adjY"))))


@register("CUSTOM aeq.hadamard_rotation")
def rotate(op: Operator) -> g.Tensor:
    """Transforms each run of a power of two elements, by butterflies."""
    x, size = op[0], flexbuffers.Loads(bytes(op.options))["hadamard_size"]
    if size < 1 or size & (size - 1):
        raise Error(f"its size, {size}, is no power of two")
    y = g.reshape(x, (-1, size))
    for bit in range(size.bit_length() - 1):
        pair = g.split(g.reshape(y, (-1, 2, 1 << bit)), 1, (1, 1))
        y = g.concatenate([g.each(operator.add, *pair), g.each(operator.sub, *pair)], 1)
    return g.each(lambda a: a * size**-0.5, g.reshape(y, x.shape))


@register("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(op: Operator) -> g.Tensor:
    x = op[0]
    windows = read_windows(op, (op.option("filterHeight"), op.option("filterWidth")), x.shape[1:3])
    if op.kind == "MAX_POOL_2D":
        return op.activate(g.max_pool(x, windows, channels_last=True))
    return op.activate(g.average_pool(x, windows, counts_padding=False, channels_last=True))


@register("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(op: Operator) -> g.Tensor:
    x, aligns, is_linear = op[0], op.option("alignCorners"), op.kind == "RESIZE_BILINEAR"
    half = 0.5 if op.option("halfPixelCenters") else 0

    def list_places(before: g.Size, after: g.Size) -> g.Tensor:
        shrink = g.get_constraints().is_at_most(2, after) if aligns else 0
        step = g.number(before - shrink, g.F32) / (after - shrink)

        def locate(index: list[g.Scalar]) -> g.Scalar:
            place = (index[0].to(g.F32) + half) * step
            return place - half if is_linear else g.floor(place + 0.5 * aligns)

        return g.generate([after], locate)

    places = {axis: list_places(x.shape[axis], size) for axis, size in enumerate(op.sizes(1), 1)}
    if not is_linear:
        return g.resize_nearest(x, places)
    for axis, own in places.items():
        x = g.resize_linear(x, axis, own)
    return x


# Where the LSTM's inputs for its input, forget, cell and output gates start.
WEIGHTS, RECURRENCES, BIASES, NORMS = 1, 5, 12, 20
PEEPHOLES = {0: 9, 1: 10, 3: 11}
PROJECTION, STATES = 16, 18


def read_state(op: Operator, index: int, batch: g.Size) -> g.Tensor:
    """LiteRT keeps a variable between calls. Here each call starts from zeros, as after a reset."""
    variable = op.variable(index)
    if variable.record.isVariable:
        return g.full((batch, variable.get_input_shape()[-1]), 0, g.F32)
    return op[index]


@register("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(op: Operator) -> g.Tensor:
    if op.option("diagonalRecurrentTensors"):
        raise Error("diagonal recurrent weights are unsupported")
    squash = (ACTIVATIONS | {"TANH": g.tanh})[op.get_activation()]
    x = op[0] if op.option("timeMajor") else g.move_axis(op[0], 0, 1)
    # Without weights of its own, the input gate is the complement of the forget gate.
    gates = [gate for gate in range(4) if op.get(WEIGHTS + gate)]

    def clip(y: g.Tensor, name: str) -> g.Tensor:
        limit = op.option(name)
        return g.each(lambda a: g.clamp(a, -limit, limit), y) if limit > 0 else y

    def round_state(y: g.Tensor, index: int) -> g.Tensor:
        params = op.variable(index).params
        return g.fake_quantize(y, params) if params else y

    def cell(inputs: g.Tensor, states: list[g.Tensor]) -> list[g.Tensor]:
        projected = dict(zip(gates, g.split_gates(inputs, len(gates)), strict=True))

        def open_gate(gate: int, memory: g.Tensor) -> g.Tensor:
            sums = g.each(
                operator.add, projected[gate], g.linear(states[0], op[RECURRENCES + gate])
            )
            if gate in PEEPHOLES and (view := op.get(PEEPHOLES[gate])):
                sums = g.each(lambda a, b, c: a + b * c, sums, view, memory)
            if scale := op.get(NORMS + gate):
                sums = g.each(operator.mul, g.standardize(sums, [1], 1e-8)[0], scale)
            activate = squash if gate == 2 else g.sigmoid
            return g.each(lambda a, b: activate(a + b), sums, op[BIASES + gate])

        forget, new = open_gate(1, states[1]), open_gate(2, states[1])
        admit = open_gate(0, states[1]) if 0 in gates else g.each(lambda a: 1 - a, forget)
        memory = g.each(lambda f, old, i, c: f * old + i * c, forget, states[1], admit, new)
        memory = round_state(clip(memory, "cellClip"), STATES + 1)
        hidden = g.each(lambda a, b: a * squash(b), open_gate(3, memory), memory)
        if projection := op.get(PROJECTION):
            hidden = clip(g.linear(hidden, projection, op.get(PROJECTION + 1)), "projClip")
        return [round_state(hidden, STATES), memory]

    inputs = g.concatenate([g.linear(x, op[WEIGHTS + gate]) for gate in gates], 2)
    y = g.run_cell(cell, inputs, [read_state(op, STATES + i, x.shape[1]) for i in (0, 1)])[0]
    return y if op.option("timeMajor") else g.move_axis(y, 0, 1)
