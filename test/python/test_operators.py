"""Operators whose fast forms begin at sizes that the differential tests do not reach."""

import itertools
import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import VECTOR_TARGETS, VNNI_TARGETS, build_model, may_miss_budget, relative_error
from torch_support import Function

import quantopt
from quantopt.importers import graph as g

each_vector_target = pytest.mark.parametrize("target", [*VECTOR_TARGETS, VNNI_TARGETS[1]])
SPECIAL = np.float32([0, 1, 0.5, 2, 3, 8, 10, 1000, 1e-45, 1e-38, 2**28, 3e38, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def draw_floats(rng, count):
    """Any bits, moderate values, and the neighbours of the multiples of pi / 2."""
    kinds = [
        rng.integers(0, 2**32, count, np.uint32).view(np.float32),
        rng.standard_normal(count) * 10.0 ** rng.integers(-2, 3, count),
        rng.integers(-(2**24), 2**24, count) // rng.choice([1, 2**18], count) * np.pi / 2,
    ]
    return rng.permutation(np.concatenate(kinds, dtype=np.float32))


def assert_within_ulps(actual, exact, limit):
    rounded = np.float32(exact)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~is_finite], rounded[~is_finite])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    ulps = np.abs(actual - exact)[is_finite] / np.spacing(np.abs(rounded[is_finite]))
    assert ulps.max() <= limit


@each_vector_target
@np.errstate(all="ignore")
@pytest.mark.parametrize(
    ("name", "limit"),
    {
        **dict.fromkeys(("exp2", "log2", "log10", "power"), 2),
        **dict.fromkeys(("sin", "cos", "tan", "atan", "atan2", "asin", "acos", "atanh"), 5),
        "erfc": 8,
        "fmod": 0,
    }.items(),
)
def test_functions_of_any_float(target, name, limit):
    rng, arity = np.random.default_rng(0), 1 + (name in ("atan2", "fmod", "power"))
    grid = np.reshape(np.meshgrid(*[SPECIAL] * arity), (arity, -1))
    x = np.stack([np.concatenate([own, draw_floats(rng, 20001)]) for own in grid])

    def write(x):
        operands = [g.select(x, 0, index) for index in range(arity)]
        return g.each(lambda *values: g.apply(name, *values), *operands)

    function = build_model(write, (arity, None)).compile(target)
    actual = function(x)
    assert_within_ulps(actual, g.PRIMITIVES[name].on_arrays(*np.float64(x)), limit)
    # A result depends neither on its lane nor on its neighbours.
    np.testing.assert_array_equal(function(x[:, ::-1])[::-1], actual)


@each_vector_target
@np.errstate(all="ignore")
def test_exp_of_any_float(target):
    """Results that are nearly subnormal are 0."""
    x = np.concatenate([SPECIAL, np.linspace(-90, 90, 200001, dtype=np.float32)])
    actual = build_model(lambda x: g.each(g.exp, x), x.shape).compile(target)(x)
    assert_within_ulps(actual[~(x < -86.9)], np.exp(np.float64(x[~(x < -86.9)])), 3)
    assert actual[0] == 1 and not actual[x < -87].any()


@each_vector_target
def test_powers_and_logarithms_that_are_whole(target):
    def write(x):
        powers = g.each(lambda a: g.apply("power", g.number(10, g.F32), a), x)
        twos = g.each(lambda a: g.apply("log2", g.apply("exp2", a)), x)
        return g.stack([powers, g.each(lambda a: g.apply("log10", a), powers), twos], 0)

    x = np.arange(44, dtype=np.float32) % 11
    actual = build_model(write, x.shape).compile(target)(x)
    np.testing.assert_array_equal(actual, [10 ** np.float64(x), x, x])


@each_vector_target
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64", "bool"])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_transposes_in_tiles(target, dtype, is_dynamic):
    def write(x):
        return g.each(operator.xor if dtype == "bool" else operator.sub, *transpose_twice(x))

    def transpose_twice(x):
        return (g.transpose(g.select(x, 0, index), (2, 0, 1)) for index in (0, 1))

    rng, shapes = np.random.default_rng(0), [(2, 3, 83, 150), (2, 1, 5, 3), (2, 2, 128, 64)]
    function = build_model(write, (2, *[None] * 3) if is_dynamic else shapes[0], dtype).compile(
        target
    )
    for shape in shapes if is_dynamic else shapes[:1]:
        x = (rng.integers(0, 250, shape) * rng.integers(0, 2, shape)).astype(dtype)
        expected = x[0] ^ x[1] if dtype == "bool" else x[0] - x[1]
        np.testing.assert_array_equal(function(x), expected.transpose(2, 0, 1))


INDEXINGS = {
    "neighbours": lambda i, j, at: (at, j),
    "backwards": lambda i, j, at: (i, 69 - j),
    "every other": lambda i, j, at: (at, j * 2 + 1),
    "down a column": lambda i, j, at: (j, at),
    "one for all lanes": lambda i, j, at: (at, i),
    "scattered": lambda i, j, at: (j, j * at & 63),
}


@each_vector_target
@pytest.mark.parametrize("kind", INDEXINGS)
def test_reads_at_computed_positions(target, kind):
    locate, shape = INDEXINGS[kind], (5, 35)

    def write(x):
        rows = g.extract(x, (0, 0), (shape[0], 1))
        return g.generate(shape, lambda index, at: g.read(x, *locate(*index, at)), rows)

    function = build_model(write, (None, 70), np.int64).compile(target)
    x = np.random.default_rng(0).integers(0, 40, (40, 70))
    expected = x[locate(*np.indices(shape), x[: shape[0], :1])]
    np.testing.assert_array_equal(function(x), expected)
    if kind != "backwards":
        # Only the last lane is out of range, or else the last row.
        x[4, 0] = 70
        with pytest.raises(quantopt.Error, match="out of range"):
            function(x[:34])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint32", "int64", "uint64"])
@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [((1001,), 0, 7), ((2, 333, 9), 1, 1), ((3, 130), 1, 130), ((20, 97), 1, 3)],
)
def test_the_largest_and_the_smallest(dtype, shape, axis, count):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    values = rng.integers(0, 256, 60 * dtype.itemsize, np.uint8).view(dtype)
    x = rng.choice(np.concatenate([values, SPECIAL]) if dtype.kind == "f" else values, shape)

    def write(x):
        return g.stack([g.top(x, axis, count, is_largest)[1] for is_largest in (False, True)], 0)

    ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
    expected = [np.argsort(own, axis, "stable").take(range(count), axis) for own in (ranks, -ranks)]
    np.testing.assert_array_equal(build_model(write, shape, dtype).compile()(x), expected)


@pytest.mark.parametrize("shape", [(3, 40, 70), (3, None, 70), (None, 40, None)])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_totals(shape, axis):
    function = build_model(lambda x: g.accumulate(x, axis, operator.add, g.F64), shape).compile()
    for free in (1, 67):
        x = np.random.default_rng(0).standard_normal([n or free for n in shape], np.float32)
        np.testing.assert_array_equal(function(x), np.float32(np.cumsum(x, axis, np.float64)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.max_pool2d(x, (13, 9), 1, (6, 2), ceil_mode=True),
        lambda x: F.pad(x, (3, -2, -1, 5), "reflect"),
        lambda x: F.fold(x.reshape(2, 12, -1), (40, 73), (3, 2), (2, 1), (2, 1), (1, 2)),
        lambda x: F.grid_sample(x, x.permute(0, 2, 3, 1)[..., :2], align_corners=False),
        lambda x: x.round().argmax(3) + x.round().argmin(),
        lambda x: x[0, 0] @ x[1, 1, 1],
        lambda x: F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1) + x[..., ::2, ::2],
        lambda x: F.interpolate(x, (17, 15), mode="bicubic", antialias=True),
        lambda x: x.masked_scatter(x[0] > 0, x.flip(1)),
        lambda x: x.index_put((torch.tensor([1, -2]), x[0, 0, 0, :2].argsort() - 2), x[0, :2]),
        lambda x: x[0].index_add(0, x[1, 0, :5, :12].argmax(1), x[1, :5]),
        *(
            lambda x, mode=mode: F.embedding_bag(
                x[0, 0, :9, :12].argmax(1), x[1].flatten(1), torch.tensor([0, 4, 4, 5]), mode=mode
            )
            for mode in ("sum", "mean", "max")
        ),
    ],
)
def test_against_pytorch(function):
    x = torch.randn(2, 12, 40, 37, generator=torch.manual_seed(0))
    actual = quantopt.from_torch(Function(function), (x,), check=False).compile()(x)
    np.testing.assert_allclose(actual, function(x), 1e-4, 1e-4)


@pytest.mark.parametrize("row", [-6, 5])
def test_a_scattered_row_is_in_range(row):
    def write(x):
        return g.scatter(x, [g.reshape(g.extract(x, (0, 0), (2, 1)), [2])], g.constant(7))

    function, x = build_model(write, (5, 64), np.int64).compile(), np.full((5, 64), -1)
    np.testing.assert_array_equal(function(x)[:, 9], [-1, -1, -1, -1, 7])
    x[1, 0] = row
    with pytest.raises(quantopt.Error, match="out of range"):
        function(x)


@each_vector_target
@np.errstate(all="ignore")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extremes_keep_nan_and_the_sign_of_zero(target, dtype):
    pairs = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)).T.astype(dtype)
    # Each row has its second value in another lane, or in the tail.
    x = pairs[:, :1].repeat(67, 1)
    x[range(len(x)), np.arange(len(x)) % 67] = pairs[:, 1]

    def write(x):
        ends = [g.reshape(g.extract(x, (0, i), (len(pairs), 1)), [len(pairs)]) for i in (67, 68)]
        rows = g.narrow(x, 1, 0, 67)
        found = [reduce(rows, [1], False) for reduce in (g.smallest, g.largest)]
        return g.stack([*found, g.each(g.minimum, *ends), g.each(g.maximum, *ends)], 1)

    actual = build_model(write, (len(x), 69), dtype).compile(target)(np.hstack([x, pairs]))
    ordered = np.array([sorted(pair, key=lambda a: (a, ~np.signbit(a))) for pair in pairs])
    expected = np.tile(np.where(np.isnan(pairs).any(1, keepdims=True), np.nan, ordered), 2)
    assert_within_ulps(actual, expected, 0)


@each_vector_target
def test_integer_division(target):
    edges = np.int32([1, -1, 2, 3, -7, 46341, 2**31 - 2, 2**31 - 1, 1 - 2**31])
    drawn = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 999)) >> [[0], [14]] | 1
    x = np.int32(np.hstack([np.reshape(np.meshgrid(edges, edges), (2, -1)), drawn]))

    def write(x):
        operands = [g.select(x, 0, index) for index in (0, 1)]
        return g.stack([g.each(how, *operands) for how in (g.floor_divide, g.remainder)], 0)

    function = build_model(write, x.shape, np.int32).compile(target)
    np.testing.assert_array_equal(function(x), np.divmod(*x))
    for x[:, 37] in ((1, 0), (-(2**31), -1)):
        with pytest.raises(quantopt.Error, match="division has no result"):
            function(x)


def test_transposed_convolutions_of_any_window():
    torch.manual_seed(0)
    windows = list(itertools.product((1, 2, 3, 7), (1, 2, 3), (0, 1, 4), (0, 1), (1, 2)))
    free = [{2: torch.export.Dim.AUTO}]
    for index in torch.randperm(len(windows))[:12]:
        taps, stride, padding, extra, dilation = windows[index]
        extra, groups = extra * (stride > 1), 1 + index.item() % 2
        module = torch.nn.ConvTranspose1d(
            4, 6, taps, stride, padding, extra, groups, True, dilation
        )
        model = quantopt.from_torch(
            module, (torch.randn(1, 4, 12),), dynamic_shapes=free, check=False
        )
        x = torch.randn(1, 4, 17)
        np.testing.assert_allclose(model.compile()(x), module(x).detach(), 1e-4, 1e-5)


@may_miss_budget
def test_a_transposed_convolution_multiplies_no_spread_input():
    torch.manual_seed(0)
    module, x = torch.nn.ConvTranspose2d(8, 3, 16, 8, 4), torch.randn(4, 8, 6, 6)
    quantized = quantopt.from_torch(module, (x,)).quantize([x])
    assert "tensor<2x2x8x192xi8>" in str(quantized)
    assert relative_error(quantized.compile()(x), module(x).detach().numpy()) < 0.04
