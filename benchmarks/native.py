"""Calls a model through its C interface, so that no call allocates its result."""

import ctypes
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import quantopt


def bind(model: quantopt.Model, inputs: Sequence[NDArray[Any]]) -> Callable[[], NDArray[Any]]:
    """Takes a model with static shapes and one result, and runs it on one thread."""
    result: NDArray[Any] = model.compile()(*inputs)
    result[...] = 0
    with tempfile.TemporaryDirectory() as folder:
        model.export(Path(folder, "model.so"), "host")
        library = ctypes.CDLL(f"{folder}/model.so")
    library.model_create.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.model_create(1))

    def call() -> NDArray[Any]:
        if library.model_main(context, *(array.ctypes for array in (*inputs, result))) != 0:
            raise RuntimeError("the call failed")
        return result

    return call
