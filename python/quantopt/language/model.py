"""A generating model."""

import copy
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from .. import _core
from .._error import Error
from .._files import is_folder_name
from .._load import import_model, load
from .._model import Model
from ..execution.arrays import Array
from ..execution.jit import ALL_X86_TARGETS
from ..importers.torch.widening import Widening
from ..quantization.progress import show_step
from ..quantization.report import Report
from ..quantization.samples import Samples
from ..quantization.statistics import Statistics
from ..text.folder import write_folder
from ..text.sequence import as_row
from .checkpoint import Checkpoint, Original
from .experts import exportable_experts
from .function import LanguageFunction
from .pretrained import load_pretrained
from .recurrence import exportable_scans
from .rope import exportable_rope
from .samples import is_array_file, list_sequences, tokenize_samples
from .shell import Shell, locate
from .step import StepSource
from .texts import DEFAULT_TOKENS
from .tokenizing import find_tokenizer

CACHE_TYPES = ("f32", "f16", "int8")
DEFAULT_LENGTH = 2048
# The most that the model itself adds to a sample that has no tokens for the decoder.
SAMPLE_TOKENS = 64


def is_gpu(target: str) -> bool:
    return target.startswith("sm_")


class LanguageModel(Model):
    """A model from transformers, whose keys and values are caches."""

    def __init__(
        self,
        module: _core.Module,
        shell: Shell,
        cache: str | None,
        sources: Sequence[Path],
        original: Original,
    ) -> None:
        """`module` has its caches in f32."""
        is_narrow = cache not in (None, "f32")
        narrow = f"quantopt-narrow-caches{{type={cache}}}"
        super().__init__(module.transform(narrow) if is_narrow else module, sources=sources)
        # Errors are measured against this, so that they include that of the cache.
        self._exact = module if is_narrow else None
        self._shell, self.max_length, self._cache = shell, shell.traits.max_length, cache
        self._original: Original | None = original

    def quantize(
        self, samples: Samples | None = None, *, sample_tokens: int = DEFAULT_TOKENS, **options: Any
    ) -> Any:
        """`samples` are texts, conversations, a file of those, or windows of tokens.

        Of texts and conversations it takes about `sample_tokens` tokens. With an encoder, each
        sample is a source, or a pair of that and the decoder's tokens.
        """
        if (data := options.pop("data", None)) is not None and samples is not None:
            raise Error("expected either samples or 'data', but got both")
        samples, files = self._tokenize(data if samples is None else samples, sample_tokens)
        if (deploy := options.get("deploy")) == "safetensors":
            return self._quantize_checkpoint(samples, files, options)
        if deploy in ("onnx", "tflite", "tosa"):
            raise Error(f"deploy={deploy} takes no state; for that, import with from_torch")
        if metric := options.get("metric"):
            options["metric"] = lambda run: metric(LanguageFunction(run, self._shell))
        exact = Model(self._exact or self._module, sources=[*self._sources, *files])
        if self._cache != "f32":
            exact = exact.transform(f"quantopt-mark-caches{{type={self._cache or 'auto'}}}")
        return self._wrap(exact.quantize(self._bind(samples), **options))

    def calibrate(
        self, samples: Samples, *, sample_tokens: int = DEFAULT_TOKENS, **options: Any
    ) -> Statistics:
        inputs = self._bind(self._tokenize(samples, sample_tokens)[0])
        return self._get_exact().calibrate(inputs, **options)

    def report(self, model: Model, samples: Samples, **options: Any) -> Report:
        samples = self._tokenize(samples, DEFAULT_TOKENS)[0]
        if isinstance(model, LanguageModel):
            return super().report(model._get_exact(), model._bind(samples), **options)
        return super().report(model, self._bind(samples), **options)

    def compile(
        self, target: str = "host", threads: int | None = None, *, function: str = ""
    ) -> LanguageFunction:
        compiled = super().compile(target, threads, function=function)
        return LanguageFunction(compiled, self._shell, is_gpu(target))

    def export(
        self, path: str | os.PathLike[str], target: str = ALL_X86_TARGETS, *, check: bool = True
    ) -> None:
        """A name without a file's suffix is a folder, from which `load_compiled` generates.

        That gets the library, the tokenizer, the chat template and the settings for generation.
        """
        if not is_folder_name(path):
            return super().export(path, target, check=check)

        def write_library(library: Path) -> None:
            with show_step("Compile"):
                self._module.export(os.fspath(library), target)

        shell, tokenizer = self._shell, find_tokenizer(self._shell.get_tokenizer)
        contents = shell.traits, shell.get_defaults(), tokenizer, is_gpu(target)
        write_folder(Path(path), self._sources, write_library, *contents)

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Reads a form of this model that was saved, such as a quantized one."""
        loaded = self._wrap(load(path))
        loaded._sources = [*self._sources, *loaded._sources]
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_original": None}

    def _wrap(self, model: Model) -> Self:
        other = copy.copy(self)
        other._module, other._sources = model._module, model._sources
        other._exact = other._original = None
        return other

    def _get_exact(self) -> Model:
        return Model(self._exact or self._module, sources=self._sources)

    def _quantize_checkpoint(
        self, samples: Any, files: list[Path], options: dict[str, Any]
    ) -> Checkpoint:
        if self._original is None:
            raise Error("deploy=safetensors needs the float model as from_transformers gave it")
        if self._shell.traits.has_encoder or self._shell.traits.is_recurrent:
            raise Error("with an encoder or recurrent layers, deploy=safetensors needs from_torch")
        if not (samples is None or is_array_file(samples)):
            samples = list_sequences(samples)
        quantized = self._original.import_without_caches().quantize(samples, **options)
        return Checkpoint(quantized, self._shell, [*self._sources, *files])

    def _tokenize(self, samples: Any, num_tokens: int) -> tuple[Any, list[Path]]:
        if samples is None or is_array_file(samples):
            return samples, []
        return tokenize_samples(samples, self._shell, num_tokens)

    def _bind(self, samples: Any) -> Any:
        """Measures at every position."""
        if samples is None or is_array_file(samples):
            return samples
        if self._shell.traits.has_encoder:
            return self._list_pairs(samples)
        return ((row, np.arange(row.shape[1])) for row in list_sequences(samples))

    def _list_pairs(self, samples: Iterable[Any]) -> Iterator[tuple[Array, ...]]:
        run = None
        for sample in samples:
            if isinstance(sample, Mapping):
                name = self._shell.model.main_input_name
                sample = sample[name], sample.get("decoder_input_ids")
            source, tokens = sample if isinstance(sample, tuple) else (sample, None)
            source = as_row(source, "source")
            source = source[None] if source.dtype.kind == "f" and source.ndim == 2 else source
            if tokens is None:
                run = run or self.compile()
                run.generate(source, max_new_tokens=min(SAMPLE_TOKENS, self.max_length // 2))
                tokens = run._sequence[:, 0]
            yield as_row(tokens), np.arange(as_row(tokens).shape[1]), source


def import_language_model(
    model: Any, max_length: int | None, cache: str | None, tokenizer: Any, check: bool
) -> LanguageModel:
    name = None
    if isinstance(model, str | os.PathLike):
        name, model = locate(model), load_pretrained(model)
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
    wide = widening.module
    with exportable_rope(wide), exportable_experts(wide), exportable_scans(wide):
        imported = import_model(lambda: StepSource(widening), check, failure)
        shell = Shell(
            widening,
            max_length,
            imported._origin.is_recurrent,
            model.name_or_path if tokenizer is None else tokenizer,
        )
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
    return LanguageModel(module, shell, cache, imported._sources, Original(name or model, check))
