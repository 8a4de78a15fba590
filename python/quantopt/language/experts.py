"""Mixtures of experts."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


def list_experts(model: Any) -> list[Any]:
    """The modules that hold the stacked weights of a layer's experts."""
    return [part for part in model.modules() if hasattr(part, "_apply_gate")]


def warn_of_float_experts(model: Any) -> None:
    if count := sum(w.numel() for part in list_experts(model) for w in part.parameters()):
        share = count / sum(weight.numel() for weight in model.parameters())
        message = f"the experts hold {share:.0%} of the weights, and stay in f32 outside 'bits'"
        warnings.warn(message, stacklevel=3)


@contextmanager
def exportable_experts(model: Any) -> Iterator[None]:
    """By default, transformers sorts the tokens by expert, into parts whose sizes depend on data.

    Its batched form gathers each token's weights, and has sizes that follow from the inputs'.
    """
    with ExitStack() as stack:
        for part in list_experts(model):
            if config := getattr(part, "config", None):
                name = "_experts_implementation_internal"
                stack.callback(setattr, config, name, getattr(config, name))
                setattr(config, name, "batched_mm")
        yield
