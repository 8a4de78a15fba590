"""Loads what `export` wrote. Nothing here needs the compiler."""

import os
from pathlib import Path
from typing import Any

from ._error import Error
from .execution.function import Function, check_threads
from .execution.library import LibraryCode


def load_compiled(
    path: str | os.PathLike[str], threads: int | None = None, *, function: str = ""
) -> Any:
    """Loads a `.so` file as a `Function`, or a language model's folder as one that generates.

    By default it runs on all cores. A library is a program: load only one that you trust.
    """
    path = Path(path).absolute()
    if not path.is_dir():
        return Function(LibraryCode(path, function), check_threads(threads))
    if function not in ("", "main"):
        raise Error(f"no function is named '{function}'; a language model has only 'main'")
    from .text.folder import load_folder

    return load_folder(path, check_threads(threads))
