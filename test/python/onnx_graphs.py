"""Seeded ONNX graphs. Each step draws a node, which stays if ONNX Runtime runs it."""

import copy

import numpy as np
import onnx
import onnxruntime
from differential import EDGE_VALUES, Steps, draw

from quantopt.importers.onnx.reference import avoid_saturation

TYPES = ["float32"] * 8 + ["uint8", "uint8", "int8", "int32", "int64", "uint32", "float64", "bool"]
STEPS = Steps()
exact, rounding = STEPS.exact.append, STEPS.rounding.append


def run_model(model, inputs):
    """None if ONNX Runtime does not take the model or the inputs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = copy.deepcopy(model)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    values = [*inferred.input, *inferred.value_info]
    avoid_saturation(
        model, {v.name for v in values if v.type.tensor_type.elem_type == get_code("int8")}
    )
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    except Exception:
        return None


def get_code(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, rng):
        self.rng, self.nodes, self.constants, self.inputs, self.ports = rng, [], [], {}, []
        self.opset = self.pick(11, 13, 17, 18, 19, 21, 22, 23)
        shape = rng.integers(1, 9, self.pick(1, 2, 3, 3, 4, 4, 4, 5))
        #: The latest tensor, and its value.
        self.x = self.input(shape, self.pick(*TYPES))
        self.value = self.inputs[self.x]
        self.outputs = [self.x]

    shape = property(lambda self: self.value.shape)
    rank = property(lambda self: self.value.ndim)
    dtype = property(lambda self: self.value.dtype)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count=None):
        return self.rng.integers(low, high, count, endpoint=True).tolist()

    def axis(self):
        return self.ints(-self.rank, self.rank - 1)

    def maybe(self, value):
        return self.pick(value, None)

    def input(self, shape, dtype):
        name = f"input{len(self.inputs)}"
        self.inputs[name] = draw(self.rng, shape, dtype, EDGE_VALUES[:9])
        sizes = [self.pick(int(size), f"size{size}") if size > 1 else int(size) for size in shape]
        self.ports.append(onnx.helper.make_tensor_value_info(name, get_code(dtype), sizes))
        return name

    def constant(self, values, dtype=None):
        name = f"constant{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weights(self, *shape):
        values = draw(self.rng, shape, self.dtype)
        return self.constant(values / 4 if self.dtype.kind == "f" else values, self.dtype)

    def operand(self):
        """One that broadcasts against the latest tensor."""
        shape = [self.pick(1, size, size) for size in self.shape[self.ints(0, self.rank) :]]
        return self.input(shape, self.dtype) if self.pick(0, 1) else self.weights(*shape)

    def add(self, kind, *inputs, outputs=1, **attributes):
        """A list or a number among the inputs becomes a constant of integers."""
        names = [
            x or "" if isinstance(x, str | None) else self.constant(x, np.int64) for x in inputs
        ]
        results = [f"value{len(self.nodes)}_{index}" for index in range(outputs)]
        domain, _, kind = kind.rpartition(".")
        attributes = {name: value for name, value in attributes.items() if value not in (None, [])}
        self.nodes.append(onnx.helper.make_node(kind, names, results, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def make_model(self, outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = onnx.helper.make_graph(self.nodes, "graph", self.ports, results, self.constants)
        opsets = [
            onnx.helper.make_opsetid(*pair) for pair in (("", self.opset), ("com.microsoft", 1))
        ]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def try_step(self, step):
        count, num_constants, num_inputs = len(self.nodes), len(self.constants), len(self.ports)
        try:
            outputs = step(self)
        except (IndexError, ValueError, ZeroDivisionError):
            outputs = None
        outputs = [outputs] if isinstance(outputs, str) else outputs
        results = outputs and run_model(self.make_model(outputs), self.inputs)
        if (
            not results
            or not 0 < results[0].size < 20000
            or not all(np.isfinite(y).all() for y in results)
        ):
            del self.nodes[count:], self.constants[num_constants:], self.ports[num_inputs:]
            self.inputs = {port.name: self.inputs[port.name] for port in self.ports}
            return False
        self.x, self.value, self.outputs = outputs[0], results[0], outputs
        return True


def make_graph(rng):
    return STEPS.grow(Graph(rng), 3)


def with_axes(g, kind, since, axes, **attributes):
    if g.opset >= since:
        return g.add(kind, g.x, axes, **attributes)
    return g.add(kind, g.x, axes=axes, **attributes)


def some_axes(g):
    axes = g.rng.permutation(g.rank)[: g.ints(1, g.rank)].tolist()
    return [axis - g.pick(0, g.rank) for axis in axes]


@exact
def unary(g):
    kinds = "Abs BitwiseNot Ceil Floor Identity IsNaN Neg Not Relu Round Sign"
    return g.add(g.pick(*kinds.split()), g.x)


@exact
def binary(g):
    kinds = "Add And BitwiseAnd BitwiseXor Equal Greater GreaterOrEqual Less Max Min Mul Or Sub"
    return g.add(g.pick(*kinds.split()), *g.rng.permutation([g.x, g.operand()]).tolist())


@exact
def divide(g):
    divisor = g.constant(g.pick(3, 7, 100, *[-3, -2] * (g.dtype.kind != "u")), g.dtype)
    kind, attributes = g.pick(("Div", {}), ("Mod", {"fmod": 0}), ("Mod", {"fmod": 1}))
    return g.add(kind, g.x, divisor, **attributes)


@exact
def shift(g):
    return g.add(
        "BitShift", g.x, g.constant(g.ints(0, 7), g.dtype), direction=g.pick("LEFT", "RIGHT")
    )


@exact
def cast(g):
    dtype = np.dtype(g.pick(*TYPES))
    x = g.x
    # What a float out of an integer's range becomes is unspecified.
    if g.dtype.kind == "f" and dtype.kind in "iu":
        limits = (0, 255) if dtype.kind == "u" else (-128, 127)
        x = g.add(
            "Clip",
            g.add("Mul", x, g.constant(60, g.dtype)),
            *(g.constant(n, g.dtype) for n in limits),
        )
    return g.add("Cast", x, to=get_code(dtype))


@exact
def choose(g):
    if g.pick(0, 1):
        return g.add("Clip", g.x, g.maybe(g.weights()), g.maybe(g.weights()))
    return g.add("Where", g.add("Less", g.x, g.operand()), g.x, g.operand())


@exact
def transpose(g):
    return g.add("Transpose", g.x, perm=g.maybe(g.rng.permutation(g.rank).tolist()))


@exact
def reshape(g):
    kept = g.ints(0, g.rank)
    start = g.add("Slice", g.add("Shape", g.x), [0], [kept]) if g.pick(0, 1) else [0] * kept
    rest = g.pick([-1], [-1, 1], [2, -1], [-1, g.shape[-1]], [1, -1, 3])
    return g.add("Reshape", g.x, g.add("Concat", start, rest, axis=0))


@exact
def change_rank(g):
    kind = g.pick("Flatten", "Squeeze", "Unsqueeze")
    if kind == "Flatten":
        return g.add(kind, g.x, axis=g.ints(-g.rank, g.rank))
    return with_axes(
        g, kind, 13, g.pick([g.axis()], [g.axis()], None) if kind == "Squeeze" else [g.axis()]
    )


@exact
def slice_(g):
    axes = some_axes(g)
    ends = [
        [g.pick(g.ints(-9, 9), g.ints(-3, 3), g.pick(2**62, -(2**62))) for _ in axes] for _ in "se"
    ]
    return g.add("Slice", g.x, *ends, axes, g.maybe([g.pick(1, 1, 2, 3, -1, -2) for _ in axes]))


@exact
def slice_by_size(g):
    axis = g.axis()
    size = g.add("Gather", g.add("Shape", g.x), [axis])
    middle = g.add(g.pick("Div", "Sub", "Mod", "Min"), size, [g.ints(1, 4)])
    return g.add(
        "Slice", g.x, *g.pick(([0], middle), (middle, size), (g.add("Neg", middle), [99])), [axis]
    )


@exact
def join(g):
    if g.pick(0, 1):
        return g.add("Concat", g.x, g.input(g.shape, g.dtype), g.x, axis=g.axis())
    count = g.ints(2, 3)
    return g.add(
        "Split", g.x, outputs=count, axis=g.axis(), num_outputs=count if g.opset >= 18 else None
    )


@exact
def repeat(g):
    if g.pick(0, 1):
        return g.add("Tile", g.x, g.ints(1, 2, g.rank))
    return g.add("Expand", g.x, [2] + [g.pick(1, size if size > 1 else 3) for size in g.shape])


@exact
def pad(g):
    mode = g.pick("constant", "constant", "reflect", "edge", "wrap")
    pads = g.ints(-1 if mode == "constant" else 0, 2, 2 * g.rank)
    return g.add("Pad", g.x, pads, g.maybe(g.weights()), mode=mode)


@exact
def gather(g):
    axis, kind = g.axis(), g.pick("Gather", "GatherElements", "GatherND")
    shape = {
        "Gather": g.ints(1, 3, g.ints(0, 2)),
        "GatherElements": g.shape,
        "GatherND": (2, 3, 1),
    }[kind]
    size = g.shape[0 if kind == "GatherND" else axis]
    indices = g.rng.integers(-size, size, shape)
    return g.add(kind, g.x, indices, axis=None if kind == "GatherND" else axis)


@exact
def scatter(g):
    axis, reduction = g.axis(), g.pick(None, "max", "min")
    indices = np.argsort(g.rng.random(g.shape), axis) - g.pick(0, g.shape[axis])
    if g.pick(0, 1):
        updates = g.input(g.shape, g.dtype)
        return g.add("ScatterElements", g.x, indices, updates, axis=axis, reduction=reduction)
    return g.add("ScatterND", g.x, [[-1]], g.weights(1, *g.shape[1:]), reduction=reduction)


@exact
def search(g):
    if g.pick(0, 1):
        return g.add("TopK", g.x, [g.ints(1, 3)], outputs=2, axis=g.axis(), largest=g.pick(0, 1))
    last = g.pick(0, 1) if g.opset >= 12 else None
    return g.add(
        g.pick("ArgMax", "ArgMin"),
        g.x,
        axis=g.axis(),
        keepdims=g.pick(0, 1),
        select_last_index=last,
    )


@exact
def move_depth(g):
    kind = g.pick("DepthToSpace", "SpaceToDepth", "Trilu")
    if kind == "Trilu":
        return g.add(kind, g.x, g.ints(-2, 2), upper=g.pick(0, 1))
    return g.add(
        kind, g.x, blocksize=2, mode=g.pick("DCR", "CRD") if kind == "DepthToSpace" else None
    )


def draw_window(g, dilates=True):
    rank = g.rank - 2
    taps, mode = g.ints(1, 3, rank), g.pick(None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    pads = None if mode else [g.ints(0, count - 1) for count in taps * 2]
    dilations = g.maybe(g.ints(1, 2, rank)) if dilates and not mode else None
    # ONNX Runtime crops when a stride skips so much that SAME padding would be negative.
    strides = [g.ints(1, count if mode else 3) for count in taps]
    return {
        "kernel_shape": taps,
        "strides": strides,
        "pads": pads,
        "dilations": dilations,
        "auto_pad": mode,
    }


def is_large_enough(g, window):
    """ONNX Runtime rounds a negative number of windows up to one."""
    spans = (np.array(window["kernel_shape"]) - 1) * (window["dilations"] or 1) + 1
    return (spans <= g.shape[2:]).all()


@exact
def max_pool(g):
    window = draw_window(g)
    options = {"ceil_mode": g.pick(0, 1), "storage_order": g.pick(0, 1), "outputs": g.pick(1, 2)}
    return g.add("MaxPool", g.x, **window, **options) if is_large_enough(g, window) else None


@rounding
def activation(g):
    kinds = (
        "Atan Celu Cos Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Shrink Sigmoid"
    )
    kind = g.pick(*kinds.split(), "Sin", "Softplus", "Softsign", "Tanh", "ThresholdedRelu")
    return g.add(kind, g.x, alpha=g.maybe(0.3))


@rounding
def power(g):
    exponent = g.constant(g.pick(2, 1, 0, *[3, 5, -1, 0.5] * (g.dtype.kind == "f")), g.dtype)
    return g.add(g.pick("Pow", "Pow", "PRelu"), g.x, exponent)


@rounding
def reduce(g):
    kind = "Reduce" + g.pick(
        "Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", *["LogSumExp"] * (g.dtype.kind == "f")
    )
    # What an overflow gives is unspecified.
    if kind == "ReduceSumSquare" and g.dtype.kind != "f" and np.abs(g.value).max() > 255:
        return None
    since = 13 if kind == "ReduceSum" else 18
    empty = g.pick(0, 1) if g.opset >= since else None
    return with_axes(
        g, kind, since, g.maybe(some_axes(g)), keepdims=g.pick(0, 1), noop_with_empty_axes=empty
    )


@rounding
def along_axis(g):
    kind = g.pick("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "CumSum")
    if kind == "CumSum":
        return g.add(kind, g.x, g.axis(), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))
    return g.add(kind, g.x, axis=g.maybe(g.axis()))


@rounding
def normalize(g):
    channels, axis = g.shape[1], g.axis()
    vectors = [g.weights(channels) for _ in range(3)]
    kind = g.pick(
        "BatchNormalization",
        "InstanceNormalization",
        "LayerNormalization",
        "RMSNormalization",
        "LRN",
    )
    operands = {
        "BatchNormalization": [*vectors, g.constant(g.rng.random(channels), g.dtype)],
        "InstanceNormalization": vectors[:2],
        "LRN": [],
    }.get(kind, [g.weights(*g.shape[axis:])])
    if kind == "LRN":
        return g.add(kind, g.x, size=g.pick(1, 3, 5), alpha=0.1, beta=0.6)
    return g.add(kind, g.x, *operands, epsilon=0.01, axis=axis if len(operands) == 1 else None)


@rounding
def multiply(g):
    if g.rank == 2 and g.pick(0, 1):
        flips = {"transA": g.pick(0, 1), "transB": g.pick(0, 1)}
        w = g.weights(*(g.shape[1 - flips["transA"]], 5)[:: 1 - 2 * flips["transB"]])
        bias = g.maybe(g.weights(*g.pick((5,), (1, 5), (), (1, 1))))
        return g.add("Gemm", g.x, w, bias, alpha=g.maybe(0.5), beta=g.maybe(-2.0), **flips)
    batch = [g.pick(1, size) for size in g.shape[g.ints(0, g.rank) : -2]]
    shape = g.pick((*batch, g.shape[-1], 3), (g.shape[-1],))
    return g.add("MatMul", g.x, g.input(shape, g.dtype) if g.pick(0, 1) else g.weights(*shape))


@rounding
def einsum(g):
    # ONNX Runtime crashes on an empty operand, which a slice may give at other sizes.
    if any(node.op_type in ("Slice", "Pad") for node in g.nodes):
        return None
    equation = g.pick(
        "...i,...i->...", "...ij,...kj", "i...,i...->i", "...ij,...ij->j...i", "ab...,ac...->cb..."
    )
    return g.add("Einsum", g.x, g.input(g.shape, g.dtype), equation=equation)


@rounding
def convolve(g):
    channels, window = g.shape[1], draw_window(g)
    groups, width = g.pick(1, channels, np.gcd(channels, 2).item()), g.ints(1, 3)
    taps, bias = window["kernel_shape"], g.maybe(g.weights(groups * width))
    if g.pick(0, 1):
        return g.add(
            "Conv",
            g.x,
            g.weights(groups * width, channels // groups, *taps),
            bias,
            group=groups,
            **window,
        )
    extras = g.maybe([g.ints(0, stride - 1) for stride in window["strides"]])
    w = g.weights(channels, width, *taps)
    return g.add("ConvTranspose", g.x, w, bias, group=groups, output_padding=extras, **window)


@rounding
def pool(g):
    window = draw_window(g, dilates=False)
    if not is_large_enough(g, window):
        return g.add(g.pick("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), g.x)
    kind, options = g.pick(
        ("AveragePool", {"count_include_pad": g.pick(0, 1)}), ("LpPool", {"p": 3})
    )
    return g.add(kind, g.x, ceil_mode=g.maybe(1), **window, **options)


@rounding
def resize(g):
    mode = g.pick("nearest", "linear", "cubic")
    places = g.pick(
        "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"
    )
    scales = [1] * (g.rank - 2) + [g.pick(0.5, 0.7, 1, 1.5, 2, 3) for _ in range(2)]
    target = (
        [g.constant(scales, np.float32)]
        if g.pick(0, 1)
        else [None, [*g.shape[:-2], *g.ints(1, 12, 2)]]
    )
    options = {
        "nearest": {
            "nearest_mode": g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        },
        "linear": {"antialias": g.maybe(1)},
        "cubic": {
            "antialias": g.maybe(1),
            "exclude_outside": g.maybe(1),
            "cubic_coeff_a": g.maybe(-0.5),
        },
    }[mode]
    # ONNX Runtime filters bytes in fixed point, and takes them all to be unsigned.
    options |= {} if g.dtype.kind == "f" else {"antialias": None}
    return g.add(
        "Resize", g.x, None, *target, mode=mode, coordinate_transformation_mode=places, **options
    )


@rounding
def sample_grid(g):
    grid = g.constant(
        g.rng.uniform(-1.7, 1.7, (g.shape[0], *[3] * (g.rank - 2), g.rank - 2)), g.dtype
    )
    mode = g.pick("nearest", *(("linear", "cubic") if g.opset >= 20 else ("bilinear", "bicubic")))
    padding = g.pick("zeros", "border", "reflection")
    return g.add(
        "GridSample", g.x, grid, mode=mode, padding_mode=padding, align_corners=g.pick(0, 1)
    )


@rounding
def recurrent(g):
    (steps, batch, features), hidden = g.shape, g.ints(1, 5)
    kind, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = g.pick("forward", "reverse", "bidirectional")
    count, rows = 1 + (direction == "bidirectional"), gates * hidden
    lengths = g.constant(g.ints(0, steps, batch), np.int32)
    operands = [g.weights(count, 2 * rows), lengths, g.weights(count, batch, hidden)]
    operands += [g.weights(count, batch, hidden), g.weights(count, 3 * hidden)] * (kind == "LSTM")
    options = {
        "GRU": {"linear_before_reset": g.pick(0, 1)},
        "LSTM": {"input_forget": g.pick(0, 0, 1)},
    }
    functions = ["HardSigmoid", "Softsign", "Tanh"][: {"RNN": 1, "GRU": 2, "LSTM": 3}[kind]] * count
    custom = {
        "activations": functions,
        "activation_alpha": [0.3] * count,
        "activation_beta": [0.4] * count,
    }
    return g.add(
        *(kind, g.x, g.weights(count, rows, features), g.weights(count, rows, hidden)),
        *map(g.maybe, operands),
        outputs=2 + (kind == "LSTM"),
        hidden_size=hidden,
        direction=direction,
        clip=g.maybe(0.8),
        **options.get(kind, {}),
        **(custom if kind != "RNN" and g.pick(0, 1) else {}),
    )


@rounding
def attention(g):
    (batch, steps, features), heads = g.shape, g.ints(1, 2)
    lengths = g.rng.integers(1, steps + 1, batch)
    mask = g.pick(None, lengths, np.arange(steps) < lengths[:, None])
    mask = None if mask is None else g.constant(mask, np.int32)
    bias = g.maybe(g.weights(1, heads, steps, steps))
    options = {"num_heads": heads, "unidirectional": g.pick(0, 1), "scale": g.maybe(0.3)}
    kind = g.pick("Attention", "com.microsoft.Attention", "com.microsoft.MultiHeadAttention")
    if kind == "Attention":
        counts = {"q_num_heads": heads, "kv_num_heads": g.pick(1, heads)}
        k, v = (
            g.input((batch, steps, features // heads * counts["kv_num_heads"]), g.dtype)
            for _ in "kv"
        )
        return g.add(kind, g.x, k, v, bias, is_causal=g.pick(0, 1), **counts)
    if kind.endswith(".Attention"):
        return g.add(kind, g.x, g.weights(features, 12), g.weights(12), mask, None, bias, **options)
    k, v = (g.input(g.shape, g.dtype) for _ in "kv")
    return g.add(kind, g.x, k, v, g.maybe(g.weights(3 * features)), mask, bias, **options)


@rounding
def fused(g):
    vectors, other = [g.weights(g.shape[-1]) for _ in range(3)], g.input(g.shape, g.dtype)
    angles = g.rng.random((20, g.shape[-1] // 2))
    tables = [g.constant(function(angles), g.dtype) for function in (np.cos, np.sin)]
    kind, operands, attributes = g.pick(
        ("BiasGelu", vectors[:1], {}),
        ("FastGelu", vectors[: g.pick(0, 1)], {}),
        ("QuickGelu", [], {"alpha": 1.3}),
        ("SkipLayerNormalization", [other, *vectors[: g.ints(1, 3)]], {"epsilon": 0.01}),
        ("SkipSimplifiedLayerNormalization", [other, *vectors[: g.ints(1, 2)]], {"epsilon": 0.01}),
        ("FusedMatMul", [other], {g.pick("transA", "transB"): 1, "alpha": 0.5}),
        (
            "RotaryEmbedding",
            [g.pick([2], g.ints(0, 19, (g.shape[0], g.shape[-2]))), *tables],
            {"interleaved": g.pick(0, 1)},
        ),
    )
    if kind == "RotaryEmbedding" and g.shape[-1] % 2:
        return None
    return g.add(f"com.microsoft.{kind}", g.x, *operands, **attributes)


@exact
def quantize(g):
    dtype, axis = g.pick("uint8", "int8", "uint16", "int16"), g.axis()
    shape = g.pick((), (g.shape[axis],))
    params = (
        g.constant(g.rng.uniform(0.01, 0.1, shape), np.float32),
        g.constant(draw(g.rng, shape, dtype)),
    )
    codes = g.add("QuantizeLinear", g.x, *params[: g.pick(1, 2, 2)], axis=axis)
    return g.add("DequantizeLinear", codes, *params, axis=axis) if g.pick(0, 1) else codes


@exact
def multiply_integers(g):
    dtype, is_conv = g.pick("uint8", "int8"), g.rank > 2 and g.pick(0, 1)
    window = draw_window(g) if is_conv else {}
    shape = (4, g.shape[1], *window["kernel_shape"]) if is_conv else (g.shape[-1], 4)
    zeros = g.maybe(g.weights()), g.maybe(g.constant(draw(g.rng, g.pick((), (4,)), dtype)))
    w = g.constant(draw(g.rng, shape, dtype))
    return g.add("ConvInteger" if is_conv else "MatMulInteger", g.x, w, *zeros, **window)
