"""Exported libraries: their size, their targets, their weights, and loading them."""

import functools
import multiprocessing
import operator
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from guarded import check_guarded, needs_aarch64
from paths import ROOT
from support import build_model, linear

import quantopt
from quantopt.importers import graph as g

rng = np.random.default_rng(0)
WEIGHTS = rng.standard_normal((64, 48), np.float32)
X = rng.standard_normal((2, 64), np.float32)
COUNTER = """
ml_program.global private mutable @total : tensor<2xf32>
func.func @main(%x: tensor<2xf32> {quantopt.name = "step"}) -> tensor<2xf32> {
  %old = ml_program.global_load @total : tensor<2xf32>
  %new = arith.addf %old, %x : tensor<2xf32>
  ml_program.global_store @total = %new : tensor<2xf32>
  return %new : tensor<2xf32>
}"""
TWO_FUNCTIONS = """
func.func @add(%a: tensor<?xi32> {quantopt.name = "größe"}, %b: tensor<?xi32> {quantopt.name = "b"})
    -> (tensor<?xi32> {quantopt.name = "sum"}, tensor<?xi32> {quantopt.name = "product"}) {
  %sum = arith.addi %a, %b : tensor<?xi32>
  %product = arith.muli %a, %b : tensor<?xi32>
  return %sum, %product : tensor<?xi32>, tensor<?xi32>
}
func.func @negate(%x: tensor<bf16>) -> tensor<bf16> {
  %y = arith.negf %x : tensor<bf16>
  return %y : tensor<bf16>
}"""
ONES = np.ones(2, np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_layer(weights=WEIGHTS):
    return quantopt.parse(linear(weights, rows=2)).quantize(X, repair=False)


@functools.cache
def make_network(**options):
    """Layers that Winograd takes on AVX2, and others. Returns it with an input and its result."""

    def write(x):
        for columns, taps in [(256, 3), (320, 3), (512, 1)]:
            w = rng.standard_normal((columns, x.shape[3], taps, taps)) / (taps * x.shape[3] ** 0.5)
            windows = [g.Window(taps, 1, low=taps // 2, high=taps // 2)] * 2
            x = g.each(
                g.relu, g.convolve(x, g.constant(w, g.F32), None, windows, channels_last=True)
            )
        return g.matmul(x, g.constant(rng.standard_normal((512, 1000)), g.F32))

    x = rng.standard_normal((1, 14, 14, 128), np.float32)
    model = build_model(write, x.shape).quantize(x, repair=False, **options)
    return model, x, model.compile("reference")(x)


# Without headroom, AVX2 has a table of outliers beside its weights.
@pytest.mark.parametrize(
    ("options", "growth"), [({}, 1.05), ({"weights": "u8"}, 1.05), ({"headroom": "none"}, 1.25)]
)
def test_all_targets_share_weights_of_the_module_s_size(options, growth):
    model, x, expected = make_network(**options)
    model.save("m.mlirbc")
    model.export("m.so")
    assert Path("m.so").stat().st_size < growth * Path("m.mlirbc").stat().st_size
    # The first calls race to derive the weights.
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(quantopt.load_compiled("m.so"), [x] * 4):
            np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("target", ["generic", "avx512-vnni-emulated"])
def test_a_target_derives_its_weights_from_another_s(target):
    model, x, expected = make_network()
    # qemu's Nehalem has no AVX2. The emulated target asks for nothing, and comes first.
    cpu = "Nehalem" if target == "generic" else None
    check_guarded(model, model.compile().inputs, [x], expected, f"avx2,{target}", cpu)


@needs_aarch64
@pytest.mark.parametrize(
    ("target", "cpu"),
    [
        ("avx512-vnni,avx2", "Nehalem"),
        ("aarch64-dotprod", "cortex-a53"),
        ("aarch64-i8mm", "cortex-a76"),
    ],
)
def test_a_cpu_without_the_instructions_is_refused(target, cpu):
    model = make_layer()
    run = model.compile()
    with pytest.raises(subprocess.CalledProcessError) as failure:
        check_guarded(model, run.inputs, [X], run(X), target, cpu)
    assert failure.value.returncode == 2


@pytest.mark.parametrize(
    ("target", "message"),
    [("avx2,sm_90", "only x86 targets"), ("avx2,aarch64", "only x86"), ("avx2,", "unknown target")],
)
def test_bad_lists_of_targets(target, message):
    with pytest.raises(quantopt.Error, match=message):
        make_layer().export("m.so", target)


def test_weights_in_a_file_beside_the_library():
    def export(model, path):
        model.save("m.mlir")
        subprocess.run(["quant-compile", "m.mlir", "-o", path, "--max-inline-bytes=0"], check=True)

    def run_copy(name, weights):
        Path(name).mkdir()
        shutil.copy("m.so", name)
        if weights is not None:
            Path(name, "m.so.weights").write_bytes(weights)
        return quantopt.load_compiled(Path(name, "m.so"))(X)

    export(make_layer(), "m.so")
    export(make_layer(-WEIGHTS), "other.so")
    weights = Path("m.so.weights").read_bytes()
    np.testing.assert_array_equal(run_copy("moved", weights), make_layer().compile()(X))
    with pytest.raises(quantopt.Error, match=r"lost/m\.so\.weights' cannot be opened"):
        run_copy("lost", None)
    for name, wrong in {
        "cut": weights[:-1],
        "other": Path("other.so.weights").read_bytes(),
    }.items():
        with pytest.raises(quantopt.Error, match="cut short, or belongs to another export"):
            run_copy(name, wrong)


@pytest.mark.large
def test_weights_past_two_gigabytes():
    tables = [rng.random((4096, 16384), np.float32) for _ in range(9)]
    x = rng.random((1, 4096), np.float32)

    def write(x):
        products = [g.matmul(x, g.constant(table, g.F32)) for table in tables]
        return functools.reduce(functools.partial(g.each, operator.add), products)

    build_model(write, x.shape).export("m.so")
    assert (
        Path("m.so").stat().st_size < 2**20 and 2**31 < Path("m.so.weights").stat().st_size < 2.5e9
    )
    np.testing.assert_allclose(quantopt.load_compiled("m.so")(x), sum(x @ w for w in tables), 1e-4)


def test_loading_needs_no_compiler():
    model = quantopt.load(ROOT / "examples/fashion_mnist/model.mlir")
    x = rng.random((8, 1, 28, 28), np.float32)
    run = model.quantize(x).compile()
    run.export("m.so")
    np.save("x.npy", x)
    script = """if True:
        import numpy, quantopt
        numpy.save("y.npy", quantopt.load_compiled("m.so", threads=2)(numpy.load("x.npy")))
        maps = open("/proc/self/maps").read()
        assert "LLVM" not in maps and "MLIR" not in maps and "quantopt/_core" not in maps"""
    subprocess.run([sys.executable, "-c", script], check=True)
    np.testing.assert_array_equal(np.load("y.npy"), run(x))


def test_names_sizes_and_checks_are_those_of_compile():
    model = quantopt.parse(TWO_FUNCTIONS)
    model.export("my model.so")
    add, own = quantopt.load_compiled("my model.so", function="add"), model.compile(function="add")
    assert (add.inputs, add.results) == (own.inputs, own.results)
    y = add(größe=[1, 2, 3], b=[4, 5, 6])
    assert y.sum.tolist() == [5, 7, 9] and y["product"].tolist() == [4, 10, 18]
    for arguments in ([[1], [1, 2]], [[1.5], [1]], [[1]]):
        with pytest.raises(quantopt.Error) as expected:
            own(*arguments)
        with pytest.raises(quantopt.Error) as actual:
            add(*arguments)
        assert str(actual.value) == str(expected.value)
    assert quantopt.load_compiled("my model.so", function="negate")(np.float32(2)) == -2
    for name in ("", "subtract"):
        with pytest.raises(quantopt.Error, match="there are: add, negate"):
            quantopt.load_compiled("my model.so", function=name)


def test_state():
    quantopt.parse(COUNTER).export("m.so")
    run = quantopt.load_compiled("m.so")
    other = run.new_context()
    assert [run(step=ONES)[0], run(ONES)[0], other(ONES)[0]] == [1, 2, 1]
    run.reset()
    assert [run(ONES)[0], other(ONES)[0]] == [1, 2]


def test_a_new_export_replaces_the_old_one():
    models, runs = [make_layer(), make_layer(-WEIGHTS)], []
    for model in models:
        model.export("m.so")
        runs.append(quantopt.load_compiled("m.so"))
    for model, run in zip(models, runs, strict=True):
        np.testing.assert_array_equal(run(X), model.compile()(X))


def test_files_that_are_no_library_of_ours():
    make_layer().export("m.so")
    make_layer().export("m.o")
    make_layer().save("m.mlir")
    Path("cut.so").write_bytes(Path("m.so").read_bytes()[:9000])
    Path("empty.so").touch()
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", "foreign.so"], check=True)
    for name, message in {
        "missing.so": "No such file",
        "m.mlir": "quantopt.load reads models",
        "empty.so": "not a library",
        "cut.so": "cut short",
        "m.o": "no shared library for this machine",
        "foreign.so": "does not describe its functions",
    }.items():
        with pytest.raises(quantopt.Error, match=f"{name}.*{message}"):
            quantopt.load_compiled(name)
    with pytest.raises(quantopt.Error, match="load_compiled"):
        quantopt.load("m.so")
    with pytest.raises(quantopt.Error, match="export its model"):
        quantopt.load_compiled("m.so").export("again.so")


def test_models_and_functions_reach_other_processes():
    model = make_layer()
    model.export("m.so")
    run = model.compile()
    assert str(pickle.loads(pickle.dumps(model))) == str(model)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for function in (run, quantopt.load_compiled("m.so")):
            np.testing.assert_array_equal(pool.submit(function, X).result(), run(X))
            with pytest.raises(quantopt.Error, match="expects float32"):
                pool.submit(function, X[0]).result()


def test_a_pickled_function_is_a_new_context():
    run = quantopt.parse(COUNTER).compile()
    run(ONES)
    assert [pickle.loads(pickle.dumps(run))(ONES)[0], run(ONES)[0]] == [1, 2]
