"""TFLite files as converters and quantizers really write them, against LiteRT."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from differential import assert_same, draw
from support import count_layers, relative_error
from tflite_graphs import Subgraph, run_model
from tflite_runtimes import list_operators

import quantopt

rng = np.random.default_rng(0)
FLOAT, INTEGER = [("float32",)], [("int32",)]
STEPS = {"strideH": 1, "strideW": 1}
# Those of ai-edge-quantizer, by the name of a function or of a file.
RECIPES = [
    *("static_wi8_ai8", "static_wi8_ai16", "weight_only_wi8_afp32", "weight_only_wi4_afp32"),
    *("dynamic_wi8_afp32", "dynamic_wi4_afp32", "dynamic_wi2c_afp32", "dynamic_legacy_wi8_afp32"),
    *(
        "dynamic_wi4b32_afp32",
        "dynamic_wi8c_hr_afp32",
        "dynamic_wi8_afp32_hadamard_recipe.json",
        "float16",
        "hadamard",
    ),
]


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def load(graph, folder, **options):
    (folder / "m.tflite").write_bytes(graph.serialize())
    return quantopt.load(folder / "m.tflite", **options)


def check(graph, folder, *inputs, steps=0):
    results = load(graph, folder, check=False).compile()(*inputs)
    assert_same(results, run_model(graph.serialize(), inputs), steps)


def test_sizes_that_the_model_computes(tmp_path):
    graph = Subgraph()
    x = graph.port([-1, -1, -1, 2])
    sizes = graph.operate("SHAPE", [x], INTEGER, "Shape", outType=schema.TensorType.INT32)
    sizes = graph.operate("STRIDED_SLICE", [sizes, [1], [3], [1]], INTEGER, "StridedSlice")
    sizes = graph.operate("MUL", [sizes, [2, 3]], INTEGER, "Mul")
    y = graph.operate("RESIZE_BILINEAR", [x, sizes], FLOAT, "ResizeBilinear")
    graph.operate("MEAN", [y, [1]], FLOAT, "Reducer")
    check(graph, tmp_path, floats(3, 4, 5, 2))


def test_signatures(tmp_path):
    other = Subgraph()
    other.operate("NEG", [other.port([2])], FLOAT)
    other.sign("negate", ["value"], ["negated"])
    graph = Subgraph(other.model)
    graph.operate("SUB", [graph.port([-1, 2]), graph.port([-1, 2])], FLOAT, "Sub")
    graph.sign("serving_default", ["price", "cost"], ["profit"])
    model, (a, b) = load(graph, tmp_path), floats(2, 3, 2)
    run = model.compile()
    assert run.results[0].name == "profit"
    np.testing.assert_array_equal(run(cost=b, price=a), a - b)
    np.testing.assert_array_equal(model.compile(function="negate")(value=a[0]), -a[0])


def test_half_weights_of_a_transposed_convolution(tmp_path):
    graph = Subgraph()
    w = graph.operate("DEQUANTIZE", [graph.constant(floats(3, 2, 2, 4), np.float16)], FLOAT)
    operands = [[1, 5, 5, 3], w, graph.port([1, 5, 5, 4])]
    graph.operate("TRANSPOSE_CONV", operands, FLOAT, "TransposeConv", **STEPS)
    check(graph, tmp_path, x := floats(1, 5, 5, 4))
    assert count_layers(load(graph, tmp_path).quantize([x])) == 1


@pytest.mark.parametrize("block", [1, 2])
def test_sparse_weights(block, tmp_path):
    """Each row lists its blocks that are not zero."""
    is_kept = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1], [1, 0, 0]], bool)
    values, vector = floats(is_kept.sum(), block), schema.SparseIndexVector.Int32Vector
    starts = schema.Int32VectorT([0, *is_kept.sum(1).cumsum()])
    places = schema.Int32VectorT(is_kept.nonzero()[1].tolist())
    levels = [
        schema.DimensionMetadataT(denseSize=4),
        schema.DimensionMetadataT(
            schema.DimensionType.SPARSE_CSR, 0, vector, starts, vector, places
        ),
        schema.DimensionMetadataT(denseSize=block),
    ]
    graph = Subgraph()
    record = graph.record.tensors[w := graph.constant(values)]
    record.shape, record.sparsity = (
        [4, 3 * block],
        schema.SparsityParametersT([0, 1, 2], [1], levels),
    )
    operands = [graph.port([2, 3 * block]), graph.operate("DENSIFY", [w], FLOAT), -1]
    graph.operate("FULLY_CONNECTED", operands, FLOAT, "FullyConnected")
    check(graph, tmp_path, x := floats(2, 3 * block))
    load(graph, tmp_path).quantize([x], deploy="tflite").export(tmp_path / "q.tflite")
    assert [op.is_integer for op in list_operators(tmp_path / "q.tflite")] == [False, True, False]


def test_plain_integers(tmp_path):
    graph, relu = Subgraph(), schema.ActivationFunctionType.RELU
    operands = [graph.port([3, 4], "int32"), [1, -2, 3, -4]]
    y = graph.operate("ADD", operands, INTEGER, "Add", fusedActivationFunction=relu)
    graph.operate("ARG_MAX", [y, [1]], INTEGER, "ArgMax", outputType=schema.TensorType.INT32)
    graph.record.outputs = [*graph.record.outputs, y]
    check(graph, tmp_path, draw(rng, (3, 4), "int32"))


@pytest.mark.parametrize("bias_has_params", [False, True])
def test_a_bare_bias_and_a_scale_of_zero(bias_has_params, tmp_path):
    graph, scales = Subgraph(), np.float32([0.01, 0, 0.02])
    x = graph.port([1, 2, 2, 4], "int8", (0.05, 3))
    w = graph.constant(rng.integers(-127, 127, (3, 1, 1, 4)), np.int8, (scales, 0, 0))
    bias = graph.constant(
        [900, 5000, -700], np.int32, (0.05 * scales, 0) if bias_has_params else None
    )
    graph.operate("CONV_2D", [x, w, bias], [("int8", (0.2, -5))], "Conv2D", **STEPS)
    check(graph, tmp_path, draw(rng, (1, 2, 2, 4), "int8"), steps=1)


def test_the_remaining_operators(tmp_path):
    """Those that neither a recipe nor the seeded graphs have."""
    graph = Subgraph()
    x = graph.port([2, 3])
    ids = graph.operate("RANGE", [np.array(4), np.array(0), np.array(-2)], INTEGER)
    rows = graph.operate("EMBEDDING_LOOKUP", [ids, graph.constant(floats(5, 3))], FLOAT)
    twos = graph.operate("FILL", [[2, 3], graph.constant(2, np.float32)], FLOAT)
    y = graph.operate("ADD_N", [graph.operate("POW", [x, twos], FLOAT), rows, x], FLOAT)
    truths = [graph.operate("LESS", [x, other], [("bool",)]) for other in (y, rows)]
    results = [graph.operate(f"LOGICAL_{kind}", truths, [("bool",)]) for kind in ("AND", "OR")]
    results.append(graph.operate("REDUCE_PROD", [y, [1]], FLOAT, "Reducer"))
    graph.record.outputs = results
    check(graph, tmp_path, floats(2, 3))


def make_float_model():
    """Convolutions, attention over their result, and a head."""
    graph = Subgraph()

    def weights(*shape):
        return graph.constant(floats(*shape) / np.sqrt(np.prod(shape[1:]) or 1), np.float32)

    def dense(x, inputs, outputs):
        operands = [x, weights(outputs, inputs), weights(outputs)]
        return graph.operate("FULLY_CONNECTED", operands, FLOAT, "FullyConnected", keepNumDims=True)

    x = graph.port([1, 8, 8, 4])
    operands = [x, weights(32, 3, 3, 4), weights(32)]
    x = graph.operate("CONV_2D", operands, FLOAT, "Conv2D", fusedActivationFunction=1, **STEPS)
    operands = [x, weights(1, 3, 3, 32), weights(32)]
    y = graph.operate(
        "DEPTHWISE_CONV_2D", operands, FLOAT, "DepthwiseConv2D", depthMultiplier=1, **STEPS
    )
    x = graph.operate("ADD", [x, graph.operate("LOGISTIC", [y], FLOAT)], FLOAT, "Add")
    window = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2}
    x = graph.operate("AVERAGE_POOL_2D", [x], FLOAT, "Pool2D", **window)
    x = graph.operate("RESHAPE", [x, [1, 16, 32]], FLOAT)
    scores = graph.operate("BATCH_MATMUL", [dense(x, 32, 32), x], FLOAT, "BatchMatMul", adjY=True)
    scores = graph.operate("MUL", [scores, graph.constant([0.1], np.float32)], FLOAT, "Mul")
    scores = graph.operate("SOFTMAX", [scores], FLOAT, "Softmax", beta=1)
    x = graph.operate("BATCH_MATMUL", [scores, x], FLOAT, "BatchMatMul")
    x = graph.operate("GELU", [dense(x, 32, 64)], FLOAT, "Gelu")
    dense(graph.operate("MEAN", [x, [1]], FLOAT, "Reducer"), 64, 10)
    graph.sign("serving_default", ["image"], ["scores"])
    # The quantizer reads the shapes that are stored.
    interpreter = Interpreter(
        model_content=graph.serialize(), experimental_preserve_all_tensors=True
    )
    interpreter.get_signature_runner()(image=floats(1, 8, 8, 4))
    for tensor, details in zip(
        graph.record.tensors, interpreter.get_tensor_details(), strict=False
    ):
        tensor.shape = details["shape"].tolist()
    for code in graph.model.operatorCodes:
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    return graph.serialize()


@pytest.mark.large
@pytest.mark.parametrize("name", RECIPES)
def test_ai_edge_quantizer(name, tmp_path):
    aeq = pytest.importorskip("ai_edge_quantizer", reason="needs quantopt[large]")
    from ai_edge_quantizer import recipe

    quantizer = aeq.Quantizer(bytearray(make_float_model()))
    if name == "float16":
        quantizer.add_weight_only_config(".*", "*", 16, algorithm_key="float_casting")
    elif name.endswith(".json"):
        quantizer.load_quantization_recipe(str(Path(aeq.__file__).parent / "recipes" / name))
    elif "wi2" in name:
        # LiteRT has no other kernels for 2 bits.
        quantizer.load_quantization_recipe(getattr(recipe, name)(operation_name="FULLY_CONNECTED"))
    elif name == "hadamard":
        quantizer.add_dynamic_config(".*", "FULLY_CONNECTED", 8, algorithm_key="HADAMARD_ROTATION")
    else:
        quantizer.load_quantization_recipe(getattr(recipe, name)())
    samples = {"serving_default": [{"image": floats(1, 8, 8, 4)} for _ in range(8)]}
    calibration = quantizer.calibrate(samples) if quantizer.need_calibration else None
    content = bytes(quantizer.quantize(calibration).quantized_model)
    (tmp_path / "m.tflite").write_bytes(content)
    model = quantopt.load(tmp_path / "m.tflite")
    assert not model._check
    run = model.compile()
    [port], x = run.inputs, floats(1, 8, 8, 4)
    if port.scale:
        limits = np.iinfo(port.dtype)
        x = (
            (np.rint(x / port.scale) + port.zero_point)
            .clip(limits.min, limits.max)
            .astype(port.dtype)
        )
    expected = Interpreter(model_content=content).get_signature_runner()(image=x)["scores"]
    assert relative_error(run(image=x), expected) < 0.03


def test_groups_of_a_free_number_of_channels(tmp_path):
    graph, x = Subgraph(), draw(rng, (1, 5, 5, 4), np.float32)
    operands = [graph.port(x.shape)]
    graph.record.tensors[0].shapeSignature[3] = -1
    operands += [graph.constant(draw(rng, shape, np.float32)) for shape in ((6, 3, 3, 2), (6,))]
    graph.operate("CONV_2D", operands, FLOAT, "Conv2D", **STEPS)
    (path := tmp_path / "m.tflite").write_bytes(graph.serialize())
    assert_same(quantopt.load(path, check=False).compile()(x), run_model(graph.serialize(), [x]))
