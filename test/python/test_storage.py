"""Large constants, which are mapped from disk and freed when nothing uses them."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import build_model, relative_error

from quantopt.importers import graph as g

# More than stays in memory.
SIDE = 6000
X = np.ones((1, SIDE), np.float32)


def build_large():
    weights = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    model = build_model(lambda x: g.matmul(x, g.constant(weights)), X.shape)
    return model, X @ weights


def count_mapped():
    gc.collect()
    lines = Path("/proc/self/maps").read_text().splitlines()
    return sum("/quantopt-" in line and line.endswith("(deleted)") for line in lines)


def test_a_function_keeps_only_what_it_reads():
    before = count_mapped()
    model, expected = build_large()
    assert count_mapped() == before + 1
    runs = [model.compile() for _ in range(2)]
    assert count_mapped() == before + 3
    del runs[0]
    assert count_mapped() == before + 2
    assert relative_error(runs[0](X), expected) < 1e-5
    del model, runs
    assert count_mapped() == before


def test_a_function_outlives_the_model_that_it_reads():
    model, expected = build_large()
    run = model.transform("quantopt-prepare,quantopt-raise-contractions,quantopt-pack").compile()
    # This frees what no model uses.
    model.transform("quantopt-prepare")
    assert relative_error(run(X), expected) < 1e-5


def test_large_constants_that_share_their_source_are_all_computed():
    def write(x):
        rows = g.generate((SIDE, SIDE), lambda index: (index[0] & 3).to(g.F32))
        return g.matmul(g.matmul(x, rows), g.each(lambda row: row + 1, rows))

    run = build_model(write, X.shape).compile()
    assert relative_error(run(X), X * (1.5 * SIDE) * (2.5 * SIDE)) < 1e-4


@pytest.mark.parametrize("folder", ["", "missing"])
def test_the_temporary_folder_is_left_empty_and_need_not_exist(tmp_path, folder):
    code = (
        "from test_storage import *; m, y = build_large(); print(relative_error(m.compile()(X), y))"
    )
    settings = {**os.environ, "TMPDIR": str(tmp_path / folder)}
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, env=settings
    )
    assert float(output) < 1e-5
    assert not list(tmp_path.iterdir())
