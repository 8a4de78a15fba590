"""What generating has to know about a model, beside its compiled code."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    #: The most tokens in a sequence.
    max_length: int
    has_encoder: bool = False
    #: Whether some state has a fixed shape, and so cannot be truncated.
    is_recurrent: bool = False
    #: The lengths past which rotary embeddings have a second set of frequencies.
    rope_switches: Sequence[int] = ()
    #: The length past which each length has rotary frequencies of its own.
    dynamic_rope_start: int | None = None

    def get_rope_stage(self, length: int) -> int:
        """A number that two lengths share if calls that end at them have the same frequencies."""
        stage = sum(length > switch for switch in self.rope_switches)
        return stage + max(length - (self.dynamic_rope_start or length), 0)
