"""A compiled language model that generates, streams and chats."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from .._error import Error
from ..execution.arrays import Array, as_array
from ..execution.function import Function
from .batch import Batch, Row
from .sequence import SequenceFunction
from .settings import Settings
from .template import Messages
from .tokenizer import Tokenizer
from .traits import Traits

#: More rows would need more memory, and gain little speed.
MAX_BATCH = 16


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


class Reply:
    """The tokens that follow one prompt, while they are chosen."""

    def __init__(
        self, run: SequenceFunction, prompt: Any, settings: Settings, row: int = 0
    ) -> None:
        if run._traits.has_encoder:
            raise Error(
                "a model with an encoder generates only through transformers: use 'generate' on "
                "the result of 'compile', or call this function with a 'source'"
            )
        if not 0 < len(prompt) <= run.max_length:
            raise Error(
                f"the prompt has {len(prompt)} tokens, but needs at least 1 and at most the "
                f"model's 'max_length' of {run.max_length}"
            )
        self._run, self._settings = run, settings
        self._rng = np.random.default_rng(None if settings.seed is None else [settings.seed, row])
        self._wanted = settings.count_wanted(len(prompt))
        self.sequence = run._label(prompt, len(prompt))
        self.tokens: list[int] = []

    def goes_on(self) -> bool:
        has_stopped = self.tokens and self.tokens[-1] in self._settings.eos_token_id
        if has_stopped or len(self.tokens) >= self._wanted:
            return False
        if self.tokens and len(self.sequence) >= self._run.max_length:
            warn_of_limit(self._run.max_length)
            return False
        return True

    def count_useful_guesses(self) -> int:
        return int(
            min(self._settings.prompt_lookup_num_tokens, self._wanted - len(self.tokens) - 1)
        )

    def extend(self, logits: Array) -> None:
        sequence, label, settings = self.sequence, self._run._label, self._settings
        scores = settings.adjust(logits, sequence[:, 0], len(self.tokens))
        self.tokens.append(settings.choose(scores, self._rng))
        if len(sequence) in self._run._traits.rope_switches:
            # The keys so far have the frequencies for short sequences, so they are run again.
            sequence = label(sequence[:, 0], len(sequence) + 1)
        self.sequence = np.concatenate([sequence, label(self.tokens[-1:], len(sequence) + 1)])


def decode(batch: Batch, replies: Sequence[Reply]) -> Iterator[int]:
    """Extends all `replies` to their ends, and yields the tokens of the first that goes on.

    A context is free between tokens, as each step puts its own sequence back if needed.
    """
    while replies := [reply for reply in replies if reply.goes_on()]:
        rows = [Row(reply.sequence) for reply in replies]
        logits = batch.follow(rows, replies[0].count_useful_guesses())
        for reply, own in zip(replies, logits, strict=True):
            reply.extend(own[0, 0])
        yield replies[0].tokens[-1]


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
        pending = [Reply(self, prompt, settings, row) for row, prompt in enumerate(prompts)]
        with self._turn:
            batch = Batch(self)
            for first in range(0, len(pending), MAX_BATCH):
                list(decode(batch, pending[first : first + MAX_BATCH]))
        replies = [reply.tokens for reply in pending]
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
        ends = np.ravel(defaults.get("eos_token_id", [])).tolist()
        ends.append(self.tokenizer.find_end_token())
        defaults["eos_token_id"] = [token for token in ends if token is not None]
        settings = Settings.combine(defaults, options)
        tokens = decode(Batch(self), [Reply(self, prompt, settings)])
        return (token for token in tokens if token not in settings.eos_token_id)
