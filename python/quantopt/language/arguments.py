"""Refuses the arguments of `generate` that a compiled model cannot honour."""

import inspect
from collections.abc import Mapping
from typing import Any, NoReturn

from transformers import GenerationMixin
from transformers.generation import GenerationMode

from .._error import Error

#: The inputs of a model that `Forward` takes, beside the main one.
MODEL_INPUTS = {
    *(f"{side}{name}" for side in ("", "decoder_") for name in ("attention_mask", "position_ids")),
    *("decoder_input_ids", "logits_to_keep"),
}
#: What `generate` itself reads. It hands some on to `forward`, where no model uses them.
OWN_KEYWORDS = {
    *inspect.signature(GenerationMixin.generate).parameters,
    *("tokenizer", "assistant_tokenizer", "trust_remote_code"),
}
MODES = (
    GenerationMode.GREEDY_SEARCH,
    GenerationMode.SAMPLE,
    GenerationMode.BEAM_SEARCH,
    GenerationMode.BEAM_SAMPLE,
)
#: The arguments that choose any other mode.
OTHER_MODES = (
    *("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "use_mtp"),
    *("constraints", "dola_layers", "force_words_ids", "num_beam_groups", "penalty_alpha"),
)
#: Results from inside the model. Whisper times its tokens by their attention.
INNER_RESULTS = ("return_token_timestamps", "output_attentions", "output_hidden_states")


def refuse(name: str, reason: str) -> NoReturn:
    raise Error(f"generate cannot honour '{name}': {reason}")


def refuse_inputs(inputs: Mapping[str, Any]) -> None:
    for name, value in inputs.items():
        if name in OWN_KEYWORDS or name in INNER_RESULTS:
            continue
        # Models that also take images are handed an empty dict of those.
        if value is None or value is False or (isinstance(value, dict) and not value):
            continue
        if name in ("cache", "past_key_values"):
            refuse(name, "the compiled model has its own, which it reuses for the same prefix")
        refuse(name, "the compiled model has no such input")


def check_arguments(model: Any, arguments: Mapping[str, Any]) -> Any:
    """Returns the `GenerationConfig` that `arguments` and the model's defaults come to."""
    config, inputs = model._prepare_generation_config(
        arguments.get("generation_config"),
        **{name: value for name, value in arguments.items() if name not in OWN_KEYWORDS},
    )
    known = {*MODEL_INPUTS, model.main_input_name, *inspect.signature(model.generate).parameters}
    refuse_inputs({name: value for name, value in inputs.items() if name not in known})

    settings = vars(config) | {name: own for name, own in arguments.items() if own is not None}
    if settings.get("custom_generate"):
        refuse("custom_generate", "it may need the model's layers, and the compiled model has none")
    if (mode := config.get_generation_mode(settings.get("assistant_model"))) not in MODES:
        names = "', '".join(name for name in OTHER_MODES if settings.get(name) is not None)
        refuse(names, f"{mode.value} is unsupported; greedy search, sampling and beams work")
    if model.config.is_encoder_decoder and config.guidance_scale not in (None, 1):
        refuse("guidance_scale", "it is for models without an encoder")
    if config.cache_implementation in ("quantized", "paged"):
        refuse("cache_implementation", "the 'cache' of from_transformers chooses the cache's type")
    for name in INNER_RESULTS if config.return_dict_in_generate else INNER_RESULTS[:1]:
        if settings.get(name):
            refuse(name, "the compiled model gives only logits, and no attention or hidden states")
    return config
