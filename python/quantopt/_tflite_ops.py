"""Each TFLite operator in terms of linalg."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite import ActivationFunctionType, Padding

from ._linalg import Tensor, get_element, literal, loops
from ._tflite_file import Operator

CLAMPS = {
    ActivationFunctionType.RELU: (0, math.inf),
    ActivationFunctionType.RELU6: (0, 6),
    ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}


def define(**numbers: float) -> str:
    return "".join(f"%{name} = arith.constant {literal(x, 'f32')}\n" for name, x in numbers.items())


# Elementwise operators.


def clamp(op: Operator, x: Tensor, low: float, high: float) -> Tensor:
    body = "%above = arith.maximumf %a, %low : f32\n%y = arith.minimumf %above, %high : f32"
    return op.b.map(define(low=low, high=high) + body, x)


def activate(op: Operator, x: Tensor) -> Tensor:
    activation = op.options.FusedActivationFunction() if op.options else ActivationFunctionType.NONE
    if activation == ActivationFunctionType.NONE:
        return x
    if activation not in CLAMPS:
        raise ValueError(f"its fused activation, number {activation}, is unsupported")
    return clamp(op, x, *CLAMPS[activation])


def combine(op: Operator, name: str, x: Tensor, y: Tensor) -> Tensor:
    return op.b.map(f"%y = arith.{name} %a, %b : {x.element}", x, y)


def binary(op: Operator, on_floats: str, on_integers: str, activates: bool = True) -> Tensor:
    x = op[0]
    if op.dtype == np.uint8 and x.element != "f32":
        on_integers = on_integers.replace("si", "ui")
    result = combine(op, on_floats if x.element == "f32" else on_integers, x, op[1])
    return activate(op, result) if activates else result


def compare(op: Operator, on_floats: str, on_integers: str) -> Tensor:
    x = op[0]
    if op.get(0).dtype == np.uint8:
        on_integers = on_integers.replace("s", "u")
    test = f"cmpf {on_floats}" if x.element == "f32" else f"cmpi {on_integers}"
    return op.b.map(f"%y = arith.{test}, %a, %b : {x.element}", x, op[1], element="i1")


def logistic(op: Operator) -> Tensor:
    body = """%negated = arith.negf %a : f32
        %power = math.exp %negated : f32
        %sum = arith.addf %power, %one : f32
        %y = arith.divf %one, %sum : f32"""
    return op.b.map(define(one=1) + body, op[0])


def hard_swish(op: Operator) -> Tensor:
    body = """%shifted = arith.addf %a, %three : f32
        %above = arith.maximumf %shifted, %zero : f32
        %gate = arith.minimumf %above, %six : f32
        %product = arith.mulf %a, %gate : f32
        %y = arith.divf %product, %six : f32"""
    return op.b.map(define(zero=0, three=3, six=6) + body, op[0])


def leaky_relu(op: Operator, slopes: Tensor) -> Tensor:
    body = """%negative = arith.cmpf olt, %a, %zero : f32
        %leak = arith.mulf %a, %b : f32
        %y = arith.select %negative, %leak, %a : f32"""
    return op.b.map(define(zero=0) + body, op[0], slopes)


def scale(op: Operator, x: Tensor, factors: Any) -> Tensor:
    return combine(op, "mulf", x, op.b.constant(np.asarray(factors, np.float32)))


# Contractions and windows.


def add_bias(op: Operator, x: Tensor, index: int = 2) -> Tensor:
    if not op.has(index):
        return activate(op, op.b.reshape(x, op.shape))
    # Ahead of any reshape, it can join the sums.
    bias = op[index]
    if x.shape[-1] != math.prod(bias.shape):
        bias = op.b.expand(bias, [x.shape[-2:]])
    indices = loops(x.rank)
    x = op.b.generic(
        [(x, indices), (bias, indices[-bias.rank :])],
        [(op.b.fill(x.shape, None), indices)],
        x.rank,
        "%y = arith.addf %a, %b : f32",
    )
    return op.b.reshape(activate(op, x), op.shape)


def get_padding(op: Operator, sizes: Sequence[int], spans: Sequence[int]) -> list[tuple[int, int]]:
    """For the height and the width of a window that has those `spans`."""
    strides = op.options.StrideH(), op.options.StrideW()
    amounts = []
    for size, span, stride in zip(sizes, spans, strides, strict=True):
        total = (-(-size // stride) - 1) * stride + span - size
        total = max(total, 0) if op.options.Padding() == Padding.SAME else 0
        amounts.append((total // 2, total - total // 2))
    return amounts


def slide(
    op: Operator,
    x: Tensor,
    taps: Sequence[int],
    first_tap: int,
    dilations: Sequence[int] = (1, 1),
    fill: float = 0,
) -> tuple[Tensor, list[str]]:
    """Pads an image, and indexes it up to its channels by position and tap."""
    spans = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
    x = op.b.pad(x, [(0, 0), *get_padding(op, x.shape[1:3], spans), (0, 0)], fill)
    strides = op.options.StrideH(), op.options.StrideW()
    windows = [f"d{1 + i} * {strides[i]} + d{first_tap + i} * {dilations[i]}" for i in (0, 1)]
    return x, ["d0", *windows]


def convolve(op: Operator, is_depthwise: bool = False) -> Tensor:
    x, w = op[0], op[1]
    dilations = op.options.DilationHFactor(), op.options.DilationWFactor()
    groups = x.shape[3] if is_depthwise else x.shape[3] // w.shape[3]
    if groups == 1 and not is_depthwise:
        x, indices = slide(op, x, w.shape[1:3], 4, dilations)
        return add_bias(op, op.b.contract((x, [*indices, "d6"]), (w, loops(4, 3)), op.shape, 7))
    x, indices = slide(op, x, w.shape[1:3], 5, dilations)
    columns = groups, op.shape[3] // groups
    x = op.b.expand(x, [*zip(x.shape[:3]), (groups, x.shape[3] // groups)])
    if is_depthwise:
        weights = op.b.expand(w, [*zip(w.shape[:3]), columns]), ["d7", "d5", "d6", "d3", "d4"]
    else:
        weights = op.b.expand(w, [columns, *zip(w.shape[1:])]), loops(5, 3)
    sums = op.b.contract((x, [*indices, "d3", "d7"]), weights, (*op.shape[:3], *columns), 8)
    return add_bias(op, sums)


def transpose_convolve(op: Operator) -> Tensor:
    """Spreads the input out with zeros, and convolves that with the mirrored weights."""
    x, w = op[2], op.read(1, np.flip(op.constant(1), (1, 2)))
    strides = op.options.StrideH(), op.options.StrideW()
    n, height, width, channels = x.shape
    x = op.b.expand(x, [(n,), (height, 1), (width, 1), (channels,)])
    x = op.b.pad(x, [(0, 0), (0, 0), (0, strides[0] - 1), (0, 0), (0, strides[1] - 1), (0, 0)])
    x = op.b.reshape(x, (n, height * strides[0], width * strides[1], channels))
    amounts = [(0, 0)]
    for dim, (cropped, _) in enumerate(get_padding(op, op.shape[1:3], w.shape[1:3]), 1):
        amounts.append((w.shape[dim] - 1 - cropped, max(0, op.shape[dim] + cropped - x.shape[dim])))
    access = op.b.pad(x, [*amounts, (0, 0)]), ["d0", "d1 + d4", "d2 + d5", "d6"]
    return add_bias(op, op.b.contract(access, (w, loops(4, 3)), op.shape, 7), 3)


def fully_connect(op: Operator) -> Tensor:
    if op.options and op.options.WeightsFormat():
        raise ValueError("shuffled weights are unsupported")
    x, w = op[0], op[1]
    x = op.b.reshape(x, (math.prod(x.shape) // w.shape[1], w.shape[1]))
    sums = op.b.contract((x, ["d0", "d2"]), (w, ["d1", "d2"]), (x.shape[0], w.shape[0]), 3)
    return add_bias(op, sums)


def batch_matmul(op: Operator) -> Tensor:
    rank = len(op.shape)
    *batch, row, column, depth = loops(rank + 1)

    def access(x: Tensor, matrix: list[str], is_transposed: bool) -> tuple[Tensor, list[str]]:
        # An axis that is broadcast is dropped.
        own = zip(batch[rank - x.rank :], x.shape, op.shape[rank - x.rank :], strict=False)
        kept = {loop: size for loop, size, full in own if size == full}
        x = op.b.reshape(x, (*kept.values(), *x.shape[-2:]))
        return x, [*kept, *(matrix[::-1] if is_transposed else matrix)]

    x = access(op[0], [row, depth], op.options and op.options.AdjX())
    w = access(op[1], [depth, column], op.options and op.options.AdjY())
    return op.b.contract(x, w, op.shape, rank + 1)


def pool(op: Operator, is_max: bool) -> Tensor:
    image, taps = op[0], (op.options.FilterHeight(), op.options.FilterWidth())
    start = -math.inf if is_max else 0
    x, indices = slide(op, image, taps, 4, fill=start)
    result = op.b.generic(
        [(x, [*indices, "d3"]), (op.b.fill(taps, None), ["d4", "d5"])],
        [(op.b.fill(op.shape, start), loops(4))],
        6,
        f"%y = arith.{'maximumf' if is_max else 'addf'} %c, %a : f32",
    )
    if not is_max:
        # The padding does not count.
        counts = []
        strides = op.options.StrideH(), op.options.StrideW()
        for dim, (low, _) in enumerate(get_padding(op, image.shape[1:3], taps)):
            first = np.arange(op.shape[1 + dim]) * strides[dim] - low
            counts.append(np.minimum(first + taps[dim], image.shape[1 + dim]) - first.clip(0))
        result = scale(op, result, 1 / np.outer(*counts)[..., np.newaxis])
    return activate(op, result)


# Reductions.


def get_axis(axis: Any, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis}")
    return int(axis % rank)


def add_up(op: Operator, is_mean: bool) -> Tensor:
    x = op[0]
    axes = sorted({get_axis(axis, x.rank) for axis in op.constant(1).flat})
    sums = op.b.reshape(op.b.reduce(x, axes, f"add{x.element[0]}", 0), op.shape)
    return scale(op, sums, 1 / math.prod(x.shape[axis] for axis in axes)) if is_mean else sums


def softmax(op: Operator, is_log: bool = False) -> Tensor:
    x = op[0]
    last = [x.rank - 1]
    x = combine(op, "subf", x, op.b.reduce(x, last, "maximumf", -math.inf))
    x = x if is_log else scale(op, x, op.options.Beta())
    powers = op.b.map("%y = math.exp %a : f32", x)
    sums = op.b.reduce(powers, last, "addf", 0)
    if is_log:
        return combine(op, "subf", x, op.b.map("%y = math.log %a : f32", sums))
    return combine(op, "divf", powers, sums)


def l2_normalize(op: Operator) -> Tensor:
    x = op[0]
    sums = op.b.reduce(combine(op, "mulf", x, x), [x.rank - 1], "addf", 0)
    body = "%root = math.sqrt %a : f32\n%y = arith.maximumf %root, %least : f32"
    return activate(op, combine(op, "divf", x, op.b.map(define(least=1e-6) + body, sums)))


def arg_max(op: Operator) -> Tensor:
    x, index = op[0], get_element(op.dtype)
    axis = get_axis(op.constant(1).item(), x.rank)
    kept = [loop for dim, loop in enumerate(loops(x.rank)) if dim != axis]
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    body = f"""%wins = arith.cmpf ogt, %a, %b : f32
        %position = linalg.index {axis} : index
        %cast = arith.index_cast %position : index to {index}
        %y = arith.select %wins, %a, %b : f32
        %z = arith.select %wins, %cast, %c : {index}"""
    outputs = [(op.b.fill(shape, -math.inf), kept), (op.b.fill(shape, 0, index), kept)]
    return op.b.generic([(x, loops(x.rank))], outputs, x.rank, body)


# Data movement.


def resize(op: Operator, is_bilinear: bool) -> Tensor:
    x = op[0]
    aligns = bool(op.options and op.options.AlignCorners())
    half = np.float32(0.5 if op.options and op.options.HalfPixelCenters() else 0)
    for axis in (1, 2):
        before, after = x.shape[axis], op.shape[axis]
        shrink = int(aligns and after > 1)
        step = np.float32(before - shrink) / np.float32(after - shrink)
        places = (np.arange(after, dtype=np.float32) + half) * step

        def take(positions: NDArray[Any], x: Tensor = x, axis: int = axis) -> Tensor:
            indices = positions.clip(0, x.shape[axis] - 1).astype(np.int32)
            return op.b.take(x, op.b.constant(indices), axis)

        if not is_bilinear:
            x = take(np.floor(places + 0.5 * aligns))
            continue
        places -= half
        shares = op.b.constant((places - np.floor(places)).reshape(-1, *[1] * (3 - axis)))
        body = """%gap = arith.subf %b, %a : f32
            %part = arith.mulf %gap, %c : f32
            %y = arith.addf %a, %part : f32"""
        x = op.b.map(body, take(np.floor(places)), take(np.ceil(places)), shares)
    return x


def pad(op: Operator) -> Tensor:
    return op.b.pad(op[0], op.constant(1).tolist(), op.number(2) if op.has(2) else 0)


def space_to_depth(op: Operator) -> Tensor:
    x, block = op[0], op.options.BlockSize()
    n, height, width, channels = x.shape
    x = op.b.reshape(x, (n, height // block, block, width // block, block, channels))
    return op.b.reshape(op.b.transpose(x, (0, 1, 3, 2, 4, 5)), op.shape)


def space_to_batch(op: Operator) -> Tensor:
    blocks = op.constant(1).tolist()
    x = op.b.pad(op[0], [(0, 0), *op.constant(2).tolist(), (0, 0)])
    tiles = [size for pair in zip(op.shape[1:-1], blocks, strict=True) for size in pair]
    x = op.b.reshape(x, (x.shape[0], *tiles, x.shape[-1]))
    last = x.rank - 1
    return op.b.reshape(
        op.b.transpose(x, [*range(2, last, 2), 0, *range(1, last, 2), last]), op.shape
    )


def batch_to_space(op: Operator) -> Tensor:
    x, blocks = op[0], op.constant(1).tolist()
    count, full = len(blocks), np.multiply(x.shape[1:-1], blocks)
    x = op.b.reshape(x, (*blocks, op.shape[0], *x.shape[1:]))
    pairs = [axis for dim in range(count) for axis in (count + 1 + dim, dim)]
    x = op.b.reshape(
        op.b.transpose(x, [count, *pairs, x.rank - 1]), (op.shape[0], *full, op.shape[-1])
    )
    starts = [0, *op.constant(2)[:, 0].tolist(), 0]
    return op.b.slice(x, [range(s, s + n) for s, n in zip(starts, op.shape, strict=True)])


def slice_(op: Operator) -> Tensor:
    starts = op.constant(1).tolist()
    return op.b.slice(op[0], [range(s, s + n) for s, n in zip(starts, op.shape, strict=True)])


def strided_slice(op: Operator) -> Tensor | NDArray[Any]:
    shape, options = op.get(0).shape, op.options
    begins, ends, steps = (op.constant(index).tolist() for index in (1, 2, 3))
    slices: list[slice] = []
    # New axes and shrunk ones are left to the last reshape.
    named = sum(
        not (options.NewAxisMask() | options.EllipsisMask()) >> i & 1 for i in range(len(begins))
    )
    for i, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        end += begin if options.Offset() else 0
        if options.EllipsisMask() >> i & 1:
            slices += [slice(None)] * (len(shape) - named)
        elif options.NewAxisMask() >> i & 1:
            continue
        elif options.ShrinkAxisMask() >> i & 1:
            begin = 0 if options.BeginMask() >> i & 1 else begin
            slices.append(slice(begin, begin + 1 or None))
        else:
            first = None if options.BeginMask() >> i & 1 else begin
            slices.append(slice(first, None if options.EndMask() >> i & 1 else end, step))
    slices += [slice(None)] * (len(shape) - len(slices))
    if is_shape(op, 0):
        return op.constant(0)[tuple(slices)].reshape(op.shape)
    ranges = [range(size)[part] for size, part in zip(shape, slices, strict=True)]
    return op.b.reshape(op.b.slice(op[0], ranges), op.shape)


def is_shape(op: Operator, index: int) -> bool:
    """Converters compute sizes with operators, and others then need them as constants."""
    variable = op.get(index)
    return variable.data is not None and not variable.params and variable.dtype.kind == "i"


def split(op: Operator) -> list[Tensor]:
    x = op[1]
    axis = get_axis(op.constant(0).item(), x.rank)
    size, ranges = op.shape[axis], [range(size) for size in x.shape]
    return [
        op.b.slice(x, [*ranges[:axis], range(i * size, (i + 1) * size), *ranges[axis + 1 :]])
        for i in range(len(op.shapes))
    ]


def concatenate(op: Operator) -> Tensor:
    axis = get_axis(op.options.Axis() if op.options else 0, len(op.shape))
    return activate(op, op.b.concatenate([op[i] for i in range(len(op))], axis))


def pack(op: Operator) -> Tensor | NDArray[Any]:
    axis = get_axis(op.options.Axis(), len(op.shape))
    if all(is_shape(op, index) for index in range(len(op))):
        return np.stack([op.constant(index) for index in range(len(op))], axis)
    shape = (*op.shape[:axis], 1, *op.shape[axis + 1 :])
    return op.b.concatenate([op.b.reshape(op[i], shape) for i in range(len(op))], axis)


def gather(op: Operator) -> Tensor:
    x, indices = op[0], op[1]
    axis, batch = (op.options.Axis(), op.options.BatchDims()) if op.options else (0, 0)
    return op.b.take(x, indices, get_axis(axis, x.rank), batch + indices.rank * (batch < 0))


def reshape(op: Operator) -> Tensor:
    return op.b.reshape(op[0], op.shape)


#: Each gives its outputs' real values, or as an array those that are known already.
OPERATORS: dict[str, Callable[[Operator], Any]] = {
    "ADD": partial(binary, on_floats="addf", on_integers="addi"),
    "ARG_MAX": arg_max,
    "AVERAGE_POOL_2D": partial(pool, is_max=False),
    "BATCH_MATMUL": batch_matmul,
    "BATCH_TO_SPACE_ND": batch_to_space,
    "CONCATENATION": concatenate,
    "CONV_2D": convolve,
    "DEPTHWISE_CONV_2D": partial(convolve, is_depthwise=True),
    "DEQUANTIZE": lambda op: op[0],
    "EQUAL": partial(compare, on_floats="oeq", on_integers="eq"),
    "FULLY_CONNECTED": fully_connect,
    "GATHER": gather,
    "GREATER": partial(compare, on_floats="ogt", on_integers="sgt"),
    "GREATER_EQUAL": partial(compare, on_floats="oge", on_integers="sge"),
    "HARD_SWISH": hard_swish,
    "L2_NORMALIZATION": l2_normalize,
    "LEAKY_RELU": lambda op: leaky_relu(
        op, op.b.constant(np.array(op.options.Alpha(), np.float32))
    ),
    "LESS": partial(compare, on_floats="olt", on_integers="slt"),
    "LESS_EQUAL": partial(compare, on_floats="ole", on_integers="sle"),
    "LOG_SOFTMAX": partial(softmax, is_log=True),
    "LOGISTIC": logistic,
    "MAX_POOL_2D": partial(pool, is_max=True),
    "MAXIMUM": partial(binary, on_floats="maximumf", on_integers="maxsi", activates=False),
    "MEAN": partial(add_up, is_mean=True),
    "MINIMUM": partial(binary, on_floats="minimumf", on_integers="minsi", activates=False),
    "MUL": partial(binary, on_floats="mulf", on_integers="muli"),
    "NOT_EQUAL": partial(compare, on_floats="une", on_integers="ne"),
    "PACK": pack,
    "PAD": pad,
    "PADV2": pad,
    "PRELU": lambda op: leaky_relu(op, op[1]),
    "QUANTIZE": lambda op: op[0],
    "RELU": lambda op: clamp(op, op[0], 0, math.inf),
    "RELU6": lambda op: clamp(op, op[0], 0, 6),
    "RESHAPE": reshape,
    "RESIZE_BILINEAR": partial(resize, is_bilinear=True),
    "RESIZE_NEAREST_NEIGHBOR": partial(resize, is_bilinear=False),
    "SHAPE": lambda op: np.array(op.get(0).shape, op.dtype),
    "SLICE": slice_,
    "SOFTMAX": softmax,
    "SPACE_TO_BATCH_ND": space_to_batch,
    "SPACE_TO_DEPTH": space_to_depth,
    "SPLIT": split,
    "SQUEEZE": reshape,
    "STRIDED_SLICE": strided_slice,
    "SUB": partial(binary, on_floats="subf", on_integers="subi"),
    "SUM": partial(add_up, is_mean=False),
    "TANH": lambda op: op.b.map("%y = math.tanh %a : f32", op[0]),
    "TRANSPOSE": lambda op: op.b.transpose(
        op[0], [get_axis(a, len(op.shape)) for a in op.constant(1)]
    ),
    "TRANSPOSE_CONV": transpose_convolve,
}
