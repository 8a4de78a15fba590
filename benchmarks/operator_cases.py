"""Uses of the operators in the importers' tables that do work at run time, for `operators.py`.

A case names its operands. Those in capitals are constants, and `c` and `s` are sizes.
"""

import functools
from typing import Any

import numpy as np

#: The channels `c` and the side `s` of an image.
SIZES = {"small": (16, 16), "large": (64, 96)}


@functools.cache
def make_operands(c: int, s: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return rng.standard_normal(shape, np.float32)

    def below(limit: int, *shape: int, dtype: Any = np.int64) -> Any:
        return rng.integers(0, limit, shape).astype(dtype)

    image, width = (1, c, s, s), 8 * c
    corners = rng.random((1, 8 * s, 2), np.float32)
    return {
        **{name: normal(*image) for name in ("x", "y")},
        **{name: below(2, *image, dtype=bool) for name in ("mask", "other")},
        **{name: below(30, *image, dtype=np.int32) + 1 for name in ("i", "j")},
        **{name: below(256, *image, dtype=np.uint8) for name in ("codes", "more")},
        **{name: normal(1, 8, 2 * s, 64) for name in ("q", "k", "v")},
        **{name: normal(1, s, width) for name in ("tokens", "skip")},
        "unit": rng.uniform(0.1, 0.9, image).astype(np.float32),
        "wave": normal(1, c, s * s // 8),
        "volume": normal(1, c // 4, s // 2, s // 2, 16),
        "matrix": normal(4 * c, 4 * c),
        "squares": normal(s * s // 8, 4, 4),
        "vector": normal(s * s),
        "ORDERED": np.sort(normal(s)),
        "signal": normal(1, c * s * 2, 1),
        "columns": normal(1, 9 * c // 4, s * s),
        "grid": rng.uniform(-1, 1, (1, s, s, 2)).astype(np.float32),
        "boxes": np.concatenate([corners, corners + 0.2], 2),
        "scores": rng.random((1, 2, 8 * s), np.float32),
        "ids": below(s, s),
        "token_ids": below(s, 1, s, dtype=np.int32),
        "flag": np.array(True),
        "TRUE": np.array(True),
        "EXPERTS": normal(4, 4 * c, 4 * c),
        "ends": np.arange(1, 5, dtype=np.int32) * c,
        "places": rng.random(image).argsort(3),
        "pairs": below(s, s, 2) % c * [0, 1],
        "token_codes": below(256, s, width, dtype=np.uint8),
        "W": normal(width, width) / width**0.5,
        "W3": normal(width, 3 * width) / width**0.5,
        "B": normal(width),
        "B3": normal(3 * width),
        "GAINS": rng.uniform(0.5, 1.5, c).astype(np.float32),
        "FILTERS": normal(c, c, 3, 3) / c,
        "W_CODES": (below(127, width, width) - 63).astype(np.int8),
        "FILTER_CODES": (below(127, c, c, 3, 3) - 63).astype(np.int8),
        "NIBBLES": below(256, width, width // 32, 16, dtype=np.uint8),
        "SCALES": normal(width * width // 32) / 50,
        "ANGLES": normal(2 * s, 32),
        "STEP": np.float32(0.03),
        "WIDE_STEP": np.float32(3),
        "ZERO": np.uint8(128),
        "SIGNED_ZERO": np.int8(0),
        "HALF": np.array([0.5], np.float32),
        "DOUBLING": np.array([1, 1, 2, 2], np.float32),
        "ONE_HOT": np.array([0, 1], np.float32),
        "START": np.array([0], np.int64),
        "FIRST_ROW": np.array([[0]], np.int64),
        "LAST": np.array([3], np.int64),
        "TEN": np.array([10], np.int64),
        "HOP": np.int64(64),
        "FRAME": np.int64(256),
        "LENGTHS": np.array([s - 3], np.int64),
    }


UNARY = """abs asinh atan ceil cos cosh erf erfc exp exp2 expm1 floor isinf isnan neg reciprocal
relu round sigmoid sign signbit sin sinh tan tanh trunc"""
ON_UNIT = "acos asin atanh log log10 log1p log2 rsqrt sqrt"
BINARY = """add atan2 copysign div eq floor_divide fmax fmin fmod ge gt hypot le lt maximum minimum
mul ne remainder sub"""
ACTIVATIONS = "celu elu gelu hardsigmoid hardswish hardtanh leaky_relu mish selu silu softplus"
ON_INTEGERS = """bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
floor_divide remainder"""
REDUCTIONS = """amax amin argmax argmin logsumexp mean norm prod std sum var"""
ALONG_AN_AXIS = "cumprod cumsum log_softmax logcumsumexp max min softmax sort"

#: Expressions of PyTorch. A module is made once, before the call.
TORCH = [
    *(f"x.{name}()" for name in UNARY.split()),
    *(f"unit.{name}()" for name in ON_UNIT.split()),
    *(f"x.{name}(y)" for name in BINARY.split()),
    *(f"F.{name}(x)" for name in ACTIVATIONS.split()),
    *(f"i.{name}(j)" for name in ON_INTEGERS.split()),
    *(f"mask.logical_{name}(other)" for name in ("and", "or", "xor")),
    *(f"x.{name}(dim={axis})" for name in REDUCTIONS.split() for axis in (1, 3)),
    *(f"x.{name}(dim={axis})" for name in ALONG_AN_AXIS.split() for axis in (1, 3)),
    *(f"F.pad(x, (2, 2, 2, 2), '{mode}')" for mode in ("constant", "reflect", "replicate")),
    *(
        f"F.interpolate(x, scale_factor={factor}, mode='{mode}')"
        for mode in ("nearest", "bilinear", "bicubic")
        for factor in (2, 0.7)
    ),
    *(f"F.grid_sample(x, grid, '{mode}', align_corners=False)" for mode in ("nearest", "bilinear")),
    *(f"nn.{name}(8 * c, 4 * c, batch_first=True)(tokens)[0]" for name in ("GRU", "LSTM", "RNN")),
    *"""(unit + 1).acosh(); unit.pow(x); unit.pow(1.5); x.clamp(-1, 1); 1 - x; ~i; ~mask
    F.gelu(x, approximate='tanh'); torch.where(mask, x, y); x.masked_fill(mask, 0); x.int()
    x.half().float(); x.view(torch.int32); x.tril(); x.triu(); torch.full_like(x, 2) + 1
    x.sum(); x.max(); x.min(); x.argmax(); mask.all(3); mask.any(3); torch.var_mean(x, (2, 3))
    x.topk(5); vector.topk(10); vector.sort(stable=True); x.kthvalue(3)
    x.histc(64, -3, 3); x.diff()
    torch.bucketize(x, ORDERED); torch.searchsorted(ORDERED, x); torch.cdist(matrix, matrix, 1)
    torch.linalg.det(squares); x[mask].sum(); mask.nonzero().sum(); x.masked_scatter(mask, y)
    x.permute(0, 2, 3, 1); x.transpose(2, 3); q.transpose(1, 2); x.flatten(2); x.flip(3)
    x.roll((3, 3), (2, 3)); x.repeat(1, 1, 2, 2); x.repeat_interleave(2, 1); x[:, :, ::2, ::2]
    x[:, :1].expand(1, c, s, s); x[:, 3]; x.split(c // 2, 1); x.diagonal(0, 2, 3)
    torch.cat([x, y], 1); torch.cat([x, y], 3); torch.stack([x, y], 4); x.unfold(3, 4, 2)
    x.as_strided((c, s, s // 2), (s * s, 1, s)); x.slice_scatter(y[:, :4], 1, 0, 4)
    x.select_scatter(y[:, 0], 1, 2); F.pixel_shuffle(x, 2); F.pixel_unshuffle(x, 2)
    F.unfold(x, 3, padding=1); F.fold(columns, s, 3, padding=1); x.gather(3, places)
    x.index_select(2, ids); x.index_select(3, ids); x[:, :, ids, ids]; F.embedding(ids, W)
    F.embedding_bag(ids.view(-1, 8), matrix); F.one_hot(ids, 8 * c); x.scatter(3, places, y)
    x.scatter_add(3, places, y); x.scatter_reduce(3, places, y, 'amax')
    matrix.index_add(0, ids, matrix[:s]); matrix.index_put((ids,), matrix[:s], True)
    F.interpolate(x, scale_factor=0.4, mode='bilinear', antialias=True)
    F.interpolate(x, scale_factor=0.4, mode='bicubic', antialias=True)
    F.interpolate(wave, scale_factor=4, mode='linear')
    F.interpolate(volume, scale_factor=2, mode='trilinear')
    F.max_pool2d(x, 2); F.max_pool2d(x, 3, 2, 1); F.max_pool2d(x, 13, 1, 6)
    F.max_pool2d(x, 2, return_indices=True); F.max_pool1d(wave, 4); F.max_pool3d(volume, 2)
    F.avg_pool2d(x, 2); F.avg_pool2d(x, 3, 1, 1); F.avg_pool2d(x, 13, 1, 6); F.avg_pool1d(wave, 4)
    F.avg_pool3d(volume, 2); F.adaptive_avg_pool2d(x, 1); F.adaptive_avg_pool2d(x, 7)
    F.adaptive_max_pool2d(x, 7); F.layer_norm(tokens, [8 * c], B, B); F.rms_norm(tokens, [8 * c], B)
    F.group_norm(x, 4, GAINS, GAINS); F.instance_norm(x); F.batch_norm(x, GAINS, GAINS, GAINS)
    F.normalize(tokens, dim=2); F.prelu(x, GAINS); F.glu(tokens)
    torch.fake_quantize_per_tensor_affine(x, 0.03, 128, 0, 255)
    pt2e.quantize_per_tensor(x, 0.03, 128, 0, 255, torch.uint8)
    pt2e.dequantize_per_tensor(codes, 0.03, 128, 0, 255, torch.uint8)
    torch._grouped_mm(matrix, EXPERTS, ends)
    matrix @ matrix; matrix @ matrix[0]; vector @ vector; q @ k.transpose(2, 3)
    torch.baddbmm(x[0], x[0], y[0]); torch.addbmm(x[0, 0], x[0], y[0])
    torch.einsum('bchw,bdhw->bcd', x, y); F.scaled_dot_product_attention(q, k, v)
    F.scaled_dot_product_attention(q, k, v, is_causal=True); nn.Linear(8 * c, 8 * c)(tokens)
    nn.Conv1d(c, c, 7, padding=9, dilation=3)(wave); nn.Conv2d(c, c, 1)(x)
    nn.Conv2d(c, c, 3, padding=1)(x); nn.Conv2d(c, c, 3, padding=1, groups=c)(x)
    nn.Conv2d(c, c, 7, padding=3, groups=c)(x); nn.Conv2d(3, c, 7, 2, 3)(x[:, :3])
    nn.Conv3d(c // 4, c, 3, padding=1)(volume); nn.ConvTranspose1d(c, c // 2, 16, 8, 4)(wave)
    nn.ConvTranspose1d(c, 1, 512, 128)(wave[:, :, :32]); nn.ConvTranspose2d(c, c, 2, 2)(x)
    nn.ConvTranspose2d(c, c // 2, 4, 2, 1)(x); nn.ConvTranspose2d(c, c, 3, 2, 1, 1)(x)
    nn.ConvTranspose2d(c, 4, 16, 8)(x[:, :, :16, :16])
    nn.ConvTranspose2d(c, c, 4, 2, 1, groups=c)(x)""".replace("\n    ", "; ").split("; "),
]

#: Nodes of ONNX that no case above stands for. `ms` is the domain `com.microsoft`.
ONNX = """Softsign(x); Shrink<lambd=0.5>(x); ThresholdedRelu(x); Swish(x); Hardmax(x)
Sum(x, y, unit); Mean(x, y, unit); LRN<size=5>(x); LpNormalization<axis=1>(x)
LpPool<kernel_shape=[3, 3]>(x); GlobalMaxPool(x); ReduceL1(x, LAST); ReduceL2(x, LAST)
ReduceLogSum(unit, LAST); ReduceSumSquare(x, LAST); MeanVarianceNormalization(x)
GatherND(x, pairs); ScatterND(tokens, FIRST_ROW, skip); OneHot(ids, FRAME, ONE_HOT)
ReverseSequence<batch_axis=0, time_axis=1>(tokens, LENGTHS); DFT<onesided=1>(signal, FRAME)
STFT(signal, HOP, , FRAME); Resize<mode="linear">(x, , DOUBLING); QuantizeLinear(x, STEP, ZERO)
DequantizeLinear(codes, STEP, ZERO); DynamicQuantizeLinear(x); MatMulInteger(token_codes, W_CODES)
ConvInteger(codes, FILTER_CODES)
QLinearMatMul(token_codes, STEP, ZERO, W_CODES, STEP, SIGNED_ZERO, WIDE_STEP, ZERO)
QLinearConv(codes, STEP, ZERO, FILTER_CODES, STEP, SIGNED_ZERO, WIDE_STEP, ZERO)
ms.Attention<num_heads=2>(tokens, W3, B3); ms.MultiHeadAttention<num_heads=2>(tokens, skip, skip)
ms.BiasGelu(tokens, B); ms.FastGelu(tokens, B); ms.QuickGelu(x)
ms.FusedMatMul<alpha=0.5>(tokens, W); ms.FusedConv<activation="Relu">(x, FILTERS)
ms.SkipLayerNormalization(tokens, skip, B, B); ms.SkipSimplifiedLayerNormalization(tokens, skip, B)
ms.RotaryEmbedding(q, START, ANGLES, ANGLES); ms.DynamicQuantizeMatMul(tokens, W_CODES, STEP)
ms.MatMulIntegerToFloat(token_codes, W_CODES, STEP, STEP)
ms.MatMulNBits<K={width}, N={width}, bits=4, block_size=32>(tokens, NIBBLES, SCALES)
ms.QLinearAdd(codes, STEP, ZERO, more, STEP, ZERO, STEP, ZERO)
ms.QLinearMul(codes, STEP, ZERO, more, STEP, ZERO, STEP, ZERO)
ms.QLinearAveragePool<kernel_shape=[2, 2], strides=[2, 2]>(codes, STEP, ZERO, STEP, ZERO)
ms.QLinearGlobalAveragePool(codes, STEP, ZERO, STEP, ZERO)
ms.QLinearConcat<axis=1>(STEP, ZERO, codes, STEP, ZERO, more, WIDE_STEP, ZERO)
ms.QLinearLeakyRelu(codes, STEP, ZERO, STEP, ZERO); ms.QLinearSigmoid(codes, STEP, ZERO, STEP, ZERO)
ms.QLinearSoftmax<opset=13>(codes, STEP, ZERO, STEP, ZERO)
NonMaxSuppression(boxes, scores, TEN, HALF); ms.Gelu(x); ms.TransposeMatMul<transB=1>(tokens, W)
ms.FusedGemm<activation="Relu">(matrix, matrix); ms.GridSample(x, grid)
ms.EmbedLayerNormalization(token_ids, , W, W, , B, B)
SimplifiedLayerNormalization(tokens, B)""".replace("\n", "; ").split("; ")
ONNX += [
    "If<then_branch=a () => (u) {{u = Tanh(x)}}, else_branch=b () => (w) {{w = Erf(x)}}>(flag)",
    "Loop<body=a (int64 n, bool go, u) => (on, w) {{on = Identity(go) w = Tanh(u)}}>"
    "(HOP, TRUE, tokens)",
    "Scan<num_scan_inputs=1, body=a (u) => (w) {{w = Softmax(u)}}>(matrix)",
]
