"""Compiled functions."""

import copy
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from .._error import Error
from .arrays import Array, Ports, allocate, from_memory, make_ports, to_input

#: Compares an import with its source on some inputs, if that is still to do, and returns them.
Check: TypeAlias = Callable[[list[Array]], list[Array]]


class Session(Protocol):
    """The state and the scratch memory of one call at a time."""

    def resolve(self, inputs: list[Array], shapes: list[list[int]], /) -> list[list[int]]:
        """Fills in the dynamic sizes of the results."""

    def run(self, inputs: list[Array], results: list[Array], /) -> None: ...

    def reset(self) -> None: ...

    def truncate(self, length: int, /) -> None: ...

    def fork(self) -> "Session": ...

    def copy_state(self, other: Any, common: int, /) -> None:
        """Takes the state of a session whose sequence starts with the same `common` entries."""


#: A session, with the inputs of a call and the memory for its results.
Call: TypeAlias = tuple[Any, list[Array], list[Array]]
#: Gives the results for a session and arguments, or None if those have to be converted.
DirectCall: TypeAlias = Callable[[Any, tuple[Any, ...]], list[Array] | None]


class Code(Protocol):
    """A function's machine code, made in this process or read from a library."""

    inputs: Ports
    results: Ports
    has_state: bool
    #: Whether a function with caches has `run_batch` and `copy_state`.
    can_batch: bool
    call_directly: DirectCall | None

    def start_session(self, threads: int) -> Session: ...

    def run_batch(self, calls: Sequence[Call]) -> None:
        """Reads the weights once for all calls, on the threads of the first."""

    def export(self, path: str) -> None: ...


def check_threads(threads: int | None) -> int:
    """Compiled code takes 0 for all cores."""
    if threads is not None and not 1 <= threads < 2**31:
        raise Error(f"expected at least 1 thread, but got {threads}")
    return threads or 0


class Results(tuple[Array, ...]):
    """A tuple of results, which can also be read by name: `y.logits` or `y["logits"]`."""

    names: Sequence[str] = ()

    def keys(self) -> Sequence[str]:
        return self.names

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise KeyError(f"no result is named '{key}'; there are: {', '.join(self.names)}")
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)

    def __getattr__(self, name: str) -> Any:
        if name not in self.names:
            raise AttributeError(f"no result is named '{name}'; there are: {', '.join(self.names)}")
        return self[name]


class Function:
    """What `Model.compile` and `load_compiled` give. Several threads may call it at once.

    One that has state takes their calls in turn. `new_context` gives each its own.
    """

    def __init__(self, code: Code, threads: int = 0, check: Check | None = None) -> None:
        self._code = code
        self._check = check
        self._threads = threads
        self.inputs = make_ports(code.inputs)
        self.results = make_ports(code.results)
        self._names = [port.name for port in self.results]
        self._shapes = [shape for _, _, shape, _, _ in code.results]
        self._is_static = all(None not in port.shape for port in self.results)
        self.has_state = code.has_state
        self._start_context()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes NumPy or DLPack arrays, and returns a NumPy array or `Results`."""
        if self._check:
            self._check(self._bind(args, kwargs))
        if self.has_state:
            with self._turn:
                arrays = self._run(self._get_stateful_session(), args, kwargs)
        else:
            try:
                session = self._sessions.pop()
            except IndexError:
                session = self._code.start_session(self._threads)
            try:
                arrays = self._run(session, args, kwargs)
            finally:
                self._sessions.append(session)
        if len(arrays) == 1:
            return arrays[0]
        results = Results(arrays)
        results.names = self._names
        return results

    def reset(self) -> None:
        """Puts the state back to how it started, and empties the caches."""
        with self._turn:
            for session in self._sessions if self.has_state else []:
                session.reset()

    def truncate(self, length: int) -> None:
        """Keeps the first `length` entries of each cache. State of a fixed shape only goes to 0."""
        if not (isinstance(length, int | np.integer) and 0 <= length < 2**63):
            raise Error(f"expected a length of at least 0, but got {length!r}")
        if length == 0:
            return self.reset()
        if not self.has_state:
            raise Error("cannot truncate: the function has no state")
        with self._turn:
            self._get_stateful_session().truncate(int(length))

    def fork(self) -> Self:
        """A new context that starts with a copy of this one's state."""
        other = self.new_context()
        if self.has_state:
            with self._turn:
                other._sessions.append(self._get_stateful_session().fork())
        return other

    def new_context(self) -> Self:
        """The same function with a fresh state of its own. The two share code and weights."""
        other = copy.copy(self)
        other._check = self._check
        return other

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.so`, `.o` or `.s` file and its C header, as `quant-compile` does."""
        self._code.export(os.fspath(path))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_check": None, "_sessions": None, "_turn": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy, pickled or not, is a new context."""
        vars(self).update(state)
        self._start_context()

    def _start_context(self) -> None:
        # Without state, each call that is under way has taken one, for its scratch memory.
        self._sessions: list[Session] = []
        self._turn = threading.RLock()
        if self.has_state:
            contexts.add(self)

    def _get_stateful_session(self) -> Session:
        """The one session never leaves the list, so no interruption can lose the state."""
        if not self._sessions:
            self._sessions.append(self._code.start_session(self._threads))
        return self._sessions[0]

    def _run(self, session: Session, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
        direct = self._code.call_directly
        if direct and not kwargs and (done := direct(session, args)) is not None:
            return done
        inputs = self._bind(args, kwargs)
        buffers = self._allocate_results(session, inputs)
        session.run(inputs, buffers)
        return list(map(from_memory, buffers, self.results))

    def _allocate_results(self, session: Session, inputs: list[Array]) -> list[Array]:
        shapes = self._shapes if self._is_static else session.resolve(inputs, self._shapes)
        return list(map(allocate, shapes, self.results))

    def _prepare_call(self, *args: Any) -> Call:
        """A call of this context, which has state, for `Code.run_batch`."""
        session, inputs = self._get_stateful_session(), self._bind(args, {})
        return session, inputs, self._allocate_results(session, inputs)

    def _with_threads(self, threads: int) -> Self:
        other = self.new_context()
        other._threads = threads
        return other

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
        if not kwargs and len(args) == len(self.inputs):
            return list(map(to_input, args, self.inputs))
        rest = [port.name for port in self.inputs[len(args) :]]
        if len(args) > len(self.inputs) or kwargs.keys() != set(rest):
            names = ", ".join(f"'{port.name}'" for port in self.inputs)
            given = f"{len(args)} by position" + "".join(f", '{name}'" for name in kwargs)
            raise Error(f"the function takes the inputs ({names}), but got {given}")
        return list(map(to_input, (*args, *map(kwargs.get, rest)), self.inputs))


#: All functions that have state.
contexts: weakref.WeakSet[Function] = weakref.WeakSet()


def restart_busy_contexts() -> None:
    """A fork copies only one thread, so the calls of the others never end in the child."""
    for context in list(contexts):
        if context._turn.acquire(blocking=False):
            context._turn.release()
        else:
            context._start_context()


os.register_at_fork(after_in_child=restart_busy_contexts)
