"""A compiled language model that knows which tokens its cache holds."""

from typing import Any, Self

import numpy as np

from .._error import Error
from ..execution.arrays import Array, as_array
from ..execution.function import Function
from .lookup import guess_tokens
from .traits import Traits


def as_row(tokens: Any, name: str = "input_ids") -> Array:
    array = as_array(tokens, f"'{name}'")
    return array[None] if array.ndim == 1 else array


def count_common(first: Array, second: Array) -> int:
    """The length of the longest common prefix of two sequences."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) // first.shape[1] if len(differences) else length


class SequenceFunction(Function):
    """Each call appends its tokens to the sequence that the cache holds.

    The cache always starts with `_sequence`, and holds more only while `_has_surplus` is set. Each
    method keeps that true at every line, so an interrupted call is as if it had not been made.
    """

    #: Each token, beside the rope stage of the call that put it in the cache.
    _sequence: Array
    _has_surplus: bool
    #: Tokens that the cache holds after the sequence, each with the logits that follow it.
    _guesses: list[tuple[int, Array]]
    #: The encoder's input, unless the sequence is empty.
    _source: Array | None = None

    def __init__(self, compiled: Function, traits: Traits, is_on_gpu: bool) -> None:
        vars(self).update(vars(compiled))
        self._traits, self.max_length = traits, traits.max_length
        # A GPU may add in another order for several tokens, so guesses could change its logits.
        self._may_guess = not (is_on_gpu or traits.is_recurrent)
        self._start_context()

    @property
    def length(self) -> int:
        """The number of tokens in the sequence."""
        return len(self._sequence)

    def __call__(self, /, input_ids: Any, positions: Any = (-1,), source: Any = None) -> Any:
        """Returns the logits after each of the `positions` of `input_ids`, as `[1, count, words]`.

        A model with an encoder takes that one's input as the `source` of its first call.
        """
        inputs = [as_row(input_ids), np.asarray(positions, np.int64)]
        if source is not None:
            if not self._traits.has_encoder:
                raise Error("'source' is for a model with an encoder")
            source = as_array(source, "'source'").copy()
            inputs.append(source)
        elif self._traits.has_encoder:
            port = self.inputs[2]
            inputs.append(np.zeros([size or 0 for size in port.shape], port.dtype))
        with self._turn:
            if self._traits.has_encoder and (source is None) == (self.length == 0):
                raise Error("expected a 'source' in the first call after a reset, and in no other")
            self.truncate(self.length)
            self._has_surplus = True
            try:
                logits = super().__call__(*inputs)
            except Error:
                self._has_surplus = False
                raise
            tokens = inputs[0][0].astype(np.int64)
            added = self._label(tokens, self.length + len(tokens))
            self._source = self._source if source is None else source
            self._sequence = np.concatenate([self._sequence, added])
            self._has_surplus = False
        return logits

    def reset(self) -> None:
        with self._turn:
            self._cut(0)
            super().reset()
            self._has_surplus = False

    def truncate(self, length: int) -> None:
        """Keeps the first `length` tokens. An encoder's input stays, unless `length` is 0."""
        with self._turn:
            if not (isinstance(length, int | np.integer) and 0 <= length <= self.length):
                raise Error(f"expected a length from 0 to {self.length}, but got {length!r}")
            if length == self.length and not self._has_surplus:
                return
            if length > 0 and self._traits.is_recurrent:
                cause = "undo an interrupted call" if length == self.length else "go back"
                raise Error(
                    f"a model with recurrent layers cannot {cause}; reset it, or go on from a "
                    "fork that was made earlier"
                )
            self._cut(length)
            super().truncate(length)
            self._has_surplus = False

    def fork(self) -> Self:
        with self._turn:
            other = super().fork()
            other._sequence, other._has_surplus = self._sequence, self._has_surplus
            other._source = self._source
        return other

    def _label(self, tokens: Any, end: int) -> Array:
        """Entries of `_sequence` for the tokens of a call that ends at the length `end`."""
        entries = np.full((len(tokens), 2), self._traits.get_rope_stage(end), np.int64)
        entries[:, 0] = tokens
        return entries

    def _cut(self, length: int) -> None:
        """Shortens the sequence, but not yet the cache."""
        self._has_surplus, self._guesses = True, []
        self._sequence = self._sequence[:length]

    def _follow(
        self, sequence: Array, count: int, source: Array | None = None, max_guesses: int = 0
    ) -> Any:
        """The logits after the last `count` tokens of a whole sequence, given as `_sequence` is.

        It runs only what the cache lacks. If that is one token, it may run guesses at the next ones
        too, whose logits then serve later calls.
        """
        with self._turn:
            known = min(count_common(self._sequence, sequence), len(sequence) - count)
            if source is not None and not np.array_equal(source, np.asarray(self._source)):
                known = 0
            if self._traits.is_recurrent and (known < self.length or self._has_surplus):
                known = 0
            is_step = 0 < known == len(sequence) - 1
            if is_step and known == self.length and (guesses := self._guesses):
                token, logits = guesses[0]
                if sequence[-1].tolist() == [token, self._sequence[-1, 1]]:
                    self._guesses = []
                    self._sequence = sequence.copy()
                    self._guesses = guesses[1:]
                    return logits[None, None]
            self.truncate(known)
            if is_step and max_guesses and self._may_guess:
                return self._step(sequence, max_guesses)
            tokens, stages = sequence[known:].T
            source = None if known else source
            *earlier, last = np.split(tokens, np.flatnonzero(np.diff(stages)) + 1)
            for piece in earlier:
                self(piece, source=source)
                source = None
            return self(last, range(-count, 0), source)

    def _step(self, sequence: Array, max_guesses: int) -> Any:
        """Runs the last token of `sequence` and some guesses, for one reading of the weights."""
        length, get_stage = len(sequence), self._traits.get_rope_stage
        guesses = guess_tokens(sequence[:, 0], min(max_guesses, self.max_length - length))
        if not len(guesses) or get_stage(length + len(guesses)) != get_stage(length):
            return self(sequence[-1:, 0])
        logits = self(np.concatenate([sequence[-1:, 0], guesses]), range(len(guesses) + 1))
        self._cut(length)
        self._guesses = list(zip(guesses.tolist(), logits[0, 1:], strict=True))
        return logits[:, :1]

    def _start_context(self) -> None:
        super()._start_context()
        self._sequence, self._has_surplus, self._guesses = np.zeros((0, 2), np.int64), False, []
