"""How to choose each next token. The names and their meanings are those of transformers."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from .._error import Error
from ..execution.arrays import Array
from .lookup import MAX_GUESSES

SAMPLING_NAMES = {"temperature", "top_k", "top_p", "min_p"}
#: The type, the lowest and the highest value of each number.
RANGES = {
    **dict.fromkeys(("max_new_tokens", "max_length"), (Integral, 1, math.inf)),
    **dict.fromkeys(("min_new_tokens", "top_k", "seed"), (Integral, 0, math.inf)),
    **dict.fromkeys(("pad_token_id", "prompt_lookup_num_tokens"), (Integral, 0, math.inf)),
    **dict.fromkeys(("top_p", "min_p"), (Real, 0, 1)),
    "temperature": (Real, 0, 1e6),
    "repetition_penalty": (Real, 1e-6, 1e6),
}
#: Entries of a model's `generation_config.json` that change no token of one sequence.
IDLE_NAMES = {
    *("_from_model_config", "transformers_version", "bos_token_id", "decoder_start_token_id"),
    *("use_cache", "cache_implementation", "cache_config", "length_penalty", "early_stopping"),
    *("output_attentions", "output_hidden_states", "output_scores", "return_dict_in_generate"),
}


def check_setting(name: str, value: Any) -> Any:
    if name in RANGES:
        kind, low, high = RANGES[name]
        if not (isinstance(value, kind) and low <= float(value) <= high):
            what = "a whole number" if kind is Integral else "a number"
            span = f"of at least {low}" if high == math.inf else f"from {low:g} to {high:g}"
            raise Error(f"expected {what} {span} for '{name}', but got {value!r}")
    elif name in ("eos_token_id", "suppress_tokens"):
        tokens = np.ravel(value).tolist()
        if not all(isinstance(token, int) and token >= 0 for token in tokens):
            raise Error(f"expected the ids of tokens for '{name}', but got {value!r}")
        return tokens
    return value


@dataclass(frozen=True)
class Settings:
    max_new_tokens: int | None = None
    #: With the prompt. It counts only without `max_new_tokens`.
    max_length: int | None = None
    min_new_tokens: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    eos_token_id: Sequence[int] = ()
    pad_token_id: int | None = None
    suppress_tokens: Sequence[int] = ()
    prompt_lookup_num_tokens: int = MAX_GUESSES
    seed: int | None = None

    @classmethod
    def combine(cls, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Self:
        """`defaults` are the model's. `None` among the `given` values turns a setting off."""
        names = [field.name for field in fields(cls)]
        for name in given.keys() - set(names):
            raise Error(f"cannot honour '{name}'; the settings are: {', '.join(names)}")
        # For the settings that are left, 0 and 1 are the values that do nothing.
        others = defaults.keys() - set(names) - IDLE_NAMES
        if ignored := sorted(name for name in others if defaults[name] not in (None, [], 0, 1)):
            message = f"the model's generation settings {', '.join(ignored)} are not applied"
            warnings.warn(message, stacklevel=3)
        values = {name: defaults[name] for name in names if defaults.get(name) is not None}
        if any(given.get(name) is not None for name in SAMPLING_NAMES):
            values["do_sample"] = True
        values |= given
        if values.get("top_k", 0) is None:
            values["top_k"] = 0
        return cls(**{name: check_setting(name, x) for name, x in values.items() if x is not None})

    def count_wanted(self, prompt_length: int) -> float:
        """The most tokens to add."""
        return self.max_new_tokens or (self.max_length or math.inf) - prompt_length

    def adjust(self, logits: Array, tokens: Array, num_new: int) -> Array:
        """The scores after `tokens`, of which the last `num_new` were generated."""
        scores = logits.copy()
        if self.repetition_penalty != 1:
            seen, penalty = logits[tokens], self.repetition_penalty
            scores[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        banned = [
            *self.suppress_tokens,
            *(self.eos_token_id if num_new < self.min_new_tokens else ()),
        ]
        scores[[token for token in banned if token < len(scores)]] = -np.inf
        return scores

    def list_candidates(self, scores: Array) -> tuple[Array, Array]:
        """The tokens that sampling may choose, and their probabilities."""
        lowest = (
            np.partition(scores, -self.top_k)[-self.top_k]
            if 0 < self.top_k < len(scores)
            else -np.inf
        )
        tokens = np.flatnonzero(scores >= lowest)
        weights = np.exp((scores[tokens].astype(np.float64) - scores.max()) / self.temperature)
        # The likeliest token has a weight of 1, so it always stays.
        least = self.min_p
        if self.top_p < 1:
            ordered = np.sort(weights)
            sums = ordered.cumsum()
            num_dropped = np.searchsorted(sums[:-1], (1 - self.top_p) * sums[-1], "right")
            least = max(least, ordered[num_dropped])
        is_kept = (weights >= least) & (weights > 0)
        return tokens[is_kept], weights[is_kept] / weights[is_kept].sum()

    def choose(self, scores: Array, rng: np.random.Generator) -> int:
        best = int(scores.argmax())
        if not np.isfinite(scores[best]):
            raise Error(f"cannot choose a token: the highest score is {scores[best]}")
        if not self.do_sample or self.temperature == 0:
            return best
        tokens, probabilities = self.list_candidates(scores)
        return int(rng.choice(tokens, p=probabilities))
