"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; MIT), from Debian's dataset-fashion-mnist."""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FOLDER = Path("/usr/share/datasets/fashion-mnist")


def load(split: str) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The images of `train` or `t10k`, as [N, 1, 28, 28] in [0, 1], and their labels."""

    def read(kind: str, header_bytes: int) -> NDArray[np.uint8]:
        data = gzip.decompress((FOLDER / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)
    return (images / 255).astype(np.float32), read("labels-idx1", 8).astype(np.int64)
