"""A language model that is quantized for another runtime, which has caches of its own."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .._error import Error
from .._load import from_torch
from .._model import Model
from ..exporters.formats import find_format
from ..quantization.report import Report
from .experts import exportable_experts
from .pretrained import load_pretrained
from .samples import is_array_file, list_sequences, tokenize_samples
from .shell import Shell
from .texts import DEFAULT_TOKENS
from .tokenizing import find_tokenizer

EXAMPLE_TOKENS = 5


class Original:
    """The float model, for an exporter that writes its weights. One with a name is loaded again."""

    def __init__(self, model: Any, check: bool) -> None:
        self.model, self.check, self.versions = model, check, self.read_versions(model)

    @staticmethod
    def read_versions(model: Any) -> list[int]:
        return [] if isinstance(model, str) else [weight._version for weight in model.parameters()]

    def import_without_caches(self) -> Model:
        if self.read_versions(self.model) != self.versions:
            raise Error("the module has changed since it was imported; import it again")
        model = load_pretrained(self.model) if isinstance(self.model, str) else self.model
        example = {"input_ids": torch.arange(EXAMPLE_TOKENS)[None], "use_cache": False}
        sizes = {"input_ids": {1: torch.export.Dim.DYNAMIC}, "use_cache": None}
        with exportable_experts(model):
            return from_torch(model, example, dynamic_shapes=sizes, check=self.check)


class Checkpoint(Model):
    """Exports the tokenizer too, and takes a language model's samples in `report`."""

    def __init__(self, quantized: Model, shell: Shell, files: Sequence[Path]) -> None:
        """`files` are further ones that an export must not replace."""
        vars(self).update(vars(quantized))
        self._shell, self._sources = shell, [*self._sources, *files]

    def report(self, model: Model, samples: Any, **options: Any) -> Report:
        if not is_array_file(samples):
            samples = list_sequences(tokenize_samples(samples, self._shell, DEFAULT_TOKENS)[0])
        return super().report(model, samples, **options)

    def export(self, path: str | os.PathLike[str], *args: Any, **options: Any) -> None:
        if self._exporter and find_format(path) is None:
            exporter: Any = self._exporter
            exporter.tokenizer = find_tokenizer(self._shell.get_original_tokenizer)
        super().export(path, *args, **options)
