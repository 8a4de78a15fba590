"""Each CPU strategy, on the inputs that come closest to overflowing it."""

import contextlib
import io
import re
import subprocess

import numpy as np
import pytest
from guarded import ARM_TARGETS, check_guarded
from support import (
    HAS_AVX2,
    VECTOR_TARGETS,
    VNNI_TARGETS,
    ZEN5,
    Params,
    constant,
    convolve,
    function,
    linear,
    signless,
    tensor,
    type_of,
)

import quantopt


def build(
    x, w, stride=1, dilation=1, pad=0, zero_point=0, weight_zero_point=0, dynamic=(), codes=None
):
    """Returns a layer that gives its sums, and what those must be."""
    rank, groups = w.ndim - 2, x.shape[-1] // w.shape[-2]
    centered = np.int64(x) - zero_point, np.int64(w) - weight_zero_point
    window = {"strides": stride, "dilations": dilation, "pad_low": pad, "pad_high": pad}
    window = {name: np.full(rank, value) for name, value in window.items()}
    expected = np.int32(
        convolve(*centered, *window.values(), groups) if rank else np.matmul(*centered)
    )
    attributes = f"groups = {groups}," + "".join(
        f"{name} = array<i64: {', '.join(map(str, values))}>, " for name, values in window.items()
    )
    x_type, y_type = (
        tensor([None if dim in dynamic else size for dim, size in enumerate(a.shape)], a.dtype)
        for a in (x, expected)
    )
    encoding = format(Params(x.dtype, 1.0, zero_point))
    if codes:
        encoding = encoding.replace(",", f" in {codes},", 1)
    body = f"""
        %w = {constant(w)}
        %y = quantopt.{"conv" if rank else "matmul"} "layer" %x, %w {{{attributes if rank else ""}
            input_params = #quantopt.encoding{encoding},
            weight_params = #quantopt.encoding{Params(w.dtype, 1.0, weight_zero_point)}}}
            : {x_type}, {type_of(w)} -> {y_type} {{
        ^bb0(%sum: i32):
          quantopt.yield %sum : i32
        }}"""
    return quantopt.parse(function({"x": x_type}, y_type, body)), expected


def pack(model, options="", target="avx2"):
    """Returns the packed module, and the remark on its layer."""
    with contextlib.redirect_stderr(io.StringIO()) as remarks:
        packed = model.transform(f"quantopt-pack{{target={target} remarks {options}}}")
    return packed, remarks.getvalue()


def check(strategy, x, w, options="", **window):
    model, expected = build(x, w, **window)
    packed, remark = pack(model, options)
    assert re.search(strategy, remark), remark
    runs = [packed.compile(target, 2) for target in ("reference", *VECTOR_TARGETS)]
    runs += [model.compile(target, 1) for target in (*VECTOR_TARGETS, *VNNI_TARGETS)]
    for run in runs:
        np.testing.assert_array_equal(run(signless(x)), expected)
    if HAS_AVX2:
        check_guarded(packed, runs[0].inputs, [x], expected, "avx2")
    for target in ARM_TARGETS[1:]:
        check_guarded(model, runs[0].inputs, [x], expected, target)
    return packed


def worst_rows(w, dtype=np.uint8):
    """For each column, the rows that make all its partial sums largest and smallest."""
    limits = np.iinfo(dtype)
    return np.where(np.concatenate([w.T > 0, w.T < 0]), limits.max, limits.min).astype(dtype)


def weights_at_the_bound(rng, depth, columns, run):
    """Each run's weights have one sign, and add up to exactly 128."""
    shape = (depth // (2 * run), 2, columns)
    sizes = 1 + rng.multinomial(128 - run, np.full(run, 1 / run), shape)
    runs = (sizes * rng.choice([-1, 1], (*shape, 1))).reshape(*shape, run // 2, 2)
    return np.int8(runs.transpose(0, 3, 1, 4, 2).reshape(depth, columns))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("run", [2, 4])
def test_runs_at_their_bound(run, dtype):
    w = weights_at_the_bound(np.random.default_rng(0), 64, 37, run)
    check(f"runs of {run}, as no input can", worst_rows(w, dtype), w, zero_point=5)


@pytest.mark.parametrize("run", [2, 4])
def test_one_step_past_the_bound_is_an_outlier(run):
    w = weights_at_the_bound(np.random.default_rng(0), 1024, 290, run)
    for row, column in [(0, 0), (1023, 289), (101, 70)]:
        w[row, column] += np.sign(w[row, column])
    check(f"runs of {run}, as .* outliers", worst_rows(w[:, [0, 289, *range(65, 80)]]), w)


@pytest.mark.parametrize(("dynamic", "strategy"), [((), "runs of 4"), ((0,), "runs of 2")])
def test_rows_that_may_be_single_avoid_outliers(dynamic, strategy):
    rng = np.random.default_rng(0)
    w = rng.integers(-20, 21, (2048, 1024), np.int8)
    # Runs of 4 overflow on the first, and all runs on the second.
    w[np.arange(2048) % 96 < 8] = 40
    w[np.arange(2048) % 512 < 2] = 70
    x = rng.integers(0, 256, (128, 2048), np.uint8)
    assert strategy in pack(build(x, w, dynamic=dynamic)[0])[1]


PAIRED = {
    "signed": (np.int8, [-63, 63], (-65, 64), (37, 144), (144, 130), {"dynamic": (0,)}),
    "one row": (np.int8, [-112, 112], (-16, 15), (1, 128), (128, 128), {"dynamic": (0,)}),
    "unsigned": (np.uint8, [0, 127], (-64, 64), (50, 256), (256, 161), {"zero_point": 9}),
    "padded": (np.uint8, [40, 140], (-78, 77), (2, 5, 7, 16), (3, 3, 16, 128), {"pad": 1}),
    "dilated": (np.int8, [-128, 0], (-64, 63), (1, 30, 48), (3, 48, 140), {"dilation": 2}),
}


@pytest.mark.parametrize("case", PAIRED)
def test_paired_products_at_their_bound(case):
    dtype, codes, (lowest, highest), x_shape, w_shape, window = PAIRED[case]
    rng = np.random.default_rng(0)
    x, w = dtype(rng.choice(codes, x_shape)), np.int8(rng.choice([lowest, highest], w_shape))
    window = {"codes": codes, "zero_point": codes[0], **window}
    model, expected = build(x, w, **window)
    packed, remark = pack(model, target="zen5")
    assert "paired products" in remark
    for run in (model.compile(ZEN5, 2), packed.compile(ZEN5, 1), packed.compile("generic")):
        np.testing.assert_array_equal(run(signless(x)), expected)
    check_guarded(model, run.inputs, [x], expected, ZEN5)
    for past in (lowest - 1, highest + 1):
        w.flat[-1] = past
        assert "byte dot products" in pack(build(x, w, **window)[0], target="zen5")[1]


def test_a_false_claim_of_pairing_is_not_believed():
    x, w = np.full((9, 128), 127, np.uint8), np.full((128, 128), 100, np.int8)
    model, expected = build(x, w, codes=[0, 127])
    text = str(pack(model, target="zen5")[0])
    forged = text.replace("products = 128>", "products = 128, paired = true>")
    assert forged != text
    np.testing.assert_array_equal(quantopt.parse(forged).compile(ZEN5)(signless(x)), expected)


def test_many_outliers_take_widened_operands():
    w = np.random.default_rng(0).choice(np.int8([-128, 127]), (64, 20))
    check("widened operands, as in 16-bit runs, .* outliers", worst_rows(w), w)


@pytest.mark.parametrize("bits", [0, 4, 7])
def test_nbits_in_non_outlier(bits):
    rng = np.random.default_rng(bits)
    x = rng.choice(np.uint8([0, 255]), (2, 7, 9, 40))
    w = rng.integers(-128, 128, (3, 2, 20, 140), np.int8)
    options = f"nbits-in-non-outlier={bits}"
    check("runs of 2, as .* outliers", x, w, options, pad=1, stride=2, dynamic=(0, 2))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("shape", "weights", "dynamic"),
    [
        ((1, 70), (70, 293), ()),
        ((1, 70), (70, 5), (0,)),
        ((9, 70), (70, 37), (0,)),
        ((1, 3, 2, 40), (3, 2, 20, 140), ()),
        ((1, 3, 2, 40), (3, 2, 20, 140), (0, 1, 2)),
    ],
)
def test_outliers_of_a_single_row(shape, weights, dynamic, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, shape).astype(dtype)
    w = rng.integers(-128, 128, weights, np.int8)
    check("runs of ., as .* outliers", x, w, "nbits-in-non-outlier=6", dynamic=dynamic)


def test_a_false_note_costs_no_exactness():
    w = weights_at_the_bound(np.random.default_rng(0), 64, 16, 2)
    model, expected = build(worst_rows(w), w)
    text, count = re.subn("run_steps = 1", "run_steps = 2", str(pack(model)[0]))
    assert count == 1
    np.testing.assert_array_equal(quantopt.parse(text).compile()(signless(worst_rows(w))), expected)


@pytest.mark.parametrize(
    ("shape", "columns", "dtype", "dynamic"),
    [
        ((1, 16, 16, 32), 32, np.uint8, ()),
        ((1, 23, 25, 34), 96, np.uint8, ()),
        ((2, 13, 11, 35), 70, np.int8, ()),
        ((3, 9, 6, 48), 33, np.uint8, (0, 1, 2)),
    ],
)
def test_winograd(shape, columns, dtype, dynamic):
    rng = np.random.default_rng(0)
    x = rng.choice([np.iinfo(dtype).min, np.iinfo(dtype).max], shape).astype(dtype)
    w = rng.choice(np.int8([-128, 127]), (3, 3, shape[-1], columns))
    check("Winograd", x, w, pad=1, zero_point=7, dynamic=dynamic)


@pytest.mark.parametrize(("channels", "strategy"), [(114, "Winograd"), (115, "widened")])
def test_winograd_at_its_bound(channels, strategy):
    x = np.full((1, 24, 24, channels), 255, np.uint8)
    check(strategy, x, np.full((3, 3, channels, 32), -128, np.int8))


@pytest.mark.parametrize(
    ("sides", "taps", "channels", "window"),
    [
        ((9, 11), (3, 3), 32, {"pad": 1}),
        ((9, 11), (3, 3), 40, {"pad": 1, "stride": 2, "weight_zero_point": -128}),
        ((4, 5, 6), (3, 3, 3), 16, {"pad": 1}),
        ((5, 5, 9), (3, 3, 3), 33, {"pad": 1, "stride": 2}),
        ((12, 12), (5, 4), 17, {"dilation": 2, "dynamic": (0, 1, 2)}),
        ((20,), (7,), 64, {"pad": 3}),
        ((6, 6), (3, 1), 32, {}),
        ((6, 6), (1, 1), 32, {}),
    ],
)
def test_depthwise(sides, taps, channels, window):
    rng = np.random.default_rng(0)
    x = rng.choice(np.uint8([0, 3, 255]), (2, *sides, channels))
    w = rng.choice(np.int8([-128, 5, 127]), (*taps, 1, channels))
    check("depthwise", x, w, zero_point=200, **window)


@pytest.mark.parametrize(("channels", "columns"), [(1, 1), (1, 2), (2, 2), (4, 4), (3, 5), (8, 8)])
def test_narrow_groups(channels, columns):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (1, 6, 7, 12 * channels), np.uint8)
    w = rng.integers(-30, 30, (3, 3, channels, 12 * columns), np.int8)
    check("runs of", x, w, pad=1, zero_point=9)
    check("widened", x, w, stride=2, weight_zero_point=2)


def test_the_quantizer_leaves_headroom():
    rng = np.random.default_rng(0)
    model = quantopt.parse(linear(rng.standard_normal((256, 64)), rows=None))
    x = rng.standard_normal((300, 256), np.float32)
    assert "runs of 4, as no input can" in pack(model.quantize(x))[1]
    assert "widened operands" in pack(model.quantize(x, headroom="none"))[1]
    assert "no input can" not in pack(model.quantize(x, activations="u12"))[1]


@pytest.mark.parametrize(("target", "register"), [("avx-vnni", "ymm"), ("avx512-vnni", "zmm")])
def test_vnni_code_assembles(target, register, tmp_path):
    w = np.full((64, 64), 127, np.int8)
    model, _ = build(worst_rows(w), w)
    model.export(tmp_path / "m.s", target)
    assert re.search(f"vpdpbusd.*{register}", (tmp_path / "m.s").read_text())
    subprocess.run(["clang-22", "-c", "m.s"], cwd=tmp_path, check=True)
    if target not in VNNI_TARGETS:
        with pytest.raises(quantopt.Error, match="lacks the instructions"):
            model.compile(target)(signless(worst_rows(w)))


def test_the_profile_names_each_layer(tmp_path):
    w = np.ones((64, 32), np.int8)
    build(worst_rows(w), w)[0].save(tmp_path / "m.mlir")
    np.save(tmp_path / "x.npy", worst_rows(w))
    command = ["quant-run", "m.mlir", "--input=x.npy", "--profile", "--target=generic"]
    table = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert re.search(r"\d\.\d{3} +\d+  widened operands \[64, 32\] +layer\n.* total", table)
