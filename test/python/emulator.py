"""Running the GPU targets without a GPU; see test/Emulator."""

import ctypes
import functools
import os

import pytest
from paths import BUILD

GPU_TARGETS = ["sm_80", "sm_89", "sm_90"]
LIBRARY = BUILD / "lib/emulator/libcuda.so.1"


@functools.cache
def driver():
    """Once it is loaded, compiled models find the emulator under the driver's name."""
    try:
        ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return ctypes.CDLL(LIBRARY)
    pytest.skip("the real CUDA driver is loaded, so the emulator cannot take its place")


def prepare(model, target, options="", capability=None):
    """Gives the emulator the kernels that the next new context will ask for."""
    lowered = model.transform(f"quantopt-lower-to-gpu{{target={target} ptx=false {options}}}")
    assert driver().emulatorPrepare(str(lowered).encode(), capability or int(target[3:])) == 0


def compile_for(model, target, threads=None):
    """Like `model.compile`. Call the result before you compile another model for a GPU."""
    if target in GPU_TARGETS:
        prepare(model, target)
    return model.compile(target, threads)
