"""Keeps a command from replacing its own inputs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from ._error import Error

Paths: TypeAlias = Iterable[str | os.PathLike[str] | None]


def check_outputs(outputs: Paths, inputs: Paths) -> None:
    """A folder among the inputs stands for its sample files."""
    paths = [Path(path) for path in inputs if path]
    files = [file for path in paths for file in (path, *path.glob("*.[nN][pP][yYzZ]"))]
    for output in (Path(path) for path in outputs if path):
        if output.exists() and any(file.exists() and file.samefile(output) for file in files):
            raise Error(f"'{output}' is an input; choose another name to write to")
