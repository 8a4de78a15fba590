"""Running the GPU targets: in test/Emulator, or with TEST_GPU set on this machine's GPU."""

import ctypes
import functools
import os

import pytest
from paths import BUILD

GPU_TARGETS = ["sm_80", "sm_89", "sm_90"]
LIBRARY = BUILD / "lib/emulator/libcuda.so.1"
ON_HARDWARE = bool(os.environ.get("TEST_GPU"))


@functools.cache
def driver():
    """Once it is loaded, compiled models find the emulator under the driver's name."""
    if ON_HARDWARE:
        pytest.skip("this needs the emulator, and TEST_GPU is set")
    try:
        ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return ctypes.CDLL(LIBRARY)
    pytest.skip("the real CUDA driver is loaded, so the emulator cannot take its place")


def require_chip(target):
    cuda, major, minor = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0) == 0
    actual, needed = 10 * major.value + minor.value, int(target[3:5])
    if actual < needed or (needed == 90 and actual != 90):
        pytest.skip(f"this GPU cannot run {target}")


def prepare(model, target, options="", capability=None):
    """Gives the emulator the kernels that the next new context will ask for."""
    if ON_HARDWARE and not capability:
        return require_chip(target)
    lowered = model.transform(f"quantopt-lower-to-gpu{{target={target} ptx=false {options}}}")
    assert driver().emulatorPrepare(str(lowered).encode(), capability or int(target[3:5])) == 0


def compile_for(model, target, threads=None):
    """Like `model.compile`. Call the result before you compile another model for a GPU."""
    if target.partition(":")[0] in GPU_TARGETS:
        prepare(model, target)
    return model.compile(target, threads)
