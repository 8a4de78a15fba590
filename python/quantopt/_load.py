"""The ways to get a model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import _core
from ._core import Error
from ._model import Model


def parse(text: str) -> Model:
    """Reads a module from MLIR text."""
    return Model(_core.parse(text.encode()))


def load(path: str | os.PathLike[str]) -> Model:
    """Reads an `.onnx` or `.tflite` file, or MLIR as text or bytecode."""
    suffix = Path(path).suffix.lower()
    if suffix == ".tflite":
        with needs_extra("tflite"):
            from ._tflite import import_tflite
        return Model(import_tflite(Path(path)))
    if suffix != ".onnx":
        return Model(_core.load(os.fspath(path)))
    with needs_extra("onnx"):
        from ._onnx import import_onnx
    return Model(import_onnx(Path(path)))


def from_torch(module: Any, example: Any, *, dynamic_shapes: Any = None) -> Model:
    """Exports a `torch.nn.Module`, in evaluation mode.

    `example` is a tuple of positional inputs or a dict of keyword inputs. Sizes
    are those of the example, unless `dynamic_shapes`, which goes to
    `torch.export.export`, frees them.
    """
    with needs_extra("torch"):
        from ._torch import import_torch
    return Model(import_torch(module, example, dynamic_shapes))


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Error(f"{error}; run: pip install 'quantopt[{extra}]'") from error
