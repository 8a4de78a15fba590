"""From torch-mlir's dialect to a QuantOpt module, for both front ends."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch_mlir import _mlir_libs, ir

from . import _core
from ._core import Error

# Scans, scatters and sorts come out in a dialect of torch-mlir's own, and become loops.
TO_UPSTREAM_DIALECTS = (
    "torch-backend-to-linalg-on-tensors-backend-pipeline,"
    "func.func(tm-tensor-bufferize,tm-tensor-to-loops,canonicalize)"
)


def describe_ports(module: Any, input_names: Sequence[str]) -> None:
    """Records the names that samples bind to, and the signs that lowering drops."""
    function = module.regions[0].blocks[0].operations[0]

    def attributes(type_: Any, name: str = "") -> Any:
        fields = {"quantopt.name": ir.StringAttr.get(name)} if name else {}
        if re.search(r",ui\d+>", str(type_)):
            fields["quantopt.unsigned"] = ir.UnitAttr.get()
        return ir.DictAttr.get(fields)

    with module.context:
        signature = ir.TypeAttr(function.attributes["function_type"]).value
        inputs = list(map(attributes, signature.inputs, input_names))
        function.attributes["arg_attrs"] = ir.ArrayAttr.get(inputs)
        function.attributes["res_attrs"] = ir.ArrayAttr.get(
            list(map(attributes, signature.results))
        )


def explain(log: str) -> str:
    """Names the operator that torch-mlir stopped at."""
    cause = re.search(r"error: (.*)", log)
    operator = (
        re.search(r"\b(onnx\.\w+|torch\.(?!operator)\w+\.[\w.]+)", log[cause.start() :])
        if cause
        else None
    )
    reason = cause[1][:300] if cause else f"it crashed: {log[:300].strip()}"
    if operator:
        return f"unsupported operator '{operator[1].removeprefix('torch.')}' (torch-mlir: {reason})"
    return f"torch-mlir could not convert the model: {reason}"


def lower(module: Any, to_torch_backend: str) -> _core.Module:
    """Lowers `module` to linalg.

    The passes run in a process of their own, because they abort on some input.
    torch-mlir follows a newer LLVM, so the result comes back as text.
    """
    with tempfile.TemporaryDirectory(prefix="quantopt-") as folder:
        imported, lowered = Path(folder, "torch.mlirbc"), Path(folder, "linalg.mlir")
        with imported.open("wb") as file:
            module.write_bytecode(file)
        passes = f"{to_torch_backend},{TO_UPSTREAM_DIALECTS}"
        tool = Path(_mlir_libs.__file__).with_name("torch-mlir-opt")
        process = subprocess.run(
            [tool, imported, "-o", lowered, f"--pass-pipeline=builtin.module({passes})",
             "--mlir-print-debuginfo"],
            capture_output=True, text=True, errors="replace", check=False,
        )  # fmt: skip
        if process.returncode:
            raise Error(explain(process.stderr))
        return _core.load(str(lowered)).transform("quantopt-import")
