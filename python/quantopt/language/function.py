"""A compiled model that generates through transformers."""

from typing import Any

from ..execution.function import Function
from ..text.function import TextFunction
from .generation import generate
from .shell import Shell


class LanguageFunction(TextFunction):
    def __init__(self, compiled: Function, shell: Shell, is_on_gpu: bool = False) -> None:
        super().__init__(compiled, shell, is_on_gpu)
        self._shell = shell

    def generate(self, *args: Any, **options: Any) -> Any:
        """Takes and returns what the `generate` of transformers does, or refuses by name."""
        with self._turn:
            return generate(self._shell, self, *args, **options)
