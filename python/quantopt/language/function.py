"""A compiled model that generates, and knows which tokens its cache holds."""

from typing import Any

import numpy as np

from .._error import Error
from ..execution.arrays import Array, as_array
from ..execution.function import Function
from .generation import generate
from .rope import get_rope_stage
from .shell import Shell


def as_row(tokens: Any, name: str = "input_ids") -> Array:
    array = as_array(tokens, f"'{name}'")
    return array[None] if array.ndim == 1 else array


class LanguageFunction(Function):
    """Each call appends its tokens to the sequence that the cache holds."""

    #: Each token in the cache, beside the rope stage of the call that put it there. It is None
    #: while the cache changes, and so stays None if that is interrupted.
    _sequence: Array | None
    _source: Array | None

    def __init__(self, compiled: Function, shell: Shell) -> None:
        vars(self).update(vars(compiled))
        self._shell = shell
        self._start_context()

    def __call__(self, /, input_ids: Any, positions: Any = (-1,), source: Any = None) -> Any:
        """Returns the logits after each of the `positions` of `input_ids`, as `[1, count, words]`.

        A model with an encoder takes that one's input as the `source` of its first call.
        """
        inputs = [as_row(input_ids), np.asarray(positions, np.int64)]
        if source is not None:
            if not self._shell.has_encoder:
                raise Error("'source' is for a model with an encoder")
            source = as_array(source, "'source'").copy()
            inputs.append(source)
        elif self._shell.has_encoder:
            port = self.inputs[2]
            inputs.append(np.zeros([size or 0 for size in port.shape], port.dtype))
        with self._turn:
            if (before := self._sequence) is None:
                raise Error("a call was interrupted, so the cache may hold its tokens; reset first")
            if self._shell.has_encoder and (source is None) == (self._source is None):
                raise Error("expected a 'source' in the first call after a reset, and in no other")
            self._sequence = None
            try:
                logits = super().__call__(*inputs)
            except Error:
                self._sequence = before
                raise
            tokens = inputs[0][0].astype(np.int64)
            stage = get_rope_stage(self._shell.decoder_config, len(before) + len(tokens))
            self._source = self._source if source is None else source
            self._sequence = np.r_[before, np.c_[tokens, np.full_like(tokens, stage)]]
        return logits

    def generate(self, *args: Any, **options: Any) -> Any:
        """Takes and returns what the `generate` of transformers does, or refuses by name."""
        with self._turn:
            return generate(self._shell, self, *args, **options)

    def reset(self) -> None:
        with self._turn:
            self._sequence = None
            super().reset()
            self._forget()

    def _follow(self, sequence: Array, count: int, source: Array | None) -> Any:
        """The logits after the last `count` tokens of a whole sequence, given as `_sequence` is.

        Its start is not run again if the cache holds that.
        """
        held = self._sequence
        known = 0 if held is None else len(held)
        if not (
            held is not None
            and 0 < known <= len(sequence) - count
            and np.array_equal(held, sequence[:known])
            and (source is None or np.array_equal(source, np.asarray(self._source)))
        ):
            self.reset()
            known = 0
        tokens, stages = sequence[known:].T
        source = None if known else source
        *earlier, last = np.split(tokens, np.flatnonzero(np.diff(stages)) + 1)
        for piece in earlier:
            self(piece, source=source)
            source = None
        return self(last, range(-count, 0), source)

    def _start_context(self) -> None:
        super()._start_context()
        self._forget()

    def _forget(self) -> None:
        self._source = None
        self._sequence = np.zeros((0, 2), np.int64)
