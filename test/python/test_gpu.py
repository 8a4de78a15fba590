"""What is particular to the GPU targets. The other files run their kernels too."""

import ctypes
import gc
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from emulator import GPU_TARGETS, LIBRARY, compile_for, driver, prepare
from support import function, linear, tensor

import quantopt

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benchmarks/gpu"))
each_gpu = pytest.mark.parametrize("target", GPU_TARGETS)
rng = np.random.default_rng(0)


def small_layer(rows=3):
    x = rng.standard_normal((rows or 3, 32), np.float32)
    return quantopt.parse(linear(rng.standard_normal((32, 8)), rows=rows)).quantize([x]), x


@each_gpu
def test_example_cnn(target):
    images = rng.random((5, 1, 28, 28), np.float32)
    model = quantopt.load(ROOT / "examples/fashion_mnist/model.mlir").quantize([images])
    expected = model.compile("reference")(images)
    np.testing.assert_array_equal(compile_for(model, target)(images), expected)


@pytest.mark.parametrize(("target", "rows", "depth"), [("sm_80", 1030, 40), ("sm_90", 2100, 600)])
def test_widest_tiles(target, rows, depth):
    x = rng.standard_normal((rows, depth), np.float32)
    model = quantopt.parse(linear(rng.standard_normal((depth, 1000)), rows=rows)).quantize([x])
    np.testing.assert_array_equal(compile_for(model, target)(x), model.compile("generic")(x))


@pytest.mark.parametrize(
    "target",
    [
        "sm_90:width=128:stages=3:threads=32:vectors=1",
        "sm_90:width=32:stages=2:threads=1024",
        "sm_89:width=64:stages=4:vectors=8",
        "sm_80:stages=2:threads=64",
    ],
)
def test_variants(target):
    x = np.float32(rng.choice([-1, 0, 1], (140, 640)))
    w = np.float32(rng.choice([-1, 0, 1], (640, 140)))
    model = quantopt.parse(linear(w, rows=140))
    int8 = model.quantize([x])
    np.testing.assert_array_equal(compile_for(int8, target)(x), int8.compile("generic")(x))
    fp8 = model.quantize(scheme="fp8")
    np.testing.assert_allclose(compile_for(fp8, target)(x), x @ w, rtol=0, atol=1e-3)


def test_each_setting_of_a_variant_changes_the_kernels(tmp_path):
    x = rng.standard_normal((1 << 15, 32), np.float32)
    model = quantopt.parse(linear(rng.standard_normal((32, 8)), rows=len(x))).quantize([x])
    suffixes, texts = ["", ":width=64", ":stages=2", ":threads=64", ":vectors=4"], set()
    for suffix, target in product(suffixes, ["sm_80", "sm_90"]):
        model.export(tmp_path / "m.ptx", target + suffix)
        texts.add((tmp_path / "m.ptx").read_text())
    assert len(texts) == 2 * len(suffixes)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("sm_90:", "expected each of width, stages, threads and vectors"),
        ("sm_90:rows=64", "but got 'rows=64'"),
        ("sm_90:width=64:width=32", "at most once"),
        ("sm_90:width=96", "'width' to be a power of two from 32 to 256, but got '96'"),
        ("sm_80:width=256", "from 32 to 128"),
        ("sm_90:stages=1", "'stages' to be a number from 2 to 8"),
        ("sm_90:threads=many", "but got 'many'"),
        ("sm_90:stages=5", "holds 4 stages of width 256"),
        ("avx2:width=64", "unknown target"),
    ],
)
def test_bad_variants(target, message):
    with pytest.raises(quantopt.Error, match=message):
        quantopt.parse(linear(np.ones((4, 4)))).compile(target)


def test_the_check_goes_on_after_each_kind_of_failure(tmp_path):
    rehearse = pytest.importorskip("rehearse", reason="needs PyTorch")
    import cases
    import timed_cases

    rehearsal = rehearse.Rehearsal(tmp_path)
    rehearsal.add_planted()
    for size in (8, 9):
        rehearsal.add(next(cases.casts(size)), ["sm_90"], "reference")
    variants = ["sm_90", "sm_90:stages=2"]
    timed = next(timed_cases.make_products(128))
    rehearsal.add(timed, [*variants, "sm_90:threads=64"], "reference")
    records = rehearsal.run("--deadline=6", emulator=LIBRARY.parent)
    assert [(record["step"], record["case"], record["status"]) for record in records] == [
        *(("check", f"planted {status}", status) for status in rehearse.PLANTED),
        ("check", "quantize (8,)", "ok"),
        *((step, timed.name, "ok") for step in ("check", "check", "time")),
        ("check", "quantize (9,)", "ok"),
    ]
    assert list(records[-2]["seconds"]) == variants
    assert "x torch._int_mm" in (tmp_path / "results/results.md").read_text()


@pytest.mark.parametrize(("packed_for", "target"), [("sm_90", "generic"), ("avx2", "sm_80")])
def test_packed_for_another_target(packed_for, target):
    model, x = small_layer()
    packed = model.transform(f"quantopt-pack{{target={packed_for}}}")
    np.testing.assert_array_equal(compile_for(packed, target)(x), model.compile("reference")(x))


def test_widest_fp8_tiles():
    """The last panel has less than one block of weights, and the last round one chunk."""
    x = np.float32(rng.choice([-1, 0, 1], (3000, 144)))
    w = np.float32(rng.choice([-1, 0, 1], (144, 520)) * np.repeat([1, 2, 4, 8, 16], 128)[:520])
    model = quantopt.parse(linear(w, rows=3000)).quantize(scheme="fp8")
    np.testing.assert_allclose(compile_for(model, "sm_90")(x), x @ w, rtol=0, atol=1e-3)


def test_sizes_change_between_calls():
    x = rng.standard_normal((300, 20), np.float32)
    model = quantopt.parse(linear(rng.standard_normal((20, 9)), rows=None)).quantize([x])
    on_gpu, on_cpu = compile_for(model, "sm_90"), model.compile("reference")
    for rows in (2, 0, 300, 1):
        np.testing.assert_array_equal(on_gpu(x[:rows]), on_cpu(x[:rows]))


def count_launches(call):
    """Gives the single launches, those of graphs, and the nodes that were updated."""
    names = [b"cuLaunchKernel", b"cuGraphLaunch", b"cuGraphExecKernelNodeSetParams"]
    before = np.array(list(map(driver().emulatorCountCalls, names)))
    call()
    return tuple(list(map(driver().emulatorCountCalls, names)) - before)


def test_repeated_calls_replay_as_a_graph():
    images = rng.random((4, 1, 28, 28), np.float32)
    model = quantopt.load(ROOT / "examples/fashion_mnist/model.mlir").quantize([images])
    on_gpu, on_cpu = compile_for(model, "sm_80"), model.compile("reference")

    def count(batch):
        x = rng.random((batch, 1, 28, 28), np.float32)
        return count_launches(lambda: np.testing.assert_array_equal(on_gpu(x), on_cpu(x)))

    kernels = count(2)[0]
    assert kernels > 4 and count(2) == (kernels, 0, 0)
    # The check for NaN stays by itself, as the host waits for its answer.
    assert count(2) == count(2) == (1, 1, 0)
    assert count(1) == (1, 1, kernels - 1) and count(1) == (1, 1, 0)
    driver().emulatorSetCapturing(True)
    try:
        assert count(2) == (kernels, 0, 0)
    finally:
        driver().emulatorSetCapturing(False)
    assert count(2) == (1, 1, kernels - 1)
    # These two allocate between their launches, and launch nothing.
    for batch in (4, 0, 4, 4, 1):
        count(batch)


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("Linear", (2001, 70), (130, 2001)),
        ("Linear", (5, 3), (1, 5)),
        ("Conv2d", (3, 40, 5, 2, 2), (2, 3, 19, 17)),
        ("Conv2d", (12, 18, 3, 1, 2, 2, 3), (1, 12, 9, 9)),
        ("Conv2d", (24, 24, 3, 2, 1, 1, 24), (2, 24, 13, 13)),
        ("Conv1d", (7, 7, 9, 1, 3, 2, 7), (2, 7, 13)),
        ("Conv3d", (6, 6, (2, 3, 4), 1, 0, (2, 1, 1), 6), (1, 6, 4, 5, 9)),
    ],
    ids=str,
)
def test_float_layers(name, arguments, shape):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    layer, x = getattr(torch.nn, name)(*arguments).requires_grad_(False), torch.rand(shape)
    # Sums of one sign would show the rounding of the tensor cores.
    layer.weight.abs_()
    model = quantopt.from_torch(layer, (x,), check=False)
    assert "packed" in str(model.transform("quantopt-select-kernels{target=sm_90}"))
    actual = compile_for(model, "sm_90")(x)
    np.testing.assert_allclose(actual, layer.double()(x.double()), rtol=2e-6, atol=1e-6)


def test_calibration_counts_the_same():
    x = np.float32(rng.standard_normal((2, 700, 16)) ** 3 * (rng.random((2, 700, 16)) < 0.5))
    x[0, 0, :4] = [np.inf, -np.inf, -0.0, 1e-44]
    t = tensor((700, 16))
    model = quantopt.parse(function({"x": t}, t, f'%y = quantopt.calibrate "x" %x : {t}'))
    prepare(model, "sm_80", "observe")
    for samples in (x, np.abs(x) + 1, -np.abs(x) - 1):
        on_gpu, on_cpu = (model.calibrate(samples, target=t) for t in ("sm_80", "host"))
        assert on_gpu._handle.text() == on_cpu._handle.text()


def test_scalar_code_reaches_device_memory():
    t = "tensor<5xf32>"
    body = f"""
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c5 = arith.constant 5 : index
        %y = scf.for %i = %c1 to %c5 step %c1 iter_args(%sums = %x) -> {t} {{
          %j = arith.subi %i, %c1 : index
          %0 = tensor.extract %sums[%j] : {t}
          %1 = tensor.extract %x[%i] : {t}
          %2 = arith.addf %0, %1 : f32
          %3 = tensor.insert %2 into %sums[%i] : {t}
          scf.yield %3 : {t}
        }}"""
    run = compile_for(quantopt.parse(function({"x": t}, t, body)), "sm_80")
    assert run(np.float32([1, 2, 3, 4, 5])).tolist() == [1, 3, 6, 10, 15]


def test_math_that_needs_a_library_is_refused():
    t = tensor([4], np.float64)
    with pytest.raises(quantopt.Error, match=r"cannot lower 'math\.exp' on 'f64' to GPU code"):
        quantopt.parse(function({"x": t}, t, f"%y = math.exp %x : {t}")).compile("sm_80")


@pytest.mark.parametrize(("target", "capability"), [("sm_80", 75), ("sm_89", 86), ("sm_90", 100)])
def test_wrong_chip(target, capability):
    model, x = small_layer()
    prepare(model, target, capability=capability)
    with pytest.raises(quantopt.Error, match=f"'{target}' cannot run.* {capability / 10}$"):
        model.compile(target)(x)


@pytest.mark.parametrize(("target", "needed"), [("sm_80", "11.1"), ("sm_90", "12.4")])
def test_old_driver(target, needed):
    model, x = small_layer()
    run = compile_for(model, target)
    driver().emulatorSetVersion(11000)
    try:
        with pytest.raises(quantopt.Error, match=f"CUDA {needed} or later, but .* for 11.0$"):
            run(x)
    finally:
        driver().emulatorSetVersion(12040)
    np.testing.assert_array_equal(run(x), model.compile("reference")(x))


def test_emulator_refuses_sums_that_are_written_after_the_fence(capfd):
    model, x = small_layer()
    text = str(model.transform("quantopt-lower-to-gpu{target=sm_90 ptx=false}"))
    # The sums then pass through nothing, and the fence that follows has none.
    pinned = r'(%\w+ = llvm.inline_asm has_side_effects )"wgmma.fence.sync.aligned;"(.*)'
    bare = 'llvm.inline_asm has_side_effects "wgmma.fence.sync.aligned;", "" : () -> ()'
    text, count = re.subn(pinned, rf'\1""\2\n{bare}', text)
    assert count == 1 and driver().emulatorPrepare(text.encode(), 90) == 0
    with pytest.raises(quantopt.Error, match="failed in cuLaunchKernel"):
        model.compile("sm_90")(x)
    assert "changed after its fence" in capfd.readouterr().err


def test_each_driver_call_is_checked():
    model, x = small_layer(rows=None)
    expected = model.compile("reference")(x)
    runtime = (ROOT / "lib/Runtime/GPU/Driver.h").read_text()
    # The others do not come up in a call that copies no table and finds no context.
    unused = "GetErrorString|Pop|Free|Destroy|Unload|Release|Memset|CtxGetDevice"
    names = [n for n in re.findall(r"int (cu\w+)", runtime) if not re.search(unused, n)]
    assert len(names) == 21
    prepare(model, "sm_80")
    gc.collect()
    resources = driver().emulatorCountResources()
    for name in names:
        run = model.compile("sm_80")
        driver().emulatorFail(name.encode())
        try:
            with pytest.raises(quantopt.Error, match=rf"failed in {name}: emulated failure \(999"):
                for rows in (3, 3, 3, 2):
                    run(x[:rows])
        finally:
            driver().emulatorFail(b"")
        for rows in (2, 3, 3):
            np.testing.assert_array_equal(run(x[:rows]), expected[:rows])
    del run
    gc.collect()
    assert driver().emulatorCountResources() == resources


def test_library_uses_device_buffers_in_place(tmp_path):
    model, x = small_layer()
    model.export(tmp_path / "m.so", "sm_90")
    assert "m_set_stream" in (tmp_path / "m.h").read_text()
    prepare(model, "sm_90")
    library, cuda, pointer = ctypes.CDLL(tmp_path / "m.so"), driver(), ctypes.c_void_p
    library.m_create.restype, library.m_error.restype = pointer, ctypes.c_char_p
    context, y = pointer(library.m_create(0)), np.empty((3, 8), np.float32)
    cuda.cuCtxPushCurrent_v2(None)
    memory = pointer()
    assert cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(4096)) == 0
    # The first call copies the weights, and a buffer that is not aligned gets a copy too.
    # Each call reads back the flag that says whether its input held a NaN.
    for offset, copies in [(0, None), (0, 1), (4, 3)]:
        source, result = pointer(memory.value + offset), pointer(memory.value + 2048 + offset)
        cuda.cuMemcpyAsync(source, x.ctypes, ctypes.c_size_t(x.nbytes), None)
        before = cuda.emulatorCountCalls(b"cuMemcpyAsync")
        assert library.m_main(context, source, result) == 0
        assert copies in (None, cuda.emulatorCountCalls(b"cuMemcpyAsync") - before)
        cuda.cuMemcpyAsync(y.ctypes, result, ctypes.c_size_t(y.nbytes), None)
        np.testing.assert_array_equal(y, model.compile("reference")(x))
    cuda.emulatorDisownMemory(True)
    status = library.m_main(context, source, result)
    cuda.emulatorDisownMemory(False)
    assert status != 0 and b"another CUDA context" in library.m_error(context)
    cuda.cuMemFree_v2(memory)
    cuda.cuCtxPopCurrent_v2(None)
    library.m_destroy(context)


@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="this machine has a driver")
def test_missing_driver(tmp_path):
    model, x = small_layer()
    model.save(tmp_path / "m.mlir")
    np.save(tmp_path / "x.npy", x)
    command = ["quant-run", "m.mlir", "--input=x.npy", "--output=y.npy", "--target=sm_80"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "cannot load the CUDA driver" in result.stderr


def test_ptx_needs_a_gpu_target(tmp_path):
    with pytest.raises(quantopt.Error, match="needs a GPU target"):
        small_layer()[0].export(tmp_path / "m.ptx")


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas from the CUDA toolkit")
def test_kernels_assemble_without_spills(tmp_path):
    cases = pytest.importorskip("cases", reason="needs PyTorch")
    import timed_cases

    large = [*timed_cases.make_casts(1), *timed_cases.make_products(4096)]
    large.append(cases.convolution(28, [3, 3, 256, 256], batch=64))
    large += [cases.fp8_layer(2100, 700, 1000), cases.float_layer(2100, 512, 1000)]
    large.append(cases.grouped_layer(16, 4096, 64, "i4", 128))
    large.append(timed_cases.model_case("", "attention", ("attention",), [[1, 2, 2048, 128]] * 3))
    for case, target in product([*cases.make_checks(), *large], GPU_TARGETS):
        case.model.export(tmp_path / "m.ptx", target)
        text = (tmp_path / "m.ptx").read_text()
        chip = re.search(r"\.target (\w+)", text)[1]
        command = ["ptxas", "-v", f"-arch={chip}", "-o", "m.cubin", "m.ptx"]
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        sizes = re.findall(r"(\d+) bytes (?:stack frame|spill)", log.stderr)
        assert set(sizes) == {"0"} and "Performance Loss" not in log.stderr, case.name
