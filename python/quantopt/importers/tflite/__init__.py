"""The TFLite front end."""

from .model import TfliteSource

__all__ = ["TfliteSource"]
