"""Products, convolutions, pooling and normalizations."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._error import Error
from .. import graph as g
from .node import Node, register


@register("MatMul")
def matmul(node: Node) -> g.Tensor:
    return g.matmul(node[0], node[1])


def scale(x: g.Tensor, factor: float) -> g.Tensor:
    wide = x.dtype if g.is_float(x.dtype) else g.F64
    return x if factor == 1 else g.each(lambda a: (a.to(wide) * factor).to(x.dtype), x)


def read_transposes(node: Node) -> tuple[bool, bool]:
    return bool(node.attribute("transA", 0)), bool(node.attribute("transB", 0))


def add_to_rows(y: g.Tensor, bias: g.Tensor | None) -> g.Tensor:
    if bias and g.product(bias.shape) == y.shape[-1] and bias.shape[-1:] == y.shape[-1:]:
        return g.add_bias(y, g.reshape(bias, y.shape[-1:]), y.rank - 1)
    return g.conform(g.each(operator.add, y, bias), y.shape) if bias else y


@register("Gemm")
def gemm(node: Node) -> g.Tensor:
    if node.version < 29 and (node[0].rank, node[1].rank) != (2, 2):
        raise Error(f"expected two matrices, but got the ranks {node[0].rank} and {node[1].rank}")
    y = scale(g.matmul(node[0], node[1], read_transposes(node)), node.attribute("alpha", 1))
    bias, beta = node.get(2), node.attribute("beta", 1)
    return add_to_rows(y, scale(bias, beta) if bias and beta else None)


register("Det")(lambda node: g.determinant(node[0]))


@register("Einsum")
def einsum(node: Node) -> g.Tensor:
    return g.einsum(node.attribute("equation"), list(node))


def read_explicit_windows(node: Node, taps: Sequence[Any]) -> list[g.Window]:
    rank = len(taps)
    strides, dilations = (
        node.attribute(name, None) or [1] * rank for name in ("strides", "dilations")
    )
    pads = node.attribute("pads", None) or [0] * 2 * rank
    columns = zip(taps, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return list(itertools.starmap(g.Window, columns))


def read_windows(node: Node, sizes: Sequence[g.Size], taps: Any = None) -> list[g.Window]:
    taps = node.attribute("kernel_shape", taps) if taps else node.attribute("kernel_shape")
    windows = read_explicit_windows(node, taps)
    modes = {name: name or "NOTSET" for name in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}
    mode, rounds_up = node.choice("auto_pad", modes, ""), bool(node.attribute("ceil_mode", 0))
    if mode.startswith("SAME"):
        return [w.pad_same(n, mode == "SAME_LOWER") for w, n in zip(windows, sizes, strict=True)]
    windows = [replace(window, low=0, high=0) for window in windows] if mode == "VALID" else windows
    return [replace(window, rounds_up=rounds_up) for window in windows]


def convolve(node: Node, x: g.Tensor, w: g.Tensor, bias: g.Tensor | None) -> g.Tensor:
    last = bool(node.attribute("channels_last", 0))
    windows = read_windows(node, x.shape[1:-1] if last else x.shape[2:], w.shape[2:])
    return g.convolve(x, w, bias, windows, node.attribute("group", 1), channels_last=last)


@register("Conv")
def conv(node: Node) -> g.Tensor:
    return convolve(node, node[0], node[1], node.get(2))


@register("ConvTranspose")
def conv_transpose(node: Node) -> g.Tensor:
    x, w = node[0], node[1]
    rank, mode = x.rank - 2, node.attribute("auto_pad")
    windows = read_explicit_windows(node, node.attribute("kernel_shape", w.shape[2:]))
    extras = node.attribute("output_padding", None) or [0] * rank
    wanted = (node.attribute("output_shape", None) or [None] * rank)[-rank:]

    def crop(window: g.Window, size: g.Size, extra: int, goal: g.Size | None) -> g.Window:
        low, high = (0, 0) if mode == "VALID" else (window.low, window.high)
        if goal is not None or mode.startswith("SAME"):
            whole = (size - 1) * window.stride + window.span + extra
            excess = g.normalize(whole - (size * window.stride if goal is None else goal))
            cropped = g.normalize(excess - g.get_constraints().least(excess, 0))
            low = g.divide(cropped + int(mode != "SAME_UPPER"), 2)
            high = (cropped if goal is None else excess) - low
        return replace(window, low=low, high=g.normalize(high - extra))

    windows = list(itertools.starmap(crop, zip(windows, x.shape[2:], extras, wanted, strict=True)))
    return g.convolve_transposed(x, w, node.get(2), windows, node.attribute("group"))


@register("MaxPool")
def max_pool(node: Node) -> tuple[g.Tensor, g.Tensor | None]:
    x, is_column_major = node[0], node.attribute("storage_order", 0)
    sizes = x.shape[2:]
    windows, positions = read_windows(node, sizes), None
    if node.wants(1):
        steps = [
            g.product(sizes[:a] if is_column_major else sizes[a + 1 :]) for a in range(len(sizes))
        ]
        positions = g.locate_maxima(x, windows, steps)

        def add_plane(index: list[g.Scalar], at: g.Scalar) -> g.Scalar:
            return (index[0] * x.shape[1] + index[1]) * g.product(sizes) + at

        positions = g.generate(positions.shape, add_plane, positions)
    return g.max_pool(x, windows), positions


@register("MaxUnpool")
def max_unpool(node: Node) -> g.Tensor:
    x, windows = node[0], read_explicit_windows(node, node.attribute("kernel_shape"))
    pairs = zip(windows, x.shape[2:], strict=True)
    shape = [*x.shape[:2], *((n - 1) * w.stride + w.taps - w.low - w.high for w, n in pairs)]
    shape = node.sizes(2) if node.get(2) else shape
    flat = g.full([g.product(shape)], 0, x.dtype)
    return g.reshape(g.scatter_along(flat, g.reshape(node[1], [-1]), g.reshape(x, [-1]), 0), shape)


def average_pool(node: Node, x: g.Tensor) -> g.Tensor:
    last = bool(node.attribute("channels_last", 0))
    windows = read_windows(node, x.shape[1:-1] if last else x.shape[2:])
    counts_padding = bool(node.attribute("count_include_pad", 0))
    if counts_padding and any(window.rounds_up and window.dilation > 1 for window in windows):
        form = "dilations with ceil_mode and count_include_pad"
        raise Error(f"ONNX's tests and ONNX Runtime disagree on the meaning of {form}")
    return g.average_pool(x, windows, counts_padding, last)


register("AveragePool")(lambda node: average_pool(node, node[0]))
register("GlobalAveragePool")(lambda node: g.mean(node[0], range(2, node[0].rank)))
register("GlobalMaxPool")(lambda node: g.largest(node[0], range(2, node[0].rank)))
register("GlobalLpPool")(lambda node: g.norm(node[0], range(2, node[0].rank), node.attribute("p")))


@register("LpPool")
def lp_pool(node: Node) -> g.Tensor:
    x, order = node[0], node.attribute("p")
    powers = g.each(lambda a: g.power(g.absolute(a), g.number(order, g.F64)), x)
    sums = g.pool(powers, read_windows(node, x.shape[2:]), operator.add, 0)
    return g.each(lambda a: g.power(a, g.number(1 / order, g.F64)), sums)


@register("Col2Im")
def col2im(node: Node) -> g.Tensor:
    return g.fold_columns(node[0], node.sizes(1), read_explicit_windows(node, node.sizes(2)))


@register("BatchNormalization")
def batch_norm(node: Node) -> tuple[g.Tensor, ...]:
    # The ranks of the parameters say the same.
    node.disregard("spatial")
    x, scale, shift, mean, variance = (g.cast(tensor, node[0].dtype) for tensor in node)
    epsilon, momentum = node.attribute("epsilon"), node.attribute("momentum")
    if not node.attribute("training_mode", 0):
        return (g.batch_norm(x, (mean, variance), scale, shift, epsilon),)
    own = g.measure_channels(x)
    running = [
        g.each(lambda old, new: old * momentum + new * (1 - momentum), *pair)
        for pair in zip((mean, variance), own, strict=True)
    ]
    return g.batch_norm(x, own, scale, shift, epsilon), *running


@register("InstanceNormalization")
def instance_norm(node: Node) -> g.Tensor:
    return g.group_norm(node[0], node[0].shape[1], node[1], node[2], node.attribute("epsilon"))


@register("GroupNormalization")
def group_norm(node: Node) -> g.Tensor:
    node.disregard("stash_type")
    x, groups = node[0], node.attribute("num_groups")
    # Opset 18 has one scale for each group, and later ones for each channel.
    scale, shift = (
        g.reshape(g.tile(g.unsqueeze(v, 1), (1, g.divide(x.shape[1], v.shape[0]))), [-1])
        for v in (node[1], node[2])
    )
    return g.group_norm(x, groups, scale, shift, node.attribute("epsilon"))


@register("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(node: Node) -> tuple[g.Tensor, ...]:
    # Nothing is computed in less than f32.
    node.disregard("stash_type")
    x, centers = node[0], node.proto.op_type == "LayerNormalization"
    axes = range(node.axis(x.rank, -1), x.rank)
    y, mean, factor = g.standardize(x, axes, node.attribute("epsilon", 1e-5), centers)
    y = g.scale_and_shift(g.cast(y, node[1].dtype), node[1], node.get(2) if centers else None)
    return y, *(g.cast(tensor, g.F32) for tensor in ((mean, factor) if centers else (factor,)))


@register("LpNormalization")
def lp_normalization(node: Node) -> g.Tensor:
    norms = g.norm(node[0], [node.attribute("axis")], node.attribute("p"))
    return g.each(lambda a, norm: g.where(norm.equals(0), 0, a / norm), node[0], norms)


@register("LRN")
def local_response_norm(node: Node) -> g.Tensor:
    x, size = node[0], node.attribute("size")
    alpha, beta, bias = map(node.attribute, ("alpha", "beta", "bias"))
    windows = [g.Window(size, low=(size - 1) // 2, high=size // 2), *[g.Window(1)] * (x.rank - 2)]
    sums = g.squeeze(
        g.pool(g.unsqueeze(g.each(lambda a: a * a, x), 1), windows, operator.add, 0), 1
    )
    return g.each(
        lambda a, b: a * g.power(b * (alpha / size) + bias, g.number(-beta, g.F64)), x, sums
    )
