"""Damaged files, and sizes that no machine holds, give a `quantopt.Error`."""

from pathlib import Path

import numpy as np
import pytest
from support import linear, save_onnx

import quantopt

rng = np.random.default_rng(0)
X = rng.standard_normal((64, 8), np.float32)
WEIGHTS = rng.standard_normal((8, 4), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model():
    return quantopt.parse(linear(WEIGHTS, rows=None))


def save_layer(rows="N"):
    pytest.importorskip("onnx", reason="needs quantopt[onnx]")
    graph = f"""layer (float[{rows}, 8] features) => (float[{rows}, 4] scores) {{
        sums = Gemm <alpha = 2.0> (features, weights)
        scores = Relu (sums)
    }}"""
    return save_onnx(Path("m.onnx"), graph, {"weights": WEIGHTS})


def count_refusals(path, read, attempts):
    """Changes a few bytes at a time. Any exception but ours fails the test."""
    content, refusals = np.fromfile(path, np.uint8), 0
    for seed in range(attempts):
        own, damaged = np.random.default_rng(seed), content.copy()
        places = own.integers(len(content), size=own.integers(1, 4))
        damaged[places] ^= own.choice(np.uint8([1, 0x80, 0xFF, own.integers(1, 256)]), len(places))
        damaged.tofile(path)
        try:
            read(path)
        except quantopt.Error:
            refusals += 1
    return refusals


def test_damaged_bytecode_is_refused(model):
    model.quantize([X]).save("m.mlirbc")
    content = Path("m.mlirbc").read_bytes()
    # Only damage to the producer's name goes unnoticed.
    assert count_refusals("m.mlirbc", quantopt.load, 500) > 490
    Path("m.mlirbc").write_bytes(content[:-9])
    with pytest.raises(quantopt.Error, match=r"'m\.mlirbc' is damaged or cut short"):
        quantopt.load("m.mlirbc")


def test_damaged_text_is_refused(model):
    model.save("m.mlir")
    assert count_refusals("m.mlir", lambda path: str(quantopt.load(path)), 200) > 150


def test_damaged_onnx_is_refused():
    assert count_refusals(save_layer(), lambda path: quantopt.load(path, check=False), 400) > 150


def test_damaged_samples_are_refused(model):
    np.savez("x.npz", x=X[:2])
    assert count_refusals("x.npz", model.calibrate, 12) > 5


@pytest.mark.parametrize("rows", [1 << 40, 1 << 58, (1 << 63) - 1])
def test_huge_declared_inputs(rows):
    with pytest.raises(quantopt.Error, match=r"could not import 'm\.onnx'"):
        quantopt.load(save_layer(rows))


def test_huge_arrays(model):
    with pytest.raises(quantopt.Error, match="out of memory"):
        model.compile("reference")(np.broadcast_to(X[:1], (1 << 56, 8)))
    t = f"tensor<{1 << 40}xf32>"
    body = f"%y = tensor.splat %x : {t}\nreturn %y : {t}"
    splat = quantopt.parse(f"func.func @main(%x: f32) -> {t} {{\n{body}\n}}")
    with pytest.raises(quantopt.Error, match="out of memory"):
        splat.compile("reference")(np.float32(1))


def test_samples_that_declare_more_than_they_hold(model):
    with Path("x.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 60, 8)}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(X.tobytes())
    with pytest.raises(quantopt.Error, match=r"x\.npy"):
        model.calibrate("x.npy")
