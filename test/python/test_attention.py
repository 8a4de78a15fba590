"""Fused attention, against PyTorch in f64 and against the plain loops of `reference`."""

import numpy as np
import pytest
from emulator import compile_for
from support import VECTOR_TARGETS, VNNI_TARGETS, read_peak_memory, reset_peak_memory

import quantopt

torch = pytest.importorskip("torch", reason="needs PyTorch")
attend = torch.nn.functional.scaled_dot_product_attention
FREE = torch.export.Dim.DYNAMIC
LOWEST = torch.finfo(torch.float32).min
each_vector_target = pytest.mark.parametrize("target", [*VECTOR_TARGETS, VNNI_TARGETS[1]])


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, q, k, v):
        return self.function(q, k, v)


def distances(q, k):
    """How far each key lies ahead of each query, if the last query goes with the last key."""
    return (
        torch.arange(k.shape[-2]) - torch.arange(q.shape[-2])[:, None] - k.shape[-2] + q.shape[-2]
    )


def by_hand(q, k, v, adjust):
    return adjust(q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def slopes(q):
    return (torch.arange(q.shape[1]) + 1)[:, None, None] / 64


FORMS = {
    "plain": attend,
    "causal": lambda q, k, v: attend(q, k, v, is_causal=True),
    "shared heads": lambda q, k, v: attend(q, k[:, :2], v[:, :2], enable_gqa=True),
    "one key head": lambda q, k, v: by_hand(q, k[:, :1], v[:, :1], lambda s: s),
    # With more queries than keys, the first have none.
    "window": lambda q, k, v: attend(q, k, v, (distances(q, k) <= 0) & (distances(q, k) > -20)),
    "finite mask": lambda q, k, v: by_hand(
        q, k, v, lambda s: s.masked_fill(distances(q, k) > 0, LOWEST)
    ),
    "padding": lambda q, k, v: by_hand(q, k, v, lambda s: s - 1e4 * (k[:, :1, None, :, 0] > 0.5)),
    "slopes": lambda q, k, v: by_hand(q, k, v, lambda s: s - slopes(q) * distances(q, k).abs()),
    "capped": lambda q, k, v: by_hand(q, k, v, lambda s: 3 * (s / 3).tanh()),
    "mask of scores": lambda q, k, v: by_hand(q, k, v, lambda s: s.masked_fill(s < 0.1, LOWEST)),
    "gathered bias": lambda q, k, v: by_hand(
        q, k, v, lambda s: s + torch.arange(7.0).sin()[distances(q, k) % 7]
    ),
    "keys first": lambda q, k, v: (k @ q.mT / 8).mT.softmax(-1) @ v,
}


def draw(queries, keys, depth=32, channels=32, batch=2):
    generator = torch.Generator().manual_seed(queries + keys)
    shapes = (queries, depth), (keys, depth), (keys, channels)
    return tuple(torch.randn(batch, 4, *shape, generator=generator) for shape in shapes)


def load(function, **sizes):
    free = [{2: FREE}] * 3
    return quantopt.from_torch(
        Function(function), draw(5, 7, **sizes), dynamic_shapes=free, check=False
    )


def count_kernels(model, target):
    selected = model.transform(f"quantopt-prepare,quantopt-select-kernels{{target={target}}}")
    return str(selected).count("quantopt.attention ")


def check(run, function, inputs):
    expected = function(*(x.double() for x in inputs))
    np.testing.assert_allclose(run(*inputs), expected, rtol=0, atol=1e-5)


@each_vector_target
@pytest.mark.parametrize("form", FORMS)
def test_forms(form, target):
    model = load(FORMS[form])
    assert count_kernels(model, target) == 1
    run = model.compile(target)
    for queries, keys in [(1, 1), (1, 300), (3, 17), (16, 16), (33, 100), (70, 50), (130, 130)]:
        check(run, FORMS[form], draw(queries, keys))


@pytest.mark.parametrize("form", FORMS)
def test_forms_on_a_gpu(form):
    model = load(FORMS[form], batch=1)
    assert count_kernels(model, "sm_80") == 1
    run = compile_for(model, "sm_80")
    for queries, keys in [(1, 1), (3, 150), (16, 16), (17, 100), (70, 50)]:
        check(run, FORMS[form], draw(queries, keys, batch=1))


@pytest.mark.parametrize("target", [*VECTOR_TARGETS, VNNI_TARGETS[1], "sm_90"])
@pytest.mark.parametrize(("queries", "depth", "channels"), [(1, 7, 20), (50, 5, 3), (40, 80, 136)])
def test_static_and_odd_sizes(target, queries, depth, channels):
    inputs = draw(queries, 61, depth, channels, batch=1)
    model = quantopt.from_torch(Function(FORMS["window"]), inputs, check=False)
    assert count_kernels(model, target) == 1
    check(compile_for(model, target), FORMS["window"], inputs)


@pytest.mark.parametrize("target", ["host", "sm_80"])
@pytest.mark.parametrize("queries", [3, 40])
def test_probabilities_that_are_weighed(queries, target):
    """ONNX's exporter replaces the NaN of a query without keys."""

    def function(q, k, v):
        weights = (q @ k.mT / 6).masked_fill(distances(q, k) > -2, -torch.inf).softmax(-1)
        return torch.where(weights.isnan(), 0, weights) @ v

    model = load(function, batch=1)
    assert count_kernels(model, target) == 1
    run = compile_for(model, target)
    for keys in queries, 140:
        check(run, function, draw(queries, keys, batch=1))
    q, k, v = draw(queries, 50, batch=1)
    k[0, 0, 0, 0] = torch.inf
    assert np.isfinite(run(q, k, v)).all()


@pytest.mark.parametrize("target", ["host", "sm_80"])
@pytest.mark.parametrize("queries", [1, 40])
def test_nan_and_large_scores(queries, target):
    run = compile_for(load(attend), target)
    q, k, v = draw(queries, 300)
    np.testing.assert_allclose(run(50 * q, k, v), attend(50 * q, k, v), atol=1e-3)
    k[0, 0, 200, 3] = np.nan
    assert np.isnan(run(q, k, v)).all((2, 3)).tolist() == [[True] + [False] * 3, [False] * 4]


class Residue(torch.nn.Module):
    """Only attention's error reaches the int8 layer, whose own error is a hundredth of that."""

    def __init__(self, function, channels):
        super().__init__()
        self.function, self.layer = function, torch.nn.Linear(channels, channels, bias=False)
        torch.nn.init.eye_(self.layer.weight)

    def forward(self, q, k, v, expected):
        return self.layer(self.function(q, k, v) - expected)


def compile_in_shorts(function, target, **sizes):
    """Gives a function for the error of attention in 16 bits."""
    example = (*(inputs := draw(5, 7, **sizes)), function(*inputs))
    module, free = Residue(function, example[-1].shape[-1]), [{2: FREE}] * 4
    model = quantopt.from_torch(module, example, dynamic_shapes=free, check=False)
    model = model.quantize(scheme="dynamic")
    assert "narrow" in str(model.transform(f"quantopt-select-kernels{{target={target}}}"))
    run = compile_for(model, target)
    return lambda *inputs: run(*inputs, function(*(x.double() for x in inputs)).float())


each_target_with_shorts = pytest.mark.parametrize("target", [VECTOR_TARGETS[-1], VNNI_TARGETS[1]])


@each_target_with_shorts
@pytest.mark.parametrize("form", sorted(FORMS.keys() - {"mask of scores"}))
def test_forms_in_16_bits(form, target):
    measure = compile_in_shorts(FORMS[form], target)
    for queries, keys in [(16, 1), (33, 100), (70, 49), (290, 301)]:
        assert np.abs(measure(*draw(queries, keys))).max() < 2e-3


@each_target_with_shorts
@pytest.mark.parametrize(("depth", "channels"), [(7, 3), (256, 136)])
def test_16_bit_sums_cannot_overflow(target, depth, channels):
    measure = compile_in_shorts(attend, target, depth=depth, channels=channels)
    q, k, v = draw(40, 1000, depth, channels)
    # Parallel rows give the largest scores, and equal weights on one channel the largest sums.
    for row in torch.ones(depth), torch.eye(depth)[0]:
        lone = torch.eye(channels)[0].expand_as(v).contiguous()
        assert np.abs(measure(q.sign()[..., :1] * row, k.sign()[..., :1] * row, lone)).max() < 2e-3
    for gain in 1e-12, 1e12:
        assert np.abs(measure(q * gain, k / gain, v * gain)).max() < 2e-3 * gain
    assert not measure(0 * q, 0 * k, 0 * v).any()


def test_narrow_products_on_a_gpu():
    errors = np.abs(compile_in_shorts(FORMS["causal"], "sm_80")(*draw(40, 70)))
    assert 1e-5 < errors.max() < 3e-3


def test_a_sink_leaves_the_other_keys_their_weight():
    """The first key takes half of the weight and has a tiny value. The others share the rest."""
    q, k, v = draw(16, 4096)
    q, k, v = torch.ones_like(q), 0 * k, v + 3
    k[:, :, 0], v[:, :, 0] = np.log(4096) / 32**0.5, 1e-3
    assert np.abs(compile_in_shorts(attend, "host")(q, k, v)).max() < 2e-3


def test_memory_is_linear_in_the_length():
    """The scores of these four heads would take a gigabyte."""
    run, inputs = load(FORMS["causal"], batch=1).compile(), draw(8192, 8192, batch=1)
    before = reset_peak_memory()
    result = run(*inputs)
    assert read_peak_memory() - before < 4 * result.nbytes
    np.testing.assert_allclose(result, FORMS["causal"](*inputs), atol=1e-5)


def test_probabilities_that_are_a_result_stay():
    def with_weights(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights @ v, weights

    assert count_kernels(load(with_weights), "generic") == 0


@each_vector_target
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activations": "i8"},
        {"activations": "i8", "symmetric": True},
        {"layers": ["matmul_0"]},
        {"layers": ["matmul_1"]},
    ],
    ids=str,
)
def test_integer_products(target, options):
    def sharp(q, k, v):
        return attend(3 * q, k + 1, v - 1, distances(q, k) <= 0)

    sizes = {"depth": 22, "channels": 20, "batch": 1}
    model = load(sharp, **sizes).quantize([draw(64, 64, **sizes)], repair=False, **options)
    assert count_kernels(model, target) == 1
    fused, plain = model.compile(target), model.compile("reference")
    # The last is longer than a chunk.
    for queries, keys in [(1, 3), (20, 50), (67, 201), (9, 1700)]:
        inputs = draw(queries, keys, **sizes)
        gaps = np.abs(fused(*inputs) - plain(*inputs))
        # Rounding in the softmax moves a probability to the next code now and then.
        assert np.mean(gaps > 1e-5) < 0.02 and gaps.max() < 0.05


def test_onnx(tmp_path):
    pytest.importorskip("onnxscript", reason="needs ONNX")
    inputs = draw(40, 50)
    for opset in (18, 23):
        module = Function(FORMS["finite mask" if opset == 18 else "causal"]).eval()
        torch.onnx.export(module, inputs, tmp_path / "m.onnx", opset_version=opset, verbose=False)
        model = quantopt.load(tmp_path / "m.onnx")
        assert count_kernels(model, "generic") == 1
        check(model.compile(), module, inputs)
