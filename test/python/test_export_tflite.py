"""Exported TFLite files, as LiteRT runs them."""

import zipfile

import numpy as np
import pytest
from support import relative_error

import quantopt

pytest.importorskip("ai_edge_litert", reason="needs quantopt[tflite]")

from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from tflite_graphs import Subgraph, run_model

FLOAT = [("float32",)]
RNG = np.random.default_rng(0)
IMAGES = np.float32(RNG.standard_normal((64, 1, 8, 8, 3)) * RNG.uniform(0.2, 2, (64, 1, 1, 1, 3)))


def write_model(path, write):
    graph, rng = Subgraph(), np.random.default_rng(1)

    def weights(*shape):
        return graph.constant(rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:])), "float32")

    def convolve(x, channels, activation=0):
        inputs = [x, weights(8, 3, 3, channels), weights(8)]
        settings = {"strideW": 1, "strideH": 1, "fusedActivationFunction": activation}
        return graph.operate("CONV_2D", inputs, FLOAT, "Conv2D", **settings)

    graph.weights, graph.convolve = weights, convolve
    write(graph, convolve(graph.port(IMAGES.shape[1:]), 3, activation=1))
    graph.sign("serving_default", ["image"], ["scores"])
    path.write_bytes(graph.serialize())
    return path


def classify(g, x):
    settings = {"strideW": 1, "strideH": 1, "depthMultiplier": 1}
    inputs = [x, g.weights(1, 3, 3, 8), g.weights(8)]
    y = g.operate("DEPTHWISE_CONV_2D", inputs, FLOAT, "DepthwiseConv2D", **settings)
    y = g.operate("ADD", [g.convolve(y, 8), x], FLOAT, "Add")
    g.record.tensors[y].shape = [1, 8, 8, 8]
    window = {"padding": 1, "strideW": 8, "strideH": 8, "filterWidth": 8, "filterHeight": 8}
    y = g.operate("AVERAGE_POOL_2D", [y], FLOAT, "Pool2D", **window)
    y = g.operate("FULLY_CONNECTED", [y, g.weights(5, 8), -1], FLOAT, "FullyConnected")
    g.operate("SOFTMAX", [y], FLOAT, "Softmax", beta=1.0)


def join(g, x):
    window = {"strideW": 1, "strideH": 1, "filterWidth": 2, "filterHeight": 2}
    parts = [g.operate("MAX_POOL_2D", [x], FLOAT, "Pool2D", **window), g.convolve(x, 8)]
    y = g.operate("CONCATENATION", parts, FLOAT, "Concatenation", axis=3)
    y = g.operate("PAD", [y, np.array([[0, 0], [1, 1], [1, 1], [0, 0]])], FLOAT)
    g.convolve(y, 16)


def gate(g, x):
    shared = g.weights(8)
    y = g.operate("MUL", [x, g.operate("LOGISTIC", [g.convolve(x, 8)], FLOAT)], FLOAT, "Mul")
    y = g.operate("ADD", [g.operate("MUL", [y, shared], FLOAT, "Mul"), shared], FLOAT, "Add")
    g.operate("RESHAPE", [g.operate("TANH", [y], FLOAT), [1, -1]], FLOAT)


def with_narrow_weights(g, x):
    codes = g.constant(RNG.integers(-127, 127, (8, 1, 1, 8)), "int8", (0.004, 0))
    y = g.operate("CONV_2D", [x, codes, g.weights(8)], FLOAT, "Conv2D", strideW=1, strideH=1)
    halves = g.operate("DEQUANTIZE", [g.constant(RNG.normal(size=(4, 8)), "float16")], FLOAT)
    g.operate("FULLY_CONNECTED", [y, halves, -1], FLOAT, "FullyConnected")


def with_float_operators(g, x):
    y = g.operate("HARD_SWISH", [g.operate("SQUARE", [g.convolve(x, 8)], FLOAT)], FLOAT)
    g.operate("NEG", [g.convolve(y, 8)], FLOAT)


def run_all(run, inputs=IMAGES):
    return np.concatenate([run(x) for x in inputs])


def list_float_operators(path):
    interpreter = Interpreter(str(path))
    floats = {t["index"] for t in interpreter.get_tensor_details() if t["dtype"] == np.float32}
    operators = interpreter._get_ops_details()
    return [op["op_name"] for op in operators if floats & {*op["inputs"], *op["outputs"]}]


@pytest.mark.parametrize("activations", ["i8", "i16"])
@pytest.mark.parametrize("write", [classify, join, gate, with_narrow_weights, with_float_operators])
def test_the_file_has_the_reported_error(tmp_path, write, activations):
    model = quantopt.load(write_model(tmp_path / "m.tflite", write))
    quantized = model.quantize(list(IMAGES), deploy="tflite", activations=activations, min_sqnr=0)
    quantized.export(path := tmp_path / "q.tflite")
    exact, own = run_all(model.compile()), run_all(quantized.compile())
    runner = Interpreter(str(path)).get_signature_runner()
    for run in (
        lambda x: runner(image=x)["scores"],
        lambda x: run_model(path.read_bytes(), [x])[0],
    ):
        error = relative_error(run_all(run), exact)
        assert error == pytest.approx(relative_error(own, exact), rel=0.15)
        assert error < (0.04 if activations == "i8" else 0.01)
    if write is not with_float_operators:
        assert list_float_operators(path) == ["QUANTIZE", "DEQUANTIZE"]
    assert relative_error(run_all(quantopt.load(path).compile()), exact) < 1.2 * error


def test_tensors_without_names(tmp_path):
    source = write_model(tmp_path / "m.tflite", classify)
    record = flatbuffer_utils.read_model(str(source))
    flatbuffer_utils.strip_strings(record)
    flatbuffer_utils.write_model(record, str(source))
    model = quantopt.load(source)
    model.quantize(list(IMAGES), deploy="tflite").export(path := tmp_path / "q.tflite")
    actual = run_all(lambda x: run_model(path.read_bytes(), [x])[0])
    assert relative_error(actual, run_all(model.compile())) < 0.04


def test_integers_only(tmp_path):
    source = write_model(tmp_path / "m.tflite", classify)
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("labels.txt", "yes\nno\n")
    quantized = quantopt.load(source).quantize(list(IMAGES), deploy="tflite", integer_only=True)
    quantized.export(path := tmp_path / "q.tflite")
    assert list_float_operators(path) == []
    assert zipfile.ZipFile(path).read("labels.txt") == b"yes\nno\n"
    run = quantized.compile()
    codes = np.int8(np.clip(IMAGES / run.inputs[0].scale + run.inputs[0].zero_point, -128, 127))
    actual = run_all(lambda x: run_model(path.read_bytes(), [x])[0], codes)
    assert np.abs(np.int32(actual) - run_all(run, codes)).max() <= 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"integer_only": True}, "no integer form of SQUARE"),
        ({"scheme": "int8"}, "give scheme=tflite"),
        ({"bits": 4}, "do not go with scheme=tflite"),
        ({"deploy": "onnx"}, "needs a model from an .onnx file or from PyTorch"),
    ],
)
def test_refusals(tmp_path, options, message):
    model = quantopt.load(write_model(tmp_path / "m.tflite", with_float_operators))
    with pytest.raises(quantopt.Error, match=message):
        model.quantize(list(IMAGES), **{"deploy": "tflite", **options})
