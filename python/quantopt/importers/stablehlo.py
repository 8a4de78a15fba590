"""StableHLO text, through IREE's converter."""

import subprocess

from iree.compiler.tools.binaries import find_tool

from .._error import Error


def convert(text: bytes) -> bytes:
    """Returns the module in linalg. Its locations stay, as they name the layers."""
    flags = ["--iree-stablehlo-input-transformation-pipeline", "--mlir-print-debuginfo"]
    outcome = subprocess.run(
        [find_tool("iree-opt"), *flags], input=text, capture_output=True, check=False
    )
    if outcome.returncode:
        problem = outcome.stderr.decode(errors="replace").partition("\n")[0]
        raise Error(f"could not convert the StableHLO: {problem}")
    return outcome.stdout
