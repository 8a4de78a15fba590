"""Mixtures of experts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def exportable_experts(model: Any) -> Iterator[None]:
    """Selects the default form, which sorts the tokens by expert.

    Of the others, one loops over the experts in Python, and one copies each token's weights.
    """
    with ExitStack() as stack:
        for part in model.modules():
            if hasattr(part, "_apply_gate") and (config := getattr(part, "config", None)):
                name = "_experts_implementation_internal"
                stack.callback(setattr, config, name, getattr(config, name))
                setattr(config, name, "grouped_mm")
        yield
