"""The ONNX front end, on small models, against ONNX Runtime."""

import numpy as np
import pytest
from support import count_layers, relative_error, run_onnx

import quantopt

onnx = pytest.importorskip("onnx", reason="needs quantopt[onnx]")
quantization = pytest.importorskip("onnxruntime.quantization", reason="needs onnxruntime")
rng = np.random.default_rng(0)


def save(path, graph, weights, opset=17, **options):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {graph}')
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path, **options)
    return path


def save_cnn(path, dtype=np.float32, **options):
    element = "float" if dtype == np.float32 else "float16"
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 1, 1), "w3": (5, 128), "b3": (5,)}
    graph = f"""cnn ({element}[N, 3, 8, 8] image) => ({element}[N, 5] scores) {{
        a = Conv <pads = [1, 1, 1, 1], kernel_shape = [3, 3]> (image, w1, b1)
        b = Relu (a)
        c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
        d = Conv <kernel_shape = [1, 1]> (c, w2)
        e = Flatten (d)
        scores = Gemm <transB = 1> (e, w3, b3)
    }}"""
    weights = {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    return save(path, graph, weights, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"opset": 7}, {"opset": 21}, {"save_as_external_data": True}, {"dtype": np.float16}],
    ids=str,
)
def test_cnn(options, tmp_path):
    path = save_cnn(tmp_path / "m.onnx", **options)
    x = rng.standard_normal((3, 3, 8, 8)).astype(options.get("dtype", np.float32))
    [expected] = run_onnx(path, x)
    model = quantopt.load(path)
    assert relative_error(model.compile()(image=x), expected) < 10 * np.finfo(x.dtype).eps
    quantized = model.quantize([{"image": x, "labels": np.arange(3)}])
    assert count_layers(quantized) == 3
    assert relative_error(quantized.compile()(x[:1]), expected[:1]) < 0.05


def test_integer_inputs_and_several_results(tmp_path):
    graph = """text (int64[N, L] ids, float[N, L, 6] shift)
        => (float[N, L, 6] y, float[N, L, 8] z) {
        z = Gather (table, ids)
        a = MatMul (z, w)
        y = Add (a, shift)
    }"""
    weights = {"table": rng.random((30, 8), np.float32), "w": rng.random((8, 6), np.float32)}
    path = save(tmp_path / "m.onnx", graph, weights)
    inputs = rng.integers(30, size=(2, 7)), rng.random((2, 7, 6), np.float32)
    quantized = quantopt.load(path).quantize([inputs])
    assert count_layers(quantized) == 1
    for actual, expected in zip(quantized.compile()(*inputs), run_onnx(path, *inputs), strict=True):
        assert relative_error(actual, expected) < 0.01


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
def test_qdq_keeps_its_parameters(per_channel, activations, tmp_path):
    x = rng.standard_normal((16, 3, 8, 8), np.float32)

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"image": x}])

        def get_next(self):
            return next(self.batches, None)

    path = tmp_path / "qdq.onnx"
    quantization.quantize_static(
        save_cnn(tmp_path / "m.onnx"),
        path,
        Reader(),
        per_channel=per_channel,
        activation_type=quantization.QuantType[activations],
    )
    constants = {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}
    step = onnx.numpy_helper.to_array(constants["scores_scale"])
    model = quantopt.load(path)
    assert count_layers(model) == 3
    for variant in (model, model.quantize()):
        np.testing.assert_allclose(variant.compile()(x), run_onnx(path, x)[0], atol=2.01 * step)


def test_an_unsupported_operator_is_named(tmp_path):
    graph = "g (float[4] x) => (float[4] y) { y = com.example.Mystery (x) }"
    with pytest.raises(quantopt.Error, match="Mystery"):
        quantopt.load(save(tmp_path / "m.onnx", graph, {}))


def test_a_damaged_file_is_named(tmp_path):
    path = save_cnn(tmp_path / "m.onnx")
    for contents in (path.read_bytes()[:-100], b""):
        path.write_bytes(contents)
        with pytest.raises(quantopt.Error, match=r"m\.onnx"):
            quantopt.load(path)
