"""The command-line tools, as a shell uses them."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT
from small_model import SAMPLES, WEIGHTS, make_folder_fixture
from support import function, linear

import quantopt

folder = make_folder_fixture()


def shell(command):
    return subprocess.run(shlex.split(command), capture_output=True, text=True, check=False)


def succeed(command):
    process = shell(command)
    assert process.returncode == 0
    summary = "layers in|of constants|output SQNR"
    assert all(re.search(summary, line) for line in process.stderr.splitlines())
    return process.stdout


def test_the_stages_compose_to_the_pipeline():
    shutil.copy("m.mlir", "step.mlir")
    for stage in [
        "prepare",
        "annotate",
        "calibrate='data=x.npy keep-samples'",
        "repair",
        "to-integer",
    ]:
        succeed(f"quant-opt step.mlir --quantopt-{stage} -o step.mlir")
    whole = succeed("quant-opt m.mlir --quantopt-quantize=data=x.npy")
    assert Path("step.mlir").read_text() == whole


@pytest.mark.parametrize("shape", [(2, 4), (6, 4), (5, 4), (1, 4), (3, 2, 4), (1, 2, 4)])
def test_results_are_stacked_like_the_inputs(shape):
    x = np.resize(SAMPLES, shape)
    np.save("x.npy", x)
    succeed("quant-run m.mlir --input=x.npy --output=y.npy --threads=2")
    np.testing.assert_allclose(np.load("y.npy"), x @ WEIGHTS, atol=1e-5, strict=True)


@pytest.mark.parametrize("sizes", ["1x" * 17, "2000000x2000000x", "4611686018427387904x8x"])
def test_past_the_limits(sizes):
    t = f"tensor<{sizes}f32>"
    model = quantopt.parse(f"func.func @main(%x: {t}) -> {t} {{ return %x : {t} }}")
    for action in (model.compile, model.quantize):
        with pytest.raises(quantopt.Error, match=r"at most 16 axes and 2\^40 elements"):
            action()


def test_a_full_disk_leaves_the_old_output():
    """A limit on the size of files stands in for the disk."""
    Path("out.mlir").write_text("precious")
    before = set(Path().iterdir())
    command = "quant-opt m.mlir --quantopt-lower-to-cpu -o out.mlir"
    process = shell(f"""bash -c 'trap "" XFSZ; ulimit -f 1; {command}'""")
    assert process.returncode != 0
    assert Path("out.mlir").read_text() == "precious"
    assert set(Path().iterdir()) == before


def test_saving_keeps_permissions_and_signal_handlers():
    Path("out.mlir").touch()
    Path("out.mlir").chmod(0o664)
    script = (
        "import os, quantopt, signal; os.umask(0o077); "
        "signal.signal(signal.SIGUSR1, lambda *_: print('caught')); "
        "quantopt.load('m.mlir').save('out.mlir'); signal.raise_signal(signal.SIGUSR1)"
    )
    assert succeed(shlex.join([sys.executable, "-c", script])) == "caught\n"
    assert Path("out.mlir").stat().st_mode & 0o777 == 0o664


def test_saving_spares_a_source_model():
    with pytest.raises(quantopt.Error, match=r"writes MLIR, not \.onnx"):
        quantopt.load("m.mlir").save("m.onnx")


def test_several_inputs_results_and_functions():
    t = "tensor<2x4xf32>"
    Path("two.mlir").write_text(f"""
        func.func @other() {{ return }}
        func.func @both(%a: {t}, %b: {t} {{quantopt.name = "offset"}}) -> ({t}, {t}) {{
          %0 = arith.addf %a, %b : {t}
          %1 = arith.subf %a, %b : {t}
          return %0, %1 : {t}, {t}
        }}""")
    np.save("b.npy", SAMPLES[:2])
    np.savez("ab.npz", offset=SAMPLES[:2], x=SAMPLES)
    for inputs in ("--input=x.npy --input=b.npy", "--input=ab.npz"):
        succeed(f"quant-run two.mlir --function=both {inputs} --output=s.npy --output=d.npy")
        np.testing.assert_array_equal(np.load("s.npy"), SAMPLES + np.tile(SAMPLES[:2], (3, 1)))
        np.testing.assert_array_equal(np.load("d.npy"), SAMPLES - np.tile(SAMPLES[:2], (3, 1)))


def write_bad_files():
    np.save("wide.npy", np.zeros((2, 5), np.float32))
    np.save("pixels.npy", np.zeros((2, 4), np.uint8))
    np.savez("twins.npz", a=SAMPLES, b=SAMPLES)
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    np.savez("x.npz", x=SAMPLES)
    archive = Path("x.npz").read_bytes()
    Path("cut.npz").write_bytes(archive[:-30])
    Path("flipped.npz").write_bytes(archive.replace(SAMPLES.tobytes(), (-SAMPLES).tobytes()))
    Path("future.mlir").write_text(
        "module attributes {quantopt.format = #quantopt.format<99>} { quantopt.novelty }"
    )
    t = "tensor<2x4xf32>"
    Path("call.mlir").write_text(
        f"func.func private @mystery({t}) -> {t}\n"
        + function({"x": t}, t, f"%y = call @mystery(%x) : ({t}) -> {t}")
    )
    Path("gpu.mlir").write_text(function({"x": t}, t, f"gpu.barrier\n%y = arith.negf %x : {t}"))


QUANTIZE = "quant-opt m.mlir -o out.mlir --quantopt-quantize"
RUN = "quant-run --output=out.npy"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("quant-opt absent.mlir -o out.mlir", "absent.mlir"),
        ("quant-opt future.mlir -o out.mlir", "format version 99"),
        ("quant-opt m.mlir -o absent/out.mlir", "absent/out.mlir"),
        ("quant-opt m.mlir -o out.mlir --quantopt-lower-to-cpu=target=z80", "target 'z80'"),
        (QUANTIZE, "needs samples"),
        (f"{QUANTIZE}=data=absent.npz", "absent.npz"),
        (f"{QUANTIZE}=data=m.mlir", "not a .npy or .npz file"),
        (f"{QUANTIZE}=data=wide.npy", "'wide.npy' is float32 [2, 5]"),
        (f"{QUANTIZE}=data=pixels.npy", "'pixels.npy' is uint8 [2, 4]"),
        (f"{QUANTIZE}=data=twins.npz", "name the right one 'arg0'"),
        (f"{QUANTIZE}=data=cut.npy", "truncated"),
        (f"{QUANTIZE}=data=cut.npz", "truncated"),
        (f"{QUANTIZE}=data=flipped.npz", "CRC"),
        (f"{QUANTIZE}='data=x.npy colour=red'", "colour"),
        (f"{QUANTIZE}='data=x.npy method=best'", "method 'best'"),
        (f"{QUANTIZE}='data=x.npy weights=f8'", "weights 'f8'"),
        (f"{QUANTIZE}='data=x.npy function=absent'", "'absent'"),
        (f"{QUANTIZE}='scheme=fp8 overrides=fc:float'", "'overrides' does not apply"),
        (f"{QUANTIZE}='scheme=fp8 stats=s.json'", "'stats' does not apply"),
        (f"{QUANTIZE}='scheme=fp8 deploy=onxx'", "unknown deploy"),
        (f"{QUANTIZE}='scheme=dynamic activations=i16'", "'activations' does not apply"),
        (f"{QUANTIZE}='data=x.npy scheme=tflite activations=u4'", "u8, i8 or i16"),
        (f"{QUANTIZE}='data=x.npy granularity=row'", "granularity 'row'"),
        (f"{QUANTIZE}='data=x.npy headroom=some'", "headroom 'some'"),
        (f"{QUANTIZE}='data=x.npy integer-only'", "scheme=tflite"),
        (f"{RUN} m.onnx --input=x.npy", "quantopt quantize"),
        (f"{RUN} m.mlir --input=.", "is a folder"),
        ("quant-run m.mlir --input=x.npy --output=out.npz", "should end in .npy"),
        ("quantopt quantize m.mlir --data x.npy -o out.mlir --report r.txt", ".html or .json"),
        ("quantopt quantize m.mlir --data x.npy -o out.mlir --target z80", "target 'z80'"),
        (f"{RUN} absent.mlir --input=x.npy", "absent.mlir"),
        (f"{RUN} m.mlir --input=absent.npy", "absent.npy"),
        (f"{RUN} m.mlir --input=wide.npy", "expects float32 [2, 4]"),
        (f"{RUN} m.mlir", "input 'arg0'"),
        (f"{RUN} m.mlir --input=x.npy --input=wide.npy", "--input"),
        (f"{RUN} m.mlir --input=x.npy --output=more.npy", "needs 1 --output"),
        (f"{RUN} m.mlir --input=x.npy --target=z80", "target 'z80'"),
        (f"{RUN} m.mlir --input=x.npy --colour", "--colour"),
        (f"{RUN} call.mlir --input=x.npy", "'mystery'"),
        ("quant-compile gpu.mlir -o out.so", "cannot lower 'gpu.barrier'"),
        ("quant-compile m.mlir -o out.so --target=z80", "target 'z80'"),
        ("quant-compile m.mlir -o out.npy", "ends in .so, .o, .s or .ptx"),
        ("quantopt quantize m.mlir --data wide.npy -o out.so", "float32 [2, 5]"),
    ],
)
def test_bad_input(command, cause):
    write_bad_files()
    # Any other header would be an error of its own.
    precious = "/* Generated by QuantOpt. */"
    outputs = [Path(f"out.{suffix}") for suffix in ("mlir", "npy", "so", "h")]
    for output in outputs:
        output.write_text(precious)
    before = set(Path().iterdir())
    process = shell(command)
    assert process.returncode == 1
    assert cause in process.stderr
    assert process.stderr.count("error:") <= 1
    assert all(output.read_text() == precious for output in outputs)
    assert set(Path().iterdir()) == before


C_PROGRAM = r"""
#include "net.h"
#include <stdio.h>

int main(void) {
  float x[6 * 4], y[6 * 3];
  int64_t rows = 0;
  if (fread(x, sizeof x, 1, stdin) != 1)
    return 9;
  net_context *context = net_create(2);
  int status = net_main_sizes(context, 6, &rows);
  if (status == NET_OK)
    status = net_main(context, x, 6, y);
  if (status == NET_OK && net_main(context, x, -1, y) == NET_INVALID_INPUT)
    fwrite(y, 3 * sizeof(float), (size_t)rows, stdout);
  else
    fputs(net_error(context), stderr);
  net_destroy(context);
  return status;
}
"""


def build_c_program(output, target):
    Path("m.mlir").write_text(linear(WEIGHTS, rows=None))
    Path("main.c").write_text(C_PROGRAM)
    succeed("quant-opt m.mlir --quantopt-quantize=data=x.npy --emit-bytecode -o q.mlirbc")
    succeed(f"quant-compile q.mlirbc -o {output} --target={target}")
    libraries = "-lgomp -lm" if output.endswith(".o") else ""
    succeed(f"cc -std=c99 -Wall -Wextra -pedantic main.c ./{output} {libraries} -o main")


def run_c_program(*emulator):
    command = [*emulator, "./main"]
    return subprocess.run(command, input=SAMPLES.tobytes(), capture_output=True, check=False)


@pytest.mark.parametrize("output", ["net.so", "net.o"])
def test_a_c_program_needs_no_llvm(output):
    build_c_program(output, "host")
    assert run_c_program().stdout == quantopt.load("q.mlirbc").compile()(SAMPLES).tobytes()
    libraries = succeed("env -u LD_PRELOAD ldd main").lower()
    assert not any(name in libraries for name in ("llvm", "mlir"))


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"),
    reason="needs qemu-user on x86-64, to emulate a CPU without AVX2",
)
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="qemu cannot map ASan's shadow memory")
def test_a_cpu_without_avx2():
    old_cpu = ["qemu-x86_64", "-cpu", "Nehalem"]
    build_c_program("net.so", "avx2")
    refused = run_c_program(*old_cpu)
    assert refused.returncode == 2
    assert b"lacks the instructions of target 'avx2'" in refused.stderr

    build_c_program("net.so", "generic")
    assert run_c_program(*old_cpu).stdout == quantopt.load("q.mlirbc").compile()(SAMPLES).tobytes()

    tool = (
        f"{shlex.join(old_cpu)} {shutil.which('quant-run')} q.mlirbc --input=x.npy --output=y.npy"
    )
    process = shell(f"{tool} --target=avx2")
    assert process.returncode == 1
    assert "lacks the instructions of target 'avx2'" in process.stderr
    assert not Path("y.npy").exists()
    succeed(tool)


def test_names_stay_text_in_the_header():
    Path("odd.mlir").write_text("""
        func.func @"*/ #error"(%x: f32 {quantopt.name = "*/ oops"}) -> f32 { return %x : f32 }
        func.func @create() { return }""")
    succeed("quant-compile odd.mlir -o 1-odd.so")
    succeed("cc -fsyntax-only -Wall -Werror ./1-odd.h")


def test_python_exports_what_the_tool_does():
    succeed("quant-opt m.mlir --quantopt-quantize=data=x.npy -o q.mlir")
    for name in ("tool", "api", "command"):
        Path(name).mkdir()
    succeed("quant-compile q.mlir -o tool/m.so")
    quantopt.load("q.mlir").compile().export("api/m.so")
    succeed("quantopt quantize m.mlir --data x.npy -o command/m.so")
    for name in ("m.so", "m.h"):
        assert len({path.read_bytes() for path in Path().glob(f"*/{name}")}) == 1


def test_the_demo():
    output = succeed(f"{sys.executable} {ROOT / 'examples/fashion_mnist/demo.py'} demo")
    accuracy = {
        line.split()[0]: float(line.split()[1].rstrip("%"))
        for line in output.splitlines()
        if line.startswith(("float", "int8"))
    }
    assert "ankle boot" in output
    assert accuracy["float"] > 90
    assert accuracy["int8"] > accuracy["float"] - 0.3


@pytest.mark.skipif(
    "QUANTOPT_DATA" not in os.environ, reason="set QUANTOPT_DATA to the evaluation data's folder"
)
def test_lenet_from_torch_mlir():
    data = Path(os.environ["QUANTOPT_DATA"])
    digits = np.load(data / "mnist.npz")
    images = (digits["x"][:, None] / 255 - 0.1307) / 0.3081
    np.save("x.npy", np.pad(images, [(0, 0), (0, 0), (2, 2), (2, 2)]))
    succeed(f"quant-opt {data / 'lenet_linalg.mlir'} --quantopt-quantize=data=x.npy -o q.mlir")
    succeed("quant-run q.mlir --input=x.npy --output=y.npy")
    assert Path("q.mlir").read_text().count("weight_params = #quantopt.encoding<i8") == 5
    assert (np.load("y.npy").argmax(1) == digits["y"]).sum() >= 99
