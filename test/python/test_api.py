"""The Python interface."""

import gc
import os
import pty
import re
import signal
import subprocess
import sys
import termios
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import function, linear, tensor

import quantopt

rng = np.random.default_rng(0)
WEIGHTS = rng.standard_normal((100, 60), np.float32)
X = rng.standard_normal((8, 100), np.float32)


@pytest.fixture(scope="module")
def model():
    return quantopt.parse(linear(WEIGHTS, rows=None))


@pytest.fixture(scope="module")
def quantized(model):
    return model.quantize([X])


@pytest.mark.parametrize(
    "samples",
    [X, iter(np.split(X, 4)), [(X, "label")], [[X, 3]], [{"arg0": X, "other": X}],
     {"x": X, "y": np.arange(8)}, [np.float64(X)], [X.reshape(2, 4, 100)]],
    ids=["array", "iterator", "tuple", "list", "name", "shape", "float64", "stack"],
)  # fmt: skip
def test_forms_of_samples(model, quantized, samples):
    assert str(model.quantize(samples)) == str(quantized)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"samples": [X[:, :5]]}, "input 'arg0' expects float32 [?, 100]"),
        ({"samples": [X, np.int32(X)]}, "item 1 is int32 [8, 100]"),
        ({"samples": [{"a": X, "b": X}]}, "'a' of item 0 and array 'b' of item 0 fit"),
        ({"samples": [()]}, "nothing for input 'arg0'"),
        ({"samples": 3}, "iterable"),
        ({"samples": [X], "colour": "red"}, "colour"),
        ({"samples": [X], "method": "best"}, "method 'best'"),
        ({"samples": [X], "method": 'l2"},cse{'}, "option 'method'"),
    ],
)
def test_bad_arguments_to_quantize(model, arguments, cause):
    with pytest.raises(quantopt.Error, match=re.escape(cause)):
        model.quantize(**arguments)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([np.float64(X)], "input 'arg0' expects float32 [?, 100], but got float64 [8, 100]"),
        ([X[0]], "but got float32 [100]"),
        ([[[1], [2, 3]]], "input 'arg0' is not an array"),
        ([X, X], "takes the inputs ('arg0'), but got 2"),
    ],
)
def test_bad_inputs(quantized, inputs, cause):
    with pytest.raises(quantopt.Error, match=re.escape(cause)):
        quantized.compile()(*inputs)


def test_bad_modules(tmp_path):
    with pytest.raises(quantopt.Error, match="<text>:1:1"):
        quantopt.parse("nonsense")
    with pytest.raises(quantopt.Error, match="absent"):
        quantopt.load(tmp_path / "absent.mlir")


@pytest.mark.parametrize(
    ("extra", "call"), [("onnx", "load('m.onnx')"), ("torch", "from_torch(0, 0)")]
)
def test_a_missing_extra_gives_the_command(extra, call):
    script = f"import sys; sys.modules['{extra}'] = None; import quantopt; quantopt.{call}"
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert re.search(rf"quantopt.Error: .* pip install 'quantopt\[{extra}\]'", process.stderr)


@pytest.mark.parametrize("name", ["q.mlir", "q.mlirbc"])
def test_saved_models_keep_their_weights(quantized, name, tmp_path):
    assert "dense_resource" in str(quantized)
    quantized.save(tmp_path / name)
    subprocess.run(["quant-opt", name, "-o", name], cwd=tmp_path, check=True)
    quantopt.load(tmp_path / name).save(tmp_path / name)
    expected = quantized.compile()(X)
    for copy in (quantopt.load(tmp_path / name), quantopt.parse(str(quantized))):
        np.testing.assert_array_equal(copy.compile()(X), expected)


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_layouts_of_inputs(quantized):
    run = quantized.compile()
    frozen = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (Foreign(X), np.asfortranarray(X), X.astype(">f4"), X.repeat(2, 0)[::2], frozen):
        np.testing.assert_array_equal(run(x), run(X))


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_inputs_are_not_copied(wrap):
    t = tensor([None])
    body = f"%c0 = arith.constant 0 : index\n%y = tensor.extract %x[%c0] : {t}"
    first = quantopt.parse(function({"x": t}, "f32", body)).compile()
    x = np.ones(10**6, np.float32)
    tracemalloc.start()
    assert first(wrap(x)) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_concurrent_calls(quantized):
    run = quantized.compile(threads=2)
    batches = [rng.standard_normal((rows, 100), np.float32) for rows in rng.integers(1, 3000, 64)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(batches, pool.map(run, batches), strict=True):
            np.testing.assert_array_equal(y, run(x))


def test_a_function_outlives_its_model():
    run = quantopt.parse(linear(WEIGHTS, rows=None)).compile()
    gc.collect()
    np.testing.assert_allclose(run(X), X @ WEIGHTS, atol=1e-4)


@pytest.fixture
def heeds_ctrl_c():
    """A shell has its background jobs ignore the signal."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("heeds_ctrl_c")
def test_ctrl_c_leaves_the_model_usable(model, quantized):
    def samples():
        yield X * 100
        signal.raise_signal(signal.SIGINT)
        pytest.fail("calibration went on")

    with pytest.raises(KeyboardInterrupt):
        model.quantize(samples())
    assert str(model.quantize([X])) == str(quantized)


def test_progress_shows_on_a_terminal_only(model, capfd, monkeypatch):
    model.quantize([X])
    assert "Calibrate" not in "".join(capfd.readouterr())
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with os.fdopen(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        model.quantize([X])
        assert b"Calibrate" in os.read(screen, 1000)
    os.close(screen)


@pytest.mark.usefixtures("heeds_ctrl_c")
def test_ctrl_c_stops_the_repairs_and_leaves_the_model_usable(model, monkeypatch):
    steps = []

    def describe(bar, step):
        steps.append(step)
        if step == "TryRepairs":
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tqdm.tqdm.set_description", describe)
        model.quantize([X])
    assert "StudyLayers" in steps and steps.count("TryRepairs") == 1
    assert model.quantize([X]).sqnr > 20


def test_verbose_logs_each_candidate(model, capfd):
    sqnr = model.quantize([X], verbose=True).sqnr
    log = capfd.readouterr().err
    assert f"repair: all repairs: {sqnr:.2f} dB" in log
    model.quantize([X], verbose=True, symmetric=True)
    assert "repair: no room for the tails: " in capfd.readouterr().err


def test_the_command_has_every_option_of_the_pipeline():
    def get_help(*command):
        return subprocess.run(
            [*command, "--help"], capture_output=True, text=True, check=True
        ).stdout

    usage = get_help("quantopt", "quantize")
    section = re.search(r"--quantopt-quantize .*?\n((?: {8}--.*\n)+)", get_help("quant-opt"))[1]
    names = re.findall(r"^ +(--[\w-]+)", section, re.MULTILINE)
    assert len(names) > 20 and all(name in usage for name in names)


def test_options_that_would_be_ignored():
    model = quantopt.parse(linear(np.ones((4, 4), np.float32)))
    with pytest.raises(quantopt.Error, match="'stats' does not apply"):
        model.quantize(scheme="dynamic", stats="missing.json")
    with pytest.raises(quantopt.Error, match="no axis 2"):
        quantopt.choose_qparams(np.ones((2, 2)), axis=2)
    with pytest.raises(quantopt.Error, match="histogram has no axis"):
        quantopt.choose_qparams(quantopt.Histogram(np.ones(2)), axis=0)
