"""By default, QuantOpt loses no file, stalls no process and hides no NaN."""

import multiprocessing
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from emulator import compile_for
from small_model import SAMPLES, make_folder_fixture
from support import each_target, function, linear

import quantopt

folder = make_folder_fixture()
rng = np.random.default_rng(0)
LARGE = linear(rng.standard_normal((256, 256)), rows=None)
ROWS = rng.standard_normal((2048, 256), np.float32)


def list_threads():
    return set(Path("/proc/self/task").iterdir())


def test_a_forked_child_runs_on_all_threads():
    model = quantopt.parse(LARGE)
    run = model.quantize([ROWS]).compile(threads=2)
    expected = run(ROWS)

    def child():
        before = list_threads()
        assert np.array_equal(run(ROWS), expected)
        assert len(list_threads() - before) == 1
        assert np.array_equal(model.quantize([ROWS]).compile()(ROWS), expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_workers_sleep_when_idle_and_end_with_their_function():
    run, before = quantopt.parse(LARGE).compile(threads=3), list_threads()
    run(ROWS[:1])
    run(ROWS)
    workers = list_threads() - before
    assert len(workers) == 2

    def wait_until(condition):
        return any(condition() or time.sleep(0.05) for _ in range(200))

    assert wait_until(lambda: all("S (" in (own / "status").read_text() for own in workers))
    del run
    assert wait_until(lambda: not workers & list_threads())


def test_many_threads_give_the_same_bits_call_after_call():
    model = quantopt.parse(LARGE).quantize([ROWS])
    run, expected = model.compile(threads=8), model.compile(threads=1)(ROWS)
    for rows in rng.integers(1, 600, 500):
        np.testing.assert_array_equal(run(ROWS[:rows]), expected[:rows])


@each_target
@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_nan_in_an_argument_is_refused(target, scheme):
    run = compile_for(quantopt.load("m.mlir").quantize(SAMPLES, scheme=scheme), target)
    x = SAMPLES[:2].copy()
    x[0, 0] = 1e30
    run(x)
    x[1, -1] = np.nan
    with pytest.raises(quantopt.Error, match="input 'arg0' holds NaN"):
        run(x)


def test_a_model_may_fill_in_missing_values():
    torch = pytest.importorskip("torch", reason="needs quantopt[torch]")

    class Imputer(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.nan_to_num())

    x = torch.randn(8, 4)
    run = quantopt.from_torch(Imputer(4, 3), (x,)).quantize([x]).compile()
    np.testing.assert_array_equal(run(x.where(x > 0, torch.nan)), run(x.relu()))


@pytest.mark.parametrize(
    "command",
    [
        "quant-compile m.mlir -o model.so",
        "quantopt quantize m.mlir --data x.npy -o model.so",
        "quantopt quantize m.mlir --data x.npy --stats x.npy -o q.mlir",
        "quantopt quantize m.mlir --data . --stats x.npy -o q.mlir",
        "quantopt quantize m.mlir --data x.npy -o link.mlir",
        "quantopt calibrate m.mlir --data x.npy -o m.mlir",
        "quantopt merge s.json s.json -o s.json",
        "quant-opt m.mlir --quantopt-quantize='data=x.npy stats=x.npy' -o q.mlir",
        "quant-opt m.mlir --quantopt-quantize='data=x.npy stats=link.mlir' -o q.mlir",
        "quant-opt m.mlir --quantopt-quantize=data=x.npy -o x.npy",
        "quant-run m.mlir --input=x.npy --output=./x.npy",
    ],
)
def test_no_command_replaces_an_input_or_a_foreign_header(command):
    Path("model.h").write_text("int mine;\n")
    Path("link.mlir").symlink_to("m.mlir")
    quantopt.load("m.mlir").calibrate(SAMPLES).save("s.json")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    process = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert process.returncode
    assert "is an input" in process.stderr or "not written by QuantOpt" in process.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_its_own_outputs_may_be_replaced():
    twice = "quant-compile m.mlir -o model.so && " * 2
    subprocess.run(f"{twice} quant-opt m.mlir -o m.mlir", shell=True, check=True)
    quantopt.load("m.mlir").save("m.mlir")


def test_two_unnamed_arrays_are_not_halved():
    np.savez("two.npz", SAMPLES[:2], SAMPLES[2:])
    model = quantopt.load("m.mlir")
    for samples in ("two.npz", np.load("two.npz")):
        with pytest.raises(quantopt.Error, match="stack the samples"):
            model.quantize(samples)
    # The second item of a pair is a target, as an autoencoder's loader gives.
    assert str(model.quantize([(SAMPLES, -SAMPLES)])) == str(model.quantize(SAMPLES))


def test_files_as_people_have_them():
    model = quantopt.load("m.mlir")
    model.save("Q.MLIRBC")
    assert Path("Q.MLIRBC").read_bytes().startswith(b"ML\xefR")
    Path("marked.mlir").write_text(str(model), "utf-8-sig", newline="\r\n")
    assert str(quantopt.load("marked.mlir")) == str(model)
    assert str(quantopt.parse(Path("marked.mlir").read_text())) == str(model)

    Path("a,b").mkdir()
    np.save("a,b/images.npy", SAMPLES)
    np.save("a,b/labels.npy", np.arange(len(SAMPLES)))
    expected = str(model.quantize("x.npy"))
    assert str(model.quantize("a,b")) == expected
    assert str(model.transform('quantopt-quantize{data="a,b/images.npy"}')) == expected


def test_integers_of_any_width_serve_if_they_fit():
    ids = "tensor<2xi32>"
    run = quantopt.parse(function({"x": ids}, ids, f"%y = arith.addi %x, %x : {ids}")).compile()
    for dtype in (np.int16, np.uint8, np.int64):
        np.testing.assert_array_equal(run(np.array([3, 200], dtype)), [6, 400])
    with pytest.raises(quantopt.Error, match="expects int32"):
        run(np.array([3, 2**40]))
