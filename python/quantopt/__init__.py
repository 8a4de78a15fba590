"""Post-training quantization for MLIR, with exact int8 kernels.

model = quantopt.load("model.onnx")
run = model.quantize(samples).compile()
y = run(x)
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._compiled import load_compiled
from ._error import Error
from .execution.arrays import Port
from .execution.function import Function

if TYPE_CHECKING:
    from . import fp8
    from ._load import from_torch, load, parse
    from ._model import Model
    from .language import from_transformers
    from .quantization.report import Report
    from .quantization.statistics import Histogram, Statistics, choose_qparams

__all__ = [
    "Error",
    "Function",
    "Histogram",
    "Model",
    "Port",
    "Report",
    "Statistics",
    "choose_qparams",
    "fp8",
    "from_torch",
    "from_transformers",
    "load",
    "load_compiled",
    "parse",
]

# These need the compiler, which a process that only runs libraries should not load.
_ON_DEMAND = {
    "._load": ("from_torch", "load", "parse"),
    "._model": ("Model",),
    ".language": ("from_transformers",),
    ".quantization.report": ("Report",),
    ".quantization.statistics": ("Histogram", "Statistics", "choose_qparams"),
}


def __getattr__(name: str) -> Any:
    if name == "fp8":
        return importlib.import_module(".fp8", __name__)
    for module, names in _ON_DEMAND.items():
        if name in names:
            return getattr(importlib.import_module(module, __name__), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
