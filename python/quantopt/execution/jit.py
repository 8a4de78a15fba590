"""Code that this process compiles."""

import copyreg
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .arrays import Ports
from .function import Call, DirectCall, Session

#: What an export is for, unless a target is named.
ALL_X86_TARGETS = "x86-64"


def parse_module(bytecode: bytes) -> _core.Module:
    return _core.parse(bytecode)


copyreg.pickle(_core.Module, lambda module: (parse_module, (module.bytecode(),)))


def prepare_direct_call(inputs: Ports, results: Ports) -> DirectCall | None:
    if any(port[1] == "bfloat16" for port in inputs + results) or any(
        size < 0 for _, _, shape, _, _ in results for size in shape
    ):
        return None
    return _core.DirectCall(
        [(np.dtype(element), shape) for _, element, shape, _, _ in inputs],
        [(np.dtype(element), tuple(shape)) for _, element, shape, _, _ in results],
    ).run


class JitCode:
    def __init__(self, module: _core.Module, name: str, target: str = "host") -> None:
        self._module, self._name, self._target = module, name, target
        self._compiled = module.compile(name, target)
        self.inputs, self.results = self._compiled.signature()
        self.has_state = self._compiled.has_state()
        self.can_batch = not target.startswith("sm_")
        self.call_directly = prepare_direct_call(self.inputs, self.results)

    def start_session(self, threads: int) -> Session:
        return self._compiled.session(threads)

    def run_batch(self, calls: Sequence[Call]) -> None:
        inputs = [array for _, own, _ in calls for array in own]
        results = [array for _, _, own in calls for array in own]
        _core.run_batch([session for session, _, _ in calls], inputs, results)

    def export(self, path: str) -> None:
        self._module.export(path, ALL_X86_TARGETS if self._target == "host" else self._target)

    def __reduce__(self) -> tuple[Any, ...]:
        """The process that reads it compiles again, for its own CPU."""
        return JitCode, (self._module, self._name, self._target)
