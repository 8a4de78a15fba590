"""Rotary embeddings whose frequencies depend on the length of the sequence."""

import copy
import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS


def list_parameters(config: Any) -> list[dict[str, Any]]:
    """A model has one set of rope parameters, or a set for each type of layer."""
    parameters = getattr(config, "rope_parameters", None) or {}
    return [own for own in (parameters, *parameters.values()) if isinstance(own, dict)]


def describe_rope(config: Any) -> dict[str, Any]:
    """The fields of `Traits` that say at which lengths the frequencies change."""
    switches, start = [], None
    for parameters in list_parameters(config):
        if parameters.get("rope_type") == "longrope":
            switches.append(parameters["original_max_position_embeddings"])
        elif parameters.get("rope_type") == "dynamic":
            start = config.max_position_embeddings
    return {"rope_switches": switches, "dynamic_rope_start": start}


def embed_without_branch(rope: Any, x: Any, position_ids: Any, layer_type: Any = None) -> Any:
    """Dynamic rope's own `forward` branches on the positions, which cannot be exported."""
    layer = {} if layer_type is None else {"layer_type": layer_type}
    if (rope.rope_type[layer_type] if layer else rope.rope_type) != "dynamic":
        return type(rope).forward(rope, x, position_ids, **layer)
    length = position_ids.max() + 1
    frequencies, _ = ROPE_INIT_FUNCTIONS["dynamic"](rope.config, seq_len=length, **layer)
    plain = copy.copy(rope)
    plain.rope_type = {layer_type: "default"} if layer else "default"
    plain._buffers = {f"{layer_type}_inv_freq" if layer else "inv_freq": frequencies}
    return type(rope).forward(plain, x, position_ids, **layer)


@contextmanager
def exportable_rope(model: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for part in model.modules():
            types = getattr(part, "rope_type", None)
            if "dynamic" in (types.values() if isinstance(types, dict) else [types]):
                part.forward = functools.partial(embed_without_branch, part)
                stack.callback(delattr, part, "forward")
        yield
