"""A generating model."""

import copy
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from .. import _core
from .._error import Error
from .._load import import_model, load
from .._model import Model
from ..execution.arrays import Array
from ..importers.torch.widening import Widening
from ..quantization.report import Report
from ..quantization.samples import Samples
from ..quantization.statistics import Statistics
from .function import LanguageFunction, as_row
from .pretrained import load_pretrained
from .rope import exportable_rope
from .shell import Shell
from .step import StepSource

CACHE_TYPES = ("f32", "f16", "int8")
DEFAULT_LENGTH = 2048
# The most that the model itself adds to a sample that has no tokens for the decoder.
SAMPLE_TOKENS = 64


class LanguageModel(Model):
    """A model from transformers, whose keys and values are caches."""

    def __init__(
        self, module: _core.Module, shell: Shell, cache: str | None, sources: Sequence[Path]
    ) -> None:
        """`module` has its caches in f32."""
        is_narrow = cache not in (None, "f32")
        narrow = f"quantopt-narrow-caches{{type={cache}}}"
        super().__init__(module.transform(narrow) if is_narrow else module, sources=sources)
        # Errors are measured against this, so that they include that of the cache.
        self._exact = module if is_narrow else None
        self._shell, self.max_length, self._cache = shell, shell.max_length, cache

    def quantize(self, samples: Samples | None = None, **options: Any) -> Self:
        """`samples` are windows of tokens, each a sequence of its own.

        With an encoder, each is a source, or a pair of that and the decoder's tokens.
        """
        if options.get("deploy") not in (None, "native"):
            raise Error("no other runtime takes state; for 'deploy', import with from_torch")
        if metric := options.get("metric"):
            options["metric"] = lambda run: metric(LanguageFunction(run, self._shell))
        data = self._bind(options.pop("data", None))
        exact = self._get_exact()
        if self._cache != "f32":
            exact = exact.transform(f"quantopt-mark-caches{{type={self._cache or 'auto'}}}")
        return self._wrap(exact.quantize(self._bind(samples), data=data, **options))

    def calibrate(self, samples: Samples, **options: Any) -> Statistics:
        return self._get_exact().calibrate(self._bind(samples), **options)

    def report(self, model: Model, samples: Samples, **options: Any) -> Report:
        if isinstance(model, LanguageModel):
            return super().report(model._get_exact(), model._bind(samples), **options)
        return super().report(model, self._bind(samples), **options)

    def compile(
        self, target: str = "host", threads: int | None = None, *, function: str = ""
    ) -> LanguageFunction:
        return LanguageFunction(super().compile(target, threads, function=function), self._shell)

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Reads a form of this model that was saved, such as a quantized one."""
        return self._wrap(load(path))

    def _wrap(self, model: Model) -> Self:
        other = copy.copy(self)
        other._module, other._sources, other._exact = model._module, model._sources, None
        return other

    def _get_exact(self) -> Model:
        return Model(self._exact or self._module, sources=self._sources)

    def _bind(self, samples: Any) -> Any:
        """Measures at every position. A file has to hold the inputs as the module takes them."""
        if samples is None or isinstance(samples, str | os.PathLike):
            return samples
        return self._list_inputs([samples] if isinstance(samples, Mapping) else samples)

    def _list_inputs(self, samples: Any) -> Iterator[tuple[Array, ...]]:
        run = None
        for sample in samples:
            if self._shell.has_encoder:
                if isinstance(sample, Mapping):
                    name = self._shell.model.main_input_name
                    sample = sample[name], sample.get("decoder_input_ids")
                source, tokens = sample if isinstance(sample, tuple) else (sample, None)
                source = as_row(source, "source")
                source = source[None] if source.dtype.kind == "f" and source.ndim == 2 else source
                if tokens is None:
                    run = run or self.compile()
                    run.generate(source, max_new_tokens=min(SAMPLE_TOKENS, self.max_length // 2))
                    assert run._sequence is not None
                    tokens = run._sequence[:, 0]
                yield as_row(tokens), np.arange(as_row(tokens).shape[1]), source
                continue
            masks = sample.get("attention_mask") if isinstance(sample, Mapping) else None
            rows = as_row(sample["input_ids"] if isinstance(sample, Mapping) else sample)
            if rows.ndim != 2:
                raise Error(f"expected windows of tokens, but a sample has the shape {rows.shape}")
            for number, row in enumerate(rows):
                row = row if masks is None else row[as_row(masks)[number] != 0]
                yield row[None], np.arange(len(row))


def import_language_model(
    model: Any, max_length: int | None, cache: str | None, check: bool
) -> LanguageModel:
    if isinstance(model, str | os.PathLike):
        model = load_pretrained(model)
    if not (isinstance(model, torch.nn.Module) and getattr(model, "can_generate", bool)()):
        raise Error(
            f"expected a model of transformers that generates, but got {type(model).__name__}; "
            "from_torch takes any other"
        )
    if cache not in (None, *CACHE_TYPES):
        raise Error(f"expected a cache of f32, f16 or int8, but got {cache!r}")
    config = model.config
    if max_length is None:
        names = "max_position_embeddings", "max_target_positions"
        limits = (getattr(config.get_text_config(decoder=True), name, 0) for name in names)
        max_length = min(DEFAULT_LENGTH, *(limit or DEFAULT_LENGTH for limit in limits))
    if not isinstance(max_length, int) or max_length < 1:
        raise Error(f"expected a 'max_length' of at least 1, but got {max_length!r}")
    widening = Widening(model)
    failure = "could not import the model"
    with exportable_rope(widening.module):
        imported = import_model(lambda: StepSource(widening), check, failure)
        shell = Shell(widening, max_length)
    others = sorted(set(np.atleast_1d(model.input_modalities)) - {"text"})
    if others and config.sub_configs and model.main_input_name == "input_ids":
        warnings.warn(
            f"only the text model of {type(model).__name__} is imported; its encoders for "
            f"{' and '.join(others)} input are left out, and generate refuses such input",
            stacklevel=3,
        )
    passes = [f"quantopt-keep-caches{{prefix=past capacity={max_length}}}"]
    if config.is_encoder_decoder:
        capacity = getattr(config, "max_source_positions", max_length)
        passes.append(f"quantopt-keep-caches{{prefix=cross capacity={capacity}}}")
    module = imported._module.transform(",".join(passes))
    return LanguageModel(module, shell, cache, imported._sources)
