"""The `forward` of a model of transformers, computed by a compiled model."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.modeling_outputs import CausalLMOutputWithPast, Seq2SeqLMOutput

from .._error import Error
from ..execution.arrays import Array
from ..text.batch import Batch, Row
from .arguments import refuse, refuse_inputs
from .padding import Padding, list_places, name_positions
from .shell import Shell

if TYPE_CHECKING:
    from .function import LanguageFunction


class Forward:
    """Each row has a context, which holds its keys and values, without the masked tokens.

    The `cache` that transformers sees holds only the tokens. It may reorder or drop that, as beam
    search does, and each row then finds the context that holds the most of it.
    """

    def __init__(self, shell: Shell, run: "LanguageFunction", max_guesses: int) -> None:
        self.shell, self.traits, self.max_guesses = shell, shell.traits, max_guesses
        # Guidance runs a second sequence at each step, which must not push out the first.
        self.main, self.guidance = Batch(run), Batch(run.new_context())
        #: The most tokens that a row has had.
        self.longest = 0

    def __call__(
        self,
        input_ids: Any = None,
        cache: Any = None,
        use_cache: bool | None = None,
        logits_to_keep: Any = 0,
        return_dict: bool = True,
        **inputs: Any,
    ) -> Any:
        if not isinstance(logits_to_keep, int) or logits_to_keep < 0:
            refuse("logits_to_keep", "it has to be a number of positions")
        mask_name, tokens = "attention_mask", input_ids
        sources: list[Any] = []
        if self.traits.has_encoder:
            mask_name, tokens = "decoder_attention_mask", inputs.pop("decoder_input_ids")
            sources = self.take_sources(input_ids, inputs)
        cache = DynamicCache() if cache is None else cache
        num_new = tokens.shape[1]
        length = cache.get_seq_length() + num_new
        kept = self.take_mask(mask_name, inputs, (len(tokens), length), num_new)
        refuse_inputs(inputs)

        self.longest = max(self.longest, longest := int(kept.sum(1).max()))
        stage = self.traits.get_rope_stage(longest)
        entries = torch.stack([tokens, torch.full_like(tokens, stage)], -1)[:, None]
        sequences = cache.update(entries, entries, 0)[0][:, 0].numpy()
        wanted = kept[:, -min(logits_to_keep or num_new, num_new) :]
        batch = self.guidance if use_cache and not logits_to_keep else self.main
        rows = [
            Row(sequence[kept[row]], int(wanted[row].sum()), sources[row] if sources else None)
            for row, sequence in enumerate(sequences)
        ]
        results = [own[0] for own in batch.follow(rows, self.max_guesses)]
        logits = np.full((*wanted.shape, results[0].shape[-1]), np.nan, np.float32)
        logits[wanted] = np.concatenate(results)
        output = Seq2SeqLMOutput if self.traits.has_encoder else CausalLMOutputWithPast
        return output(logits=torch.from_numpy(logits), cache=cache if use_cache else None)

    def take_sources(self, input_ids: Any, inputs: dict[str, Any]) -> list[Array]:
        """Removes the encoder's inputs from `inputs`, and returns the `source` of each row."""
        sources = inputs.pop(self.shell.model.main_input_name, input_ids)
        if (encoded := inputs.pop("encoder_outputs", None)) is not None:
            sources = encoded[0]
        sources = sources.detach().numpy()
        if sources.ndim > 2:
            # Whisper's encoder reads no mask.
            inputs.pop("attention_mask", None)
            return list(sources[:, None])
        kept = self.take_mask("attention_mask", inputs, sources.shape, sources.shape[1])
        return [row[own][None] for row, own in zip(sources, kept, strict=True)]

    def take_mask(
        self, name: str, inputs: dict[str, Any], shape: tuple[int, ...], num_new: int
    ) -> Array:
        """Removes a mask and its positions from `inputs`, and returns which tokens to run."""
        mask, positions = inputs.pop(name, None), inputs.pop(name_positions(name), None)
        kept = np.ones(shape, bool) if mask is None else mask.numpy() != 0
        if kept.shape != shape or not kept.any(1).all():
            refuse(name, f"expected the shape {list(shape)}, and a token in each row")
        is_padded = not kept.all()
        for row in kept if is_padded else kept[:1]:
            for place in list_places(row):
                if Padding(name, place, positions is not None) not in self.shell.droppable:
                    if not place:
                        refuse(name_positions(name), "this model's own positions are others")
                    refuse(
                        name,
                        f"padding {place} the tokens changes this model's results, and the "
                        "compiled model takes no mask; give each row alone, without padding",
                    )
                if place == "between" and len(row) > (self.shell.window or len(row)):
                    refuse(name, "padding between the tokens would shorten the attention window")
        if positions is not None:
            counted = (kept.cumsum(1) - 1)[:, -num_new:]
            if not ((positions.numpy() == counted) | ~kept[:, -num_new:]).all():
                refuse(name_positions(name), "the compiled model counts unmasked tokens from 0")
        # transformers chooses the frequencies by the last position of the whole batch.
        lengths = {*kept.sum(1).tolist(), *[shape[1]] * (positions is None)}
        if len({self.traits.get_rope_stage(length) for length in lengths}) > 1:
            refuse(name, "at this length, rope scaling depends on the padding; give each row alone")
        if (longest := kept.sum(1).max()) > self.traits.max_length:
            raise Error(
                f"a sequence has {longest} tokens, but the model was imported with a "
                f"'max_length' of {self.traits.max_length}"
            )
        return kept
