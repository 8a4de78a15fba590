"""Finds the exporter for a value of `deploy`, or for the name of a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _core
from .._error import Error
from .._extras import needs_extra

if TYPE_CHECKING:
    from .exporter import Exporter

NATIVE_SUFFIXES = (".so", ".o", ".s", ".ptx")
SUFFIXES = {".onnx": "onnx", ".tflite": "tflite", **dict.fromkeys(NATIVE_SUFFIXES, "native")}


def find_format(path: str | os.PathLike[str]) -> str | None:
    if Path(path).name.lower().endswith((".tosa.mlir", ".tosa.mlirbc")):
        return "tosa"
    return SUFFIXES.get(Path(path).suffix.lower())


def open_exporter(origin: Any, module: _core.Module, options: Mapping[str, Any]) -> "Exporter":
    """`module` was imported from `origin`, which is a path or a `TorchSource`, or else None."""
    if state := getattr(origin, "state", None):
        raise Error(
            f"no other runtime takes state such as '{state[0]}'; make it an input and a result"
        )
    with needs_extra(deploy := options["deploy"]):
        if deploy == "onnx":
            from .onnx import OnnxExporter

            return OnnxExporter(origin, options, module)
        if deploy == "tflite":
            from .tflite import TfliteExporter

            return TfliteExporter(origin, options, module)
        from .safetensors import SafetensorsExporter

        return SafetensorsExporter(origin, options, module)
