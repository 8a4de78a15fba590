"""Post-training quantization for MLIR, with exact int8 kernels.

model = quantopt.load("model.onnx")
run = model.quantize(samples).compile()
y = run(x)
"""

from . import fp8
from ._arrays import Port
from ._core import Error
from ._function import Function
from ._load import from_torch, load, parse
from ._model import Model
from ._report import Report
from ._statistics import Histogram, Statistics, choose_qparams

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
    "load",
    "parse",
]
