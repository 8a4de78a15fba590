"""Models from transformers that generate text, on top of state and `from_torch`."""
