"""Post-training quantization for MLIR, with exact int8 kernels.

model = quantopt.load("model.onnx")
run = model.quantize(samples).compile()
y = run(x)
"""

from . import fp8
from ._core import Error
from ._load import from_torch, from_transformers, load, parse
from ._model import Model
from .execution.arrays import Port
from .execution.function import Function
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
    "parse",
]
