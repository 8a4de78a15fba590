"""Finds out where a masked token is the same as none, since the compiled model takes no mask.

That depends on how a model numbers its positions. T5 may be padded at either end, BART's encoder
only after its tokens, and GPT-2 anywhere if it is given `position_ids`.
"""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from ..execution.arrays import Array

NUM_TOKENS, NUM_PADS = 6, 9
#: The number of tokens ahead of the padding, by its place.
PLACES = {"before": 0, "between": NUM_TOKENS // 2, "after": NUM_TOKENS}
#: Logits that differ by less than this share of their spread differ by rounding.
TOLERANCE = 1e-4


class Padding(NamedTuple):
    #: `attention_mask` or `decoder_attention_mask`.
    mask: str
    #: A key of `PLACES`, or empty for no padding.
    place: str
    #: Whether the model is given positions that count only the unmasked tokens.
    has_positions: bool


def name_positions(mask: str) -> str:
    return mask.replace("attention_mask", "position_ids")


def list_places(kept: Array) -> list[str]:
    """Where a row has its padding. `kept` is true for at least one token."""
    first, last = kept.nonzero()[0][[0, -1]]
    found = first > 0, not kept[first:last].all(), not kept[-1]
    return [place for place, is_found in zip(PLACES, found, strict=True) if is_found] or [""]


def compute_logits(model: Any, padding: Padding) -> Any:
    """Those of the last position, for the same tokens whatever the padding."""
    tokens = torch.arange(4, 4 + NUM_TOKENS)[None] % len(model.get_output_embeddings().weight)
    pads, cut = NUM_PADS * bool(padding.place), PLACES.get(padding.place, 0)
    mask = torch.tensor([[1] * cut + [0] * pads + [1] * (NUM_TOKENS - cut)])
    inputs = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    if padding.mask.startswith("decoder"):
        shape = 1, NUM_TOKENS, model.config.hidden_size
        inputs["encoder_outputs"] = (torch.randn(shape, generator=torch.Generator()),)
    padded = torch.zeros_like(mask).masked_scatter(mask == 1, tokens)
    inputs[padding.mask.replace("attention_mask", "input_ids")] = padded
    if pads:
        inputs[padding.mask] = mask
    if padding.has_positions:
        inputs[name_positions(padding.mask)] = (mask.cumsum(1) - 1) * mask
    return model(**inputs, use_cache=False).logits[0, -1]


def list_droppable(model: Any) -> Iterator[Padding]:
    """The paddings with which `model` gives the logits of the bare tokens."""
    parameters = inspect.signature(model.forward).parameters
    has_encoder = model.config.is_encoder_decoder
    masks = ["attention_mask"] * (not has_encoder or model.main_input_name == "input_ids")
    for mask in masks + ["decoder_attention_mask"] * has_encoder:
        bare = Padding(mask, "", False)
        expected = compute_logits(model, bare)
        yield bare
        is_source = has_encoder and mask == "attention_mask"
        for has_positions in {False, name_positions(mask) in parameters}:
            # A decoder's logits are those of its last token, so that has to be there.
            for place in ["", "before", "between"] + ["after"] * is_source:
                if (padding := Padding(mask, place, has_positions)) == bare:
                    continue
                # What the model does not take is refused when it is asked for.
                with suppress(Exception):
                    error = compute_logits(model, padding) - expected
                    if error.square().mean().sqrt() <= TOLERANCE * expected.std():
                        yield padding
