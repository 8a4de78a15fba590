"""A linear layer and its samples, as m.mlir and x.npy in the working folder."""

from pathlib import Path

import numpy as np
import pytest
from support import linear

rng = np.random.default_rng(0)
# Exact in float16, so that every way to save them gives the same values.
SAMPLES = np.float32(rng.integers(-99, 99, (6, 4)) / 32)
WEIGHTS = rng.standard_normal((4, 3), np.float32)


def make_folder_fixture(weights=WEIGHTS, samples=SAMPLES):
    @pytest.fixture(autouse=True)
    def folder(tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        Path("m.mlir").write_text(linear(weights, rows=2))
        np.save("x.npy", samples)

    return folder
