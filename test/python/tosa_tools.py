"""Runs TOSA in Arm's reference model, and compiles it with Vela."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from paths import LLVM

ARM = Path(sys.prefix) / "tosa-tools/tosa_tools/bin"
needs_reference_model = pytest.mark.skipif(
    not ARM.is_dir(), reason="scripts/test installs Arm's reference model"
)


def run(*command):
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    output = process.stdout + process.stderr
    assert process.returncode == 0, output[-3000:]
    return output


class Flatbuffer:
    """A TOSA module that stock `mlir-opt` has validated, and Arm's tools have serialized."""

    def __init__(self, module, folder):
        self.folder, self.path = folder, folder / "m.tosa"
        text, generic = folder / "m.tosa.mlir", folder / "generic.mlir"
        module.save(text)
        # Arm's tools have a later MLIR, which reads the generic form.
        validate = "--tosa-validate=strict-op-spec-alignment"
        run(LLVM / "bin/mlir-opt", text, validate, "--mlir-print-op-generic", "-o", generic)
        serialize = f"--tosa-serialize=tosa-flatbuffer-filename={self.path}"
        run(ARM / "tosa-opt", generic, serialize, "-o", folder / "unchanged.mlir")

    def __call__(self, inputs, like):
        """Gives results with the types of those in `like`, since TOSA's integers have no sign."""
        for number, array in enumerate(inputs):
            signed = array.dtype.str.replace("u", "i")
            np.save(
                self.folder / f"TosaInput_{number}.npy", np.array(array, order="C").view(signed)
            )
        arguments = []
        for flag, stem, count in (
            ("ifm", "TosaInput", len(inputs)),
            ("ofm", "TosaOutput", len(like)),
        ):
            names = [f"{stem}_{number}" for number in range(count)]
            arguments += [f"--{flag}_name={','.join(names)}"]
            arguments += [f"--{flag}_file={','.join(f'{name}.npy' for name in names)}"]
        folders = [f"--{kind}_dir={self.folder}" for kind in ("flatbuffer", "output")]
        output = run(ARM / "tosa_reference_model", f"--tosa_file={self.path}", *folders, *arguments)
        assert "UNPREDICTABLE" not in output.upper(), output
        return [
            np.load(self.folder / f"TosaOutput_{number}.npy").astype(other.dtype)
            for number, other in enumerate(like)
        ]

    def count_cpu_operators(self, accelerator):
        output = run(
            "vela", self.path, f"--accelerator-config={accelerator}", f"--output-dir={self.folder}"
        )
        assert int(re.search(r"NPU operators = (\d+)", output)[1]) > 0
        return int(re.search(r"CPU operators = (\d+)", output)[1])


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def to_port(values, port):
    """Rounds floats for a port that takes codes."""
    if port.scale is None or values.dtype.kind != "f":
        return values
    limits = np.iinfo(port.dtype)
    codes = np.round(values / port.scale) + port.zero_point
    return np.clip(codes, limits.min, limits.max).astype(port.dtype)


def from_port(codes, port):
    return codes if port.scale is None else (np.float64(codes) - port.zero_point) * port.scale


def assert_same_bits(model, samples, folder):
    """Compares an integer-only model with its TOSA, which it returns."""
    tosa = model.transform(f"quantopt-lower-to-tosa{{batch={len(samples[0][0]) or 1}}}")
    assert not re.search(r"\bpro_fp\b|xf32>", str(tosa))
    flatbuffer, function = Flatbuffer(tosa, folder), model.compile(threads=1)
    for sample in samples:
        inputs = list(map(to_port, sample, function.inputs))
        expected = as_list(function(*inputs))
        for actual, wanted in zip(flatbuffer(inputs, expected), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
    return flatbuffer
