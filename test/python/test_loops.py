"""Everything between the layers, on every target, against NumPy."""

import math

import numpy as np
import pytest
from emulator import compile_for
from support import (
    CPU_TARGETS,
    VNNI_TARGETS,
    Params,
    constant,
    each_target,
    function,
    signless,
    tensor,
    type_of,
    zeros,
)

import quantopt

rng = np.random.default_rng(0)


def run(target, arguments, result, body, *inputs):
    return compile_for(quantopt.parse(function(arguments, result, body)), target, 2)(*inputs)


@each_target
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        Params(np.uint8, 0.25, 7),
        Params(np.int8, np.linspace(0.01, 1, 37), np.arange(37) - 20),
        Params(np.uint16, 0.003, 40000),
    ],
    ids=["u8", "i8 per channel", "u16"],
)
def test_casts(target, dynamic, params):
    # Eighths hit the ties of the first scale.
    x = np.float32(rng.integers(-800, 800, (1001, 37)) / 8)
    x.flat[-7:] = x.flat[:7] = [np.nan, np.inf, -np.inf, 3e38, -0.0, 1e-45, 0.49999997 / 4]
    shape = (None, 37) if dynamic else x.shape
    floats, codes = tensor(shape), tensor(shape, params.dtype)
    other = Params(np.int8, 0.5, -3)
    text = f"""
        func.func @main(%x: {floats}) -> ({codes}, {floats}, {floats}, {tensor(shape, np.int8)}) {{
          %0 = quantopt.quantize half_even %x {params:2} : {floats} to {codes}
          %1 = quantopt.dequantize %0 {params:2} : {codes} to {floats}
          %2 = quantopt.fake_quant half_even %x {params:2} : {floats}
          %3 = quantopt.requantize half_even %0 {params:2} to {other}
              : {codes} to {tensor(shape, np.int8)}
          return %0, %1, %2, %3 : {codes}, {floats}, {floats}, {tensor(shape, np.int8)}
        }}"""
    quantized = params.quantize(x)
    restored = params.dequantize(quantized)
    moved = other.requantize(np.int64(quantized) - params.zero_point, params.scale)
    results = compile_for(quantopt.parse(text), target, 2)(x)
    for actual, expected in zip(results, [quantized, restored, restored, moved], strict=True):
        np.testing.assert_array_equal(actual, signless(expected), strict=True)


@each_target
def test_ties_away_from_zero(target):
    x = np.float32([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997] * 7)
    codes = tensor(x.shape, np.int8)
    body = f"%y = quantopt.quantize half_away %x <i8, scale = 1.0> : {type_of(x)} to {codes}"
    assert list(run(target, {"x": type_of(x)}, codes, body, x)) == [1, 2, 3, -1, -3, 0] * 7


@each_target
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("kind", ["max", "sum"])
def test_pooling(target, layout, kind):
    x = np.float32(rng.integers(-50, 50, (2, 9, 41, 19)))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2]
    expected = getattr(windows, kind)((-1, -2), initial=0)
    if layout == "nchw":
        x, expected = x.transpose(0, 3, 1, 2), expected.transpose(0, 3, 1, 2)
    y = type_of(expected)
    body = f"""
        %window = tensor.empty() : tensor<3x3xf32>
        {zeros("init", expected.shape)}
        %y = linalg.pooling_{layout}_{kind} {{strides = dense<2> : vector<2xi64>}}
            ins(%x, %window : {type_of(x)}, tensor<3x3xf32>) outs(%init : {y}) -> {y}"""
    np.testing.assert_array_equal(run(target, {"x": type_of(x)}, y, body, x), expected)


@each_target
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(3, 5), (40, 83), (1, 4096)])
def test_softmax(target, axis, shape):
    x = 5 * rng.standard_normal(shape, np.float32)
    t = type_of(x)
    body = f"%y = linalg.softmax dimension({axis}) ins(%x : {t}) outs(%x : {t}) -> {t}"
    exponentials = np.exp(np.float64(x))
    expected = exponentials / exponentials.sum(axis, keepdims=True)
    np.testing.assert_allclose(run(target, {"x": t}, t, body, x), expected, rtol=2e-5)


@each_target
@pytest.mark.parametrize("name", ["erf", "exp", "log", "sin", "sqrt", "tanh"])
def test_math(target, name):
    x = np.linspace(0.01, 6, 99, dtype=np.float32)
    t = tensor([None])
    actual = run(target, {"x": t}, t, f"%y = math.{name} %x : {t}", x)
    np.testing.assert_allclose(actual, list(map(getattr(math, name), x)), rtol=2e-6, atol=2e-7)


@each_target
def test_erf_everywhere(target):
    """A GELU multiplies `1 + erf` by its input, so the tails have to be exact."""
    ends = np.float32([4, 30, 1e30, np.inf])
    x = np.concatenate([np.linspace(-4, 4, 20001, dtype=np.float32), np.float32([1e-30, np.nan])])
    t = tensor([None])
    inner, outer = (
        run(target, {"x": t}, t, f"%y = math.erf %x : {t}", own) for own in (x, np.r_[ends, -ends])
    )
    np.testing.assert_allclose(inner, list(map(math.erf, x)), rtol=6e-7)
    assert np.nanmax(abs(inner)) <= 1
    assert outer.tolist() == [1] * 4 + [-1] * 4


@each_target
def test_log_of_subnormals(target):
    x = np.float32([1e-45, 3e-42, 1.1e-38, 1.2e-38, 1, 3e38, 0, -1e-40, np.inf] * 3)
    t = tensor([None])
    with np.errstate(all="ignore"):
        expected = np.log(np.float64(x))
    actual = run(target, {"x": t}, t, f"%y = math.log %x : {t}", x)
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=2e-7)


@each_target
def test_slices_transposes_and_masks(target):
    x = rng.standard_normal((6, 50), np.float32)
    original = x.copy()
    mask = rng.random((25, 3)) < 0.5
    body = """
        %0 = tensor.extract_slice %x[1, 0] [3, 25] [2, 2] : tensor<6x50xf32> to tensor<3x25xf32>
        %1 = tensor.empty() : tensor<25x3xf32>
        %2 = linalg.transpose ins(%0 : tensor<3x25xf32>) outs(%1 : tensor<25x3xf32>)
            permutation = [1, 0]
        %3 = arith.negf %2 : tensor<25x3xf32>
        %4 = arith.select %mask, %2, %3 : tensor<25x3xi1>, tensor<25x3xf32>
        %5 = tensor.collapse_shape %4 [[0, 1]] : tensor<25x3xf32> into tensor<75xf32>
        %6 = tensor.extract_slice %5[0] [50] [1] : tensor<75xf32> to tensor<50xf32>
        %y = tensor.insert_slice %6 into %x[2, 0] [1, 50] [1, 1]
            : tensor<50xf32> into tensor<6x50xf32>"""
    expected = x.copy()
    expected[2] = np.where(mask, x[1::2, ::2].T, -x[1::2, ::2].T).ravel()[:50]
    arguments = {"x": type_of(x), "mask": "tensor<25x3xi1>"}
    np.testing.assert_array_equal(run(target, arguments, type_of(x), body, x, mask), expected)
    np.testing.assert_array_equal(x, original)


@each_target
def test_lookup_checks_its_indices(target):
    table = rng.standard_normal((10, 4), np.float32)
    body = f"""
        %table = {constant(table)}
        %init = tensor.empty() : tensor<3x4xf32>
        %y = linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [
            affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>]}}
            ins(%ids : tensor<3xindex>) outs(%init : tensor<3x4xf32>) {{
        ^bb0(%id: index, %out: f32):
          %j = linalg.index 1 : index
          %0 = tensor.extract %table[%id, %j] : tensor<10x4xf32>
          linalg.yield %0 : f32
        }} -> tensor<3x4xf32>"""
    model = quantopt.parse(function({"ids": "tensor<3xindex>"}, "tensor<3x4xf32>", body))
    lookup = compile_for(model, target)
    for bad in (10, -1, 2**40):
        with pytest.raises(quantopt.Error, match="index in the inputs is out of range"):
            lookup(np.array([0, bad, 1]))
    np.testing.assert_array_equal(lookup(np.array([9, 0, 9])), table[[9, 0, 9]])


@each_target
def test_dynamic_sizes_must_agree(target):
    t = tensor([None])
    add = quantopt.parse(function({"a": t, "b": t}, t, f"%y = arith.addf %a, %b : {t}"))
    with pytest.raises(quantopt.Error, match="sizes of the inputs do not fit"):
        compile_for(add, target)(np.zeros(1000, np.float32), np.zeros(3, np.float32))


@each_target
def test_results_that_are_inputs_constants_or_repeated(target):
    t = "tensor<2xf32>"
    model = quantopt.parse(f"""
        func.func @main(%x: {t}, %s: f32) -> ({t}, {t}, {t}, {t}, f32) {{
          %c = arith.constant dense<[1.0, 2.0]> : {t}
          %0 = arith.addf %x, %c : {t}
          %1 = arith.negf %s : f32
          return %x, %c, %0, %0, %1 : {t}, {t}, {t}, {t}, f32
        }}""")
    results = compile_for(model, target)(np.float32([5, 7]), np.float32(3))
    assert [r.tolist() for r in results] == [[5, 7], [1, 2], [6, 9], [6, 9], -3]


@each_target
def test_powers_of_any_sign(target):
    x = np.float32([-2, -2, -2, 0, 0, 1, 3, -0.5])
    y = np.float32([3, 2, 0.5, 0, 2, np.inf, -1.5, -3])
    t = type_of(x)
    actual = run(target, {"x": t, "p": t}, t, f"%y = math.powf %x, %p : {t}", x, y)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(actual, x**y, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_sums_of_an_odd_width(target):
    x = rng.integers(-99, 99, (64, 64), np.int16)
    sums = "tensor<64x64xi48>"
    body = f"""
        %zeros = arith.constant dense<0> : {sums}
        %sums = linalg.matmul ins(%x, %x : {type_of(x)}, {type_of(x)}) outs(%zeros : {sums})
            -> {sums}
        %y = arith.extsi %sums : {sums} to tensor<64x64xi64>"""
    actual = run(target, {"x": type_of(x)}, "tensor<64x64xi64>", body, x)
    np.testing.assert_array_equal(actual, np.int64(x) @ x)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_a_loop_that_stores_stays_on_one_thread(target):
    ids = rng.integers(0, 4, 10**6)
    t, buffer = type_of(ids), "memref<1000000xi64>"
    body = f"""
        %counts = memref.alloc() : memref<4xf32>
        %zero = arith.constant 0.0 : f32
        %one = arith.constant 1.0 : f32
        linalg.fill ins(%zero : f32) outs(%counts : memref<4xf32>)
        %ids = bufferization.to_buffer %x read_only : {t} to {buffer}
        linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["reduction"]}}
            ins(%ids : {buffer}) {{
        ^bb0(%id: i64):
          %i = arith.index_cast %id : i64 to index
          %old = memref.load %counts[%i] : memref<4xf32>
          %new = arith.addf %old, %one : f32
          memref.store %new, %counts[%i] : memref<4xf32>
          linalg.yield
        }}
        %y = bufferization.to_tensor %counts : memref<4xf32> to tensor<4xf32>"""
    actual = run(target, {"x": t}, "tensor<4xf32>", body, ids)
    np.testing.assert_array_equal(actual, np.bincount(ids))


def test_equal_entry_points_all_stay():
    t = "tensor<?xf32>"
    text = function({"x": t}, t, f"%y = arith.negf %x : {t}")
    model = quantopt.parse(text + text.replace("@main", "@twin"))
    for name in ("main", "twin"):
        assert model.compile(function=name)(np.float32([2])) == [-2]


@pytest.mark.parametrize("target", VNNI_TARGETS)
@pytest.mark.parametrize(("extension", "dtype"), [("extsi", np.int8), ("extui", np.uint8)])
def test_a_sum_of_byte_products_counts_every_lane(target, extension, dtype):
    x = np.random.default_rng(0).integers(-128, 128, (14, 32), np.int8)
    body = f"""
        %zeros = arith.constant dense<0> : tensor<14xi32>
        %five = arith.constant 5 : i32
        %y = linalg.reduce ins(%x : tensor<14x32xi8>) outs(%zeros : tensor<14xi32>) dimensions = [1]
          (%byte: i8, %sum: i32) {{
            %0 = arith.{extension} %byte : i8 to i32
            %1 = arith.muli %0, %five : i32
            %2 = arith.addi %sum, %1 : i32
            linalg.yield %2 : i32
          }}"""
    run = quantopt.parse(function({"x": "tensor<14x32xi8>"}, "tensor<14xi32>", body)).compile(
        target
    )
    np.testing.assert_array_equal(run(x), 5 * x.view(dtype).sum(1, np.int32))
