"""Running exported code against guard pages, on the host or under qemu; see guarded.c."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

AARCH64_TOOLS = "aarch64-linux-gnu-gcc", "qemu-aarch64"
HAS_AARCH64 = all(map(shutil.which, AARCH64_TOOLS))
needs_aarch64 = pytest.mark.skipif(not HAS_AARCH64, reason="needs an AArch64 gcc and qemu-user")
ARM_TARGETS = ["aarch64", "aarch64-dotprod", "aarch64-i8mm"] if HAS_AARCH64 else []
SOURCE = Path(__file__).with_name("guarded.c")
LINK = ["-static", "-Wl,--wrap=aligned_alloc,--wrap=free", "-lgomp", "-lm", "-ldl"]


def check_guarded(model, ports, inputs, expected, target="host", cpu=None):
    """With a `cpu`, qemu stands in for that."""
    if target in ARM_TARGETS:
        compiler, *runner = *AARCH64_TOOLS, "-cpu", cpu or "max"
    else:
        compiler, *runner = ["cc", "qemu-x86_64", "-cpu", cpu] if cpu else ["cc"]
    arguments = [expected.nbytes]
    for port, array in zip(ports, inputs, strict=True):
        arguments += ["bytes", array.nbytes]
        for declared, size in zip(port.shape, array.shape, strict=True):
            arguments += ["size", size] * (declared is None)
    # qemu cannot run under a preloaded sanitizer.
    environment = {**os.environ, "LD_PRELOAD": ""}
    options = {"capture_output": True, "check": True, "env": environment}
    with tempfile.TemporaryDirectory() as folder:
        model.export(Path(folder, "model.o"), target)
        subprocess.run([compiler, SOURCE, "model.o", *LINK], cwd=folder, **options)
        for side in ("front", "back"):
            command = [*runner, Path(folder, "a.out"), side, *map(str, arguments)]
            data = b"".join(array.tobytes() for array in inputs)
            result = subprocess.run(command, input=data, **options).stdout
            np.testing.assert_array_equal(np.frombuffer(result, expected.dtype), expected.ravel())
