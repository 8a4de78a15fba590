"""The reported figure holds for louder and quieter inputs, other lengths and long streams."""

import os
import warnings

import numpy as np
import pytest
from small_nets import compare
from support import relative_error, run_onnx, save_onnx

import quantopt

torch = pytest.importorskip("torch", reason="needs quantopt[torch]")
nn = torch.nn

FREE = torch.export.Dim.DYNAMIC
ACTIVATIONS = [nn.ReLU, nn.GELU, nn.Hardswish, nn.SiLU, nn.LeakyReLU]


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_length(rng):
    return int(2 ** rng.uniform(0, 12))


def draw_gain(rng):
    return 10 ** rng.uniform(-1, 1)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Attention(nn.Module):
    def __init__(self, width, heads, is_causal):
        super().__init__()
        self.heads, self.is_causal = heads, is_causal
        self.inward, self.outward = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        parts = self.inward(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts, is_causal=self.is_causal)
        return self.outward(mixed.transpose(1, 2).flatten(2))


class Filter(nn.Module):
    def __init__(self, width, decay, activation):
        super().__init__()
        self.feedback, self.inward = nn.Linear(width, width, bias=False), nn.Linear(8, width)
        self.outward, self.activation = nn.Linear(width, 4), activation
        self.feedback.weight.data = decay * torch.linalg.qr(torch.randn(width, width))[0]
        self.register_buffer("state", torch.zeros(1, width))

    def forward(self, x):
        self.state.copy_(self.feedback(self.state) + self.inward(x))
        return self.outward(self.activation(self.state))


def draw_sequences(rng, module, shape):
    """`shape` has None for the length. The new data has 2,000 positions at least."""

    def draw(length, count):
        return list(torch.randn(count, *(size or length for size in shape)))

    free = ({shape.index(None): FREE},)
    model = quantopt.from_torch(module.eval(), (*draw(9, 1),), dynamic_shapes=free, check=False)
    length, gain = draw_length(rng), draw_gain(rng)
    unseen = [gain * x for x in draw(length, -(-2000 // length))]
    return model, draw(pick(rng, [16, 128]), pick(rng, [16, 64])), unseen


def draw_convolutions(rng):
    width = pick(rng, [16, 48])

    def convolve(inputs, outputs, groups=1):
        layer = nn.Conv1d(inputs, outputs, pick(rng, [1, 3, 5]), padding="same", groups=groups)
        nn.init.kaiming_normal_(layer.weight)
        layer.bias.data = 0.03 * torch.randn(outputs)
        return layer

    layers = [convolve(4, width)]
    for _ in range(rng.integers(1, 4)):
        block = pick(rng, ACTIVATIONS)(), convolve(width, width, pick(rng, [1, 1, 2, width]))
        layers.append(pick(rng, [Residual, nn.Sequential])(*block))
    return draw_sequences(rng, nn.Sequential(*layers, convolve(width, 6)), (1, 4, None))


def draw_attention(rng):
    width, layers = pick(rng, [32, 64]), []
    for _ in range(rng.integers(1, 3)):
        attention = Attention(width, pick(rng, [1, 4]), rng.random() < 0.5)
        attention.inward.weight.data *= rng.uniform(1, 3)
        hidden = nn.Linear(width, 96), pick(rng, ACTIVATIONS)(), nn.Linear(96, width)
        layers += Residual(nn.LayerNorm(width), attention), Residual(nn.LayerNorm(width), *hidden)
    module = nn.Sequential(nn.Linear(8, width, bias=False), *layers, nn.Linear(width, 6))
    return draw_sequences(rng, module, (1, None, 8))


def draw_stream(rng):
    activation = pick(rng, [nn.Identity, *ACTIVATIONS])()
    module = Filter(pick(rng, [16, 48]), 1 - 10 ** rng.uniform(-3, -0.5), activation)
    model = quantopt.from_torch(module, (torch.randn(1, 8),), check=False)
    samples = torch.randn(pick(rng, [100, 2000]), 1, 8)
    return model, list(samples), list(draw_gain(rng) * torch.randn(5000, 1, 8))


def run(model, inputs):
    """The results, with their six or four channels on the second axis."""
    function = model.compile(threads=1)
    results = np.concatenate([function(x) for x in inputs])
    return results if function.results[0].shape[1] else results.swapaxes(1, 2)


FIRST_SEED = int(os.environ.get("QUANTOPT_SEED", "0"))
#: A convolution and a stream whose quiet inputs need the most care.
QUIET_SEEDS = 219, 164
SEEDS = [
    pytest.param(seed, marks=[pytest.mark.large] if number >= 9 and seed not in QUIET_SEEDS else [])
    for number, seed in enumerate(range(FIRST_SEED, FIRST_SEED + 300))
]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_figure_holds(seed):
    torch.manual_seed(seed)
    draw = (draw_convolutions, draw_attention, draw_stream)[seed % 3]
    model, samples, unseen = draw(np.random.default_rng(seed))
    quantized = model.quantize(samples)
    sqnr, _ = compare(run(model, unseen), run(quantized, unseen))
    assert sqnr >= min(quantized.sqnr - 3, 20)


LOOP = """y = Loop (n, t, x) <body = b (int64 i, bool c, float[N, 8, 8, 8] h)
    => (bool e, float[N, 8, 8, 8] o) { e = Identity (c) %s }>"""


@pytest.mark.parametrize(
    ("body", "has_signs"),
    [
        ("y = Conv (x, w)", False),
        ("s = Mul (x, two) y = Conv <pads = [1, 1, 1, 1]> (s, w)", False),
        (LOOP % "o = Conv (h, w)", True),
        (LOOP % "r = Relu (h) s = Conv (r, w) o = Add (r, s)", True),
        ("v = DequantizeLinear (codes, step) y = Conv (x, v)", True),
    ],
)
def test_no_convolution_clips_new_data(tmp_path, body, has_signs):
    rng = np.random.default_rng(0)
    samples, unseen = rng.standard_normal((2, 32, 8, 8, 8), np.float32)
    weights = np.float32(np.linalg.qr(rng.standard_normal((8, 8)))[0][..., None, None])
    constants = {"w": weights, "codes": np.int8(100 * weights), "step": np.float32(0.01)}
    constants |= {"n": np.int64(3), "t": np.True_, "two": np.float32(2)}
    graph = f"g (float[N, 8, 8, 8] x) => (float[N, 8, H, W] y) {{ {body} }}"
    path = save_onnx(tmp_path / "m.onnx", graph, constants)
    quantized = quantopt.load(path, check=False).quantize(samples if has_signs else abs(samples))
    assert "quantopt.conv" in str(quantized)
    assert relative_error(quantized.compile()(4 * unseen), run_onnx(path, 4 * unseen)) < 0.1


def test_statistics_alone_clip_nothing():
    torch.manual_seed(0)
    model, samples, _ = draw_convolutions(np.random.default_rng(0))
    quantized = model.quantize(stats=model.calibrate(samples))
    unseen = [10 * x for x in samples]
    assert compare(run(model, unseen), run(quantized, unseen))[0] > 25


@pytest.mark.parametrize("decay", [0.99, 0.999])
def test_state_is_judged_along_its_stream(decay):
    torch.manual_seed(0)
    model = quantopt.from_torch(Filter(32, decay, nn.Identity()), (torch.randn(1, 8),))
    stream = list(torch.randn(2000, 1, 8))
    with pytest.warns(UserWarning, match="misses min-sqnr"):
        plain = model.quantize(stream, repair=False)
    assert plain.sqnr < 20 < compare(run(model, stream), run(model.quantize(stream), stream))[0]


class Alarm(nn.Module):
    """Rings if a sample lies far from a subspace."""

    def __init__(self, basis, limit):
        super().__init__()
        self.basis, self.limit = nn.Parameter(basis), limit

    def forward(self, x):
        return (x @ self.basis @ self.basis.T - x).square().mean(1) > self.limit


def test_a_rare_flag_is_judged_by_its_score():
    torch.manual_seed(0)
    basis = torch.linalg.qr(torch.randn(40, 5))[0].contiguous()
    samples, unseen = (
        3 * torch.randn(n, 5) @ basis.T + 0.01 * torch.randn(n, 40) for n in (256, 100_000)
    )
    model = quantopt.from_torch(Alarm(basis, 1.7e-4), (samples,), dynamic_shapes=({0: FREE},))
    assert not model.compile()(samples).any()
    exact, actual = (m.compile()(unseen) for m in (model, model.quantize(samples)))
    assert exact.sum() > 30 and (exact != actual).sum() < 0.3 * exact.sum()


class Standardized(nn.Sequential):
    def forward(self, x):
        return super().forward((x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True))


@pytest.mark.parametrize(
    ("make_layer", "options"),
    [
        (lambda: nn.Linear(64, 64), {}),
        (lambda: nn.Linear(64, 64), {"scheme": "dynamic"}),
        (lambda: nn.Linear(64, 64), {"weights": "i4", "group_size": 32}),
        (lambda: nn.Conv1d(4, 4, 3, padding=1), {}),
    ],
)
def test_a_nan_that_the_model_makes_reaches_its_result(make_layer, options):
    torch.manual_seed(0)
    x = torch.randn(3, 4, 64)
    module = Standardized(make_layer(), nn.ReLU(), make_layer())
    model = quantopt.from_torch(module, (x,), dynamic_shapes=({0: FREE},))
    with warnings.catch_warnings(action="ignore"):
        quantized = model.quantize(torch.randn(32, 4, 64), **options)
    x[1] = 1
    y = quantized.compile()(x)
    assert np.isnan(y[1]).all() and np.isfinite(y[[0, 2]]).all()
