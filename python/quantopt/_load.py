"""Gets a model from a file, from text or from PyTorch."""

import codecs
import os
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _core
from ._error import Error
from ._extras import needs_extra
from ._model import Model

if TYPE_CHECKING:
    from .importers.source import Source


def parse(text: str) -> Model:
    """Reads a module from MLIR text."""
    data = text.removeprefix("\ufeff").encode()
    return Model(read_mlir(lambda: _core.parse(data), lambda: data))


def load(path: str | os.PathLike[str], *, check: bool = True) -> Model:
    """Reads an `.onnx` or `.tflite` file, or MLIR as text or bytecode.

    Unless `check` is false, an import is compared with ONNX Runtime or LiteRT.
    """
    suffix = Path(path).suffix.lower()
    if suffix == ".so":
        raise Error(f"'{path}' is a library, not a model; quantopt.load_compiled runs it")
    if suffix == ".tflite":
        with needs_extra("tflite"):
            from .importers.tflite import TfliteSource
        return import_file(TfliteSource, path, check)
    if suffix != ".onnx":
        module = read_mlir(lambda: _core.load(os.fspath(path)), Path(path).read_bytes)
        return Model(module, origin=Path(path).absolute())
    with needs_extra("onnx"):
        from .importers.onnx import OnnxSource
    return import_file(OnnxSource, path, check)


def from_torch(
    module: Any, example: Any, *, dynamic_shapes: Any = None, check: bool = True
) -> Model:
    """Exports a `torch.nn.Module`, in evaluation mode.

    `example` is a tuple of positional inputs or a dict of keyword inputs. Sizes
    are those of the example, unless `dynamic_shapes`, which goes to
    `torch.export.export`, frees them. Unless `check` is false, the import is
    compared with the module.
    """
    with needs_extra("torch"):
        from .importers.torch import TorchSource
    failure = "could not import the module"
    return import_model(lambda: TorchSource(module, example, dynamic_shapes), check, failure)


def read_mlir(read: Callable[[], _core.Module], get_text: Callable[[], bytes]) -> _core.Module:
    """StableHLO, which the parser refuses by name, is converted first."""
    try:
        return read()
    except Error as error:
        if not re.search(r"[`'](stablehlo|chlo)['.]", str(error)):
            raise
    with needs_extra("stablehlo"):
        from .importers.stablehlo import convert
    return _core.parse(convert(get_text().removeprefix(codecs.BOM_UTF8)))


def import_file(
    kind: Callable[[Path, bool], "Source"], path: str | os.PathLike[str], check: bool
) -> Model:
    failure = f"could not import '{path}'"
    try:
        return import_model(lambda: kind(Path(path), check), check, failure)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # The importers do not check each field of a file before they use it.
        raise Error(f"{failure}: it is damaged, or its sizes are too large ({error})") from error


def import_model(open_source: Callable[[], "Source"], check: bool, failure: str) -> Model:
    # These need SymPy, which comes with the extras.
    from .importers.check import Checker
    from .importers.source import FileSource, translate

    try:
        with closing(open_source()) as source:
            module, builders = translate(source)
            origin = source.path if isinstance(source, FileSource) else source
            if not check:
                return Model(module, origin=origin)
            checkers = [Checker(part, module, builder) for part, builder in builders.items()]
            for checker in checkers:
                checker.check_now()
    except (Error, OSError) as error:
        raise Error(f"{failure}: {error}") from error
    except MemoryError as error:
        raise Error(f"{failure}: its sizes need more memory than there is ({error})") from error
    if checkers[0].is_done:
        return Model(module, origin=origin, compiled=checkers[0].function)
    return Model(module, origin=origin, check=checkers[0].check_on)
