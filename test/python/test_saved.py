"""Files that a release has saved open whole, and a plan survives being saved."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import count_layers, linear, relative_error

import quantopt

FOLDER = Path(__file__).with_name("saved") / "format1"
#: For each module, an input and what the release made of it on AVX2.
RESULTS = np.load(FOLDER / "results.npz")
each_module = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.mlir*")), ids=lambda p: p.stem)
OLD_FORMS = ["#quantopt.params", "_blocks", "quantopt.repairs", "per_token", "quantopt.run_steps"]


def get_case(path):
    key = path.name if f"{path.name}:x" in RESULTS else path.stem
    return RESULTS[f"{key}:x"], RESULTS[f"{key}:y"]


@each_module
def test_a_module_gives_its_stored_results(path, tmp_path):
    x, y = get_case(path)
    model = quantopt.load(path)
    # The result of `text_fp8` depends on the last bit of `exp`.
    own = model.compile("avx2")(x)
    np.testing.assert_allclose(own, y, rtol=0, atol=1e-6 * (path.stem == "text_fp8"))
    assert relative_error(model.compile("reference")(x), y) < 1e-2
    assert not [form for form in OLD_FORMS if form in str(model)]
    for name in ("again.mlir", "again.mlirbc"):
        model.save(tmp_path / name)
        np.testing.assert_array_equal(quantopt.load(tmp_path / name).compile("avx2")(x), own)


@each_module
@pytest.mark.parametrize("pipeline", ["pack", "lower-to-linalg"])
def test_a_pipeline_upgrades_its_input(path, pipeline, tmp_path):
    x, y = get_case(path)
    subprocess.run(["quant-opt", path, f"--quantopt-{pipeline}", "-o", tmp_path / "m"], check=True)
    assert relative_error(quantopt.load(tmp_path / "m").compile()(x), y) < 1e-2


@pytest.mark.parametrize(
    "path", sorted(FOLDER.with_name("format2").glob("*.mlir*")), ids=lambda p: p.stem
)
def test_a_module_of_format_2_gives_its_stored_results(path):
    stored = np.load(path.with_name("results.npz"))
    inputs = [stored[key] for key in sorted(stored) if key.startswith(f"{path.name}:x")]
    result = quantopt.load(path).compile("avx2")(*inputs)
    np.testing.assert_array_equal(result, stored[f"{path.name}:y"])


def test_statistics_still_belong_to_their_model():
    model = quantopt.load(FOLDER / "cnn_float.mlirbc")
    x, y = get_case(FOLDER / "cnn_float.mlirbc")
    quantized = model.quantize(stats=FOLDER / "cnn_stats.json")
    assert count_layers(quantized) > 0 and relative_error(quantized.compile()(x), y) < 0.1


def test_a_report_reads_the_plan_that_the_upgrade_wrote():
    quantized = quantopt.load(FOLDER / "cnn_int8.mlir")
    x, _ = get_case(FOLDER / "cnn_int8.mlir")
    layers = quantized.report(quantopt.load(FOLDER / "cnn_float.mlirbc"), [x]).layers
    assert any(layer["repairs"] for layer in layers)
    assert min(layer["own_sqnr"] for layer in layers) > 20


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A layer whose channels differ so much that its plan has an input transform."""
    monkeypatch.chdir(tmp_path)
    rng, sizes = np.random.default_rng(0), np.where(np.arange(256) % 20 == 0, 100, 1)
    Path("m.mlir").write_text(linear(rng.standard_normal((256, 400)) / sizes[:, None], rows=None))
    np.save("x.npy", np.float32(rng.standard_normal((200, 256)) * sizes))


def run_passes(source, *passes, output):
    subprocess.run(["quant-opt", source, *passes, "--emit-bytecode", "-o", output], check=True)


def test_a_saved_plan_gives_the_same_model(files):
    calibrate = "--quantopt-calibrate=data=x.npy keep-samples"
    run_passes("m.mlir", "--quantopt-mark", calibrate, "--quantopt-plan", output="plan.mlirbc")
    rest = ["--quantopt-apply-plan", "--quantopt-fold-qparams", "--quantopt-to-integer"]
    run_passes("plan.mlirbc", *rest, output="q.mlirbc")
    direct, x = quantopt.load("m.mlir").quantize("x.npy"), np.load("x.npy")
    assert count_layers(quantopt.load("plan.mlirbc")) == 0 and "factor = dense" in str(direct)
    np.testing.assert_array_equal(quantopt.load("q.mlirbc").compile()(x), direct.compile()(x))
    # The plan and the layer share their weights.
    assert Path("q.mlirbc").stat().st_size < 1.3 * 256 * 400


def test_quant_opt_writes_the_report(files):
    report = "--quantopt-report=original=m.mlir data=x.npy output=report.json"
    run_passes("m.mlir", "--quantopt-quantize=data=x.npy", report, output="q.mlirbc")
    expected = quantopt.load("q.mlirbc").report(quantopt.load("m.mlir"), "x.npy")
    assert json.loads(Path("report.json").read_text())["layers"] == expected.layers
    assert "scale" in expected.layers[0]["repairs"]
