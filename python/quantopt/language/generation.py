"""Has transformers' own `generate` drive a compiled model."""

import copy
import functools
import inspect
from typing import TYPE_CHECKING, Any

import torch
from transformers import DynamicCache, GenerationMixin
from transformers.modeling_outputs import BaseModelOutput

from ..text.function import warn_of_limit
from ..text.lookup import MAX_GUESSES
from ..text.settings import check_setting
from .arguments import check_arguments
from .forward import Forward
from .shell import Shell

if TYPE_CHECKING:
    from .function import LanguageFunction

LOOKUP = "prompt_lookup_num_tokens"


class CompiledGeneration(GenerationMixin):  # type: ignore[misc]
    """Comes between a model's own `generate`, such as Whisper's, and the common one."""

    #: The most tokens that a context holds, and the longest that a row may get with its padding.
    capacity: int
    most_tokens: int
    #: Whether `most_tokens` is less than a call has asked for.
    is_limited = False

    def generate(self, inputs: Any = None, **options: Any) -> Any:
        config = check_arguments(self, options)
        mask = options.get(f"{'decoder_' * self.config.is_encoder_decoder}attention_mask")
        self.most_tokens = self.capacity + (0 if mask is None else int((mask == 0).sum(-1).min()))
        # These say how to keep keys and values, which the compiled model does in its own way.
        if not config.use_cache:
            options["use_cache"] = True
        if config.cache_implementation or "cache_implementation" in options:
            options["cache_implementation"] = None
        options.pop("past_key_values", None)
        result = super().generate(inputs, **options | {"cache": DynamicCache()})
        if isinstance(result, torch.Tensor):
            return result
        return type(result)(**{name: part for name, part in result.items() if name != "cache"})

    def _prepare_generated_length(self, *, input_ids_length: int, **options: Any) -> Any:
        config = super()._prepare_generated_length(input_ids_length=input_ids_length, **options)
        # A prompt that is too long has to reach `Forward`, which says so.
        limit = max(self.most_tokens, input_ids_length + 1)
        self.is_limited |= config.max_length > limit
        config.max_length = min(config.max_length, limit)
        return config

    def _supports_logits_to_keep(self) -> bool:
        return True


@functools.cache
def derive_class(model_class: type) -> type:
    """`generate` makes its tensors wherever a model says that it is."""
    members = {"device": torch.device("cpu")}
    return type(model_class.__name__, (model_class, CompiledGeneration), members)


def name_arguments(model: Any, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """All arguments by keyword, with tensors for the prompt and for the arrays of any library."""
    if args:
        args = (args[0] if args[0] is None else torch.as_tensor(args[0]), *args[1:])
    named = inspect.signature(model.generate).bind(*args).arguments
    return {
        name: torch.as_tensor(value) if hasattr(value, "__dlpack__") else value
        for name, value in dict(**named, **options).items()
    }


def generate(shell: Shell, run: "LanguageFunction", *args: Any, **options: Any) -> Any:
    options = name_arguments(shell.model, args, options)
    # The compiled model does its own prompt lookup, which changes no result.
    max_guesses = options.pop(LOOKUP, None)
    max_guesses = MAX_GUESSES if max_guesses is None else check_setting(LOOKUP, max_guesses)
    # Beams change their places too often for a guess to come true.
    if (check_arguments(shell.model, options).num_beams or 1) > 1:
        max_guesses = 0

    # Several threads may be generating with one shell.
    model, forward = copy.copy(shell.model), Forward(shell, run, max_guesses)
    model.__class__ = derive_class(model.__class__)
    # `generate` chooses what to pass by the signature.
    model.forward = functools.wraps(shell.model.forward)(functools.partial(forward))
    model.capacity = shell.traits.max_length
    if shell.traits.has_encoder:
        # The compiled model does the encoding, so the source has to reach it as it is.
        encoder = copy.copy(shell.model.get_encoder())
        encoder.forward = lambda **inputs: BaseModelOutput(inputs[shell.model.main_input_name])
        model.get_encoder = lambda *_, **__: encoder

    result = model.generate(**options)
    if model.is_limited and forward.longest + 1 >= shell.traits.max_length:
        warn_of_limit(shell.traits.max_length)
    return result
