"""A compiled language model that knows which tokens its cache holds."""

from collections.abc import Generator, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from .._error import Error
from ..execution.arrays import Array, as_array, from_memory
from ..execution.function import Function
from .lookup import guess_tokens
from .traits import Traits

#: Work on one context. It yields the inputs of each call that it needs, and is sent the logits.
Calls: TypeAlias = Generator[list[Array], Any, Any]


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
        with self._turn:
            return run_together({self: self._append(input_ids, positions, source)})[0]

    def _append(self, input_ids: Any, positions: Any = (-1,), source: Any = None) -> Calls:
        inputs = [as_row(input_ids), np.asarray(positions, np.int64)]
        if source is not None:
            if not self._traits.has_encoder:
                raise Error("'source' is for a model with an encoder")
            source = as_array(source, "'source'").copy()
            inputs.append(source)
        elif self._traits.has_encoder:
            port = self.inputs[2]
            inputs.append(np.zeros([size or 0 for size in port.shape], port.dtype))
        if self._traits.has_encoder and (source is None) == (self.length == 0):
            raise Error("expected a 'source' in the first call after a reset, and in no other")
        self.truncate(self.length)
        self._has_surplus = True
        logits = yield inputs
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

    def _count_common(self, sequence: Array, source: Array | None) -> int:
        """How many of the first tokens of `sequence` have the same keys and values here."""
        common = count_common(self._sequence, sequence)
        is_same = source is None or (common and np.array_equal(source, np.asarray(self._source)))
        return common if is_same else 0

    def _count_known(self, sequence: Array, count: int, source: Array | None) -> int:
        """How many tokens `_follow` would not have to run."""
        known = min(self._count_common(sequence, source), len(sequence) - count)
        goes_back = known < self.length or self._has_surplus
        return 0 if self._traits.is_recurrent and goes_back else known

    def _copy_from(self, other: Self) -> None:
        """Takes the sequence of another context, and copies only the part that differs."""
        common = self._count_common(other._sequence, other._source)
        self._cut(common)
        self._get_stateful_session().copy_state(other._get_stateful_session(), common)
        self._source = other._source
        self._sequence = other._sequence
        self._has_surplus = other._has_surplus

    def _follow(
        self, sequence: Array, count: int, source: Array | None = None, max_guesses: int = 0
    ) -> Calls:
        """The logits after the last `count` tokens of a whole sequence, given as `_sequence` is.

        It runs only what the cache lacks. If that is one token, it may run guesses at the next ones
        too, whose logits then serve later calls.
        """
        known = self._count_known(sequence, count, source)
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
            return (yield from self._step(sequence, max_guesses))
        tokens, stages = sequence[known:].T
        source = None if known else source
        *earlier, last = np.split(tokens, np.flatnonzero(np.diff(stages)) + 1)
        for piece in earlier:
            yield from self._append(piece, source=source)
            source = None
        return (yield from self._append(last, range(-count, 0), source))

    def _step(self, sequence: Array, max_guesses: int) -> Calls:
        """Runs the last token of `sequence` and some guesses, for one reading of the weights."""
        length, get_stage = len(sequence), self._traits.get_rope_stage
        guesses = guess_tokens(sequence[:, 0], min(max_guesses, self.max_length - length))
        if not len(guesses) or get_stage(length + len(guesses)) != get_stage(length):
            return (yield from self._append(sequence[-1:, 0]))
        tokens = np.concatenate([sequence[-1:, 0], guesses])
        logits = yield from self._append(tokens, range(len(tokens)))
        self._cut(length)
        self._guesses = list(zip(guesses.tolist(), logits[0, 1:], strict=True))
        return logits[:, :1]

    def _start_context(self) -> None:
        super()._start_context()
        self._sequence, self._has_surplus, self._guesses = np.zeros((0, 2), np.int64), False, []

    def _call_alone(self, inputs: list[Array]) -> Any:
        try:
            return super().__call__(*inputs)
        except Error:
            # A call that fails leaves the cache as it was.
            self._has_surplus = False
            raise


def call_together(inputs: Mapping[SequenceFunction, list[Array]]) -> list[Any]:
    """The logits of one call in each context."""
    if len(inputs) < 2 or not (first := next(iter(inputs)))._code.can_batch:
        return [context._call_alone(own) for context, own in inputs.items()]
    calls = [context._prepare_call(*own) for context, own in inputs.items()]
    first._code.run_batch(calls)
    return [from_memory(results[0], first.results[0]) for _, _, results in calls]


def run_together(work: Mapping[SequenceFunction, Calls]) -> list[Any]:
    """Does the work of each context, with their calls in batches, and returns its results.

    The caller has the turn of each context that other threads can reach.
    """
    results, logits = {}, dict.fromkeys(work)
    while logits:
        inputs = {}
        for context, own in logits.items():
            try:
                inputs[context] = work[context].send(own)
            except StopIteration as end:
                results[context] = end.value
        logits = dict(zip(inputs, call_together(inputs), strict=True))
    return [results[context] for context in work]
