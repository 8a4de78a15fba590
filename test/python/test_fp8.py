"""Scaled blocks and FP8 layers, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from emulator import GPU_TARGETS, compile_for
from support import CPU_TARGETS, constant, function, linear, relative_error, tensor

import quantopt

BF16 = ml_dtypes.bfloat16
FORMATS = {
    "e4m3": (ml_dtypes.float8_e4m3fn, 448),
    "e5m2": (ml_dtypes.float8_e5m2, 57344),
    "int8": (np.int8, 127),
}
each_target = pytest.mark.parametrize("target", [*CPU_TARGETS, *GPU_TARGETS])


def spread(scales, block, shape):
    for axis, (extent, size) in enumerate(zip(block, shape, strict=True)):
        scales = scales.take(np.arange(size) // extent, axis)
    return scales


@np.errstate(invalid="ignore")
def quantize(x, block, format="e4m3"):
    dtype, limit = FORMATS[format]
    x, limit = np.float32(x), np.float32(limit)
    # Integers have no code for NaN or infinity, so those make the scale NaN.
    skipped = np.float32("nan" if format == "int8" else 0)
    largest = np.where(np.isfinite(x), np.abs(x), skipped)
    for axis, extent in enumerate(block):
        largest = np.maximum.reduceat(largest, np.arange(0, x.shape[axis], extent), axis)
    largest = np.maximum(largest, np.float32(1e-8))
    values = np.clip(x * spread(limit / largest, block, x.shape), -limit, limit)
    codes = (np.rint(values) if format == "int8" else values).astype(dtype).view(np.uint8)
    return np.where(
        np.isnan(values), np.uint8(0 if format == "int8" else 0x7F), codes
    ), largest / limit


@np.errstate(invalid="ignore", over="ignore")
def dequantize(codes, scales, block, format="e4m3"):
    return np.float32(codes.view(FORMATS[format][0])) * spread(scales, block, codes.shape)


def transpose_scales(scales, format):
    empty = np.float32(1e-8) / np.float32(FORMATS[format][1])
    return np.pad(scales.T, [(0, 0), (0, -len(scales) % 4)], constant_values=empty)


def encoding(format, block):
    element = "i8 in [-127, 127]" if format == "int8" else format
    return f"<{element}, axes = {list(range(len(block)))}, block = {list(block)}, scale = f32>"


def round_trip(x, block, format="e4m3", column_major=False, dynamic=False, source=None):
    """A module that gives the codes, the scales and the restored values."""
    scales = quantize(x, block, format)[1]
    scales = transpose_scales(scales, format) if column_major else scales
    floats, codes, scale_type = (
        tensor([None] * x.ndim if dynamic else shape, dtype)
        for shape, dtype in [(x.shape, x.dtype), (x.shape, np.int8), (scales.shape, np.float32)]
    )
    cast = f"{encoding(format, block)} {'column_major' if column_major else ''}"
    return quantopt.parse(f"""
        func.func @main({"" if source else f"%x: {floats}"}) -> ({codes}, {scale_type}, {floats}) {{
          {f"%x = {source}" if source else ""}
          %q, %s = quantopt.encode %x {cast} : {floats} to {codes}, {scale_type}
          %y = quantopt.decode %q, %s {cast} : {codes}, {scale_type} to {floats}
          return %q, %s, %y : {codes}, {scale_type}, {floats}
        }}""")


def check(results, x, block, format="e4m3", column_major=False):
    codes, scales = quantize(x, block, format)
    np.testing.assert_array_equal(results[0].view(np.uint8), codes)
    with np.errstate(over="ignore", invalid="ignore"):
        restored = np.float32(dequantize(codes, scales, block, format).astype(x.dtype))
    np.testing.assert_array_equal(np.float32(results[2]), restored)
    scales = transpose_scales(scales, format) if column_major else scales
    np.testing.assert_array_equal(results[1], scales, strict=True)


@each_target
@pytest.mark.parametrize("block", [(1, 128), (128, 128)])
def test_two_round_trips(target, block):
    x = np.random.default_rng(0).uniform(-1, 1, (1024, 2048)).astype(BF16)
    run = compile_for(round_trip(x, block), target)
    first = run(x)
    check(first, x, block)
    for again, before in zip(run(first[2]), first, strict=True):
        np.testing.assert_array_equal(again, before)


def all_values(format):
    """Each bf16 in a group of scale 1, where it fits, and then in a group with its neighbours."""
    values = np.arange(1 << 16, dtype=np.uint16).view(BF16).reshape(-1, 64)
    limit = FORMATS[format][1]
    with np.errstate(invalid="ignore"):
        too_large = np.isfinite(values) & (np.abs(values) > limit)
    pinned = np.hstack([np.where(too_large, BF16(0), values), np.full_like(values, limit)])
    return np.vstack([pinned, values.reshape(-1, 128)])


@each_target
@pytest.mark.parametrize("format", FORMATS)
def test_every_bf16_value(target, format):
    x = all_values(format)
    check(compile_for(round_trip(x, (1, 128), format), target)(x), x, (1, 128), format)


@pytest.mark.parametrize("format", FORMATS)
def test_folding(format):
    x = all_values(format)[:-3]
    model = round_trip(x, (1, 128), format, column_major=True, source=constant(x))
    folded = model.transform("quantopt-normalize")
    assert "quantopt.encode " not in str(folded)
    check(folded.compile("reference")(), x, (1, 128), format, column_major=True)


@each_target
@pytest.mark.parametrize("bits", [2, 4, 7])
def test_codes_narrower_than_a_byte(target, bits):
    x, top = np.float32(np.random.default_rng(0).standard_normal((3, 64))), 2 ** (bits - 1) - 1
    cast = f"<i{bits} in [{-top}, {top}], axes = [0, 1], block = [1, 32], scale = f32>"
    floats, parts = tensor(x.shape), f"{tensor(x.shape, np.int8)}, {tensor((3, 2))}"
    body = f"""
        %q, %s = quantopt.encode %x {cast} : {floats} to {parts}
        %y = quantopt.decode %q, %s {cast} : {parts} to {floats}"""
    run = compile_for(quantopt.parse(function({"x": floats}, floats, body)), target)
    groups = x.reshape(3, 2, 32)
    largest = np.abs(groups).max(2, keepdims=True)
    expected = np.round(groups * (top / largest)) * (largest / top)
    np.testing.assert_array_equal(run(x), expected.reshape(x.shape))


@each_target
@pytest.mark.parametrize("format", FORMATS)
def test_every_code(target, format):
    codes = np.arange(256, dtype=np.uint8).reshape(1, 256)
    t, y = tensor(codes.shape, np.int8), tensor(codes.shape)
    body = f"""
        %s = arith.constant dense<0.5> : tensor<1x2xf32>
        %y = quantopt.decode %q, %s {encoding(format, (1, 128))} : {t}, tensor<1x2xf32> to {y}"""
    run = compile_for(quantopt.parse(function({"q": t}, y, body)), target)
    expected = np.float32(codes.view(FORMATS[format][0])) / 2
    np.testing.assert_array_equal(run(codes.view(np.int8)), expected)


SHAPES = [
    ((1, 130), (1, 128)),
    ((1, 5), (1, 128)),
    ((7, 264), (1, 128)),
    ((130, 200), (128, 128)),
    ((131, 129), (128, 128)),
    ((37, 40), (32, 1)),
    ((9, 50), (2, 3)),
    ((3, 40000), (1, 1 << 20)),
    ((200, 304), (256, 256)),
    ((1000,), (96,)),
    ((3, 5, 72), (2, 4, 32)),
]


@each_target
@pytest.mark.parametrize("case", range(2 * len(SHAPES)))
def test_ragged_blocks(target, case):
    shape, block = SHAPES[case // 2]
    rng = np.random.default_rng(case)
    dtype, format = [BF16, np.float16, np.float32][case % 3], rng.choice(list(FORMATS))
    column_major = len(shape) == 2 and case % 4 in (1, 2)
    x = (rng.standard_normal(shape) * np.exp(rng.standard_normal(shape))).astype(dtype)
    x.flat[-1] = 100
    model = round_trip(x, block, format, column_major, dynamic=case % 2)
    check(compile_for(model, target, 2)(x), x, block, format, column_major)


def test_zero_tiny_and_infinite_groups():
    x = np.ones((4, 128), np.float32)
    x[0], x[1], x[2, :4] = 0, 1e-44, [448, 1, np.inf, -np.inf]
    codes, scales = quantopt.fp8.quantize(x)
    assert np.all(np.isfinite(scales) & (scales > 0)) and scales[2] == 1
    restored = quantopt.fp8.dequantize(codes, scales)
    assert restored[:, :4].tolist() == [[0] * 4, [0] * 4, [448, 1, 448, -448], [1] * 4]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [BF16, np.float16, ">f4", np.float64])
def test_python_casts(format, dtype):
    x = np.asfortranarray(np.random.default_rng(0).standard_normal((2, 3, 130)).astype(dtype))
    codes, scales = quantopt.fp8.quantize(x, format=format)
    assert codes.dtype == (np.int8 if format == "int8" else np.uint8)
    restored = quantopt.fp8.dequantize(codes, scales, format=format)
    check((codes, scales, restored), np.float32(x), (1, 1, 128), format)


def test_python_casts_of_torch_and_empty_tensors():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    x = torch.randn(5, 256).bfloat16()
    codes, scales = quantopt.fp8.quantize(x, column_major=True)
    restored = quantopt.fp8.dequantize(codes, scales, column_major=True)
    check((codes, scales, restored), x.float().numpy(), (1, 128), column_major=True)
    assert [part.shape for part in quantopt.fp8.quantize(x[:0])] == [(0, 256), (0, 2)]


def test_python_casts_refuse_bad_input():
    x = np.ones((2, 130), np.float32)
    codes, scales = quantopt.fp8.quantize(x)
    for call, message in [
        (lambda: quantopt.fp8.quantize(x, (0, 128)), "positive block sizes"),
        (lambda: quantopt.fp8.quantize(x[0]), "1 to 1 positive block sizes"),
        (lambda: quantopt.fp8.quantize(x, format="e3m4"), "unknown format 'e3m4'"),
        (lambda: quantopt.fp8.quantize(x[None], column_major=True), "need a matrix"),
        (lambda: quantopt.fp8.quantize(x * 1j), "real numbers"),
        (lambda: quantopt.fp8.dequantize(x, scales), "codes as bytes"),
        (lambda: quantopt.fp8.dequantize(codes, scales[:, :1]), r"scales of shape \(2, 2\)"),
    ]:
        with pytest.raises(quantopt.Error, match=message):
            call()


@each_target
@pytest.mark.parametrize("shape", [(1, 5, 3), (130, 384, 260), (None, 700, 129)])
def test_linear_layer(target, shape):
    rows, k, n = shape
    rng = np.random.default_rng(0)
    x = np.float32(rng.standard_normal((rows or 37, k)) * rng.uniform(0.1, 10, k))
    w = np.float32(rng.standard_normal((k, n)) * rng.uniform(0.1, 10, n))
    bias = np.float32(rng.standard_normal(n))
    model = quantopt.parse(linear(w, bias, rows, relu=True)).quantize(scheme="fp8")
    assert str(model).count("quantopt.encode ") == 1 and tensor((k, n), np.int8) in str(model)

    a = np.float64(dequantize(*quantize(x, (1, 128)), (1, 128)))
    b = np.float64(dequantize(*quantize(w, (128, 128)), (128, 128)))
    packed = model.transform("quantopt-pack{target=sm_90}")
    # Tensor cores keep 14 bits while they add up a group.
    tolerance = 2**-10 if target in ("sm_89", "sm_90") else 2**-20
    for variant in (quantopt.parse(str(model)), packed):
        error = compile_for(variant, target)(x) - np.maximum(a @ b + bias, 0)
        assert np.all(np.abs(error) <= tolerance * (np.abs(a) @ np.abs(b) + np.abs(bias)))


def test_what_all_channels_share_stays_exact(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4, 64), np.float32)
    w = np.float32(rng.standard_normal((64, 300)) + 30 * rng.standard_normal((64, 1)))
    model = quantopt.parse(linear(w, rows=4)).quantize(scheme="fp8")
    model.save(tmp_path / "q.mlirbc")
    saved = quantopt.load(tmp_path / "q.mlirbc")
    assert "row_means" in str(saved) and str(saved) == str(model)
    y = saved.compile()(x)
    expected = x @ w
    assert relative_error(y, expected) < 0.005
    assert relative_error(np.diff(y), np.diff(expected)) < 0.05


@each_target
def test_a_scale_for_each_token_and_column(target):
    """A plan for export has these where the sizes are no whole blocks."""
    rng = np.random.default_rng(0)
    x = np.float32(rng.standard_normal((5, 200)) * rng.uniform(0.1, 10, (5, 1)))
    w = np.float32(rng.standard_normal((200, 130)) * rng.uniform(0.1, 10, 130))
    bias = np.float32(100 * rng.standard_normal(130))
    model = quantopt.parse(linear(w, bias, None, relu=True))
    model = model.transform("quantopt-quantize{scheme=fp8 deploy=safetensors}")
    a = np.float64(dequantize(*quantize(x, (1, 200)), (1, 200)))
    b = np.float64(dequantize(*quantize(w, (200, 1)), (200, 1)))
    error = compile_for(model, target)(x) - np.maximum(a @ b + bias, 0)
    assert np.all(np.abs(error) <= 2**-10 * (np.abs(a) @ np.abs(b) + np.abs(bias)))


def test_scales_must_fit_the_codes():
    codes, floats = tensor([None], np.int8), tensor([None])
    body = f"%y = quantopt.decode %q, %s {encoding('int8', [4])} : {codes}, {floats} to {floats}"
    run = quantopt.parse(function({"q": codes, "s": floats}, floats, body)).compile()
    with pytest.raises(quantopt.Error, match="sizes of the inputs do not fit"):
        run(np.zeros(9, np.int8), np.ones(2, np.float32))


def test_scheme_is_checked():
    model = quantopt.parse(linear(np.eye(2)))
    with pytest.raises(quantopt.Error, match="unknown scheme 'fp4'"):
        model.quantize(scheme="fp4")
    with pytest.raises(quantopt.Error, match="'weights' does not apply"):
        model.quantize(scheme="fp8", weights="i4")
