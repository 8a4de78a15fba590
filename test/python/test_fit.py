"""`quantopt.fit`, alone and in the kernels that guess its scales."""

import json

import numpy as np
import pytest
from emulator import compile_for
from support import VECTOR_TARGETS, VNNI_TARGETS, each_target, element, relative_error, tensor

import quantopt

F32 = np.float32


def fit(x, axes, scale, zero_point, limits, least_fill):
    """The op's definition, in NumPy. The codes of a sample without a scale are masked."""
    low, high = (limit - zero_point for limit in limits)
    above, below = (F32(1) / F32(end) if end else F32(0) for end in (high, low))
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    with np.errstate(invalid="ignore"):
        need = np.maximum(x * above, x * below).max(others, keepdims=True, initial=0)
        keeps = (need == 0) | ((F32(least_fill) * F32(scale) <= need) & (need <= F32(scale)))
        scales = np.where(keeps, F32(scale), np.maximum(need, F32(2**-60)))
        scales = np.where(np.isfinite(need), scales, F32("nan"))
        codes = np.clip(np.rint(x * (1 / scales)), low, high) + zero_point
    return np.ma.masked_invalid(codes), scales


def draw_samples(rng, shape):
    """Ordinary, loud, quiet, silent, tiny, huge and broken ones."""
    gains = F32([1, 1, 7, 0.01, 0, 1e-30, 1e30, 1, 1, 1, 1])
    x = F32(rng.uniform(-0.9, 2, (len(gains), *shape))) * gains.reshape(-1, *[1] * len(shape))
    for sample, value in zip(x[-4:], (np.nan, -np.nan, np.inf, -np.inf), strict=True):
        sample.flat[rng.integers(sample.size)] = value
    return x


def write_fit(shape, axes, encoding, storage, least_fill, step=""):
    """Returns the codes, and each code's scale. The back end guesses only scales that are read
    along with their codes. A `step` makes each float `%b` from an element `%a` of the input."""
    floats, codes = tensor(shape), tensor(shape, storage)
    scales, code = tensor([shape[axis] for axis in axes]), element(storage)
    whole, own = (
        f"affine_map<({', '.join(f'd{i}' for i in range(len(shape)))}) -> ({kept})>"
        for kept in (", ".join(f"d{i}" for i in own) for own in (range(len(shape)), axes))
    )
    mapped = f"""%y = linalg.map ins(%x : {floats}) outs(%x : {floats}) (%a: f32, %old: f32) {{
        {step}
        linalg.yield %b : f32
    }}"""
    return quantopt.parse(f"""
        func.func @main(%x: {floats}) -> ({codes}, {floats}) {{
          {mapped if step else ""}
          %codes, %scales = quantopt.fit %{"y" if step else "x"} {encoding}
              axes {axes} least_fill {least_fill}
              : {floats} to {codes}, {scales}
          %each = linalg.generic {{indexing_maps = [{whole}, {own}, {whole}],
              iterator_types = {json.dumps(["parallel"] * len(shape))}}}
              ins(%codes, %scales : {codes}, {scales}) outs(%x : {floats}) {{
          ^bb0(%code: {code}, %scale: f32, %out: f32):
            %value = arith.sitofp %code : {code} to f32
            %signed = math.copysign %scale, %value : f32
            linalg.yield %signed : f32
          }} -> {floats}
          return %codes, %each : {codes}, {floats}
        }}""")


@each_target
@pytest.mark.parametrize(
    ("code", "zero_point", "shape", "axes", "least_fill", "is_guessed"),
    [
        ("u8", 0, (5, 37), [0], 0.25, True),
        ("u8", 90, (70001,), [0], 0.25, True),
        ("i8", 127, (9, 11), [], 0.25, True),
        ("u12", 1400, (9, 11), [0], 0.25, True),
        ("u8", 90, (3,), [0], 0.25, False),
        ("u8", 0, (4, 40), [0, 1], 1.0, False),
    ],
)
def test_fit_follows_its_definition(target, code, zero_point, shape, axes, least_fill, is_guessed):
    limits = {"u8": (0, 255), "i8": (-128, 127), "u12": (0, 4095)}[code]
    scale, storage = (2**-10, np.int16) if code == "u12" else (2**-6, np.int8)
    encoding = f"<{code}, scale = {scale}, zero_point = {zero_point}>"
    model = write_fit((None, *shape) if axes else shape, axes, encoding, storage, least_fill)
    if target in VECTOR_TARGETS:
        selected = model.transform(f"quantopt-select-kernels{{target={target}}}")
        assert ("quantopt.to_steps" in str(selected)) == is_guessed
    run, samples = compile_for(model, target), draw_samples(np.random.default_rng(0), shape)
    for x in [samples] if axes else samples:
        codes, scales = run(x)
        expected_codes, expected_scales = fit(x, axes, scale, zero_point, limits, least_fill)
        assert np.ma.allequal(codes.view(np.uint8) if code == "u8" else codes, expected_codes)
        np.testing.assert_array_equal(np.abs(scales), np.broadcast_to(expected_scales, x.shape))


@pytest.mark.parametrize("target", VECTOR_TARGETS)
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_relu_keeps_nan_and_ignores_negative_zero(target, has_bias):
    """Only after a bias can one maximum stand for both extremes."""
    step = f"""%zero = arith.constant 0.0 : f32
        %sum = arith.addf %a, %zero : f32
        %b = arith.maximumf %{"sum" if has_bias else "a"}, %zero : f32"""
    model = write_fit((None, 99), [0], "<u8, scale = 0.015625>", np.int8, 0.25, step)
    selected = model.transform(f"quantopt-select-kernels{{target={target}}}")
    assert ("is_magnitude" in str(selected)) == has_bias
    x = draw_samples(np.random.default_rng(0), (99,))
    x[:7, ::3] = -0.0
    codes, scales = model.compile(target)(x)
    expected_codes, expected_scales = fit(np.maximum(x, 0), [0], 2**-6, 0, (0, 255), 0.25)
    assert np.ma.allequal(codes.view(np.uint8), expected_codes)
    np.testing.assert_array_equal(np.abs(scales), np.broadcast_to(expected_scales, x.shape))


@pytest.fixture(scope="module")
def cnn():
    """Between them, its layers take every kernel that can guess a scale."""
    torch = pytest.importorskip("torch", reason="needs quantopt[torch]")
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
            )
            self.wide = nn.Sequential(
                nn.Conv2d(32, 32, 3, padding=1), nn.ReLU6(), nn.Conv2d(32, 32, 3, padding=1)
            )
            self.side = nn.Conv2d(32, 8, 1)
            self.rest = nn.Sequential(
                nn.Conv2d(40, 136, 1),
                nn.Hardswish(),
                nn.Conv2d(136, 136, 3, 2, groups=136),
                nn.SiLU(),
                nn.Conv2d(136, 16, 3, groups=2),
                nn.ReLU(),
                nn.Conv2d(16, 5, 1),
            )

        def forward(self, images):
            x = self.stem(images)
            x = (x + self.wide(x)).relu()
            return self.rest(torch.cat([x, self.side(x)], 1))

    torch.manual_seed(0)
    free = ({0: torch.export.Dim.DYNAMIC},)
    model = quantopt.from_torch(Net().eval(), (torch.randn(2, 3, 34, 30),), dynamic_shapes=free)
    return model, model.quantize(torch.randn(32, 3, 34, 30))


def draw_images():
    gains = F32([1, 30, 1, 1, 0.02, 3, 0, 1, 1.3]).reshape(-1, 1, 1, 1)
    return F32(np.random.default_rng(1).standard_normal((len(gains), 3, 34, 30))) * gains


@pytest.mark.parametrize("target", [*VECTOR_TARGETS, *VNNI_TARGETS])
def test_an_image_gives_the_same_in_any_batch_and_on_any_thread(cnn, target):
    images, run = draw_images(), cnn[1].compile(target, threads=3)
    together = run(images)
    np.testing.assert_array_equal(together, np.concatenate([run(x[None]) for x in images]))
    # The targets' sigmoids differ in their last bits, which can move a code.
    expected = cnn[1].compile("reference")(images)
    gaps = np.linalg.norm((together - expected).reshape(len(images), -1), axis=1)
    assert (gaps < 2e-3 * np.linalg.norm(expected.reshape(len(images), -1), axis=1)).all()
    assert run(images[:0]).shape == together[:0].shape


def test_no_image_is_clipped(cnn):
    model, quantized = cnn
    assert str(quantized.transform("quantopt-select-kernels")).count("quantopt.to_steps") >= 6
    images = draw_images()
    exact, actual = (m.compile()(images).reshape(len(images), -1) for m in (model, quantized))
    assert (np.linalg.norm(actual - exact, axis=1) < 0.05 * np.linalg.norm(exact, axis=1)).all()


def test_fixed_ranges_remain_for_a_method_that_is_given(cnn):
    images = draw_images()[[0, 2, 3]]
    assert "quantopt.fit" not in str(cnn[0].quantize(images, method="l2"))


def draw_branched_cnn(rng):
    """Each step reads one or two earlier tensors, in whichever layout they have."""
    torch = pytest.importorskip("torch", reason="needs quantopt[torch]")
    nn = torch.nn
    torch.manual_seed(int(rng.integers(1 << 30)))
    width, count = int(rng.choice([8, 24, 32])), 6
    joins = [
        lambda y, other: (y + other).relu(),
        lambda y, other: (y + other.transpose(2, 3)).relu(),
        lambda y, other: other + y.mean((2, 3), keepdim=True),
        lambda y, other: other * y.sigmoid(),
        lambda y, other: nn.functional.max_pool2d(y.relu(), 3, 1, 1),
        lambda y, other: torch.cat([y[:, :4], other[:, 4:]], 1),
    ]
    steps = [(rng.choice(joins), rng.choice([-1, -1, 0])) for _ in range(count)]

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = nn.ModuleList(
                nn.Conv2d(width, width, size, padding="same", groups=groups)
                for size, groups in rng.choice([(1, 1), (3, 1), (3, width)], count + 1).tolist()
            )

        def forward(self, x):
            seen = [x]
            for conv, (join, other) in zip(self.convs, steps, strict=False):
                seen.append(join(conv(seen[-1]), seen[other]))
            return self.convs[-1](seen[-1])

    shape = (int(rng.choice([1, 3])), width, 11, 11)
    floats = {f"convs.{i}": "float" for i in range(count) if rng.random() < 0.25}
    return quantopt.from_torch(Net().eval(), (torch.randn(shape),), check=False), shape, floats


SEEDS = [pytest.param(seed, marks=[pytest.mark.large] * (seed >= 10)) for seed in range(100)]


@pytest.mark.parametrize("seed", SEEDS)
def test_kernels_that_run_again_equal_the_reference(seed):
    rng = np.random.default_rng(seed)
    model, shape, floats = draw_branched_cnn(rng)
    quantized = model.quantize(list(rng.standard_normal((8, *shape), F32)), overrides=floats)
    expected, *runs = map(quantized.compile, ["reference", *VECTOR_TARGETS])
    for gain in (1, 10, 0.03):
        x = F32(gain) * rng.standard_normal(shape, F32)
        # Float layers differ in their last bits, which can move a code.
        assert all(relative_error(run(x), expected(x)) < 0.02 for run in runs)
