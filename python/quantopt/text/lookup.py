"""Prompt lookup: guesses that the text will go on as it did after the same tokens before."""

import numpy as np

from ..execution.arrays import Array

#: With the token before them, these fill one tile of rows. A CPU computes the same bits for up to
#: 7 tokens in one call as for one at a time.
MAX_GUESSES = 5
#: A shorter match is too often chance. Each further token that matches earns one more guess.
MIN_MATCH = 3


def guess_tokens(tokens: Array, limit: int) -> Array:
    """Up to `limit` tokens that followed the longest earlier match of the end of `tokens`."""
    ends, matched = np.flatnonzero(tokens[:-1] == tokens[-1]), 1
    while len(ends) and matched < MIN_MATCH + MAX_GUESSES and matched < len(tokens):
        longer = ends[(ends >= matched) & (tokens[ends - matched] == tokens[-1 - matched])]
        if not len(longer):
            break
        ends, matched = longer, matched + 1
    count = min(limit, MAX_GUESSES, matched - MIN_MATCH + 1)
    # A match that overlaps the end stands for a cycle, which `resize` repeats.
    return np.resize(tokens[ends[-1] + 1 :], count) if count > 0 else tokens[:0]
