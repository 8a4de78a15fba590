"""The ONNX front end."""

from .model import OnnxSource

__all__ = ["OnnxSource"]
