"""What the differential tests of the three front ends share. They run with the check off."""

import collections
import os

import numpy as np

import quantopt

#: Chooses other cases for a long run.
SEED = int(os.environ.get("QUANTOPT_SEED", "0"))
EDGE_VALUES = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, 1, -1, 1e-7, -1e-7, 1e-20, 30, -30, 100, -100, 1e4]
NOT_FINITE = [np.inf, -np.inf, np.nan]


def draw(rng, shape, dtype, edges=()):
    """Integers of one or two bytes span their range. A quarter of floats are `edges`."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        low, high = (limits.min, limits.max) if limits.bits <= 16 else (max(limits.min, -50), 50)
        return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)
    return with_edges(rng, np.asarray(2 * rng.standard_normal(shape), dtype), edges)


def with_edges(rng, values, edges):
    if not len(edges):
        return values
    chosen = np.where(rng.random(values.shape) < 0.25, rng.choice(edges, values.shape), values)
    return chosen.astype(values.dtype)


class Steps:
    """The ways to add to a seeded graph."""

    def __init__(self):
        self.exact, self.rounding = [], []

    def grow(self, graph, most_exact):
        """A step that rounds comes last, as a later one could make any difference of that."""
        first = [self.exact] * graph.ints(0, most_exact)
        for steps in [*first, graph.pick(self.rounding, self.rounding, self.exact)]:
            any(graph.try_step(graph.pick(*steps)) for _ in range(8))
        return graph


def assert_same(results, expected, steps=0, tolerance=2e-4):
    """Integers may differ by `steps`."""
    results = results if isinstance(results, tuple) else [results]
    for actual, wanted in zip(results, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            floor = tolerance * np.median(np.abs(wanted[np.isfinite(wanted)].tolist() or [0]))
            np.testing.assert_allclose(actual, wanted, tolerance, max(floor, tolerance / 20))
        elif steps and wanted.dtype.kind != "b":
            np.testing.assert_allclose(np.int64(actual), np.int64(wanted), 0, steps)
        else:
            np.testing.assert_array_equal(actual, wanted)


def assert_floors(try_case, cases, **floors):
    """Tries each case, and requires that enough were compared, so that refusing does not pass.

    `try_case` yields a name for each comparison that it has made. `floors` has the least number of
    each name, as a share of the cases.
    """
    counts = collections.Counter()
    for case in cases:
        try:
            counts.update(try_case(case))
        except Exception as error:
            error.add_note(f"in the case {case!r} of the seed {SEED}")
            raise
    print(f"compared in {len(cases)} cases: {dict(counts)}")
    for name, floor in floors.items():
        assert counts[name] >= floor * len(cases), f"only {counts[name]} comparisons of '{name}'"


def is_refusal(error):
    """An error from MLIR's parser or verifier would be a fault of the importer."""
    return isinstance(error, quantopt.Error) and "<text>" not in str(error)
