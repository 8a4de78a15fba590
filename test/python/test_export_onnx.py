"""Exported ONNX files, as ONNX Runtime runs them."""

import subprocess
from collections import Counter

import numpy as np
import pytest
from support import count_layers, may_miss_budget, relative_error, run_onnx, save_onnx

import quantopt

onnx = pytest.importorskip("onnx", reason="needs quantopt[onnx]")
onnxruntime = pytest.importorskip("onnxruntime", reason="needs quantopt[onnx]")


def draw(*shape, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return np.float32(rng.standard_normal(shape))


def weights(*shape, seed=0):
    return draw(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def run_optimized(path, *inputs):
    """Returns the first result, and the operators that ONNX Runtime has made of the graph."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path.with_suffix(".optimized.onnx"))
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    feeds = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    return session.run(None, feeds)[0], Counter(node.op_type for node in nodes)


def export(model, tmp_path, x, **options):
    """Checks that the file has the error that QuantOpt's own run of the plan has."""
    quantized = model.quantize(x, deploy="onnx", **options)
    quantized.export(path := tmp_path / "q.onnx")
    onnx.checker.check_model(path, full_check=True)
    exact, own = model.compile()(x), quantized.compile()(x)
    actual, kinds = run_optimized(path, x)
    assert relative_error(actual, exact) == pytest.approx(relative_error(own, exact), rel=0.1)
    assert relative_error(actual, own) < relative_error(own, exact)
    return path, kinds, relative_error(actual, exact)


@pytest.fixture
def cnn(tmp_path):
    graph = """g (float[N, 3, 12, 12] image) => (float[N, 10] logits) {
        [first] a = Conv <pads = [1, 1, 1, 1]> (image, w1)
        b = BatchNormalization (a, gamma, beta, beta, gamma)
        c = Relu (b)
        d = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        [depthwise] e = Conv <pads = [1, 1, 1, 1], group = 16> (d, w2, beta)
        f = Clip (e, zero, one)
        [point] h = Conv (f, w3)
        i = Add (h, addend)
        j = Add (i, d)
        k = Relu (j)
        l = GlobalAveragePool (k)
        m = Flatten (l)
        [head] logits = Gemm <transB = 1, alpha = 2.0, beta = 0.5> (m, w4, b4)
    }"""
    arrays = {
        "w1": weights(16, 3, 3, 3),
        "gamma": np.abs(draw(16)) + 1,
        "beta": draw(16, seed=1) / 4,
        "w2": weights(16, 1, 3, 3),
        "w3": weights(16, 16, 1, 1),
        "addend": draw(16, 1, 1),
        "w4": weights(10, 16),
        "b4": draw(10),
        "zero": np.float32(0),
        "one": np.float32(1),
    }
    # A channel that is all but dead has a bias of more steps than 32 bits hold.
    arrays["w2"][0] *= 1e-12
    return save_onnx(tmp_path / "cnn.onnx", graph, arrays)


IMAGES = draw(64, 3, 12, 12) * np.abs(draw(64, 3, 1, 1))


@pytest.mark.parametrize(
    "options", [{}, {"headroom": "none"}, {"weights": "u8"}, {"granularity": "tensor"}]
)
def test_a_cnn_runs_in_integers(cnn, tmp_path, options):
    path, kinds, error = export(quantopt.load(cnn), tmp_path, IMAGES, min_sqnr=0, **options)
    assert error < 0.02
    assert kinds["QLinearConv"] == 3
    assert kinds["QLinearAdd"] == kinds["QGemm"] == 1
    graph = onnx.load(path).graph
    assert {"first", "depthwise", "point", "head"} <= {node.name for node in graph.node}
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"
    assert count_layers(quantopt.load(path)) == 4


def test_default_weights_are_signed_and_cannot_saturate(cnn, tmp_path):
    path, _, _ = export(quantopt.load(cnn), tmp_path, IMAGES, min_sqnr=0)
    arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    kernels = [array for array in arrays if array.ndim == 4]
    assert [kernel.dtype for kernel in kernels] == [np.int8] * 3
    for kernel in (kernel for kernel in kernels if kernel.shape[1] > 1):
        rows = np.int32(kernel).transpose(0, 2, 3, 1).reshape(len(kernel), -1)
        assert np.abs(rows[:, :-1:2] + rows[:, 1::2]).max() <= 128


@pytest.mark.parametrize(
    "options", [{"overrides": {"point": "float"}}, {"layers": ["first", "depthwise", "head"]}]
)
def test_a_layer_can_stay_in_float(cnn, tmp_path, options):
    path, _, _ = export(quantopt.load(cnn), tmp_path, IMAGES, min_sqnr=0, **options)
    [node] = [node for node in onnx.load(path).graph.node if node.name == "point"]
    assert node.input[1] == "w3"


def test_a_float_layer_after_a_pool_keeps_its_weights(cnn, tmp_path):
    _, kinds, _ = export(quantopt.load(cnn), tmp_path, IMAGES, overrides={"depthwise": "float"})
    assert kinds["QLinearConv"] < 3


def save_uneven_net(path, middle="Relu (b)", pool="GlobalAveragePool (f)"):
    """Two channels of each image are 60 times the others, and count for as much less."""
    graph = f"""g (float[N, 3, 16, 16] x) => (float[N, 10] y) {{
        a = Conv <pads = [1, 1, 1, 1]> (x, w1, bias)
        b = MaxPool <kernel_shape = [1, 1]> (a)
        c = {middle}
        d = Conv <group = 2> (c, w2)
        e = Add (c, d)
        f = Relu (e)
        h = {pool}
        i = Flatten (h)
        y = Gemm (i, w3)
    }}"""
    units = np.float32([60, *[1] * 7] * 2)
    arrays = {
        "w1": weights(16, 3, 3, 3) * units[:, None, None, None],
        "bias": draw(16) * units,
        "w2": weights(16, 8, 1, 1) * (units[:, None] / units[:8])[..., None, None],
        "w3": weights(16, 10) / units[:, None],
    }
    return save_onnx(path, graph, arrays)


UNEVEN_IMAGES = draw(40, 3, 16, 16) + draw(40, 3, 1, 1)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"pool": "ReduceMean <axes = [-1, 2]> (f)"},
        {"middle": "LeakyRelu (b)", "pool": "AveragePool <kernel_shape = [16, 16]> (f)"},
    ],
)
def test_uneven_images_are_evened_out_in_the_weights(tmp_path, capfd, change):
    model, x = quantopt.load(save_uneven_net(tmp_path / "m.onnx", **change)), UNEVEN_IMAGES
    _, kinds, error = export(model, tmp_path, x)
    assert kinds["QLinearConv"] == 2
    # Statistics are those of the graph as it came.
    assert 4 * error < export(model, tmp_path, x, stats=tmp_path / "stats.json", min_sqnr=-99)[2]
    model.quantize(deploy="onnx", stats=tmp_path / "stats.json")
    capfd.readouterr()
    model.quantize((x[i : i + 1] for i in range(40)), deploy="onnx")
    assert "from 40 samples" in capfd.readouterr().err


@pytest.mark.parametrize(
    "change",
    [
        {"middle": "Softsign (b)"},
        {"middle": "Mul (b, b)"},
        {"middle": "Add (b, bias)"},
        {"middle": "Transpose <perm = [0, 2, 1, 3]> (b)"},
        {"pool": "ReduceMean <axes = [1, 2], keepdims = 0> (f)"},
    ],
)
def test_no_factor_passes_what_would_change_it(tmp_path, change):
    model = quantopt.load(save_uneven_net(tmp_path / "m.onnx", **change))
    _, kinds, _ = export(model, tmp_path, UNEVEN_IMAGES, min_sqnr=-99)
    assert not kinds["Conv"]


@pytest.mark.parametrize("opset", [9, 17])
def test_a_convolution_of_one_axis_as_the_result(tmp_path, opset):
    graph = "g (float[N, 6, L] x) => (float[N, 4, M] y) { y = Conv <group = 2> (x, w) }"
    source = save_onnx(tmp_path / "m.onnx", graph, {"w": weights(4, 3, 5)}, opset=opset)
    path, kinds, error = export(quantopt.load(source), tmp_path, draw(32, 6, 20))
    assert kinds["QLinearConv"] == 1
    assert error < 0.03
    assert [value.name for value in onnx.load(path).graph.output] == ["y"]


@pytest.fixture
def mlp(tmp_path):
    graph = """g (float[N, 80] x) => (float[N, 24] y) {
        a = MatMul (x, w1)
        b = Tanh (a)
        y = Gemm (b, w2, b2)
    }"""
    arrays = {"w1": weights(64, 80).T, "w2": weights(24, 64).T, "b2": draw(24)}
    return save_onnx(tmp_path / "mlp.onnx", graph, arrays)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "i4", "group_size": 32},
        {"weights": "u4", "group_size": 16},
        {"weights": "u2", "group_size": 32},
        {"weights": "i8", "group_size": 128},
        {"bits": 7},
    ],
)
@may_miss_budget
def test_few_bits(mlp, tmp_path, options):
    _, kinds, _ = export(quantopt.load(mlp), tmp_path, draw(256, 80), **options)
    assert kinds["MatMulNBits"] == 2


@pytest.mark.parametrize(
    ("layer", "bias"),
    [
        ("y = Gemm (x, w, b)", [0, 1, -1, 1]),
        ("y = Gemm (x, w, b)", 1),
        ("a = MatMul (x, w)  y = Add (b, a)", [0, 1, -1, 1]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"activations": "i8", "symmetric": True}])
def test_dead_channels_keep_their_bias(tmp_path, layer, bias, options):
    """Their products have steps so fine that 32 bits would not hold the bias."""
    graph = f"g (float[N, 8] x) => (float[N, 4] y) {{ {layer} }}"
    arrays = {"w": np.float32(draw(8, 4) * [1, 1e-8, 1e-30, 0]), "b": np.float32(bias)}
    model, x = quantopt.load(save_onnx(tmp_path / "m.onnx", graph, arrays)), draw(64, 8)
    path, _, _ = export(model, tmp_path, x, **options)
    np.testing.assert_allclose(run_optimized(path, x)[0][:, 1:], model.compile()(x)[:, 1:], 1e-4)


def test_uneven_channels_are_scaled(mlp, tmp_path):
    sizes = np.float32(np.where(np.arange(80) % 16 == 0, 200, 1))
    model = onnx.load(mlp)
    scaled = weights(64, 80).T / sizes[:, None]
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(scaled, "w1"))
    onnx.save(model, mlp)
    _, kinds, error = export(quantopt.load(mlp), tmp_path, draw(256, 80) * sizes)
    assert error < 0.03
    assert not kinds.keys() & {"MatMul", "Gemm", "FusedGemm"}


def test_a_pytorch_module_keeps_its_names_and_sizes(tmp_path):
    torch = pytest.importorskip("torch", reason="needs quantopt[torch]")

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(50, 32)
            self.block = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
            self.gate = torch.nn.Linear(1, 32)

        def forward(self, tokens, weights):
            return {"states": self.block(self.table(tokens) + self.gate(weights))}

    torch.manual_seed(0)
    inputs = {"weights": torch.randn(40, 9, 1), "tokens": torch.randint(50, (40, 9))}
    free = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    model = quantopt.from_torch(Encoder(), inputs, dynamic_shapes=dict.fromkeys(inputs, free))
    quantized = model.quantize(inputs, deploy="onnx")
    quantized.export(path := tmp_path / "q.onnx")
    graph = onnx.load(path).graph
    assert [value.name for value in (*graph.input, *graph.output)] == [
        "tokens",
        "weights",
        "states",
    ]
    assert "block.linear1" in {node.name for node in graph.node}
    assert __file__.encode() not in path.read_bytes()
    others = inputs["tokens"][:3, :5].numpy(), inputs["weights"][:3, :5].numpy()
    assert 1e-4 < relative_error(run_optimized(path, *others)[0], model.compile()(*others)) < 0.03
    assert quantized.report(model, inputs).sqnr == pytest.approx(quantized.sqnr, abs=2)


def get_sqnr(actual, exact):
    return 10 * np.log10(exact.var() / max(np.mean((actual - exact) ** 2), 1e-20))


def test_a_small_constant_is_not_taken_for_zero(tmp_path):
    graph = """g (float[N, 64] x) => (float[N, 32] y) {
        a = MatMul (x, w)
        b = ReduceL2 <axes = [1]> (a)
        c = Add (b, epsilon)
        y = Div (a, c)
    }"""
    arrays = {"w": weights(64, 32), "epsilon": np.float32(1e-12)}
    model = quantopt.load(save_onnx(tmp_path / "m.onnx", graph, arrays))
    path, _, _ = export(model, tmp_path, draw(64, 64), weights="i8", group_size=32)
    assert not run_optimized(path, np.zeros((1, 64), np.float32))[0].any()


@pytest.mark.parametrize(
    ("settings", "is_fused"),
    [("", True), (", pads = [1, 1, 0, 0]", False), (", dilations = [1, 1]", True)],
)
def test_a_pool_that_overhangs_its_image(tmp_path, settings, is_fused):
    window = "kernel_shape = [2, 2], strides = [3, 3], ceil_mode = 1, count_include_pad = 1"
    size = 13 if is_fused else 12
    graph = f"""g (float[N, 4, {size}, {size}] x) => (float[N, 4, 5, 5] y) {{
        a = Conv (x, w, bias)
        b = AveragePool <{window}{settings}> (a)
        y = Conv (b, w)
    }}"""
    arrays = {"w": weights(4, 4, 1, 1), "bias": draw(4)}
    model = quantopt.load(save_onnx(tmp_path / "m.onnx", graph, arrays, opset=19))
    _, kinds, error = export(model, tmp_path, draw(16, 4, size, size), repair=False)
    assert error < 0.05
    assert kinds["QLinearAveragePool"] == is_fused


@pytest.mark.parametrize(("options", "least"), [({"min_sqnr": 30}, 30), ({}, 15)])
def test_tensors_follow_their_layers_into_float(tmp_path, options, least):
    graph = """g (float[N, 16, 64] x) => (float[N, 40, 64] y) {
        a = Conv (x, w1)
        b = Abs (a)
        y = Conv (b, w2)
    }"""
    gains = np.geomspace(1, 1e-3, 32, dtype=np.float32)[:, None]
    arrays = {"w1": draw(32, 16, 1) * gains[:, None], "w2": draw(40, 32, 1) / gains}
    source, x = save_onnx(tmp_path / "m.onnx", graph, arrays), draw(4, 16, 64)
    quantized = quantopt.load(source).quantize(draw(32, 16, 64), deploy="onnx", **options)
    quantized.export(path := tmp_path / "q.onnx")
    assert get_sqnr(run_optimized(path, x)[0], run_onnx(source, x)[0]) > least


def test_a_layer_with_a_float_input_keeps_its_weights_in_int8(tmp_path):
    graph = "g (float[N, 32, 16] x) => (float[N, 64, 14] y) { y = Conv (x, w) }"
    source = save_onnx(tmp_path / "m.onnx", graph, {"w": weights(64, 32, 3)})
    x = draw(32, 32, 16) * np.abs(draw(32, 32, 16, seed=1)) ** 3
    path, kinds, error = export(quantopt.load(source), tmp_path, x, min_sqnr=38)
    assert kinds.keys() == {"Conv"}
    assert error < 10 ** (-38 / 20)
    assert path.stat().st_size < source.stat().st_size / 3


def test_a_last_concat_keeps_small_values_beside_large_ones(tmp_path):
    graph = """g (float[N, 8, 16, 16] x) => (float[N, 7, 16, 16] y) {
        boxes = Conv (x, w1, offsets)
        scores = Conv (x, w2)
        y = Concat <axis = 1> (boxes, scores)
    }"""
    arrays = {"w1": 30 * draw(4, 8, 1, 1), "offsets": np.float32([320] * 4), "w2": draw(3, 8, 1, 1)}
    source, x = save_onnx(tmp_path / "m.onnx", graph, arrays), draw(16, 8, 16, 16)
    path, kinds, _ = export(quantopt.load(source), tmp_path, x)
    assert kinds["QLinearConv"] == 2
    assert get_sqnr(run_optimized(path, x)[0][:, 4:], run_onnx(source, x)[0][:, 4:]) > 25


def test_a_given_budget_is_met_or_is_an_error(mlp, tmp_path):
    np.save(data := tmp_path / "x.npy", draw(64, 80))
    model, options = quantopt.load(mlp), {"weights": "i4", "group_size": 16, "min_sqnr": 40}
    model.save(module := tmp_path / "m.mlir")
    flags = "weights=i4 group-size=16 min-sqnr=40"
    arguments = [f"--{flag}" for flag in flags.split()]
    for command in (
        ["quantopt", "quantize", mlp, "--data", data, *arguments, "-o", tmp_path / "q.onnx"],
        [
            "quant-opt",
            module,
            f"--quantopt-quantize=data={data} {flags}",
            "-o",
            tmp_path / "q.mlir",
        ],
    ):
        process = subprocess.run(command, capture_output=True, text=True)
        assert process.returncode
        assert "misses min-sqnr=40" in process.stderr
        assert not command[-1].exists()
    with pytest.raises(quantopt.Error, match="needs samples"):
        model.quantize(scheme="dynamic", **options)
    with pytest.warns(UserWarning, match="misses min-sqnr=40"):
        model.quantize(data, best_effort=True, **options)


def get_size_ratio(source, path):
    return path.stat().st_size / source.stat().st_size


@pytest.mark.parametrize("kind", ["dead", "off"])
def test_a_column_that_says_nothing_keeps_no_layer_in_float(tmp_path, kind):
    graph = f"""g (float[N, 128] x) => (float[N, 24] y) {{
        sums = Gemm (x, w, bias)
        y = {"Sigmoid" if kind == "off" else "Identity"} (sums)
    }}"""
    w, bias = weights(24, 128).T.copy(), np.zeros(24, np.float32)
    w[:, 4] *= 1e-30 if kind == "dead" else 20
    bias[4] = 0 if kind == "dead" else -80
    source = save_onnx(tmp_path / "m.onnx", graph, {"w": w, "bias": bias})
    quantized = quantopt.load(source).quantize(draw(256, 128), deploy="onnx")
    quantized.export(path := tmp_path / "q.onnx")
    assert quantized.sqnr > 30
    assert count_layers(quantopt.load(path)) == 1


def test_a_shared_matrix_is_stored_once(tmp_path):
    graph = """g (float[N, 256] x) => (float[N, 256] y) {
        a = MatMul (x, w)
        b = Tanh (a)
        c = MatMul (b, w)
        d = Tanh (c)
        e = Gemm (d, w)
        f = Tanh (e)
        y = Gemm <transB = 1> (f, transposed)
    }"""
    w = weights(256, 256)
    source = save_onnx(tmp_path / "m.onnx", graph, {"w": w, "transposed": w.T.copy()})
    path, kinds, _ = export(quantopt.load(source), tmp_path, draw(64, 256), repair=False)
    assert path.stat().st_size < 0.35 * w.nbytes
    assert not kinds.keys() & {"MatMul", "Gemm", "Transpose"}
    assert count_layers(quantopt.load(path)) == 4


@pytest.mark.parametrize("second", ["gamma", "other"])
def test_batch_norms_do_not_copy_a_shared_kernel(tmp_path, second):
    graph = f"""g (float[N, 48, 6, 6] x) => (float[N, 48, 2, 2] y) {{
        a = Conv (x, w)
        b = BatchNormalization (a, gamma, gamma, gamma, gamma)
        c = Relu (b)
        d = Conv (c, w)
        y = BatchNormalization (d, {second}, gamma, gamma, gamma)
    }}"""
    arrays = {"w": weights(48, 48, 3, 3), "gamma": np.abs(draw(48)) + 1, "other": draw(48)}
    source = save_onnx(tmp_path / "m.onnx", graph, arrays)
    path, kinds, _ = export(quantopt.load(source), tmp_path, draw(16, 48, 6, 6), repair=False)
    assert get_size_ratio(source, path) < 0.35
    assert kinds["QLinearConv"] == 2
    assert ("BatchNormalization" in kinds) == (second == "other")


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({}, 0.6),
        ({"overrides": {"head": "float"}}, 1),
        ({"overrides": {"head": "float"}, "tables": False}, 1),
    ],
)
def test_a_table_that_is_also_the_last_layer(tmp_path, options, most):
    graph = """g (int64[N] ids) => (float[N, 1024] y) {
        rows = Gather (table, ids)
        mixed = MatMul (rows, w)
        hidden = Tanh (mixed)
        columns = Transpose (table)
        [head] y = MatMul (hidden, columns)
    }"""
    source = save_onnx(tmp_path / "m.onnx", graph, {"table": draw(1024, 64), "w": weights(64, 64)})
    ids = np.arange(0, 1024, 4)
    quantopt.load(source).quantize(ids, deploy="onnx", **options).export(tmp_path / "q.onnx")
    assert get_size_ratio(source, tmp_path / "q.onnx") < most


def test_a_source_in_f16_keeps_its_ports(tmp_path):
    graph = """g (float16[N, 64] x) => (float16[N, 32] y) {
        a = Cast <to = 1> (x)
        b = Tanh (a)
        c = Cast <to = 10> (b)
        y = MatMul (c, w)
    }"""
    source = save_onnx(tmp_path / "m.onnx", graph, {"w": np.float16(draw(64, 32))})
    path, _, error = export(quantopt.load(source), tmp_path, x := np.float16(draw(64, 64)))
    assert error < 0.02
    assert run_optimized(path, x)[0].dtype == np.float16


def test_a_file_that_onnx_runtime_has_optimized(cnn, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(fused := tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(cnn, options)
    assert "FusedConv" in {node.op_type for node in onnx.load(fused).graph.node}
    assert export(quantopt.load(fused), tmp_path, IMAGES, min_sqnr=0)[1]["QLinearConv"] == 3


def test_signed_symmetric_codes(cnn, tmp_path):
    options = {"activations": "i8", "symmetric": True, "min_sqnr": 0}
    graph = onnx.load(export(quantopt.load(cnn), tmp_path, IMAGES, **options)[0]).graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [arrays[node.input[2]] for node in graph.node if "Linear" in node.op_type]
    assert {(zero.dtype.name, zero.any()) for zero in zeros} == {("int8", False)}


OTHER_OPERATORS = {
    "LSTM <hidden_size = 32> (x, w, r)": {"w": (1, 128, 32), "r": (1, 128, 32)},
    'Einsum <equation = "abd,dhk->abhk"> (x, w)': {"w": (32, 8, 32)},
    "ConvTranspose <strides = [2]> (x, w)": {"w": (32, 64, 4)},
    "MatMul (w, x)": {"w": (256, 32)},
    "Gather (w, largest)": {"w": (32, 256)},
    """If (is_low) <then_branch = t () => (a) { a = MatMul (x, w) },
                   else_branch = e () => (b) { b = MatMul (x, r) }>""": {
        "w": (32, 128),
        "r": (32, 128),
    },
}


@pytest.mark.parametrize("node", OTHER_OPERATORS, ids=lambda node: node.split()[0])
def test_the_weights_of_other_operators_are_stored_in_int8(tmp_path, node):
    graph = f"""g (float[2, 32, 32] x) => (y) {{
        largest = ArgMax (x)
        mean = ReduceMean <keepdims = 0> (x)
        sine = Sin (mean)
        is_low = Less (sine, mean)
        [own] y = {node}
    }}"""
    arrays = {
        name: draw(*shape, seed=number) / 6
        for number, (name, shape) in enumerate(OTHER_OPERATORS[node].items(), 1)
    }
    source, x = save_onnx(tmp_path / "m.onnx", graph, arrays), draw(2, 32, 32)
    quantized = quantopt.load(source).quantize([x, -x], deploy="onnx")
    quantized.export(path := tmp_path / "q.onnx")
    assert path.stat().st_size < source.stat().st_size / 2.8
    assert 30 < quantized.sqnr < get_sqnr(run_optimized(path, x)[0], run_onnx(source, x)[0]) < 60
    if node.startswith("LSTM"):
        quantopt.load(source).quantize([x, -x], deploy="onnx", min_sqnr=70).export(path)
        assert path.stat().st_size >= source.stat().st_size - 1000


def damage(monkeypatch, change):
    """Has `change` alter each graph that is written, as a fault in the writer would."""
    save = onnx.save

    def save_changed(model, *arguments):
        change(model.graph)
        save(model, *arguments)

    monkeypatch.setattr(onnx, "save", save_changed)


def reverse(name):
    def change(graph):
        [tensor] = [tensor for tensor in graph.initializer if tensor.name == name]
        values = onnx.numpy_helper.to_array(tensor)[::-1]
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, name))

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (reverse("w3.codes"), "instead of .* the first layer to differ is Conv 'point'"),
        (reverse("head.bias.codes"), "the first layer to differ is Gemm 'head'"),
        (lambda graph: setattr(graph.node[0], "op_type", "Other"), "ONNX Runtime cannot load"),
    ],
)
def test_a_wrong_file_never_takes_its_name(cnn, tmp_path, monkeypatch, change, message):
    quantized = quantopt.load(cnn).quantize(IMAGES, deploy="onnx")
    damage(monkeypatch, change)
    with pytest.raises(quantopt.Error, match=message):
        quantized.export(path := tmp_path / "q.onnx")
    assert list(tmp_path.iterdir()) == [cnn]
    quantized.export(path, check=False)
    assert path.exists()


def test_the_noise_of_float_functions_fails_no_check(tmp_path):
    graph = """g (float[N, 8] x) => (float[N, 4] y) {
        a = Gemm (x, w, bias)
        y = Sigmoid (a)
    }"""
    arrays = {"w": weights(8, 4), "bias": np.float32([0, 0, -16, -30])}
    source, x = save_onnx(tmp_path / "m.onnx", graph, arrays), draw(32, 8)
    quantopt.load(source).quantize(x, deploy="onnx", min_sqnr=90).export(tmp_path / "q.onnx")
    np.testing.assert_allclose(run_onnx(tmp_path / "q.onnx", x), run_onnx(source, x), atol=1e-6)


def test_without_samples_the_check_takes_seeded_inputs(mlp, tmp_path, monkeypatch):
    quantized = quantopt.load(mlp).quantize(deploy="onnx", scheme="dynamic", bits=5)
    quantized.export(tmp_path / "q.onnx")
    damage(monkeypatch, reverse("w2.codes"))
    with pytest.raises(quantopt.Error, match="the first layer to differ is Gemm"):
        quantized.export(tmp_path / "q.onnx")


def test_wider_options_are_tried_until_the_budget_is_met(mlp, monkeypatch):
    wider = [{"weights": "i4"}, {"weights": "i8"}, {"weights": "refused"}]
    monkeypatch.setattr("quantopt.exporters.onnx.OnnxExporter.list_wider", lambda _: wider)
    options = {"deploy": "onnx", "weights": "u2", "group_size": 16}
    for budget, most in ((12, 25), (30, 50)):
        quantized = quantopt.load(mlp).quantize(iter([draw(64, 80)]), min_sqnr=budget, **options)
        assert budget <= quantized.sqnr < most
        quantized.export(mlp.with_name("q.onnx"))


def test_the_command_goes_by_the_name(cnn, tmp_path):
    np.save(data := tmp_path / "x.npy", IMAGES)
    subprocess.run(
        ["quantopt", "quantize", cnn, "--data", data, "-o", tmp_path / "q.onnx"], check=True
    )
    assert relative_error(run_onnx(tmp_path / "q.onnx", IMAGES)[0], run_onnx(cnn, IMAGES)[0]) < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "fp8"}, "cannot express scheme=fp8"),
        ({"scheme": "dynamic"}, "no scale for each token"),
        ({"activations": "i16"}, "give activations=u8 or activations=i8"),
        ({"weights": "i4"}, "takes weights of i8 or u8"),
        ({"weights": "nf4"}, "cannot store such groups"),
        ({"weights": "i3", "group_size": 32}, "cannot store such groups"),
        ({"bits": 4, "group_size": 48}, "cannot store such groups"),
        ({"overrides": {"head": "i16"}}, "cannot express the override"),
        ({"overrides": {"head": ["i16", "minmax"]}}, "cannot express the override"),
        ({"overrides": "head:dynamic:l2"}, "cannot express the override"),
        ({"layers": ["tail"]}, "cannot quantize 'tail'"),
        ({"deploy": "tflite"}, "needs a model from a float .tflite"),
        ({"deploy": "coreml"}, "unknown deploy"),
    ],
)
def test_what_cannot_be_written_is_refused_before_any_sample(cnn, options, message):
    def samples():
        pytest.fail("it has started")
        yield

    with pytest.raises(quantopt.Error, match=message):
        quantopt.load(cnn).quantize(samples(), **{"deploy": "onnx", **options})


def test_other_mistakes(cnn, tmp_path):
    model = quantopt.load(cnn)
    with pytest.raises(quantopt.Error, match="quantize it with deploy=onnx"):
        model.quantize(IMAGES).export(tmp_path / "q.onnx")
    quantized = model.quantize(IMAGES, deploy="onnx")
    with pytest.raises(quantopt.Error, match="cannot write to"):
        quantized.export(tmp_path / "missing" / "q.onnx")
    quantized.export(tmp_path / "q.onnx")
    with pytest.raises(quantopt.Error, match="not quantized yet"):
        quantopt.load(tmp_path / "q.onnx").quantize(IMAGES, deploy="onnx")
    changed = onnx.load(cnn)
    changed.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(-weights(16, 3, 3, 3), "w1"))
    onnx.save(changed, cnn)
    with pytest.raises(quantopt.Error, match="import it again"):
        model.quantize(IMAGES, deploy="onnx")
