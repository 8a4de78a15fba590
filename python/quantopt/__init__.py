"""Post-training quantization for MLIR, with exact int8 kernels.

model = quantopt.load("model.onnx")
run = model.quantize(samples).compile()
y = run(x)
"""

from ._arrays import Port
from ._core import Error
from ._function import Function
from ._load import from_torch, load, parse
from ._model import Model

__all__ = ["Error", "Function", "Model", "Port", "from_torch", "load", "parse"]
