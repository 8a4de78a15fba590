"""Several sequences of one model, each in a context of its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..execution.arrays import Array
from .sequence import SequenceFunction, run_together


class Row(NamedTuple):
    """The arguments of `SequenceFunction._follow`."""

    sequence: Array
    num_logits: int = 1
    source: Array | None = None


def find_originals(rows: Sequence[Row]) -> list[int]:
    """For each row, the number of the first that is equal to it."""
    originals = []
    alike: dict[tuple[bytes, int], list[int]] = {}
    for number, row in enumerate(rows):
        earlier = alike.setdefault((row.sequence.tobytes(), row.num_logits), [])
        source = np.asarray(row.source)
        equal = (n for n in earlier if np.array_equal(np.asarray(rows[n].source), source))
        originals.append(next(equal, number))
        earlier += [number] * (originals[-1] == number)
    return originals


class Batch:
    """Rows may come in any order. Each goes on from the context that holds the most of it."""

    def __init__(self, run: SequenceFunction) -> None:
        self._run = run
        #: In the order of the last rows.
        self._contexts = [run]

    def follow(self, rows: Sequence[Row], max_guesses: int = 0) -> list[Any]:
        """The logits at the end of each row. Equal rows, as beams are at first, run once."""
        originals = find_originals(rows)
        distinct = {number: rows[number] for number in originals}
        # With several rows, a guess would cost nearly as much as it could save.
        max_guesses *= len(distinct) == 1
        with self._run._turn:
            pairs = zip(self._assign(list(distinct.values())), distinct.values(), strict=True)
            logits = run_together({own: own._follow(*row, max_guesses) for own, row in pairs})
        by_number = dict(zip(distinct, logits, strict=True))
        return [by_number[number] for number in originals]

    def _find_parent(self, row: Row, likeliest: SequenceFunction) -> SequenceFunction:
        if likeliest._count_known(*row) == len(row.sequence) - row.num_logits:
            return likeliest
        return max([likeliest, *self._contexts], key=lambda context: context._count_known(*row))

    def _assign(self, rows: Sequence[Row]) -> list[SequenceFunction]:
        """Of rows with one parent, the first takes its context, and the others get copies."""
        self._contexts += [self._run.new_context() for _ in rows[len(self._contexts) :]]
        parents = list(map(self._find_parent, rows, self._contexts))
        free = [context for context in self._contexts if context not in parents]
        chosen: list[SequenceFunction] = []
        for row, parent in zip(rows, parents, strict=True):
            # One that has held a sequence already has its memory, and most of its entries.
            own = max(free, key=lambda c: c._count_known(*row)) if parent in chosen else parent
            if own is not parent:
                free.remove(own)
                if own._code.can_batch and own._count_known(*row) < parent._count_known(*row):
                    own._copy_from(parent)
            chosen.append(own)
        self._contexts = chosen + free
        return chosen
