"""A folder that holds a language model's library, and all else that it needs to generate."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tokenizers

from .._error import Error
from .._files import Paths, check_outputs, staged
from ..execution.function import Function
from ..execution.library import LibraryCode
from .function import TextFunction
from .tokenizer import Tokenizer
from .traits import Traits

VERSION = 1
MANIFEST, LIBRARY, DEFAULTS = "quantopt.json", "model.so", "generation_config.json"
TOKENIZER, SPECIAL_TOKENS = "tokenizer.json", "tokenizer_config.json"
TEMPLATE = "chat_template.jinja"
BINARY_FILES = (LIBRARY, f"{LIBRARY}.weights")
#: People edit these, so the manifest has their hashes.
TEXT_FILES = ("model.h", DEFAULTS, TOKENIZER, SPECIAL_TOKENS, TEMPLATE)


@contextmanager
def reading(path: Path) -> Iterator[str]:
    """Gives the text of `path`, and blames that file for any error in using it."""
    try:
        yield path.read_text("utf-8-sig")
    except Exception as error:
        # tokenizers raises a bare `Exception`.
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Error(f"could not load '{path}': {reason}") from error


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.tokenizer = path, None
        if not (path / MANIFEST).exists():
            raise Error(
                f"'{path}' has no {MANIFEST}, so it is no exported language model; "
                "'quantopt quantize NAME -o FOLDER' writes one"
            )
        with reading(path / MANIFEST) as text:
            manifest = json.loads(text)
            if manifest["version"] > VERSION:
                raise Error("a later QuantOpt exported it")
            self.traits, self.is_on_gpu = Traits(**manifest["traits"]), manifest["is_on_gpu"]
        with reading(path / DEFAULTS) as text:
            self.defaults = dict(json.loads(text))
        if (path / TOKENIZER).exists():
            self.tokenizer = self.read_tokenizer()

    def read_tokenizer(self) -> Tokenizer:
        template = None
        with reading(self.path / TOKENIZER) as text:
            backend = tokenizers.Tokenizer.from_str(text)
        with reading(self.path / SPECIAL_TOKENS) as text:
            names = {key: x for key, x in json.loads(text).items() if key.endswith("_token")}
        if (self.path / TEMPLATE).exists():
            with reading(self.path / TEMPLATE) as text:
                template = text
        return Tokenizer(backend, names, template)

    def get_defaults(self) -> Mapping[str, Any]:
        return self.defaults

    def get_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise Error(f"'{self.path}' has no {TOKENIZER}, so the model takes only tokens")
        return self.tokenizer


def load_folder(path: Path, threads: int) -> TextFunction:
    folder = Folder(path)
    compiled = Function(LibraryCode(path / LIBRARY, ""), threads)
    return TextFunction(compiled, folder, folder.is_on_gpu)


def fingerprint(file: Path) -> str:
    """Enough to tell an exported file from the user's own, or from an edited one."""
    if file.name in BINARY_FILES:
        return str(file.stat().st_size)
    return hashlib.sha256(file.read_bytes()).hexdigest()


def list_files(path: Path) -> list[Path]:
    """The entries of a folder that have the name of an exported file."""
    return [path / name for name in (*BINARY_FILES, *TEXT_FILES) if os.path.lexists(path / name)]


def check_destination(path: Path, inputs: Paths) -> None:
    """An export replaces only what an earlier one wrote, and nobody has changed since."""
    check_outputs([path], inputs)
    if path.is_symlink() or not path.exists():
        return
    if not path.is_dir():
        raise Error(f"cannot write to '{path}': it is no folder")
    earlier = None
    with suppress(LookupError, OSError, TypeError, ValueError):
        earlier = dict(json.loads((path / MANIFEST).read_bytes())["files"])
    foreign = [path / MANIFEST] if earlier is None and os.path.lexists(path / MANIFEST) else []
    for file in list_files(path):
        if not (earlier and file.is_file() and earlier.get(file.name) == fingerprint(file)):
            foreign.append(file)
    if foreign:
        raise Error(
            f"'{foreign[0]}' was not written by QuantOpt, or has been changed since; move it, "
            "or choose another folder"
        )


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", "utf-8")


def write_folder(
    path: Path,
    inputs: Paths,
    write_library: Callable[[Path], None],
    traits: Traits,
    defaults: Mapping[str, Any],
    tokenizer: Tokenizer | None,
    is_on_gpu: bool,
) -> None:
    check_destination(path, inputs := list(inputs))
    with staged(path, inputs, list_files, is_folder=True) as stage:
        write_library(stage / LIBRARY)
        write_json(stage / DEFAULTS, defaults)
        if tokenizer:
            (stage / TOKENIZER).write_text(tokenizer.backend.to_str(), "utf-8")
            # With the class, transformers can load the tokenizer too.
            kind = {"tokenizer_class": "PreTrainedTokenizerFast"}
            write_json(stage / SPECIAL_TOKENS, kind | dict(tokenizer.special_tokens))
            if tokenizer.chat_template is not None:
                (stage / TEMPLATE).write_text(tokenizer.chat_template, "utf-8")
        files = {file.name: fingerprint(file) for file in list_files(stage)}
        described = {"traits": dataclasses.asdict(traits), "is_on_gpu": is_on_gpu}
        write_json(stage / MANIFEST, {"version": VERSION, **described, "files": files})
