"""The PyTorch front end."""

from .module import TorchSource

__all__ = ["TorchSource"]
