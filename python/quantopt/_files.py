"""Writes outputs whole or not at all, and never over an input."""

import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from ._error import Error

Paths: TypeAlias = Iterable[str | os.PathLike[str] | None]

#: The files that an input folder stands for: samples, and the parts of a checkpoint.
INPUT_PATTERNS = ("*.[nN][pP][yYzZ]", "config.json", "*.index.json", "*.safetensors", "*.bin")
#: A name that ends in one of these is meant as a file. A folder's may hold a dot, as in `lm-1.7B`.
FILE_SUFFIXES = (
    *(".mlir", ".mlirbc", ".onnx", ".tflite", ".so", ".o", ".s", ".ptx"),
    *(".safetensors", ".gguf", ".pt", ".pth", ".bin"),
)


def is_folder_name(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() not in FILE_SUFFIXES


def list_sources(origin: Any) -> list[Path]:
    """The file that a model was read from, or the folders that transformers loaded it from."""
    if isinstance(origin, Path):
        return [origin]
    if not (hasattr(origin, "module") and (transformers := sys.modules.get("transformers"))):
        return []
    parts = (p for p in origin.module.modules() if isinstance(p, transformers.PreTrainedModel))
    folders = []
    for name in {str(part.name_or_path) for part in parts} - {""}:
        with suppress(OSError, ValueError):
            config = transformers.utils.cached_file(name, "config.json", local_files_only=True)
            folders += [Path(config).parent.absolute()] if config else []
    return folders


def list_external_data(path: Path) -> set[Path]:
    """The files that hold the tensors of an `.onnx` file."""
    import onnx_ir
    from google.protobuf.message import DecodeError

    try:
        model = onnx_ir.load(path, "protobuf")
    except (DecodeError, OSError, RuntimeError, ValueError):
        return set()
    graphs = list(model.graphs())
    tensors = [value.const_value for graph in graphs for value in graph.initializers.values()]
    tensors += [a.value for graph in graphs for node in graph for a in node.attributes.values()]
    return {path.parent / t.location for t in tensors if isinstance(t, onnx_ir.ExternalTensor)}


def identify(path: Path) -> tuple[int, int]:
    """Tells one entry of a folder from all others. A link is not its target."""
    status = path.lstat()
    return status.st_dev, status.st_ino


def identify_inputs(inputs: Paths) -> set[tuple[int, int]]:
    """The entries that reading `inputs` needs, with each link on the way to a file."""
    pending = [Path(path) for path in inputs if path]
    for path in list(pending):
        pending += [file for pattern in INPUT_PATTERNS for file in path.glob(pattern)]
        if path.suffix.lower() == ".onnx" and path.is_file():
            with suppress(ImportError):
                pending += list_external_data(path)
    entries = set()
    while pending:
        if (path := pending.pop()).exists():
            entries.add(identify(path))
            pending += [path.parent / path.readlink()] if path.is_symlink() else []
    return entries


def check_entries(entries: Iterable[Path], inputs: Paths) -> None:
    existing = [entry for entry in entries if os.path.lexists(entry)]
    needed = identify_inputs(inputs) if existing else set()
    for entry in existing:
        if identify(entry) in needed:
            raise Error(f"'{entry}' is an input; choose another name to write to")


def check_outputs(outputs: Paths, inputs: Paths) -> None:
    """Also refuses a name that is a link to an input, which is more likely a slip than meant."""
    paths = [Path(path) for path in outputs if path]
    check_entries([*paths, *(Path(os.path.realpath(path)) for path in paths)], inputs)


def get_mode(*paths: Path) -> int:
    """That of the first path that is a file."""
    return next(stat.S_IMODE(path.stat().st_mode) for path in paths if path.is_file())


@contextmanager
def staged(
    path: Path,
    inputs: Paths,
    list_earlier: Callable[[Path], Iterable[Path]],
    is_folder: bool = False,
) -> Iterator[Path]:
    """Gives a stand-in for the file or folder `path`, which replaces it if the block succeeds.

    Files that are written beside a stand-in file move with it. A link is replaced, and its target
    is left alone. `list_earlier` names the files of an earlier export at `path`, and those that
    the new one lacks are removed.
    """
    inputs = list(inputs)
    check_outputs([path], inputs)
    if not path.parent.is_dir():
        raise Error(f"cannot write to '{path}': there is no folder '{path.parent}'")
    is_kept = path.exists() and not path.is_symlink()
    if is_kept and path.is_dir() != is_folder:
        raise Error(f"cannot write to '{path}': it is {'no' if is_folder else 'a'} folder")
    home = path if is_folder and is_kept else path.parent
    try:
        with tempfile.TemporaryDirectory(prefix=".quantopt-", dir=home) as temporary:
            # Unlike the temporary folder, these two get the modes that the umask gives.
            (stage := Path(temporary, "files")).mkdir()
            (fresh := Path(temporary, "fresh")).touch()
            yield stage if is_folder else stage / path.name
            if is_folder and not is_kept:
                for file in filter(Path.is_file, stage.iterdir()):
                    file.chmod(get_mode(fresh))
                path.unlink(missing_ok=True)
                stage.rename(path)
                return
            # The file that names the others comes last.
            files = sorted(stage.iterdir(), key=lambda file: file.name == path.name)
            targets = [home / file.name for file in files]
            stale = set(list_earlier(path) if is_kept else ()) - set(targets)
            check_entries([*targets, *stale], inputs)
            for file, target in zip(files, targets, strict=True):
                if target.is_dir() and not target.is_symlink():
                    raise Error(f"cannot write to '{target}': it is a folder")
                file.chmod(get_mode(target, path, fresh))
            for file, target in zip(files, targets, strict=True):
                file.replace(target)
            for file in stale:
                file.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write to '{path}': {error.strerror or error}") from error
