"""QuantOpt inside other tools: stock mlir-opt, a downstream compiler, C, and IREE."""

import json
import operator
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from paths import BUILD, CACHE, LLVM, ROOT
from small_model import make_folder_fixture
from support import build_model, count_layers, relative_error
from tosa_tools import from_port, to_port

import quantopt
from quantopt.importers import graph as g

rng = np.random.default_rng(0)
WEIGHTS = rng.standard_normal((64, 20), np.float32)
X = rng.standard_normal((2, 64), np.float32)
IMAGES = rng.random((16, 1, 28, 28), np.float32)
folder = make_folder_fixture(WEIGHTS, X)


def run(*command):
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_the_plugin_gives_mlir_opt_every_pass():
    plugin = BUILD / "lib/QuantOptPlugin.so"
    stock = [
        LLVM / "bin/mlir-opt",
        f"--load-dialect-plugin={plugin}",
        f"--load-pass-plugin={plugin}",
    ]
    for passes in ("", ",quantopt-to-fake-quant", ",quantopt-lower-to-cpu"):
        arguments = [
            "m.mlir",
            f"--pass-pipeline=builtin.module(quantopt-quantize{{data=x.npy}}{passes})",
        ]
        assert run(*stock, *arguments) == run("quant-opt", *arguments)


def write_resnet18(x):
    """Has ResNet-18's 20 convolutions, with an eighth of their channels."""

    def draw(*shape):
        return g.constant(np.float32(rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))))

    def convolve(x, width, taps, stride):
        windows = [g.Window(taps, stride, 1, taps // 2, taps // 2)] * 2
        return g.convolve(x, draw(width, x.shape[1], taps, taps), draw(width), windows)

    x = g.max_pool(g.each(g.relu, convolve(x, 8, 7, 2)), [g.Window(3, 2, 1, 1, 1)] * 2)
    for width in (8, 8, 16, 16, 32, 32, 64, 64):
        stride = width // x.shape[1]
        y = convolve(g.each(g.relu, convolve(x, width, 3, stride)), width, 3, 1)
        x = g.each(g.relu, g.each(operator.add, y, convolve(x, width, 1, 2) if stride > 1 else x))
    return g.linear(g.mean(x, [2, 3], keep=False), draw(10, 64))


def test_a_downstream_project_builds_against_a_moved_package():
    run("cmake", "--install", BUILD, "--prefix", "installed")
    prefix = Path("installed").rename("moved").resolve()
    settings = [
        f"-D{name}={CACHE[name]}"
        for name in (
            "CMAKE_C_COMPILER",
            "CMAKE_CXX_COMPILER",
            "CMAKE_CXX_FLAGS",
            "CMAKE_EXE_LINKER_FLAGS",
        )
    ]
    example = ROOT / "examples/compiler"
    run("cmake", "-GNinja", "-S", example, "-B", "toy", f"-DCMAKE_PREFIX_PATH={prefix}", *settings)
    run("cmake", "--build", "toy")
    assert not re.search(f"{BUILD}|{ROOT}/include", Path("toy/build.ninja").read_text())

    samples = rng.standard_normal((20, 3), np.float32)
    np.save("toy.npy", samples)
    run("toy/toy-opt", example / "model.mlir", "--toy-compile=data=toy.npy", "-o", "toy.mlir")
    assert "tensor<3x2xi8>" in Path("toy.mlir").read_text()
    run(prefix / "bin/quant-run", "toy.mlir", "--input=toy.npy", "--output=y.npy")
    assert relative_error(np.load("y.npy"), samples @ [[1, -2], [0.5, 0.25], [-1, 3]]) < 0.02

    images = rng.standard_normal((1, 3, 64, 64), np.float32)
    resnet = build_model(write_resnet18, images.shape)
    resnet.quantize(images, scheme="tflite", repair=False).save("resnet.mlir")
    selected = run("toy/toy-opt", "resnet.mlir", "--toy-select")
    assert selected.count('"toy.conv"') == 20 and "linalg.conv" not in selected

    printed = run("toy/quantize", "m.mlir", "quantopt-quantize{data=x.npy}")
    expected = quantopt.load("m.mlir").quantize("x.npy").compile()(np.ones_like(X))
    np.testing.assert_allclose(np.float32(printed.split()), expected.ravel(), rtol=1e-5)

    embedded = quantopt.parse(run("toy/embed", "m.mlir", "quantopt-quantize{data=x.npy}"))
    np.testing.assert_array_equal(embedded.compile()(np.ones_like(X)), expected)


@pytest.fixture(params=["layer", "model"])
def lowered(request):
    """An integer layer must be exact. A whole model may round its floats in another way."""
    is_layer = request.param == "layer"
    x = X if is_layer else IMAGES
    source = "m.mlir" if is_layer else ROOT / "examples/fashion_mnist/model.mlir"
    model = quantopt.load(source).quantize(x)
    text = str(model.transform("quantopt-lower-to-linalg"))
    assert not re.search(r"[#= ]quantopt\.\w+[< ]+[^=]", text)
    assert re.search(r"linalg.matmul .*xi8>\) outs", text)
    return text, x, model.compile()(x), 0 if is_layer else 1e-3


def test_stock_tools_run_the_lowered_module(lowered):
    text, x, expected, tolerance = lowered
    x_type, y_type = re.search(r"@main\(%arg0: (tensor<.*?>).*?-> \(?(tensor<.*?>)", text).groups()
    static = f"tensor<{'x'.join(map(str, x.shape))}xf32>"
    driver = f"""
        func.func private @printMemrefI32(tensor<*xi32>)
        func.func @entry() {{
          %constant = arith.constant dense<"0x{x.tobytes().hex()}"> : {static}
          %x = tensor.cast %constant : {static} to {x_type}
          %y = call @main(%x) : ({x_type}) -> {y_type}
          %bits = arith.bitcast %y : {y_type} to {y_type.replace("f32", "i32")}
          %any = tensor.cast %bits : {y_type.replace("f32", "i32")} to tensor<*xi32>
          call @printMemrefI32(%any) : (tensor<*xi32>) -> ()
          return
        }}"""
    Path("linalg.mlir").write_text(text.replace("  func.func @main", f"{driver}\nfunc.func @main"))
    run(
        LLVM / "bin/mlir-opt", "linalg.mlir", "-o", "llvm.mlir", "--convert-elementwise-to-linalg",
        "--one-shot-bufferize=bufferize-function-boundaries", "--convert-linalg-to-loops",
        "--expand-strided-metadata", "--lower-affine", "--convert-scf-to-cf", "--convert-to-llvm",
        "--reconcile-unrealized-casts",
    )  # fmt: skip
    libraries = ",".join(
        str(min((LLVM / "lib").glob(f"libmlir_{name}_utils.so*")))
        for name in ("runner", "c_runner")
    )
    printed = run(
        LLVM / "bin/mlir-runner",
        "llvm.mlir",
        "-e",
        "entry",
        "--entry-point-result=void",
        f"--shared-libs={libraries}",
    )
    actual = np.int32(re.findall(r"-?\d+", printed.partition("data =")[2])).view(np.float32)
    assert relative_error(actual, expected.ravel()) <= tolerance


def test_iree_runs_the_lowered_module(lowered):
    text, x, expected, tolerance = lowered
    Path("linalg.mlir").write_text(text)
    np.save("input.npy", x)
    run(
        "iree-compile", "linalg.mlir", "-o", "m.vmfb", "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host",
    )  # fmt: skip
    run(
        "iree-run-module",
        "--module=m.vmfb",
        "--function=main",
        "--input=@input.npy",
        "--output=@y.npy",
    )
    assert relative_error(np.load("y.npy"), expected) <= tolerance


@pytest.mark.parametrize("source", ["m.mlir", ROOT / "examples/fashion_mnist/model.mlir"])
@pytest.mark.parametrize("options", [{}, {"scheme": "tflite", "integer_io": True}])
def test_the_quant_types_survive_canonicalization(source, options):
    x = X if source == "m.mlir" else IMAGES
    model = quantopt.load(source).quantize(x, **options)
    model.transform("quantopt-lower-to-linalg{quant-types}").save("typed.mlir")
    canonical = run(LLVM / "bin/mlir-opt", "typed.mlir", "--canonicalize", "--cse")
    assert canonical.count("quant.qcast") == Path("typed.mlir").read_text().count("quant.qcast")
    function = model.compile()
    if options:
        assert re.search(r"@main\(%arg0: tensor<[?\dx]*!quant.uniform<i8.* -> .*!quant", canonical)
        named = re.findall(r"(%\w+) = linalg\.(?:matmul|conv_2d_nhwc_hwcf) ", canonical)
        assert len(named) == count_layers(model)
        assert all(f"quant.qcast {result} " in canonical for result in named)
    x = to_port(x, function.inputs[0])
    results = [other(x) for other in (quantopt.parse(canonical).compile(), function)]
    assert relative_error(*(from_port(y, function.results[0]) for y in results)) < 5e-3


@pytest.mark.parametrize("order", [1, -1])
def test_it_imports_beside_other_compilers(order):
    modules = ["quantopt", "torch", "torch_mlir.ir", "onnxruntime"][::order]
    use = "torch_mlir.ir.Context(); quantopt.load('m.mlir').quantize('x.npy').compile()"
    run(sys.executable, "-c", f"import {', '.join(modules)}; {use}")


def test_stablehlo_loads():
    weights = np.float32(np.arange(12).reshape(4, 3) - 5)
    Path("hlo.mlir").write_text(f"""
        module @jit_f attributes {{mhlo.num_replicas = 1 : i32}} {{
          func.func public @main(%x: tensor<2x4xf32>) -> tensor<2x3xf32> {{
            %w = stablehlo.constant dense<{weights.tolist()}> : tensor<4x3xf32>
            %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
                : (tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x3xf32>
            %1 = stablehlo.abs %0 : tensor<2x3xf32>
            return %1 : tensor<2x3xf32>
          }}
        }}""")
    samples = np.random.default_rng(0).random((32, 2, 4), np.float32)
    quantized = quantopt.load("hlo.mlir").quantize(samples)
    assert "quantopt.matmul" in str(quantized)
    assert relative_error(quantized.compile()(samples[0]), np.abs(samples[0] @ weights)) < 0.05
    with pytest.raises(quantopt.Error, match=r"could not convert the StableHLO: .*stablehlo\.abz"):
        quantopt.parse(Path("hlo.mlir").read_text().replace(".abs", ".abz"))


@pytest.mark.parametrize("tool", ["quant-opt", "quant-run", "quant-compile", "quant-lsp-server"])
def test_a_tool_names_its_version(tool):
    assert run(tool, "--version").startswith(f"QuantOpt {version('quantopt')}, with MLIR 22.")


def test_help_leads_with_quantopt():
    options = re.findall(r"^ +(--[\w-]+)", run("quant-opt", "--help"), re.M)
    own = {option for option in options if option.startswith("--quantopt-")}
    assert set(options[: len(own)]) == own > {"--quantopt-quantize", "--quantopt-import"}


def test_the_language_server_knows_the_dialect():
    text = """func.func @f(%x: f32) -> i8 {
      %0 = quantopt.quantize half_even %x <i8, scale = 0.0> : f32 to i8
      return %0 : i8
    }"""
    document = {"uri": "test:///m.mlir", "languageId": "mlir", "version": 1, "text": text}
    messages = [
        {"id": 0, "method": "initialize", "params": {"capabilities": {}}},
        {"method": "textDocument/didOpen", "params": {"textDocument": document}},
        {"id": 1, "method": "shutdown"},
        {"method": "exit"},
    ]
    requests = "".join(f"{json.dumps({'jsonrpc': '2.0'} | each)}\n// -----\n" for each in messages)
    command = ["quant-lsp-server", "--lit-test"]
    replies = subprocess.run(command, input=requests, capture_output=True, text=True, check=True)
    assert "expected a finite, positive scale" in replies.stdout
