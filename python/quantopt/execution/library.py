"""Code from an exported library. Nothing here needs the compiler."""

import ctypes
import json
import struct
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .._error import Error
from .arrays import Array, Ports
from .function import Call, DirectCall

#: Of the description that a library carries.
VERSION = 1
#: The mark of a 64-bit ELF file, and the offset, the size and the count of its section headers.
ELF_HEADER = struct.Struct("<5s35xQ10xHH")


def open_library(path: Path) -> ctypes.CDLL:
    with path.open("rb") as file:
        header = file.read(ELF_HEADER.size).ljust(ELF_HEADER.size)
    mark, offset, size, count = ELF_HEADER.unpack(header)
    if mark != b"\x7fELF\x02":
        raise Error("it is not a library; quantopt.load reads models")
    # The loader would map what is missing, and crash on it.
    if path.stat().st_size < offset + size * count:
        raise Error("it is cut short")
    # The loader answers a name that it has seen with the old code, even after a new export.
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, path.name)
        link.symlink_to(path)
        try:
            return ctypes.CDLL(str(link))
        except OSError as error:
            reason = str(error).removeprefix(f"{link}: ")
            raise Error(f"it is no shared library for this machine ({reason})") from None


def read_interface(library: ctypes.CDLL) -> Any:
    if not hasattr(library, "quantopt_interface"):
        raise Error("it does not describe its functions; export it with this QuantOpt")
    interface = json.loads(ctypes.string_at(library.quantopt_interface))
    if interface["version"] > VERSION:
        raise Error("a later QuantOpt exported it")
    return interface


def choose_function(functions: dict[str, Any], name: str) -> Any:
    if not name and len(functions) == 1:
        return next(iter(functions.values()))
    if (name or "main") not in functions:
        wanted = f"no function is named '{name}'" if name else "expected the name of a 'function'"
        raise Error(f"{wanted}; there are: {', '.join(functions)}")
    return functions[name or "main"]


class LibraryCode:
    call_directly: DirectCall | None = None

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        try:
            self.library = open_library(path)
            interface = read_interface(self.library)
            self.entry = choose_function(interface["functions"], name)
            self.prefix: str = interface["prefix"]
            self.has_state: bool = interface["has_state"]
            self.can_rewind: bool = interface.get("can_rewind", False)
            self.can_batch = hasattr(self.library, self.entry.get("batch_symbol", ""))
            self.inputs: Ports = self.entry["inputs"]
            self.results: Ports = self.entry["results"]
        except (Error, OSError) as error:
            raise Error(f"could not load '{path}': {error}") from error

    def start_session(self, threads: int) -> "LibrarySession":
        return LibrarySession(self, self.bind("create", ctypes.c_void_p)(threads))

    def run_batch(self, calls: Sequence[Call]) -> None:
        words = [word for session, *tensors in calls for word in (*session.list_words(*tensors), 0)]
        first, table = calls[0][0], (ctypes.c_int64 * len(words))(*words)
        function = getattr(self.library, self.entry["batch_symbol"])
        if function(first._context, table, ctypes.c_int64(len(calls))):
            raise Error(first._get_error())

    def bind(self, name: str, result_type: Any = None) -> Callable[..., Any]:
        """One of the functions that the header declares for contexts."""
        function = self.library[f"{self.prefix}_{name}"]
        function.restype = result_type
        return function

    def require_rewinding(self, action: str) -> None:
        if not self.can_rewind:
            raise Error(f"cannot {action}: an earlier QuantOpt exported '{self._path}'")

    def export(self, path: str) -> None:
        raise Error(f"this function is from '{self._path}'; copy that, or export its model")

    def __reduce__(self) -> tuple[Any, ...]:
        return LibraryCode, (self._path, self._name)


class LibrarySession:
    """Calls what the library's header declares."""

    def __init__(self, code: LibraryCode, context: int | None) -> None:
        self._code = code
        self._context = ctypes.c_void_p(context)
        if not self._context:
            raise Error("out of memory")
        # At exit, another thread may still be in a call.
        weakref.finalize(self, code.bind("destroy"), self._context).atexit = False
        self._dynamic_dims = [
            [dim for dim, size in enumerate(shape) if size < 0] for _, _, shape, _, _ in code.inputs
        ]

    def reset(self) -> None:
        self._code.bind("reset")(self._context)

    def truncate(self, length: int) -> None:
        self._code.require_rewinding("truncate")
        if self._code.bind("truncate", ctypes.c_int)(self._context, ctypes.c_int64(length)):
            raise Error(self._get_error())

    def fork(self) -> "LibrarySession":
        self._code.require_rewinding("fork")
        return LibrarySession(self._code, self._code.bind("fork", ctypes.c_void_p)(self._context))

    def copy_state(self, other: "LibrarySession", common: int) -> None:
        copy = self._code.bind("copy_state", ctypes.c_int)
        if copy(self._context, other._context, ctypes.c_int64(common)):
            raise Error(self._get_error())

    def resolve(self, inputs: list[Array], shapes: list[list[int]]) -> list[list[int]]:
        sizes = [[ctypes.c_int64(size) for size in shape] for shape in shapes]
        unknowns = [ctypes.addressof(size) for shape in sizes for size in shape if size.value < 0]
        self._call("sizes_symbol", inputs, self.list_words(inputs, [], with_data=False) + unknowns)
        return [[size.value for size in shape] for shape in sizes]

    def run(self, inputs: list[Array], results: list[Array]) -> None:
        self._call("symbol", inputs, self.list_words(inputs, results))

    def list_words(
        self, inputs: list[Array], results: list[Array], with_data: bool = True
    ) -> list[int]:
        """The arguments of a call. Addresses and sizes both have 64 bits."""
        words = [self._context.value or 0]
        for array, dims in zip(inputs, self._dynamic_dims, strict=True):
            words += [array.ctypes.data] * with_data + [array.shape[dim] for dim in dims]
        return words + [array.ctypes.data for array in results]

    def _get_error(self) -> str:
        message: bytes = self._code.bind("error", ctypes.c_char_p)(self._context)
        return message.decode(errors="replace")

    def _call(self, kind: str, inputs: list[Array], words: list[int]) -> None:
        if getattr(self._code.library, self._code.entry[kind])(*map(ctypes.c_int64, words)) == 0:
            return
        # Compiled code has only fixed messages, so this adds the sizes that it got.
        message = self._get_error()
        shapes = [
            f"'{port[0]}' of shape {list(array.shape)}"
            for port, array, dims in zip(self._code.inputs, inputs, self._dynamic_dims, strict=True)
            if dims
        ]
        raise Error(f"{message}; got {', '.join(shapes)}" if shapes else message)
