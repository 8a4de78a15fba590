"""Prompt lookup: guesses that the text will go on as it did after the same tokens before."""

import numpy as np

from ..execution.arrays import Array

#: A CPU computes the same bits for up to 12 tokens in one call as for one at a time.
MAX_GUESSES = 11
#: The number of guesses for each length of match. With the last token, they fill whole row tiles.
GUESSES = (0, 0, 1, 3, 3, 3, 7, 7, 7, 7, 7, MAX_GUESSES)


def guess_tokens(tokens: Array, limit: int) -> Array:
    """Up to `limit` tokens that followed the longest earlier match of the end of `tokens`."""
    ends, matched = np.flatnonzero(tokens[:-1] == tokens[-1]), 1
    while len(ends) and matched < min(len(GUESSES) - 1, len(tokens)):
        longer = ends[(ends >= matched) & (tokens[ends - matched] == tokens[-1 - matched])]
        if not len(longer):
            break
        ends, matched = longer, matched + 1
    count = min(limit, GUESSES[matched])
    # A match that overlaps the end stands for a cycle, which `resize` repeats.
    return np.resize(tokens[ends[-1] + 1 :], count) if count > 0 else tokens[:0]
