"""Exported TFLite files, as LiteRT runs them."""

import zipfile

import numpy as np
import pytest
from support import relative_error

import quantopt

pytest.importorskip("ai_edge_litert", reason="needs quantopt[tflite]")

from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from tflite_graphs import Subgraph, run_model, schema
from tflite_runtimes import RUNTIMES, list_operators, store_shapes

from quantopt.exporters.tflite import writing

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
    graph.sign("serving_default", ["image"], ["scores", "boxes"][: len(graph.record.outputs)])
    store_shapes(graph, [IMAGES[0]])
    path.write_bytes(graph.serialize())
    return path


def classify(g, x):
    settings = {"strideW": 1, "strideH": 1, "depthMultiplier": 1}
    inputs = [x, g.weights(1, 3, 3, 8), g.weights(8)]
    y = g.operate("DEPTHWISE_CONV_2D", inputs, FLOAT, "DepthwiseConv2D", **settings)
    y = g.operate("ADD", [g.convolve(y, 8), x], FLOAT, "Add")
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


def export(folder, write, check=False, **options):
    """Returns the float model, the quantized model and its file."""
    model = quantopt.load(write_model(folder / "m.tflite", write), check=False)
    quantized = model.quantize(list(IMAGES), deploy="tflite", **options)
    quantized.export(path := folder / "q.tflite", check=check)
    return model, quantized, path


def run_everywhere(path):
    """The first result for all images, from each runtime."""
    samples = [[image] for image in IMAGES]
    return [np.concatenate([y[0] for y in run(path, samples)]) for run in RUNTIMES.values()]


def list_types(path):
    return {tensor["dtype"] for tensor in Interpreter(str(path)).get_tensor_details()}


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
    quantized.export(path := tmp_path / "q.tflite", check=write is classify)
    exact, own = run_all(model.compile()), run_all(quantized.compile())
    runner = Interpreter(str(path)).get_signature_runner()
    for run in (
        lambda x: runner(image=x)["scores"],
        lambda x: run_model(path.read_bytes(), [x])[0],
    ):
        error = relative_error(run_all(run), exact)
        assert error == pytest.approx(relative_error(own, exact), rel=0.15)
        assert error < (0.04 if activations == "i8" else 0.01)
    if write is gate and activations == "i16":
        assert {*list_float_operators(path)} == {"QUANTIZE", "DEQUANTIZE", "LOGISTIC", "TANH"}
    elif write is not with_float_operators:
        assert list_float_operators(path) == ["QUANTIZE", "DEQUANTIZE"]
    assert relative_error(run_all(quantopt.load(path).compile()), exact) < 1.2 * error


def connect(g, x, weights, bias, activation=0):
    inputs = [x, g.constant(weights, "float32"), g.constant(bias, "float32")]
    options = {"keepNumDims": True, "fusedActivationFunction": activation}
    return g.operate("FULLY_CONNECTED", inputs, FLOAT, "FullyConnected", **options)


@pytest.mark.parametrize(
    "options",
    [{"activations": "i8"}, {"activations": "i16"}, {"activations": "i8", "granularity": "tensor"}],
)
def test_dead_channels_keep_their_bias(tmp_path, options):
    """Kernels take a tiny multiplier for 0, and a huge bias must not cost the others precision."""
    weights = RNG.normal(0, 0.3, (5, 8)) * [[1], [1e-8], [1e-30], [0], [1]]
    model, _, path = export(
        tmp_path, lambda g, x: connect(g, x, weights, [0, 1, 1, 1, -1e9], 1), **options
    )
    assert list_float_operators(path) == ["QUANTIZE", "DEQUANTIZE"]
    exact = run_all(model.compile())
    for actual in run_everywhere(path):
        np.testing.assert_allclose(actual[..., 1:], exact[..., 1:], atol=0.04)
        assert relative_error(actual[..., 0], exact[..., 0]) < 0.05


def test_the_plan_knows_of_a_layer_that_no_kernel_takes(tmp_path, capfd):
    """A step of its products is several steps of its clamped result."""

    def write(g, x):
        connect(g, x, RNG.normal(0, 1e4, (4, 8)), np.zeros(4), activation=3)

    _, quantized, path = export(tmp_path, write, activations="i8", min_sqnr=-100)
    assert "1 of 2 layers in int8" in capfd.readouterr().err
    assert "FULLY_CONNECTED" in list_float_operators(path)
    for actual in run_everywhere(path):
        assert relative_error(actual, run_all(quantized.compile())) < 0.05


def with_a_large_channel(g, x):
    gains = np.array([300, *[1] * 7])
    y = connect(g, x, np.diag(gains), np.zeros(8))
    connect(g, y, np.eye(8)[1:] + 0.1 * np.eye(8)[:0:-1], np.zeros(7))


def with_a_mask(g, x):
    mask = g.constant([0] * 6 + [-1e9] * 2, "float32")
    y = g.operate("ADD", [g.convolve(x, 8), mask], FLOAT, "Add")
    g.convolve(g.operate("SOFTMAX", [y], FLOAT, "Softmax", beta=1.0), 8)


@pytest.mark.parametrize(
    ("write", "options", "floats"),
    [
        (with_a_large_channel, {}, set()),
        (with_a_mask, {}, {"ADD", "SOFTMAX"}),
        (join, {"min_sqnr": 55}, {"CONV_2D"}),
    ],
)
def test_wider_forms_meet_the_budget(tmp_path, write, options, floats):
    model, quantized, path = export(tmp_path, write, **options)
    budget, exact = options.get("min_sqnr", 20), run_all(model.compile())
    assert quantized.sqnr >= budget
    assert floats <= set(list_float_operators(path))
    assert options or np.int16 in list_types(path)
    for actual in run_everywhere(path):
        assert relative_error(actual, exact) < 10 ** (-budget / 20)


def test_bytes_stay_if_they_are_enough_or_asked_for(tmp_path):
    assert np.int16 not in list_types(export(tmp_path, join)[2])
    with pytest.warns(UserWarning, match="misses min-sqnr"):
        assert np.int16 not in list_types(export(tmp_path, with_a_mask, activations="i8")[2])


def test_the_parts_of_a_result_keep_their_own_grids(tmp_path):
    def write(g, x):
        parts = [connect(g, x, RNG.normal(0, gain, (4, 8)), np.zeros(4)) for gain in (1, 300)]
        y = g.operate("CONCATENATION", parts, FLOAT, "Concatenation", axis=3)
        g.operate("RESHAPE", [y, [-1, 8]], FLOAT)

    model, _, path = export(tmp_path, write, activations="i8")
    for actual in run_everywhere(path):
        assert relative_error(actual[:, :4], run_all(model.compile())[:, :4]) < 0.05


def test_grids_that_a_kernel_aborts_on(tmp_path):
    def write(g, x):
        offsets = g.constant([0, -1e7] * 4, "float32")
        y = g.operate("ADD", [x, offsets], FLOAT, "Add", fusedActivationFunction=1)
        g.convolve(y, 8)

    _, _, path = export(tmp_path, write, activations="i8", min_sqnr=0)
    assert list_float_operators(path).count("ADD") == 1
    assert all(np.isfinite(actual).all() for actual in run_everywhere(path))
    with pytest.raises(quantopt.Error, match=r"cannot compute ADD 't\d+' .* leave integer_only"):
        export(tmp_path, write, activations="i8", min_sqnr=0, integer_only=True)


@pytest.mark.parametrize(
    ("activations", "versions"), [("i8", [1, 3, 3, 4, 2]), ("i16", [2, 4, 4, 7, 3])]
)
def test_the_file_suits_a_microcontroller(tmp_path, activations, versions):
    def write(g, x):
        g.operate("NEG", [g.convolve(x, 8)], FLOAT)
        with_narrow_weights(g, x)
        g.operate("RELU6", g.record.outputs, FLOAT)
        g.model.buffers.append(schema.BufferT(np.arange(5, dtype=np.uint8)))
        names = "OfflineMemoryAllocation", "notes"
        g.model.metadata = [schema.MetadataT(name, len(g.model.buffers) - 1) for name in names]

    path = export(tmp_path, write, activations=activations)[2]
    assert [operator.version for operator in list_operators(path)] == versions
    contents = np.frombuffer(path.read_bytes(), np.uint8)
    model = schema.ModelT.InitFromPackedBuf(contents)
    [graph], [notes] = model.subgraphs, model.metadata
    used = {own for operator in graph.operators for own in (*operator.inputs, *operator.outputs)}
    assert used == set(range(len(graph.tensors)))
    assert {op.opcodeIndex for op in graph.operators} == set(range(len(model.operatorCodes)))
    assert {own.buffer for own in (*graph.tensors, notes)} == set(range(len(model.buffers)))
    assert model.buffers[notes.buffer].data.tolist() == [0, 1, 2, 3, 4]
    assert {(own.data.ctypes.data - contents.ctypes.data) % 16 for own in model.buffers[1:]} == {0}


@pytest.mark.parametrize(
    ("scales", "message"),
    [(8, "the first layer to differ is DEPTHWISE_CONV_2D"), (3, "LiteRT cannot load")],
)
def test_the_check_finds_a_fault(tmp_path, monkeypatch, scales, message):
    write_weights = writing.Writer.write_weights

    def spoil(self, operator, call):
        is_written = write_weights(self, operator, call)
        if call.kind == "DEPTHWISE_CONV_2D":
            params = self.graph.tensors[operator.inputs[1]].quantization
            params.scale = np.float32(params.scale[:scales]) * 2
        return is_written

    monkeypatch.setattr(writing.Writer, "write_weights", spoil)
    with pytest.raises(quantopt.Error, match=message):
        export(tmp_path, classify, check=True)
    assert not (tmp_path / "q.tflite").exists()


def test_shared_weights_are_stored_once(tmp_path):
    def repeat(g, x):
        x, shared = g.operate("RESHAPE", [x, [2, 256]], FLOAT), g.weights(256, 256)
        for _ in range(3):
            x = g.operate("FULLY_CONNECTED", [x, shared, -1], FLOAT, "FullyConnected")

    source = write_model(tmp_path / "m.tflite", repeat)
    quantized = quantopt.load(source).quantize(list(IMAGES), deploy="tflite", repair=False)
    quantized.export(path := tmp_path / "q.tflite")
    assert path.stat().st_size < 0.45 * source.stat().st_size


def test_tensors_without_names(tmp_path):
    source = write_model(tmp_path / "m.tflite", classify)
    record = flatbuffer_utils.read_model(str(source))
    flatbuffer_utils.strip_strings(record)
    flatbuffer_utils.write_model(record, str(source))
    model = quantopt.load(source)
    model.quantize(list(IMAGES), deploy="tflite").export(path := tmp_path / "q.tflite")
    actual = run_all(lambda x: run_model(path.read_bytes(), [x])[0])
    assert relative_error(actual, run_all(model.compile())) < 0.04


def test_integer_results_whose_size_a_later_operator_fixes(tmp_path):
    graph = Subgraph()
    y = connect(graph, graph.port([-1, 8]), RNG.normal(size=(8, 8)), np.zeros(8))
    graph.record.outputs = [
        y,
        graph.operate("PACK", [y, graph.port([2, 8])], FLOAT, "Pack", valuesCount=2),
    ]
    (source := tmp_path / "m.tflite").write_bytes(graph.serialize())
    samples = list(map(tuple, np.float32(RNG.normal(size=(16, 2, 2, 8)))))
    quantized = quantopt.load(source, check=False).quantize(
        samples, deploy="tflite", integer_io=True
    )
    quantized.export(path := tmp_path / "q.tflite")
    assert list_types(path) == {np.int8, np.int32}
    assert {port.element_type for port in quantized.compile().results} == {"int8"}


def test_integer_io_also_covers_the_results_of_float_operators(tmp_path):
    _, quantized, path = export(tmp_path, with_float_operators, check=True, integer_io=True)
    run = quantized.compile()
    interpreter = Interpreter(str(path))
    details = *interpreter.get_input_details(), *interpreter.get_output_details()
    for own, port in zip(details, (*run.inputs, *run.results), strict=True):
        assert own["dtype"] == port.dtype == np.int8
        assert own["quantization"] == pytest.approx((port.scale, port.zero_point))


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
