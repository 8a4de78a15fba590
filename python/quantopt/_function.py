"""Compiled functions."""

import os
from typing import Any

from . import _core
from ._arrays import Array, allocate, as_array, describe, from_memory, make_ports, to_memory
from ._core import Error


class Function:
    """A function that `Model.compile` made. Several threads may call it at once."""

    def __init__(self, module: _core.Module, name: str, target: str, threads: int) -> None:
        self._module = module
        self._target = target
        self._threads = threads
        self._compiled = module.compile(name, target)
        inputs, results = self._compiled.signature()
        self.inputs = make_ports(inputs)
        self.results = make_ports(results)
        self._shapes = [shape for _, _, shape, _, _ in results]
        self._is_static = all(None not in port.shape for port in self.results)
        # Each call that is under way has taken one, with its scratch memory.
        self._idle_sessions: list[_core.Session] = []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes NumPy or DLPack arrays, and returns a NumPy array or a tuple of them."""
        inputs = self._bind(args, kwargs)
        try:
            session = self._idle_sessions.pop()
        except IndexError:
            session = self._compiled.session(self._threads)
        try:
            shapes = self._shapes if self._is_static else session.resolve(inputs, self._shapes)
            buffers = list(map(allocate, shapes, self.results))
            session.run(inputs, buffers)
        finally:
            self._idle_sessions.append(session)
        results = tuple(map(from_memory, buffers, self.results))
        return results[0] if len(results) == 1 else results

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.so`, `.o` or `.s` file and its C header, as `quant-compile` does."""
        self._module.export(os.fspath(path), self._target)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
        rest = [port.name for port in self.inputs[len(args) :]]
        if len(args) > len(self.inputs) or kwargs.keys() != set(rest):
            names = ", ".join(f"'{port.name}'" for port in self.inputs)
            given = f"{len(args)} by position" + "".join(f", '{name}'" for name in kwargs)
            raise Error(f"the function takes the inputs ({names}), but got {given}")
        inputs = []
        for port, value in zip(self.inputs, (*args, *map(kwargs.get, rest)), strict=True):
            array = as_array(value, f"input '{port.name}'")
            same_type = array.dtype == port.dtype or array.dtype.name in (
                port.dtype.name,
                port.element_type,
            )
            if not same_type or not port.fits(array.shape):
                actual = describe(array.dtype, array.shape)
                raise Error(f"input '{port.name}' expects {port}, but got {actual}")
            inputs.append(to_memory(array, port))
        return inputs
