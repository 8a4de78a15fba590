"""The operators into which ONNX Runtime's optimizer fuses others."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from ..._error import Error
from .. import graph as g
from .elementwise import ACTIVATIONS, along_axis
from .layers import conv, gemm, read_transposes, scale
from .node import Node, register


def add(x: g.Tensor, *others: g.Tensor | None) -> g.Tensor:
    for other in filter(None, others):
        x = g.each(operator.add, x, other)
    return x


@register("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def bias_gelu(node: Node) -> g.Tensor:
    return g.each(lambda x: g.gelu(x, node.proto.op_type == "FastGelu"), add(node[0], node.get(1)))


@register("com.microsoft.GemmFastGelu")
def gemm_gelu(node: Node) -> g.Tensor:
    return g.each(lambda x: g.gelu(x, True), add(g.matmul(node[0], node[1]), node.get(2)))


@register("com.microsoft.BiasSplitGelu")
def split_gelu(node: Node) -> g.Tensor:
    return g.each(lambda x, gate: x * g.gelu(gate), *g.split_gates(add(node[0], node[1]), 2))


@register("com.microsoft.QuickGelu")
def quick_gelu(node: Node) -> g.Tensor:
    return g.each(lambda x: x * g.sigmoid(x * node.attribute("alpha", 1.702)), node[0])


register("com.microsoft.BiasAdd")(lambda node: add(*node))


def activate(node: Node, x: g.Tensor, parameters: Sequence[float | None]) -> g.Tensor:
    choices = ACTIVATIONS | {"Clip": (g.clamp, {"min": -math.inf, "max": math.inf})}
    function, defaults = node.choice("activation", choices | {"": (lambda a: a, {})}, "")
    given = [*(number for number in parameters if number is not None)][: len(defaults)]
    return g.each(lambda a: function(a, *given, *list(defaults.values())[len(given) :]), x)


@register("com.microsoft.FusedConv")
def fused_conv(node: Node) -> g.Tensor:
    return activate(node, add(conv(node), node.get(3)), node.attribute("activation_params", []))


@register("com.microsoft.FusedGemm")
def fused_gemm(node: Node) -> g.Tensor:
    parameters = [node.attribute(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")]
    return activate(node, gemm(node), parameters)


@register("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(node: Node) -> g.Tensor:
    x, w = (
        g.move_axis(node[index], 0, -2) if node.attribute(f"transBatch{name}", 0) else node[index]
        for index, name in enumerate("AB")
    )
    return scale(g.matmul(x, w, read_transposes(node)), node.attribute("alpha", 1))


@register("com.microsoft.BiasSoftmax")
def bias_softmax(node: Node) -> g.Tensor:
    # It says only which way the bias broadcasts, which the shapes say too.
    node.disregard("is_inner_broadcast")
    return along_axis(g.softmax, add(node[0], node[1]), node.attribute("axis", 1), opset=11)


@register("com.microsoft.GroupNorm")
def group_norm(node: Node) -> g.Tensor:
    axis = -1 if node.attribute("channels_last", 1) else 1
    x, epsilon = g.move_axis(node[0], axis, 1), node.attribute("epsilon", 1e-5)
    y = g.move_axis(g.group_norm(x, node.attribute("groups"), node[1], node[2], epsilon), 1, axis)
    return g.each(lambda a: a * g.sigmoid(a), y) if node.attribute("activation") else y


@register("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_norm(node: Node) -> tuple[g.Tensor, ...]:
    centers = node.proto.op_type == "SkipLayerNormalization"
    sums = add(add(node[0], node.get(4 if centers else 3)), node[1])
    y, mean, factor = g.standardize(sums, [-1], node.attribute("epsilon", 1e-12), centers)
    y = g.scale_and_shift(y, node[2], node.get(3) if centers else None)
    return y, g.broadcast(mean, factor.shape), factor, sums


def embed_and_normalize(
    node: Node, weights: Sequence[Any], positions: g.Tensor | None
) -> tuple[g.Tensor, ...]:
    """`weights` are the tables of words, positions and segments, and then the scale and shift."""
    # It says whether the mask's output is there, which the outputs say too.
    node.disregard("mask_index_type")
    ids, segments, mask = node[0], node.get(1), node.get(7)
    words, places, kinds, gamma, beta = weights
    if not positions:
        g.get_constraints().require_at_most(ids.shape[1], places.shape[0])
    sums = add(
        g.take(words, ids, 0),
        g.take(places, positions or g.arange(0, ids.shape[1]), 0),
        segments and g.take(kinds, segments, 0),
    )
    y = g.scale_and_shift(
        g.standardize(sums, [-1], node.attribute("epsilon", 1e-12))[0], gamma, beta
    )
    ones = mask and g.each(lambda a: a.equals(1).to(g.I32), mask)
    return y, g.total(ones, [1], keep=False) if ones else g.full(ids.shape[:1], 0, g.I32), sums


@register("com.microsoft.EmbedLayerNormalization")
def embedding(node: Node) -> tuple[g.Tensor, ...]:
    return embed_and_normalize(node, [node.get(index) for index in range(2, 7)], node.get(8))


def split_heads(x: g.Tensor, heads: int) -> g.Tensor:
    """From [batch, steps, features] to [batch, heads, steps, features of a head]."""
    return g.move_axis(g.reshape(x, (*x.shape[:2], heads, g.divide(x.shape[2], heads))), 2, 1)


def merge_heads(x: g.Tensor) -> g.Tensor:
    return g.reshape(g.move_axis(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def read_mask(mask: g.Tensor, batch: g.Size, keys: g.Size) -> g.Tensor:
    """Which keys count, for [batch, heads, queries, keys]. A vector has each row's length."""
    if mask.rank in (2, 3):
        return g.each(lambda a: a > 0, g.unsqueeze(mask, *range(1, 5 - mask.rank)))
    if mask.rank != 1:
        raise Error(f"a mask of rank {mask.rank} is unsupported")
    has_starts = g.get_constraints().simplify(g.normalize(mask.shape[0] - 2 * batch)) == 0
    ends, starts = g.split_gates(mask, 2) if has_starts else (mask, g.constant([0], mask.dtype))

    def is_inside(index: list[g.Scalar], start: g.Scalar, end: g.Scalar) -> g.Scalar:
        return (index[3] >= start.to(g.I64)) & (index[3] < end.to(g.I64))

    return g.generate((batch, 1, 1, keys), is_inside, g.along(starts, 0, 4), g.along(ends, 0, 4))


def attend(
    node: Node, qkv: Sequence[g.Tensor], mask: g.Tensor | None, bias: g.Tensor | None
) -> g.Tensor:
    """The operands have their heads split."""
    q, k, v = qkv
    factor = node.attribute("scale", 0) or 1 / math.sqrt(q.shape[3])
    scores = add(scale(g.matmul(q, k, (False, True)), factor), bias)
    penalty = node.attribute("mask_filter_value", -10000)
    if mask:
        counts = read_mask(mask, q.shape[0], k.shape[2])
        scores = add(scores, g.each(lambda a: g.where(a, g.number(0, q.dtype), penalty), counts))
    if node.attribute("unidirectional", 0):
        past = k.shape[2] - q.shape[2]
        scores = g.generate(
            scores.shape, lambda i, a: g.where(i[3] > i[2] + past, -math.inf, a), scores
        )
    return merge_heads(g.matmul(g.softmax(scores, 3), v))


def attend_to_self(
    node: Node, projected: g.Tensor, mask: Any, past: g.Tensor | None, bias: g.Tensor | None
) -> tuple[g.Tensor, ...]:
    for name in ("do_rotary", "past_present_share_buffer"):
        node.choice(name, {0: None}, 0)
    heads, sizes = node.attribute("num_heads"), node.attribute("qkv_hidden_sizes", None)
    parts = g.split(projected, 2, sizes) if sizes else g.split_gates(projected, 3)
    q, *kv = (split_heads(part, heads) for part in parts)
    if past:
        kv = [g.concatenate([g.select(past, 0, index), x], 2) for index, x in enumerate(kv)]
    return attend(node, (q, *kv), mask, bias), *([g.stack(kv, 0)] if node.wants(1) else [])


@register("com.microsoft.Attention")
def attention(node: Node) -> tuple[g.Tensor, ...]:
    projected = add(g.matmul(node[0], node[1]), node.get(2))
    return attend_to_self(node, projected, node.get(3), node.get(4), node.get(5))


@register("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node) -> tuple[g.Tensor, ...]:
    heads, qkv = node.attribute("num_heads"), [node[0], node[1], node[2]]
    if any(x.rank not in (3, 4) for x in qkv) or (node.get(3) and qkv[1].rank == 4):
        raise Error("packed operands are unsupported")
    if bias := node.get(3):
        qkv = list(map(add, qkv, g.split(bias, 0, [x.shape[2] for x in qkv])))
    q, *kv = (x if x.rank == 4 else split_heads(x, heads) for x in qkv)
    if node.get(6):
        kv = [g.concatenate([node[6 + index], x], 2) for index, x in enumerate(kv)]
    return attend(node, (q, *kv), node.get(4), node.get(5)), *kv


@register("com.microsoft.RotaryEmbedding")
def rotary_embedding(node: Node) -> g.Tensor:
    node.choice("scale", {1: None}, 1)
    node.choice("is_packed_batching", {0: None}, 0)
    x, positions = node[0], node[1]
    width = node.attribute("rotary_embedding_dim", 0) or 2 * node[2].shape[1]
    heads = node.attribute("num_heads", 0) or g.divide(x.shape[-1], width)
    y = split_heads(x, heads) if x.rank == 3 else x
    if not node.attribute("rotary_embedding_dim", 0):
        g.get_constraints().require_equal(width, y.shape[3])
    if positions.rank < 2:
        positions = g.generate((1, y.shape[2]), lambda index, start: start + index[1], positions)
    cos, sin = (
        g.unsqueeze(g.narrow(g.take(node[i], positions, 0), 2, 0, width // 2), 1) for i in (2, 3)
    )
    is_interleaved = node.attribute("interleaved", 0)
    starts, step = ((0, 1), 2) if is_interleaved else ((0, width // 2), 1)
    operands = [*(g.narrow(y, 3, start, width // 2, step) for start in starts), cos, sin]
    halves = [
        g.each(lambda a, b, c, s: a * c - b * s, *operands),
        g.each(lambda a, b, c, s: b * c + a * s, *operands),
    ]
    turned = g.reshape(g.stack(halves, 4 if is_interleaved else 3), (*y.shape[:3], width))
    y = g.concatenate([turned, g.narrow(y, 3, width, y.shape[3] - width)], 3)
    return merge_heads(y) if x.rank == 3 else y
