"""Each pass by itself, on IR that no front end would give it."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT
from support import constant, count_layers, function, relative_error

import quantopt

HELP = subprocess.run(["quant-opt", "--help"], capture_output=True, text=True, check=True).stdout
PASSES = sorted(set(re.findall(r"^\s+(--quantopt-[\w-]+)", HELP, re.MULTILINE)))
#: These refuse a plain module, and their lit tests give them what they take.
NEEDS_EARLIER_PASSES = re.compile(
    "check-(integer-only|selected)|embed|emit|keep-caches|to-llvm|report|to-tosa|link-runtime"
    "|lower-state|place-results|bufferize|calling-convention|scratch|merge-kernels|finish-module"
)
#: These change a model's interface, need its casts and scales expanded first, or form ops that
#: only the emitter takes.
ENDS_THE_MODEL = re.compile(
    "expand-layers|entry-points|fuse-rows|speculate|to-loops|to-[cg]pu|ports|select-kernels"
)
UNUSUAL = Path(__file__).with_name("unusual.mlir").read_text()


def parse_unusual(comment):
    return quantopt.parse(next(part for part in UNUSUAL.split("// -----") if comment in part))


def run_on_each(name, text):
    command = ["quant-opt", "--split-input-file", name]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_succeeds_or_says_why(name):
    text = UNUSUAL + "// -----\n" + Path(__file__).with_name("checks.mlir").read_text()
    process = run_on_each(name, text)
    assert process.returncode == ("error:" in process.stderr)
    assert not re.search(r"error: '[\w.]+' op ", process.stderr)
    if not NEEDS_EARLIER_PASSES.search(name):
        assert process.stderr.count("error:") < text.count("// -----") / 2


@pytest.fixture(scope="module")
def quantized():
    """Convolutions, a pool and a linear layer that has a scale for each token."""
    x = np.random.default_rng(0).random((16, 1, 1, 28, 28), np.float32)
    model = quantopt.load(ROOT / "examples/fashion_mnist/model.mlir")
    model = model.quantize(list(x), overrides={"matmul_0": "dynamic"})
    assert "quantopt.encode " in str(model) and "quantopt.fit " in str(model)
    return model, x[0], model.compile()(x[0])


@pytest.mark.parametrize(
    "name", [n for n in PASSES if not (NEEDS_EARLIER_PASSES.search(n) or ENDS_THE_MODEL.search(n))]
)
def test_a_pass_keeps_what_an_integer_model_computes(name, quantized):
    model, x, expected = quantized
    changed = model.transform(name.removeprefix("--"))
    assert relative_error(changed.compile()(x), expected) < 0.02


@pytest.mark.parametrize(
    ("comment", "name", "cause"),
    [
        ("Branches", "annotate", "write branches and loops with scf"),
        ("An encoding", "import", "without an encoding"),
        ("A resource", "import", "elements of 1, 8, 16, 32 or 64 bits"),
        ("A histogram", "fold-qparams", "has no histogram"),
        ("A sparse", "emit-code", "run --quantopt-select-kernels first"),
    ],
)
def test_refusals(comment, name, cause):
    with pytest.raises(quantopt.Error, match=cause):
        parse_unusual(comment).transform(f"quantopt-{name}")


def test_codes_reach_their_layer_through_a_cast():
    assert count_layers(parse_unusual("Codes that").transform("quantopt-to-integer")) == 1


def test_tensors_change_places_in_a_loop():
    a, b = np.float32([1, 0, 2, 5]), np.float32([0, 1, 3, 7])
    np.testing.assert_array_equal(parse_unusual("A loop").compile()(a, b), 8 * a + 5 * b)


@pytest.mark.parametrize("axis", ["i", "j"])
def test_a_sum_bounds_only_its_own_terms(axis):
    """Integers can divide a value by the sum of its row, which is no smaller, and by no other."""
    floats, codes = "tensor<2x2xf32>", "tensor<2x2xi8>"
    whole, row, read = (f"affine_map<(i, j) -> ({axes})>" for axes in ("i, j", "i", axis))
    body = f"""
        %f = quantopt.dequantize %x <u8, scale = 0.01> : {codes} to {floats}
        %zeros = arith.constant dense<0.0> : tensor<2xf32>
        %sums = linalg.generic {{indexing_maps = [{whole}, {row}],
            iterator_types = ["parallel", "reduction"]}}
            ins(%f : {floats}) outs(%zeros : tensor<2xf32>) {{
        ^bb0(%a: f32, %sum: f32):
          %0 = arith.addf %a, %sum : f32
          linalg.yield %0 : f32
        }} -> tensor<2xf32>
        %shares = linalg.generic {{indexing_maps = [{whole}, {read}, {whole}],
            iterator_types = ["parallel", "parallel"]}}
            ins(%f, %sums : {floats}, tensor<2xf32>) outs(%f : {floats}) {{
        ^bb0(%a: f32, %sum: f32, %old: f32):
          %0 = arith.divf %a, %sum : f32
          linalg.yield %0 : f32
        }} -> {floats}
        %y = quantopt.quantize half_even %shares <i8, scale = 0.05> : {floats} to {codes}"""
    model = quantopt.parse(function({"x": codes}, codes, body))
    if axis == "j":
        with pytest.raises(quantopt.Error, match="needs floating point"):
            model.transform("quantopt-to-integer{integer-only}")
        return
    run = model.transform("quantopt-to-integer{integer-only}").compile()
    np.testing.assert_array_equal(run(np.int8([[10, 30], [1, 9]])), [[5, 15], [2, 18]])


def test_fp8_adds_what_the_channels_share_ahead_of_the_epilogue(capsys):
    rng = np.random.default_rng(0)
    w, x = np.float32(1 + rng.standard_normal((4, 128)) / 10), np.float32(rng.random((2, 4)))
    body = f"""
        %w = {constant(w)}
        %y = quantopt.matmul "m" %x, %w : tensor<2x4xf32>, tensor<4x128xf32> -> tensor<2x128xf32> {{
        ^bb0(%sum: f32):
          %0 = arith.mulf %sum, %sum : f32
          quantopt.yield %0 : f32
        }}"""
    model = quantopt.parse(function({"x": "tensor<2x4xf32>"}, "tensor<2x128xf32>", body))
    np.testing.assert_allclose(model.quantize(scheme="fp8").compile()(x), (x @ w) ** 2, rtol=0.03)
    assert "1 of 1 layers in FP8" in capsys.readouterr().err
