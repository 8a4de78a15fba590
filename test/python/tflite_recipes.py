"""One recipe for each TFLite operator, and the builder that turns a recipe into a model.

Run this file to print the support table for the docs.
"""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

TYPES = ["float32", "uint8", "int8", "int16"]
IMAGE = (2, 7, 6, 4)
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6


@dataclass
class Weights:
    shape: tuple
    # That of the output channels.
    axis: int = 0


@dataclass
class Bias:
    size: int


@dataclass
class Recipe:
    """An operand is a shape for an input, a list for constant integers, or a float constant.

    The `grid` of the output is its own, the `same` as the inputs', that of a fixed range, or for
    an output that is not quantized, its type.
    """

    op: str
    operands: list
    grid: object = "own"
    options: dict = field(default_factory=dict)
    # Whether it must equal LiteRT: `always`, with `integer-only`, or `never`.
    exact: str = "never"
    num_outputs: int = 1
    has_int16: bool = True
    has_integer_only: bool = True
    # That of the output, if LiteRT does not work it out.
    shape: tuple = (1,)


def options(kind, **values):
    return {"kind": kind, **values}


def window(kind, padding, stride, **values):
    return options(kind, padding=padding, strideH=stride, strideW=stride, **values)


def moves(op, *operands, has_int16=True, num_outputs=1, **settings):
    return Recipe(op, list(operands), "same", settings, "always", num_outputs, has_int16)


def compares(op):
    return Recipe(op, [IMAGE, (6, 4)], np.bool_, has_int16=False)


def pool(padding):
    return window("Pool2D", padding, 2, filterHeight=3, filterWidth=2)


PROBABILITY, UNIT, LOG_PROBABILITY = (0, 1), (-1, 1), (-255 / 16, 1 / 16)

RECIPES = [
    Recipe(
        "ADD",
        [IMAGE, (4,)],
        options=options("Add", fusedActivationFunction=RELU),
        exact="integer-only",
    ),
    Recipe("AVERAGE_POOL_2D", [IMAGE], "same", pool(SAME), exact="integer-only"),
    moves("CONCATENATION", IMAGE, (2, 7, 3, 4), **options("Concatenation", axis=-2)),
    Recipe(
        "CONV_2D",
        [IMAGE, Weights((5, 3, 2, 4)), Bias(5)],
        options=window("Conv2D", SAME, 2, fusedActivationFunction=RELU6),
        exact="integer-only",
    ),
    Recipe(
        "DEPTHWISE_CONV_2D",
        [IMAGE, Weights((1, 3, 3, 8), 3), Bias(8)],
        options=window(
            "DepthwiseConv2D",
            SAME,
            1,
            depthMultiplier=2,
            dilationHFactor=2,
            fusedActivationFunction=RELU,
        ),
        exact="integer-only",
    ),
    Recipe(
        "FULLY_CONNECTED", [IMAGE, Weights((9, 24)), Bias(9)], options=options("FullyConnected")
    ),
    Recipe(
        "L2_NORMALIZATION",
        [(5, 12)],
        UNIT,
        options("L2Norm"),
        has_int16=False,
    ),
    Recipe("LOGISTIC", [IMAGE], PROBABILITY),
    moves("MAX_POOL_2D", IMAGE, **pool(SAME)),
    Recipe("MUL", [IMAGE, (7, 1, 4)], options=options("Mul"), exact="integer-only"),
    moves("RESHAPE", IMAGE, [14, -1]),
    Recipe(
        "RESIZE_BILINEAR",
        [IMAGE, [10, 9]],
        "same",
        options("ResizeBilinear", halfPixelCenters=True),
    ),
    Recipe("SOFTMAX", [(9, 11)], PROBABILITY, options("Softmax", beta=1.5)),
    moves("SPACE_TO_DEPTH", (2, 4, 6, 3), has_int16=False, **options("SpaceToDepth", blockSize=2)),
    Recipe("TANH", [IMAGE], UNIT),
    moves("PAD", IMAGE, [[0, 0], [1, 2], [0, 1], [1, 0]]),
    moves("GATHER", IMAGE, [[5, 0], [2, 2]], **options("Gather", axis=2)),
    moves("BATCH_TO_SPACE_ND", (8, 3, 4, 2), [2, 2], [[1, 0], [0, 2]], has_int16=False),
    moves("SPACE_TO_BATCH_ND", IMAGE, [2, 3], [[1, 0], [1, 2]], has_int16=False),
    moves("TRANSPOSE", IMAGE, [2, 0, 3, 1]),
    Recipe(
        "MEAN", [IMAGE, [1, 2]], options=options("Reducer", keepDims=True), exact="integer-only"
    ),
    Recipe("SUB", [IMAGE, IMAGE], options=options("Sub"), exact="integer-only"),
    Recipe("SUM", [IMAGE, [-2]], options=options("Reducer")),
    moves("SQUEEZE", (3, 1, 5, 1), **options("Squeeze", squeezeDims=[1])),
    Recipe("LOG_SOFTMAX", [(9, 11)], LOG_PROBABILITY, has_int16=False, has_integer_only=False),
    moves("MAXIMUM", IMAGE, (4,)),
    Recipe(
        "ARG_MAX",
        [IMAGE, [1]],
        np.int32,
        options("ArgMax", outputType=schema.TensorType.INT32),
        "always",
        has_int16=False,
    ),
    moves("MINIMUM", IMAGE, IMAGE),
    compares("LESS"),
    moves("PADV2", IMAGE, [[0, 0], [1, 2], [0, 1], [0, 0]], 1.25),
    compares("GREATER"),
    compares("GREATER_EQUAL"),
    compares("LESS_EQUAL"),
    Recipe(
        "SLICE", [IMAGE, [1, 2, 0, 1], [1, 3, -1, 2]], "same", exact="always", shape=(1, 3, 6, 2)
    ),
    compares("EQUAL"),
    compares("NOT_EQUAL"),
    Recipe("SHAPE", [IMAGE], np.int32, options("Shape", outType=schema.TensorType.INT32), "always"),
    Recipe("QUANTIZE", [IMAGE]),
    # What real models add.
    Recipe("DEQUANTIZE", [IMAGE], np.float32, has_integer_only=False),
    Recipe("RELU", [IMAGE]),
    Recipe("RELU6", [IMAGE]),
    Recipe("HARD_SWISH", [IMAGE], has_int16=False),
    Recipe("LEAKY_RELU", [IMAGE], options=options("LeakyRelu", alpha=0.2)),
    Recipe("PRELU", [IMAGE, (1, 1, 4)], has_int16=False),
    moves(
        "STRIDED_SLICE",
        IMAGE,
        [1, 1, 4, 0],
        [2, 6, 0, 0],
        [1, 2, -1, 1],
        **options("StridedSlice", endMask=8, shrinkAxisMask=1),
    ),
    moves("SPLIT", [2], IMAGE, num_outputs=3, **options("Split", numSplits=3)),
    moves("PACK", (3, 5), (3, 5), **options("Pack", valuesCount=2, axis=1)),
    Recipe(
        "TRANSPOSE_CONV",
        [[2, 14, 12, 3], Weights((3, 3, 3, 4)), IMAGE, Bias(3)],
        options=window("TransposeConv", SAME, 2),
        exact="integer-only",
    ),
    moves(
        "RESIZE_NEAREST_NEIGHBOR",
        IMAGE,
        [12, 4],
        **options("ResizeNearestNeighbor", alignCorners=True),
    ),
    Recipe("BATCH_MATMUL", [(2, 3, 5, 8), (1, 7, 8)], options=options("BatchMatMul", adjY=True)),
    Recipe("GELU", [IMAGE], options=options("Gelu"), has_int16=False),
    moves("GATHER_ND", IMAGE, [[1, 6], [0, 2]]),
    moves("UNPACK", (3, 2, 5), num_outputs=2, **options("Unpack", num=2, axis=1)),
]


@dataclass
class Tensor:
    """`data` is real. A quantized tensor has its `scales`."""

    data: np.ndarray
    dtype: type = np.float32
    is_constant: bool = False
    scales: object = None
    zero_point: int = 0
    axis: int = 0

    def get_stored(self):
        if self.scales is None:
            return self.data.astype(self.dtype)
        scales = np.reshape(self.scales, [-1] + [1] * (self.data.ndim - self.axis - 1))
        limits = np.iinfo(self.dtype)
        codes = np.rint(self.data / np.float64(scales)) + self.zero_point
        return codes.clip(limits.min, limits.max).astype(self.dtype).reshape(self.data.shape)

    def cover(self, dtype, low, high):
        """Quantizes it for a range."""
        limits = np.iinfo(dtype)
        self.dtype = dtype
        if limits.bits == 16:
            self.scales = np.float32([max(-low, high) / 32768])
        else:
            self.scales = np.float32([(max(high, 0) - min(low, 0)) / 256])
            self.zero_point = min(limits.max, limits.min - round(min(low, 0) / self.scales[0]))


def serialize(recipe, operands, outputs):
    """Returns the bytes of a model of one operator."""
    model, graph, operator = schema.ModelT(), schema.SubGraphT(), schema.OperatorT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    graph.tensors, graph.operators = [], [operator]
    for index, tensor in enumerate([*operands, *outputs]):
        record = schema.TensorT()
        record.name, record.shape = f"t{index}", list(tensor.data.shape)
        record.type = getattr(schema.TensorType, np.dtype(tensor.dtype).name.upper())
        if tensor.is_constant:
            record.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(tensor.get_stored().tobytes(), np.uint8)
        if tensor.scales is not None:
            params = record.quantization = schema.QuantizationParametersT()
            params.scale, params.quantizedDimension = list(tensor.scales), tensor.axis
            params.zeroPoint = [tensor.zero_point] * len(tensor.scales)
        graph.tensors.append(record)
    operator.inputs = list(range(len(operands)))
    operator.outputs = graph.outputs = list(range(len(operands), len(graph.tensors)))
    graph.inputs = [index for index, tensor in enumerate(operands) if not tensor.is_constant]

    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, recipe.op)
    code.deprecatedBuiltinCode, model.operatorCodes = min(code.builtinCode, 127), [code]
    if settings := dict(recipe.options):
        name = f"{settings.pop('kind')}Options"
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        operator.builtinOptions = getattr(schema, f"{name}T")()
        for key, value in settings.items():
            assert hasattr(operator.builtinOptions, key)
            setattr(operator.builtinOptions, key, value)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def make_operands(recipe, dtype):
    rng = np.random.default_rng(0)
    tensors = []
    for number, operand in enumerate(recipe.operands):
        if isinstance(operand, list):
            tensor = Tensor(np.array(operand), np.int32, is_constant=True)
        elif isinstance(operand, Weights | Bias):
            shape = operand.shape if isinstance(operand, Weights) else operand.size
            tensor = Tensor(rng.normal(0, 0.3, shape), is_constant=True)
        elif isinstance(operand, float):
            tensor = Tensor(np.array([operand]), is_constant=True)
        else:
            # In quarters, so that comparisons meet equal values.
            values = rng.uniform(-3, 7 if recipe.op == "RELU6" else 4, operand)
            tensor = Tensor(np.rint(4 * values) / 4 if recipe.grid is np.bool_ else values)
        tensors.append(tensor)
        if dtype == "float32" or isinstance(operand, list):
            continue
        if isinstance(operand, Bias):
            x, w = (t for t in tensors if t.scales is not None)
            tensor.dtype = np.int64 if dtype == "int16" else np.int32
            tensor.scales = x.scales * w.scales
        elif isinstance(operand, Weights) and dtype != "uint8":
            others = tuple(axis for axis in range(tensor.data.ndim) if axis != operand.axis)
            tensor.dtype, tensor.axis = np.int8, operand.axis
            tensor.scales = np.float32(np.abs(tensor.data).max(others) / 127)
        elif isinstance(operand, Weights):
            tensor.cover(dtype, tensor.data.min(), tensor.data.max())
        elif recipe.grid is np.bool_:
            tensor.cover(dtype, -4 * (1 + number), 4 * (1 + number))
        else:
            wider = 0 if recipe.grid == "same" else 0.7 * number
            tensor.cover(dtype, -3.1 - wider, max(4.1, tensor.data.max()))
    return tensors


def make_outputs(recipe, dtype, operands, real_results):
    outputs = [Tensor(values) for values in real_results]
    for output in outputs:
        if isinstance(recipe.grid, type):
            output.dtype = recipe.grid
        elif dtype == "float32":
            continue
        elif recipe.grid == "same":
            first = next(tensor for tensor in operands if tensor.scales is not None)
            output.dtype, output.scales, output.zero_point = dtype, first.scales, first.zero_point
        elif recipe.grid == "own":
            # Narrow enough that a few values clip.
            output.cover(dtype, 0.93 * output.data.min(), 0.93 * output.data.max())
        else:
            output.cover(dtype, *recipe.grid)
    return outputs


def list_types(recipe):
    return [
        dtype
        for dtype in TYPES
        if (dtype != "int16" or recipe.has_int16)
        and (dtype != "float32" or "QUANTIZE" not in recipe.op)
    ]


def format_table():
    rules = {"own": "its own", "same": "the input's"}
    lines = [
        "| Operator | Types | Output grid | Equals LiteRT | `integer-only` |",
        "|" + " --- |" * 5,
    ]
    for recipe in sorted(RECIPES, key=lambda recipe: recipe.op):
        grid = "none" if isinstance(recipe.grid, type) else rules.get(recipe.grid, "fixed")
        exact = {"always": "yes", "integer-only": "with `integer-only`", "never": "within a step"}
        cells = [recipe.op, ", ".join(list_types(recipe)), grid, exact[recipe.exact]]
        lines.append(f"| {' | '.join(cells)} | {'yes' if recipe.has_integer_only else 'no'} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(format_table())
