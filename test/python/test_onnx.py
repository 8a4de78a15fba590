"""The ONNX front end, on small models, against ONNX Runtime."""

import numpy as np
import pytest
from differential import assert_same
from support import count_layers, relative_error, run_onnx, save_onnx

import quantopt

onnx = pytest.importorskip("onnx", reason="needs quantopt[onnx]")
quantization = pytest.importorskip("onnxruntime.quantization", reason="needs onnxruntime")
rng = np.random.default_rng(0)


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
    return save_onnx(path, graph, weights, **options)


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
    path = save_onnx(tmp_path / "m.onnx", graph, weights)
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
        quantopt.load(save_onnx(tmp_path / "m.onnx", graph, {}))


def test_a_damaged_file_is_named(tmp_path):
    path = save_cnn(tmp_path / "m.onnx")
    for contents in (path.read_bytes()[:-100], b""):
        path.write_bytes(contents)
        with pytest.raises(quantopt.Error, match=r"m\.onnx"):
            quantopt.load(path)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def codes(*shape):
    return rng.integers(256, size=shape, dtype=np.uint8)


STEP, ZERO = np.float32(0.05), np.uint8(120)
RECURRENT = {"lengths": np.int32([5, 2]), "peepholes": floats(1, 9)}
RECURRENT |= {
    f"{kind}{n}": floats(1, 3 * n, size) for kind, size in (("w", 4), ("r", 3)) for n in (3, 4)
}
# Nodes, their input `x`, and their constants. Once, each of these came out wrong or was refused.
FORMS = [
    (
        "DequantizeLinear (x, s, z)",
        codes(3, 2),
        {"s": np.float32([0.1, 0.2]), "z": np.uint8([100, 128])},
    ),
    (
        "QLinearConv (x, s, z, w, scales, zeros, s, z, bias)",
        codes(1, 1, 3, 3),
        {"s": STEP, "z": ZERO, "w": codes(2, 1, 1, 1), "scales": np.float32([0.01, 0.02])}
        | {"zeros": np.uint8([128, 128]), "bias": np.int32([2000, -1000])},
    ),
    *(
        (
            "QLinearMatMul (x, s, z, w, s, z, one, z)",
            codes(*a),
            {"s": STEP, "z": ZERO, "w": codes(*b), "one": np.float32(1)},
        )
        for a, b in [((2, 4, 4), (2, 4, 4)), ((2, 4, 4), (4, 4)), ((2, 2, 4, 4), (2, 1, 4, 3))]
    ),
    ("GRU <hidden_size = 3> (x, w3, r3, , lengths)", floats(5, 2, 4), RECURRENT),
    ("LSTM <hidden_size = 3> (x, w4, r4, , lengths, , , peepholes)", floats(5, 2, 4), RECURRENT),
    ('LSTM <hidden_size = 3, direction = "reverse"> (x, w4, r4)', floats(5, 2, 4), RECURRENT),
    (
        "AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1,"
        " count_include_pad = 1> (x)",
        np.ones((1, 1, 6, 6), np.float32),
        {},
    ),
    ("Cast <to = 2> (x)", np.float32([200, 3.9]), {}),
    ("LpNormalization (x)", np.float32([[0, 0], [3, 4]]), {}),
    (
        'GridSample <mode = "nearest"> (x, grid)',
        floats(1, 1, 4, 4),
        {"grid": 1.5 * floats(1, 5, 5, 2)},
    ),
    ('Pad <mode = "wrap"> (x, pads)', floats(3, 4, 5), {"pads": np.int64([0, 1, 2, 2, 1, 0])}),
    ("QuantizeLinear (x, s)", 9 * floats(7), {"s": STEP}),
    (
        "QuantizeLinear (x, s, z)",
        floats(3, 2),
        {"s": np.float32([1e-4, 1e-3]), "z": np.uint16([9, 40000])},
    ),
]


def save_node(path, node, x, constants):
    """All axes are dynamic."""
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    graph = f"g ({element}[{', '.join('?' * x.ndim)}] x) => (y) {{ y = {node} }}"
    return save_onnx(path, graph, constants, opset=21)


@pytest.mark.parametrize(("node", "x", "constants"), FORMS, ids=[form[0][:12] for form in FORMS])
def test_form(node, x, constants, tmp_path):
    path = save_node(tmp_path / "m.onnx", node, x, constants)
    assert_same(
        quantopt.load(path, check=False).compile()(x), run_onnx(path, x), steps="QL" in node
    )


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Relu <leak = 0.5> (x)", "in Relu 'y', .* attribute 'leak'"),
        ("Relu (x, x)", "in Relu 'y', its input 1"),
        ("Shrink <leak = 0.5> (x)", "in Shrink 'y', its attribute 'leak'"),
        ('Pad <mode = "mirror"> (x, pads)', "in Pad 'y', the mode 'mirror'"),
        ("Reshape (x, x)", "in Reshape 'y', its input 'x' has to be a constant"),
        ("QuantizeLinear <precision = 10> (x, x)", "in QuantizeLinear 'y', .*precision"),
        ("NonZero (x)", "'y' depends on the data"),
        ("Relu (y)", "'y' is not defined"),
    ],
)
def test_nothing_is_ignored(node, cause, tmp_path):
    path = save_node(tmp_path / "m.onnx", node, floats(4), {"pads": np.int64([1, 1])})
    with pytest.raises(quantopt.Error, match=cause):
        quantopt.load(path, check=False)


def test_a_branch_on_a_shape(tmp_path):
    graph = """g (float[N, 3] x) => (y) <int64 zero = {0}, int64 four = {4}> {
        shape = Shape (x)
        rows = Gather (shape, zero)
        is_long = Greater (rows, four)
        y = If (is_long) <
            then_branch = long () => (a) { a = Neg (x) },
            else_branch = short () => (b) { b = Abs (x) }
        >
    }"""
    path = save_onnx(tmp_path / "m.onnx", graph)
    run = quantopt.load(path).compile()
    for x in (floats(4, 3), floats(5, 3)):
        assert_same(run(x), run_onnx(path, x))


def write_pooling_branch(name, step):
    """Like a branch of Silero VAD, it takes only sizes that leave one frame."""
    return f"""{name} () => (float[1, 4] {name}_y) {{
        {name}_a = AveragePool <kernel_shape = [{step}], strides = [{step}]> (x)
        {name}_shape = Shape ({name}_a)
        {name}_frames = Gather ({name}_shape, two)
        {name}_is_single = Equal ({name}_frames, one)
        {name}_b = If ({name}_is_single) <
            then_branch = t () => ({name}_t) {{ {name}_t = Squeeze ({name}_a, last) }},
            else_branch = e () => ({name}_e) {{ {name}_e = Identity ({name}_a) }}
        >
        {name}_y = Gemm ({name}_b, w)
    }}"""


@pytest.mark.filterwarnings("ignore:the import is unchecked until")
def test_each_branch_has_its_own_sizes(tmp_path):
    graph = f"""g (float[1, 16, T] x, bool is_wide) => (y)
    <int64 one = {{1}}, int64 two = {{2}}, int64[1] last = {{2}}> {{
        y = If (is_wide) <
            then_branch = {write_pooling_branch("wide", 8)},
            else_branch = {write_pooling_branch("narrow", 4)}
        >
    }}"""
    path = save_onnx(tmp_path / "m.onnx", graph, {"w": floats(16, 4)})
    model = quantopt.load(path)
    run = model.compile()
    calls = [(floats(1, 16, n), np.array(n >= 8)) for n in (8, 15, 4, 7)]
    for inputs in calls:
        assert_same(run(*inputs), run_onnx(path, *inputs))
    with pytest.raises(quantopt.Error, match="sizes of the inputs do not fit"):
        run(floats(1, 16, 8), np.array(False))
    # The samples take only one of the branches.
    quantized = model.quantize([(floats(1, 16, 8), np.array(True)) for _ in range(64)])
    for inputs in calls:
        assert relative_error(quantized.compile()(*inputs), run(*inputs)) < 0.1


@pytest.mark.parametrize(
    ("size", "risky"),
    [
        ("N", "a = Gather (x, index)"),
        ("N", "q = Div (index, zero)\n a = Gather (x, q)"),
        ("N", "p = Reshape (x, five)\n s = ReduceSum (p)\n a = Add (s, first)"),
        ("3", "p = Add (x, ones)\n s = ReduceSum (p)\n a = Add (s, first)"),
    ],
)
def test_a_branch_that_is_not_taken_refuses_nothing(size, risky, tmp_path):
    graph = f"""g (float[{size}] x, int64[1] index, int64[1] zero, bool is_risky) => (y, z)
    <int64[1] start = {{0}}, int64[1] five = {{5}}, float[5] ones = {{1, 1, 1, 1, 1}}> {{
        first = Gather (x, start)
        y, z = If (is_risky) <
            then_branch = t () => (a, c) {{ {risky} \n c = Abs (x) }},
            else_branch = e () => (b, d) {{ b = Neg (first) \n d = Neg (x) }}
        >
    }}"""
    run = quantopt.load(save_onnx(tmp_path / "m.onnx", graph), check=False).compile()
    x, indices = floats(3), (np.array([70]), np.array([0]))
    assert_same(run(x, *indices, np.array(False)), [-x[:1], -x])
    with pytest.raises(quantopt.Error):
        run(x, *indices, np.array(True))


def test_a_loop_that_has_stopped_reads_no_more(tmp_path):
    graph = """g (float[4] x) => (y)
    <int64 many = {40}, int64 three = {3}, bool yes = {1}, float zero = {0}> {
        y = Loop (many, yes, zero) <body = b (int64 step, bool go, float sum) => (on, next) {
            on = Less (step, three)
            element = Gather (x, step)
            next = Add (sum, element)
        }>
    }"""
    path, x = save_onnx(tmp_path / "m.onnx", graph), floats(4)
    assert_same(quantopt.load(path).compile()(x), run_onnx(path, x))


@pytest.mark.parametrize("goes_on", ["Identity (go)", "Less (step, three)"])
def test_a_loop_over_a_dynamic_axis(goes_on, tmp_path):
    graph = f"""g (float[N, 3] x) => (y)
    <int64 zero = {{0}}, int64 three = {{3}}, bool yes = {{1}}> {{
        shape = Shape (x)
        rows = Gather (shape, zero)
        first = Gather (x, zero)
        y = Loop (rows, yes, first) <body = b (int64 step, bool go, float[3] sum) => (on, next) {{
            on = {goes_on}
            row = Gather (x, step)
            next = Add (sum, row)
        }}>
    }}"""
    path = save_onnx(tmp_path / "m.onnx", graph)
    run = quantopt.load(path).compile()
    for x in (floats(2, 3), floats(30, 3)):
        assert_same(run(x), run_onnx(path, x))


@pytest.mark.parametrize("rows", [70, "N"])
def test_a_long_scan_stacks_its_outputs(rows, tmp_path):
    graph = f"""g (float[{rows}, 90] x) => (y) {{
        y = Scan (x) <num_scan_inputs = 1, body = b (float[90] row) => (shares) {{
            shares = Softmax (row)
        }}>
    }}"""
    path, x = save_onnx(tmp_path / "m.onnx", graph), floats(70, 90)
    assert_same(quantopt.load(path).compile()(x), run_onnx(path, x))


def test_errors_at_run_time_name_the_input_and_the_node(tmp_path):
    graph = """g (int64[N, L] input_ids) => (y) <int64[1] zero = {0}> {
        length = Shape <start = 1> (input_ids)
        [words] a = Gather (table, input_ids)
        b = Slice (positions, zero, length, zero)
        [sum] y = Add (a, b)
    }"""
    weights = {"table": floats(30, 4), "positions": floats(512, 4)}
    run = quantopt.load(save_onnx(tmp_path / "m.onnx", graph, weights)).compile()
    assert run(np.zeros((2, 512), np.int64)).shape == (2, 512, 4)
    with pytest.raises(quantopt.Error, match=r"'sum' takes at most 512 .* 'input_ids'.*\[1, 600\]"):
        run(np.zeros((1, 600), np.int64))
    with pytest.raises(quantopt.Error, match="out of range, at 'words'"):
        run(np.full((1, 5), 30))
