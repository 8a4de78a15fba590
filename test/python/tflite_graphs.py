"""Seeded TFLite graphs. Each step draws an operator, which stays if LiteRT runs it.

As in files with free sizes, the shapes that are stored for computed tensors are placeholders.
"""

from importlib.metadata import version

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from differential import EDGE_VALUES, Steps, draw

STEPS = Steps()
# The reference kernel is wrong for codes in LiteRT 2.3, on which ai-edge-quantizer insists.
SUMS_CODES = not version("ai-edge-litert").startswith("2.3.")


def exact(step):
    STEPS.exact.append(step)
    return step


def rounding(step):
    STEPS.rounding.append(step)
    return step


class Subgraph:
    """Writes the records of one subgraph. A tensor is its number."""

    def __init__(self, model=None):
        self.model = model or schema.ModelT(3, [], [], buffers=[schema.BufferT()], signatureDefs=[])
        self.record = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.record)

    def tensor(self, shape, dtype, params=None, **fields):
        """`params` are the scales, the zero point, and the axis if there is one."""
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        name = f"t{len(self.record.tensors)}"
        self.record.tensors.append(record := schema.TensorT(list(shape), kind, name=name, **fields))
        if params:
            scales = np.atleast_1d(params[0]).tolist()
            record.quantization = schema.QuantizationParametersT(
                scale=scales,
                zeroPoint=[params[1]] * len(scales),
                quantizedDimension=sum(params[2:]),
            )
        return len(self.record.tensors) - 1

    def port(self, shape, dtype="float32", params=None):
        """A size of -1 is free."""
        self.record.inputs.append(
            self.tensor(np.abs(shape), dtype, params, shapeSignature=list(shape))
        )
        return self.record.inputs[-1]

    def constant(self, values, dtype=None, params=None):
        values = np.asarray(values, dtype)
        self.model.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        return self.tensor(values.shape, values.dtype, params, buffer=len(self.model.buffers) - 1)

    def operate(self, kind, inputs, results, options="", **values):
        """A list among the inputs becomes a constant. `results` are types and parameters."""
        inputs = [
            self.constant(x, np.int32) if isinstance(x, list | np.ndarray) else x for x in inputs
        ]
        outputs = [self.tensor([1], *result) for result in results]
        code = getattr(schema.BuiltinOperator, kind)
        # As ai-edge-quantizer does, this leaves the old field for the code alone.
        self.model.operatorCodes.append(schema.OperatorCodeT(builtinCode=code))
        record = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, outputs)
        if options:
            record.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            record.builtinOptions = getattr(schema, f"{options}OptionsT")(**values)
        self.record.operators.append(record)
        self.record.outputs = outputs
        return outputs[0]

    def sign(self, key, inputs, outputs):
        def describe(names, tensors):
            return [schema.TensorMapT(*pair) for pair in zip(names, tensors, strict=True)]

        ports = describe(inputs, self.record.inputs), describe(outputs, self.record.outputs)
        index = self.model.subgraphs.index(self.record)
        self.model.signatureDefs.append(schema.SignatureDefT(*ports, key, index))

    def serialize(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def run_model(content, inputs):
    """None if LiteRT does not take the model or the inputs."""
    try:
        kernels = OpResolverType.BUILTIN_REF
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        ports = [port["index"] for port in interpreter.get_input_details()]
        for index, array in zip(ports, inputs, strict=True):
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        for index, array in zip(ports, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
    except (RuntimeError, ValueError):
        return None


class Graph(Subgraph):
    def __init__(self, rng, dtype=None):
        super().__init__()
        self.rng, self.inputs = rng, []
        dtype = dtype or self.pick(*["float32"] * 4, "int8", "int8", "uint8", "int32")
        self.dtype = np.dtype(dtype)
        self.params = self.draw_params()
        #: The latest tensor, and its shape.
        self.shape = tuple(self.ints(1, 8, self.pick(1, 2, 3, 4, 4, 4)))
        self.x = self.input(self.shape)
        self.record.outputs = [self.x]

    rank = property(lambda self: len(self.shape))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count=None):
        return self.rng.integers(low, high, count, endpoint=True).tolist()

    def axis(self):
        return self.ints(-self.rank, self.rank - 1)

    def draw_params(self, scale=0.03):
        if self.dtype.name in ("int8", "uint8"):
            return scale * self.rng.uniform(1, 2), self.ints(
                *np.iinfo(self.dtype).min + np.array([60, 190])
            )

    def input(self, shape):
        self.inputs.append(draw(self.rng, shape, self.dtype, EDGE_VALUES[:8]))
        return self.port([self.pick(n, -1) if n > 1 else n for n in shape], self.dtype, self.params)

    def weights(self, *shape):
        return self.constant(draw(self.rng, shape, self.dtype), params=self.params)

    def operand(self):
        shape = [self.pick(1, size, size) for size in self.shape[self.ints(0, self.rank - 1) :]]
        return self.input(shape) if self.pick(0, 1) else self.weights(*shape)

    def move(self, kind, inputs, options="", count=1, **values):
        return self.operate(kind, inputs, [(self.dtype, self.params)] * count, options, **values)

    def compute(self, kind, inputs, options="", scale=0.03, **values):
        return self.operate(
            kind, inputs, [(self.dtype, self.draw_params(scale))], options, **values
        )

    def try_step(self, step):
        record = self.record
        saved = [
            list(items) for items in (record.operators, record.inputs, record.outputs, self.inputs)
        ]
        codes = list(self.model.operatorCodes)
        try:
            results = step(self) is not None and run_model(self.serialize(), self.inputs)
        except (IndexError, ValueError):
            results = None
        if not results or not 0 < results[0].size < 20000 or not np.isfinite(results[0]).all():
            record.operators, record.inputs, record.outputs, self.inputs = saved
            self.model.operatorCodes = codes
            return False
        self.x, self.shape, self.dtype = record.outputs[0], results[0].shape, results[0].dtype
        own = record.tensors[self.x].quantization
        self.params = own and (own.scale[0], own.zeroPoint[0])
        return True


def make_graph(rng):
    return STEPS.grow(Graph(rng), 2)


@exact
def unary(g):
    kind = g.pick("ABS", "CEIL", "FLOOR", "LOGICAL_NOT", "NEG", "ROUND", "ZEROS_LIKE")
    return None if g.params else g.move(kind, [g.x])


@exact
def choose(g):
    kind = g.pick("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
    other = g.input(g.shape)
    if g.pick(0, 1):
        return g.move(g.pick("MAXIMUM", "MINIMUM"), [g.x, other])
    condition = g.operate(kind, [g.x, g.operand()], [("bool",)])
    return (
        g.move(g.pick("SELECT", "SELECT_V2"), [condition, g.x, other])
        if g.pick(0, 1)
        else condition
    )


@exact
def cast(g):
    dtype = g.pick("float32", "int32", "bool", "int64")
    return g.operate("CAST", [g.x], [(dtype,)])


@exact
def divide(g):
    kind = g.pick("FLOOR_DIV", "FLOOR_MOD")
    return None if g.params else g.move(kind, [g.x, g.constant([g.pick(3, -2, 7)], g.dtype)])


@exact
def reshape(g):
    if g.pick(0, 1):
        return g.move(
            "RESHAPE", [g.x], "Reshape", newShape=g.pick([-1], [-1, g.shape[-1]], [1, 2, -1])
        )
    sizes = g.operate("SHAPE", [g.x], [("int32",)], "Shape", outType=schema.TensorType.INT32)
    first = g.operate(
        "STRIDED_SLICE", [sizes, [0], [1], [1]], [("int32",)], "StridedSlice", shrinkAxisMask=1
    )
    shape = g.operate("PACK", [first, np.array(-1)], [("int32",)], "Pack", valuesCount=2)
    return g.move("RESHAPE", [g.x, shape])


@exact
def change_rank(g):
    kind = g.pick("EXPAND_DIMS", "SQUEEZE", "TRANSPOSE")
    if kind == "SQUEEZE":
        return g.move(kind, [g.x], "Squeeze", squeezeDims=g.pick([], [g.axis()]))
    return g.move(kind, [g.x, [g.axis()] if kind == "EXPAND_DIMS" else g.rng.permutation(g.rank)])


@exact
def strided_slice(g):
    count = g.ints(1, g.rank)
    masks = {f"{name}Mask": g.pick(0, g.ints(0, 2**count - 1)) for name in ("begin", "end")}
    special, entry = g.pick("", "", "shrinkAxis", "newAxis", "ellipsis"), g.ints(0, count - 1)
    starts, stops = g.ints(-9, 9, count), g.ints(-9, 9, count)
    steps = [g.pick(1, 1, 2, -1, -2) for _ in range(count)]
    if special:
        masks[f"{special}Mask"], starts[entry], steps[entry] = 1 << entry, g.pick(0, -1), 1
    return g.move("STRIDED_SLICE", [g.x, starts, stops, steps], "StridedSlice", **masks)


@exact
def slice_(g):
    if g.pick(0, 1):
        return g.move(
            "SLICE", [g.x, [g.ints(0, n - 1) for n in g.shape], [g.pick(1, -1) for _ in g.shape]]
        )
    part = g.weights(*(g.ints(1, size) for size in g.shape))
    return g.move("DYNAMIC_UPDATE_SLICE", [g.x, part, g.ints(-1, 6, g.rank)])


@exact
def join(g):
    kind, axis = g.pick("CONCATENATION", "PACK"), g.axis()
    options = ("Pack", {"valuesCount": 2}) if kind == "PACK" else ("Concatenation", {})
    return g.move(kind, [g.x, g.input(g.shape)], options[0], axis=axis, **options[1])


@exact
def split(g):
    kind, axis = g.pick("SPLIT", "SPLIT_V", "UNPACK"), g.axis()
    if kind == "UNPACK":
        return g.move(kind, [g.x], "Unpack", g.shape[axis], num=g.shape[axis], axis=axis)
    if kind == "SPLIT":
        return g.move(kind, [np.array(axis), g.x], "Split", 2, numSplits=2)
    return g.move(kind, [g.x, [-1, 1], np.array(axis)], "SplitV", 2, numSplits=2)


@exact
def repeat(g):
    kind = g.pick("TILE", "BROADCAST_TO", "REVERSE_V2")
    operand = {
        "TILE": g.ints(1, 2, g.rank),
        "BROADCAST_TO": [2, *g.shape],
        "REVERSE_V2": [g.axis()],
    }
    return g.move(kind, [g.x, operand[kind]])


@exact
def pad(g):
    kind = g.pick("PAD", "PADV2", "MIRROR_PAD")
    amounts = [g.ints(0, min(size - 1, 2), 2) for size in g.shape]
    if kind == "MIRROR_PAD":
        return g.move(kind, [g.x, amounts], "MirrorPad", mode=g.pick(0, 1))
    return g.move(kind, [g.x, amounts, g.weights(1)][: 2 + (kind == "PADV2")])


@exact
def gather(g):
    axis = g.axis()
    if g.pick(0, 1):
        return g.move("GATHER", [g.x, g.ints(0, g.shape[axis] - 1, (2, 3))], "Gather", axis=axis)
    sizes = g.shape[: g.ints(1, g.rank)]
    return g.move("GATHER_ND", [g.x, g.rng.integers(0, sizes, (3, len(sizes)))])


@exact
def search(g):
    kind, wide = g.pick("ArgMax", "ArgMin", "TopKV2"), g.pick("int32", "int64")
    if kind == "TopKV2":
        return g.operate("TOPK_V2", [g.x, np.array(1)], [(g.dtype, g.params), ("int32",)])
    code = getattr(schema.TensorType, wide.upper())
    return g.operate(f"ARG_{kind[3:].upper()}", [g.x, [g.axis()]], [(wide,)], kind, outputType=code)


@exact
def move_depth(g):
    kind, options = g.pick(("DEPTH_TO_SPACE", "DepthToSpace"), ("SPACE_TO_DEPTH", "SpaceToDepth"))
    if g.pick(0, 1):
        return g.move(kind, [g.x], options, blockSize=2)
    return g.move(
        g.pick("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
        [g.x, g.ints(1, 2, 2), g.ints(0, 1, (2, 2))],
    )


@rounding
def function(g):
    kinds = "ELU EXP HARD_SWISH LOG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RSQRT SQRT SQUARE GELU"
    kind = g.pick(*kinds.split())
    if kind in ("LOG", "RSQRT", "SQRT"):
        return None if g.params else g.move(kind, [g.move("EXP", [g.x])])
    return g.compute(
        kind,
        [g.x],
        *["Gelu"] * (kind == "GELU"),
        **{"approximate": g.pick(0, 1)} if kind == "GELU" else {},
    )


@rounding
def arithmetic(g):
    kind = g.pick("Add", "Sub", "Mul", "Div", "SquaredDifference")
    if kind == "SquaredDifference":
        return g.compute("SQUARED_DIFFERENCE", [g.x, g.operand()], scale=0.3)
    other = g.operand() if kind != "Div" else None if g.params else g.constant([-3], g.dtype)
    return other and g.compute(
        kind.upper(), [g.x, other], kind, fusedActivationFunction=g.ints(0, 3)
    )


@rounding
def reduce(g):
    kind = g.pick("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL", "CUMSUM")
    if kind == "CUMSUM":
        return g.move(
            kind, [g.x, np.array(g.axis())], "Cumsum", exclusive=g.pick(0, 1), reverse=g.pick(0, 1)
        )
    if kind == "SUM" and g.params and not SUMS_CODES:
        return None
    write = g.compute if kind in ("MEAN", "SUM") else g.move
    return write(
        kind, [g.x, [g.axis() for _ in range(g.ints(1, 2))]], "Reducer", keepDims=g.pick(0, 1)
    )


def draw_layer(g, shape, axis):
    """Weights, and a bias for `axis` of them."""
    if not g.params:
        return [g.weights(*shape), g.weights(shape[axis])]
    scales = g.rng.uniform(0.002, 0.004, shape[axis] if g.dtype == "int8" else 1).astype(np.float32)
    params = (scales, 0, axis) if g.dtype == "int8" else (scales, 120)
    bias = g.constant(
        g.ints(-9000, 9000, shape[axis]), np.int32, (scales * np.float32(g.params[0]), 0)
    )
    return [
        g.constant(draw(g.rng, shape, g.dtype).clip(-127 * (g.dtype == "int8")), params=params),
        bias,
    ]


def draw_window(g):
    return {
        "padding": g.pick(0, 1),
        "strideH": g.ints(1, 3),
        "strideW": g.ints(1, 3),
        "fusedActivationFunction": g.ints(0, 3),
    }


@rounding
def convolve(g):
    (_, _, _, channels), taps = g.shape, g.ints(1, 3, 2)
    window = draw_window(g) | {"dilationHFactor": g.ints(1, 2)}
    if g.pick(0, 1):
        depth = g.pick(channels, channels // np.gcd(channels, 2))
        return g.compute("CONV_2D", [g.x, *draw_layer(g, (4, *taps, depth), 0)], "Conv2D", **window)
    layer = draw_layer(g, (1, *taps, channels * (times := g.ints(1, 2))), 3)
    return g.compute(
        "DEPTHWISE_CONV_2D", [g.x, *layer], "DepthwiseConv2D", depthMultiplier=times, **window
    )


@rounding
def convolve_transposed(g):
    (batch, height, width, channels), taps, window = g.shape, g.ints(1, 3, 2), draw_window(g)
    pairs = zip((height, width), (window["strideH"], window["strideW"]), taps, strict=True)
    sizes = [size * step + max(count - step, 0) * window["padding"] for size, step, count in pairs]
    w, bias = draw_layer(g, (3, *taps, channels), 0)
    return g.compute(
        "TRANSPOSE_CONV", [[batch, *sizes, 3], w, g.x, bias], "TransposeConv", **window
    )


@rounding
def multiply(g):
    if g.pick(0, 1):
        layer = draw_layer(g, (5, g.shape[-1]), 0)
        return g.compute(
            "FULLY_CONNECTED", [g.x, *layer], "FullyConnected", keepNumDims=g.pick(0, 1)
        )
    flip = g.pick(("adjX",), ("adjY",))
    other = g.input((*(g.pick(1, size) for size in g.shape[:-2]), *g.shape[-2:]))
    return g.compute("BATCH_MATMUL", [g.x, other], "BatchMatMul", 0.3, **dict.fromkeys(flip, True))


@rounding
def pool(g):
    window = draw_window(g) | {"filterHeight": g.ints(1, 3), "filterWidth": g.ints(1, 3)}
    return g.move(g.pick("AVERAGE_POOL_2D", "MAX_POOL_2D"), [g.x], "Pool2D", **window)


@rounding
def resize(g):
    kind, options = g.pick(
        ("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
    )
    sizes = g.operate("SHAPE", [g.x], [("int32",)], "Shape", outType=schema.TensorType.INT32)
    sizes = g.operate("STRIDED_SLICE", [sizes, [1], [3], [1]], [("int32",)], "StridedSlice")
    sizes = g.operate("MUL", [sizes, g.ints(1, 3, 2)], [("int32",)], "Mul")
    mode = g.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    return g.move(kind, [g.x, g.pick(sizes, g.ints(1, 12, 2))], options, **mode)


@rounding
def lstm(g):
    if g.dtype != "float32":
        return None
    is_time_major, units = g.pick(0, 1), g.ints(1, 5)
    (_, _, features), batch = g.shape, g.shape[is_time_major]
    has_input_gate, has_peepholes, has_norms, width = (
        g.pick(1, 1, 0),
        g.pick(0, 1),
        g.pick(0, 1),
        g.pick(0, 3),
    )

    def for_gates(*shape, count=4, exists=True):
        return [
            g.weights(*shape) if exists and (gate or has_input_gate) else -1
            for gate in range(count)
        ]

    inputs = [g.x, *for_gates(units, features), *for_gates(units, width or units)]
    inputs += [*for_gates(units, count=3, exists=has_peepholes), *for_gates(units)]
    inputs += [g.weights(width, units), g.weights(width)] if width else [-1, -1]
    inputs += [
        g.tensor((batch, size), "float32", isVariable=True) for size in (width or units, units)
    ]
    inputs += for_gates(units, exists=has_norms and units > 2)
    options = {"cellClip": g.pick(0, 0.7), "projClip": g.pick(0, 0.9), "timeMajor": is_time_major}
    kind, tanh = "UNIDIRECTIONAL_SEQUENCE_LSTM", schema.ActivationFunctionType.TANH
    return g.move(
        kind, inputs, "UnidirectionalSequenceLSTM", fusedActivationFunction=tanh, **options
    )
