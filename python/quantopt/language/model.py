"""A generating model, and its compiled form."""

import copy
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch

from .. import _core
from .._error import Error
from .._load import import_model, load
from .._model import Model
from ..execution.arrays import Array, as_array
from ..execution.function import Function
from ..quantization.report import Report
from ..quantization.samples import Samples
from ..quantization.statistics import Statistics
from .generation import generate, make_shell
from .step import StepSource

CACHE_TYPES = ("f32", "f16", "int8")
DEFAULT_LENGTH = 2048
# The most that the model itself adds to a sample that has no tokens for the decoder.
SAMPLE_TOKENS = 64


def as_row(tokens: Any, name: str = "input_ids") -> Array:
    array = as_array(tokens, f"'{name}'")
    return array[None] if array.ndim == 1 else array


class LanguageFunction(Function):
    """Each call appends its tokens to the sequence that the cache holds."""

    _tokens: Array
    _source: Any

    def __init__(self, compiled: Function, shell: Any) -> None:
        vars(self).update(vars(compiled))
        self._shell = shell
        self._start_context()

    def __call__(self, /, input_ids: Any, positions: Any = (-1,), source: Any = None) -> Any:
        """Returns the logits after each of the `positions` of `input_ids`, as `[1, count, words]`.

        A model with an encoder takes that one's input as the `source` of its first call.
        """
        inputs = [as_row(input_ids), np.asarray(positions, np.int64)]
        if self._shell.config.is_encoder_decoder:
            if (source is None) == (self._source is None):
                raise Error("expected a 'source' in the first call after a reset, and in no other")
            empty = tuple(size or 0 for size in self.inputs[2].shape)
            inputs.append(np.zeros(empty, self.inputs[2].dtype) if source is None else source)
        elif source is not None:
            raise Error("'source' is for a model with an encoder")
        logits = super().__call__(*inputs)
        self._tokens = np.append(self._tokens, inputs[0])
        if source is not None:
            self._source = as_array(source, "'source'").copy()
        return logits

    def follow(self, tokens: Array, source: Array | None = None) -> Any:
        """The logits after a whole sequence. Its start is not run again if the cache holds that."""
        known = len(self._tokens)
        is_same = known < len(tokens) and np.array_equal(self._tokens, tokens[:known])
        if known and is_same and (source is None or np.array_equal(source, self._source)):
            return self(tokens[known:])
        self.reset()
        return self(tokens, source=source)

    def generate(self, *args: Any, **options: Any) -> Any:
        """Takes and returns what the `generate` of transformers does."""
        return generate(self._shell, self, *args, **options)

    def reset(self) -> None:
        super().reset()
        self._forget()

    def _start_context(self) -> None:
        super()._start_context()
        self._forget()

    def _forget(self) -> None:
        self._tokens = np.zeros(0, np.int64)
        self._source = None


class LanguageModel(Model):
    """A model from transformers, whose keys and values are caches."""

    def __init__(
        self, module: _core.Module, shell: Any, max_length: int, cache: str | None
    ) -> None:
        super().__init__(module)
        self._shell, self.max_length, self._cache = shell, max_length, cache

    def quantize(self, samples: Samples | None = None, **options: Any) -> Self:
        """`samples` are windows of tokens, each a sequence of its own.

        With an encoder, each is a source, or a pair of that and the decoder's tokens.
        """
        if options.get("deploy") not in (None, "native"):
            raise Error("no other runtime takes state; for 'deploy', import with from_torch")
        if metric := options.get("metric"):
            options["metric"] = lambda run: metric(LanguageFunction(run, self._shell))
        data = self._bind(options.pop("data", None))
        module = super().quantize(self._bind(samples), data=data, **options)
        if self._cache is None:
            module = Model(module._module.transform("quantopt-narrow-caches"))
        return self._wrap(module)

    def calibrate(self, samples: Samples, **options: Any) -> Statistics:
        return super().calibrate(self._bind(samples), **options)

    def report(self, model: Model, samples: Samples, **options: Any) -> Report:
        owner = model if isinstance(model, LanguageModel) else self
        return super().report(model, owner._bind(samples), **options)

    def compile(
        self, target: str = "host", threads: int | None = None, *, function: str = ""
    ) -> LanguageFunction:
        return LanguageFunction(super().compile(target, threads, function=function), self._shell)

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Reads a form of this model that was saved, such as a quantized one."""
        return self._wrap(load(path))

    def _wrap(self, model: Model) -> Self:
        other = copy.copy(self)
        other._module = model._module
        return other

    def _bind(self, samples: Any) -> Any:
        """Measures at every position. A file has to hold the inputs as the module takes them."""
        if samples is None or isinstance(samples, str | os.PathLike):
            return samples
        return self._list_inputs([samples] if isinstance(samples, Mapping) else samples)

    def _list_inputs(self, samples: Any) -> Iterator[tuple[Array, ...]]:
        run = None
        for sample in samples:
            if self._shell.config.is_encoder_decoder:
                if isinstance(sample, Mapping):
                    sample = sample[self._shell.main_input_name], sample.get("decoder_input_ids")
                source, tokens = sample if isinstance(sample, tuple) else (sample, None)
                source = as_row(source, "source")
                source = source[None] if source.dtype.kind == "f" and source.ndim == 2 else source
                if tokens is None:
                    run = run or self.compile()
                    run.generate(source, max_new_tokens=min(SAMPLE_TOKENS, self.max_length // 2))
                    tokens = run._tokens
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
    if not (isinstance(model, torch.nn.Module) and getattr(model, "can_generate", bool)()):
        raise Error(
            f"expected a model of transformers that generates, but got {type(model).__name__}; "
            "from_torch takes any other"
        )
    if cache not in (None, *CACHE_TYPES):
        raise Error(f"expected a cache of f32, f16 or int8, but got {cache!r}")
    config = model.config
    if max_length is None:
        limits = (
            getattr(config, name, 0) for name in ("max_position_embeddings", "max_target_positions")
        )
        max_length = min(DEFAULT_LENGTH, *(limit or DEFAULT_LENGTH for limit in limits))
    if not isinstance(max_length, int) or max_length < 1:
        raise Error(f"expected a 'max_length' of at least 1, but got {max_length!r}")
    shell = make_shell(model)
    model = model if model.dtype == torch.float32 else copy.deepcopy(model).float()
    module = import_model(lambda: StepSource(model), check, "could not import the model")._module
    passes = [f"quantopt-keep-caches{{prefix=past capacity={max_length}}}"]
    if config.is_encoder_decoder:
        capacity = getattr(config, "max_source_positions", max_length)
        passes.append(f"quantopt-keep-caches{{prefix=cross capacity={capacity}}}")
    if cache not in (None, "f32"):
        passes.append(f"quantopt-narrow-caches{{type={cache}}}")
    return LanguageModel(module.transform(",".join(passes)), shell, max_length, cache)
