"""A compiled language model that generates, streams and chats."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from .._error import Error
from ..execution.arrays import Array, as_array
from ..execution.function import Function
from .sequence import SequenceFunction
from .settings import Settings
from .template import Messages
from .tokenizer import Tokenizer
from .traits import Traits


class Description(Protocol):
    """What comes with a model's code, from an exported folder or from transformers."""

    traits: Traits

    def get_defaults(self) -> Mapping[str, Any]:
        """The entries of `generation_config.json`."""

    def get_tokenizer(self) -> Tokenizer: ...


def list_rows(input_ids: Any) -> list[Array]:
    """Takes one row or several, whose lengths may differ."""
    if isinstance(input_ids, str):
        raise Error("expected tokens, but got a text; 'stream' takes a text")
    if not (isinstance(input_ids, list | tuple) and all(map(np.ndim, input_ids))):
        input_ids = np.atleast_2d(as_array(input_ids, "'input_ids'"))
    rows = [as_array(row, "'input_ids'") for row in input_ids]
    if not rows or any(row.ndim != 1 or not len(row) or row.dtype.kind not in "iu" for row in rows):
        raise Error("expected one row of token ids or several, with a token in each")
    return rows


def warn_of_limit(max_length: int) -> None:
    message = f"generate stopped at the model's 'max_length' of {max_length} tokens"
    warnings.warn(message, stacklevel=4)


class TextFunction(SequenceFunction):
    """All methods take the whole sequence, and run only the part that the cache lacks."""

    def __init__(self, compiled: Function, description: Description, is_on_gpu: bool) -> None:
        super().__init__(compiled, description.traits, is_on_gpu)
        self._description = description

    @property
    def tokenizer(self) -> Tokenizer:
        return self._description.get_tokenizer()

    def generate(self, input_ids: Any, attention_mask: Any = None, **options: Any) -> Any:
        """Returns each row with its new tokens, as an array.

        Shorter prompts are padded at their start, and shorter replies at their end.
        """
        settings = Settings.combine(self._description.get_defaults(), options)
        prompts = rows = list_rows(input_ids)
        if attention_mask is not None:
            masks = list_rows(as_array(attention_mask, "'attention_mask'").astype(np.int64))
            if list(map(len, masks)) != list(map(len, rows)) or not all(m.any() for m in masks):
                raise Error("expected an 'attention_mask' like 'input_ids', with a 1 in each row")
            prompts = [row[mask != 0] for row, mask in zip(rows, masks, strict=True)]
        rng = np.random.default_rng(settings.seed)
        with self._turn:
            replies = [list(self._continue(prompt, settings, rng)) for prompt in prompts]
        start = max(map(len, rows))
        pads = (settings.pad_token_id, *settings.eos_token_id, 0)
        pad = next(token for token in pads if token is not None)
        tokens = np.full((len(rows), start + max(map(len, replies))), pad, np.int64)
        for padded, row, reply in zip(tokens, rows, replies, strict=True):
            padded[start - len(row) : start + len(reply)] = [*row, *reply]
        return tokens

    def stream(self, text: str, **options: Any) -> Iterator[str]:
        """Yields the continuation of `text`, piece by piece."""
        prompt = self.tokenizer.encode(text)
        return self.tokenizer.decode_stream(self._reply(prompt, options), prompt)

    def chat(
        self, messages: Messages, *, variables: Mapping[str, Any] = {}, **options: Any
    ) -> Iterator[str]:
        """Yields the assistant's reply, piece by piece. The chat template can read `variables`."""
        prompt = self.tokenizer.encode_chat(messages, **variables)
        return self.tokenizer.decode_stream(self._reply(prompt, options))

    def _reply(self, prompt: Sequence[int], options: Mapping[str, Any]) -> Iterator[int]:
        """The new tokens, without the one that stops them."""
        defaults = dict(self._description.get_defaults())
        # Many models name the token that ends a turn only in their tokenizer.
        ends = [*np.ravel(defaults.get("eos_token_id")).tolist(), self.tokenizer.find_end_token()]
        defaults["eos_token_id"] = [token for token in ends if token is not None]
        settings = Settings.combine(defaults, options)
        tokens = self._continue(prompt, settings, np.random.default_rng(settings.seed))
        return (token for token in tokens if token not in settings.eos_token_id)

    def _continue(self, prompt: Any, settings: Settings, rng: np.random.Generator) -> Iterator[int]:
        """Reports a bad prompt at once, and not at the first token."""
        if self._traits.has_encoder:
            raise Error(
                "a model with an encoder generates only through transformers: use 'generate' on "
                "the result of 'compile', or call this function with a 'source'"
            )
        if not 0 < len(prompt) <= self.max_length:
            raise Error(
                f"the prompt has {len(prompt)} tokens, but needs at least 1 and at most the "
                f"model's 'max_length' of {self.max_length}"
            )
        return self._decode(self._label(prompt, len(prompt)), settings, rng)

    def _decode(
        self, sequence: Array, settings: Settings, rng: np.random.Generator
    ) -> Iterator[int]:
        """The context is free between tokens, as each step puts its own sequence back if needed."""
        wanted = settings.count_wanted(len(sequence))
        for count in itertools.count():
            if count >= wanted:
                return
            if count and len(sequence) >= self.max_length:
                return warn_of_limit(self.max_length)
            max_guesses = int(min(settings.prompt_lookup_num_tokens, wanted - count - 1))
            logits = self._follow(sequence, 1, max_guesses=max_guesses)[0, 0]
            token = settings.choose(settings.adjust(logits, sequence[:, 0], count), rng)
            yield token
            if token in settings.eos_token_id:
                return
            if len(sequence) in self._traits.rope_switches:
                # The keys so far have the frequencies for short sequences, so they are run again.
                sequence = self._label(sequence[:, 0], len(sequence) + 1)
            sequence = np.concatenate([sequence, self._label([token], len(sequence) + 1)])
