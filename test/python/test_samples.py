"""Samples as people really save them, from files and from Python."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT
from small_model import SAMPLES, WEIGHTS, make_folder_fixture
from support import function, linear

import quantopt
from quantopt.quantization.samples import Reader

folder = make_folder_fixture()


@pytest.mark.parametrize(
    "save",
    [
        lambda file: np.save(file, np.float64(SAMPLES)),
        lambda file: np.save(file, np.float16(SAMPLES)),
        lambda file: np.save(file, SAMPLES.astype(">f4")),
        lambda file: np.save(file, np.asfortranarray(SAMPLES)),
        lambda file: np.lib.format.write_array(file, SAMPLES, version=(3, 0)),
        lambda file: np.savez(file, SAMPLES),
        lambda file: np.savez(file, other=-SAMPLES, arg0=SAMPLES),
        lambda file: np.savez_compressed(file, y=np.arange(6), names=["a", "b"], x=SAMPLES),
    ],
)
def test_every_way_to_save_samples_gives_the_same_module(save):
    with Path("saved").open("wb") as file:
        save(file)
    model = quantopt.load("m.mlir")
    assert str(model.quantize("saved")) == str(model.quantize("x.npy"))


def test_a_folder_of_single_samples():
    Path("folder").mkdir()
    for name in ("notes.txt", "._0.npy"):
        Path("folder", name).write_text("no array")
    for number, row in enumerate(SAMPLES):
        np.save(f"folder/{number}.npy", row)
    model = quantopt.parse(linear(WEIGHTS, rows=None))
    expected = str(model.quantize("x.npy"))
    assert str(model.quantize("folder")) == str(model.quantize(list(SAMPLES))) == expected


def test_labels_are_not_taken_for_a_sample():
    arrays = {"images": SAMPLES[:4], "labels": np.ones(4)}
    np.savez("both.npz", **arrays)
    model = quantopt.load("m.mlir")
    expected = str(model.quantize(SAMPLES[:4]))
    assert str(model.quantize("both.npz")) == str(model.quantize([arrays])) == expected


def test_labels_are_not_taken_for_a_missing_input():
    ids = "tensor<2x3xi64>"
    ports = {name: f'{ids} {{quantopt.name = "{name}"}}' for name in ("ids", "types")}
    model = quantopt.parse(function(ports, ids, f"%y = arith.addi %ids, %types : {ids}"))
    arrays = dict.fromkeys(("ids", "labels"), np.ones((2, 3), np.int64))
    np.savez("both.npz", **arrays)
    for samples in ([arrays], "both.npz"):
        with pytest.raises(quantopt.Error, match=r"names? some inputs, but no .* 'types'"):
            model.calibrate(samples)


def test_a_short_last_batch_repeats_its_rows():
    np.save("short.npy", SAMPLES[:5])
    model = quantopt.load("m.mlir")
    expected = str(model.quantize(SAMPLES[[0, 1, 2, 3, 4, 4]]))
    assert str(model.quantize("short.npy")) == expected
    assert str(model.quantize([SAMPLES[:4], SAMPLES[4:5]])) == expected


@pytest.mark.parametrize("samples", ["nhwc.npy", np.zeros((2, 28, 28, 1), np.float32)])
def test_channels_in_the_wrong_place(samples):
    np.save("nhwc.npy", np.zeros((2, 28, 28, 1), np.float32))
    model = quantopt.load(ROOT / "examples/fashion_mnist/model.mlir")
    with pytest.raises(quantopt.Error, match="wants its channels first, so transpose"):
        model.quantize(samples)


@pytest.mark.parametrize("kind", ["npy", "npz", "json"])
def test_damaged_files_give_an_error_or_a_model(kind):
    model = quantopt.load("m.mlir")
    np.savez_compressed("x.npz", x=np.asfortranarray(SAMPLES))
    model.calibrate(SAMPLES).save("x.json")
    clean, damaged = np.fromfile(f"x.{kind}", np.uint8), f"damaged.{kind}"
    calibrator = model._annotate("", "int8").calibrator("", "host", 1)

    def read(path):
        return (
            quantopt.Statistics.load(path) if kind == "json" else [*Reader(calibrator).read(path)]
        )

    generator, refusals = np.random.default_rng(0), 0
    for _ in range(3000):
        content = clean[
            : generator.choice([len(clean), generator.integers(len(clean))], p=[0.9, 0.1])
        ].copy()
        places = generator.integers(max(len(content), 1), size=2 * bool(len(content)))
        content[places] = generator.choice(list(b"\0\xff9-,()[]{}'e."), len(places))
        content.tofile(damaged)
        try:
            read(damaged)
        except quantopt.Error:
            refusals += 1
    assert refusals > 1000


def to_float(port=""):
    body = "%y = arith.sitofp %x : tensor<4xi8> to tensor<4xf32>"
    return function({"x": f"tensor<4xi8> {port}"}, "tensor<4xf32>", body)


LINEAR = linear(WEIGHTS, rows=2)
SUM = function(
    dict.fromkeys("ab", "tensor<4x4xf32>"),
    "tensor<4x4xf32>",
    "%y = arith.addf %a, %b : tensor<4x4xf32>",
)
SIGNED = to_float("{quantopt.params = #quantopt.encoding<i8, scale = 1.0>}")


@pytest.mark.parametrize("source", ["file", "loaded", "tuple"])
@pytest.mark.parametrize(
    ("text", "arrays", "cause"),
    [
        (LINEAR, [SAMPLES, np.arange(6)], None),
        (LINEAR, np.split(SAMPLES, 3), "stack the samples into one"),
        (LINEAR, [np.uint8(abs(SAMPLES))], "convert the samples to floats"),
        (SUM, [SAMPLES, SAMPLES[:4]], None),
        (SUM, [SAMPLES, SAMPLES[:5]], "rows"),
        (to_float(), [np.uint8([0, 1, 200, 255])], None),
        (to_float(), [np.int64([0, 1, 200, 256])], "int8"),
        (to_float("{quantopt.unsigned}"), [np.int8([0, 1, -1, 5])], "uint8"),
        (SIGNED, [np.int64([0, 1, -128, 127])], None),
        (SIGNED, [np.uint8([0, 1, 200, 255])], "int8"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_files_and_python_bind_alike(text, arrays, cause, source):
    np.savez("x.npz", *arrays)
    samples = {"file": "x.npz", "loaded": np.load("x.npz"), "tuple": [tuple(arrays)]}[source]
    model = quantopt.parse(text)
    if cause:
        with pytest.raises(quantopt.Error, match=cause):
            model.quantize(samples)
    else:
        assert str(model.quantize(samples)) == str(model.quantize([arrays[:2]]))


def test_statistics_with_a_byte_order_mark():
    model = quantopt.load("m.mlir")
    model.calibrate(SAMPLES, scheme="tflite").save("x.json")
    expected = str(model.quantize(stats="x.json", scheme="tflite"))
    Path("x.json").write_text(Path("x.json").read_text(), "utf-8-sig", newline="\r\n")
    assert str(model.quantize(stats="x.json", scheme="tflite")) == expected


def test_a_huge_unsigned_sample_is_not_taken_for_a_negative_one():
    t = "tensor<2xi32>"
    Path("same.mlir").write_text(function({"x": t}, t, f"%y = arith.addi %x, %x : {t}"))
    np.save("huge.npy", np.uint64([1, 2**64 - 1]))
    command = ["quant-run", "same.mlir", "--input=huge.npy", "--output=y.npy"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert f"holds {2**64 - 1}, which does not fit" in result.stderr
