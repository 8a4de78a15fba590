"""The lowering to TOSA, against Arm's reference model and Vela."""

import re
from pathlib import Path

import numpy as np
import pytest
import test_tflite
from differential import SEED, assert_floors
from paths import ROOT
from support import build_model, may_miss_budget, relative_error
from test_docs import read_blocks
from tosa_graphs import Graph
from tosa_tools import (
    Flatbuffer,
    assert_same_bits,
    from_port,
    needs_reference_model,
    run,
    to_port,
)

import quantopt
from quantopt.importers import graph as g

torch = pytest.importorskip("torch", reason="needs quantopt[torch]")
nn = torch.nn
pytestmark = [
    needs_reference_model,
    pytest.mark.filterwarnings("ignore:nothing has been quantized"),
]

BATCH = 16


def draw(count, shape, seed=0):
    return list(np.random.default_rng(seed).standard_normal((count, *shape), np.float32))


def quantize(model, samples, **options):
    return model.quantize(samples, **{"deploy": "tosa", "integer_only": True} | options)


def measure_error(quantized, model, samples):
    function, exact = quantized.compile(threads=1), model.compile(threads=1)
    results = [function(to_port(x, function.inputs[0])) for x in samples]
    return relative_error(
        from_port(np.stack(results), function.results[0]), np.stack([exact(x) for x in samples])
    )


def list_operators(tosa):
    return set(re.findall(r"= tosa\.(\w+)", str(tosa)))


def try_graph(number, folder):
    graph = Graph(np.random.default_rng([SEED, number]))
    model, samples = build_model(graph.write, graph.shape), draw(4, graph.shape, number)
    activations = ("i8", "i16", "i8", "u8")[number % 4]
    quantized = quantize(model, samples, activations=activations, repair=False)
    # The second sample saturates the codes.
    assert_same_bits(quantized, [[samples[0]], [30 * samples[1]]], folder)
    yield "same_bits"
    if measure_error(quantized, model, samples) < (0.02 if activations == "i16" else 0.1):
        yield "accurate"


def try_graphs(numbers, folder):
    assert_floors(lambda number: try_graph(number, folder), numbers, same_bits=1, accurate=0.85)


@may_miss_budget
def test_random_graphs(tmp_path):
    try_graphs(range(BATCH), tmp_path)


@pytest.mark.large
@may_miss_budget
@pytest.mark.parametrize("first", range(BATCH, 1000, 5 * BATCH))
def test_many_random_graphs(first, tmp_path):
    try_graphs(range(first, first + 5 * BATCH), tmp_path)


#: These give or take 64-bit integers, or floats.
NOT_IN_INTEGERS = {"ARG_MAX", "DEQUANTIZE", "LOG_SOFTMAX"}


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [
        # The types take turns, and a long run has them all.
        pytest.param(*case.values, id=case.id, marks=[pytest.mark.large] * (number % 4 > 0))
        for number, case in enumerate(c for c in test_tflite.CASES if c.values[1] != "float32")
        if case.values[0].op not in NOT_IN_INTEGERS
    ],
)
def test_an_operator_of_tflite(recipe, dtype, tmp_path):
    content, operands, _ = test_tflite.build(recipe, dtype)
    model = test_tflite.load(content, tmp_path).quantize(integer_only=True)
    assert_same_bits(model, [test_tflite.get_inputs(operands)], tmp_path)


class SmallCnn(nn.Module):
    """Has each kind of operator that ResNets and MobileNets have."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.block = nn.Sequential(
            nn.Conv2d(8, 24, 1),
            nn.ReLU6(),
            nn.Conv2d(24, 24, 3, 1, 1, groups=24),
            nn.Hardswish(),
            nn.Conv2d(24, 8, 1),
        )
        self.head = nn.Sequential(
            nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10), nn.Softmax(1)
        )
        # The classes then differ by more than a step of their probabilities.
        nn.init.normal_(self.head[3].weight, std=2)

    def forward(self, image):
        x = self.stem(image)
        return self.head(x + self.block(x))


@pytest.fixture(scope="module")
def cnn():
    torch.manual_seed(0)
    samples = [x + 2 * x[..., :1, :1] for x in draw(16, (1, 3, 32, 32))]
    return quantopt.from_torch(SmallCnn(), (torch.from_numpy(samples[0]),)), samples


@pytest.mark.parametrize("activations", ["i8", "i16"])
def test_a_cnn_runs_on_an_npu(cnn, activations, tmp_path):
    model, samples = cnn
    quantized = quantize(model, samples, activations=activations)
    assert measure_error(quantized, model, samples) < (0.05 if activations == "i8" else 0.02)
    flatbuffer = assert_same_bits(quantized, [[x] for x in samples[:3]], tmp_path)
    assert flatbuffer.count_cpu_operators("ethos-u85-256") == 0
    if activations == "i8":
        assert flatbuffer.count_cpu_operators("ethos-u55-128") == 0
        tosa = quantized.transform("quantopt-lower-to-tosa")
        named = {"conv2d", "depthwise_conv2d", "max_pool2d", "avg_pool2d", "rescale", "table"}
        assert named <= list_operators(tosa)
        assert "profiles = [pro_int], extensions = [doubleround]" in str(tosa)
        # Only the input changes its layout.
        assert str(tosa).count("tosa.transpose") == 1


class Block(nn.Module):
    def __init__(self, is_causal):
        super().__init__()
        self.is_causal = is_causal
        self.first, self.second = nn.LayerNorm(32), nn.RMSNorm(32, eps=1e-6)
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 32)
        self.mlp = nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 32))
        for parameter in (*self.first.parameters(), *self.second.parameters()):
            nn.init.uniform_(parameter, 0.5, 1.5)

    def forward(self, x):
        heads = self.qkv(self.first(x)).unflatten(2, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        y = nn.functional.scaled_dot_product_attention(*heads, is_causal=self.is_causal)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second(x))


@may_miss_budget
@pytest.mark.parametrize(
    ("activations", "is_causal"),
    [
        ("i8", False),
        ("i16", True),
        pytest.param("i8", True, marks=pytest.mark.large),
        pytest.param("i16", False, marks=pytest.mark.large),
    ],
)
def test_a_transformer_block(activations, is_causal, tmp_path):
    torch.manual_seed(0)
    samples = draw(16, (1, 12, 32))
    model = quantopt.from_torch(Block(is_causal), (torch.from_numpy(samples[0]),))
    quantized = quantize(model, samples, activations=activations)
    assert measure_error(quantized, model, samples) < (0.03 if activations == "i8" else 0.004)
    assert_same_bits(quantized, [[samples[0]], [0 * samples[0]], [30 * samples[1]]], tmp_path)
    # The weights take 12 kB. One table of all 16-bit codes would take 131.
    quantized.save(tmp_path / "q.mlirbc")
    assert (tmp_path / "q.mlirbc").stat().st_size < 50_000


@pytest.mark.parametrize("width", [7, 768])
@pytest.mark.parametrize(
    ("layer", "steps"),
    [
        (lambda width: nn.LayerNorm(width, eps=1e-12), 16),
        (lambda width: nn.RMSNorm(width), 16),
        (lambda width: nn.Softmax(1), 1),
        (lambda width: nn.GELU(), 1.5),
    ],
)
def test_16_bit_functions_are_within_a_few_steps(layer, steps, width):
    """The rows' magnitudes differ by a factor of 30."""
    module = layer(width)
    x = draw(1, (8, width))[0] * np.float32(np.geomspace(0.1, 3, 8))[:, None]
    # A table is least accurate where its result saturates. This peak leaves no such place.
    x[-1, 0] = 15
    model = quantopt.from_torch(module, (torch.from_numpy(x),))
    function = quantize(model, [x], activations="i16", method="minmax").compile()
    (source,), (result,) = function.inputs, function.results
    codes = to_port(x, source)
    exact = module.double()(torch.from_numpy(from_port(codes, source))).detach().numpy()
    assert np.abs(from_port(function(codes), result) - exact).max() <= steps * result.scale


def test_a_table_with_a_jump_stays_whole(tmp_path):
    model = build_model(lambda x: g.each(g.rounding("floor"), x), (1, 512))
    x = np.float32(np.linspace(-3.5, 3.5, 512))[None]
    quantized = quantize(model, [x], activations="i16", method="minmax", repair=False, min_sqnr=0)
    function = quantized.compile()
    codes = to_port(x, function.inputs[0])
    actual = from_port(function(codes), function.results[0])
    np.testing.assert_allclose(actual, np.floor(from_port(codes, function.inputs[0])), atol=1e-3)
    assert_same_bits(quantized, [[x]], tmp_path)


def test_a_dead_channel_keeps_its_bias_and_32_bit_sums(tmp_path):
    weights = draw(1, (4, 16))[0] * np.float32([[1], [1e-7], [1e-12], [1e-25]])
    bias = np.float32([0.5, 3, -2, 1])
    model = build_model(lambda x: g.linear(x, g.constant(weights), g.constant(bias)), (4, 16))
    samples = draw(8, (4, 16))
    quantized = quantize(model, samples)
    assert measure_error(quantized, model, samples) < 0.03
    assert "i48" not in str(quantized.transform("quantopt-lower-to-tosa"))
    assert_same_bits(quantized, [samples[:1]], tmp_path)


def write_log_softmax(x):
    weights = g.constant(draw(1, (8, 16))[0] / 4)
    return g.log_softmax(g.linear(x, weights), 1)


def test_an_op_without_an_integer_form_stays_in_float(tmp_path):
    model, samples = build_model(write_log_softmax, (4, 16)), draw(8, (4, 16))
    quantized = quantize(model, samples, integer_only=False)
    tosa = quantized.transform("quantopt-lower-to-tosa")
    assert {"conv2d", "rescale", "cast", "log"} <= list_operators(tosa)
    assert "profiles = [pro_int, pro_fp]" in str(tosa)
    expected = quantized.compile()(samples[0])
    (actual,) = Flatbuffer(tosa, tmp_path)(samples[:1], [expected])
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    with pytest.raises(quantopt.Error, match=r"integer-only: 'math\.\w+' .*needs floating point"):
        quantized.transform("quantopt-lower-to-tosa{integer-only}")


@pytest.mark.parametrize("options", [{"repair": False}, {"scheme": "tflite", "activations": "i16"}])
def test_a_module_that_was_planned_for_another_target(cnn, options, tmp_path):
    model, samples = cnn
    quantized = model.quantize(samples, **options)
    expected = quantized.compile()(samples[0])
    flatbuffer = Flatbuffer(quantized.transform("quantopt-lower-to-tosa"), tmp_path)
    assert relative_error(*flatbuffer(samples[:1], [expected]), expected) < 1e-3


def test_ranges_that_follow_the_input_are_refused(cnn):
    model, samples = cnn
    with pytest.raises(quantopt.Error, match=r"scales are fixed.*quantize with deploy=tosa"):
        model.quantize(samples).transform("quantopt-lower-to-tosa")


def test_the_manual(cnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = dict(zip(("model", "samples"), cnn, strict=True))
    exec(*read_blocks("docs/tosa.md", "python"), names)
    assert "conv2d" in list_operators(Path("q.tosa.mlir").read_text())


def test_export_and_the_command_write_tosa(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = ROOT / "examples/fashion_mnist/model.mlir"
    images = np.random.default_rng(0).random((16, 1, 28, 28), np.float32)
    np.save("x.npy", images)
    quantized = quantize(quantopt.load(source), "x.npy")
    quantized.export("q.tosa.mlir")
    run("quantopt", "quantize", source, "--data=x.npy", "--integer-only", "-o", "c.tosa.mlir")
    text = Path("q.tosa.mlir").read_text()
    assert text == Path("c.tosa.mlir").read_text()
    # The dynamic batch has become 1, and the ports say what their codes mean.
    port = quantized.compile().inputs[0]
    scale, zero_point = re.search(
        r"tensor<1x1x28x28xi8> \{port.scale = (\S+) : f64, port.zero_point = (\S+) ", text
    ).groups()
    assert (float(scale), int(zero_point)) == (pytest.approx(port.scale), port.zero_point)
    assert_same_bits(quantized, [[images[:3]]], tmp_path)
