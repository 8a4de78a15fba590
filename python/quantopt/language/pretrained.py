"""Loads a model of transformers from its name or its folder."""

import os
from typing import Any

import transformers

from .._error import Error


def choose_class(config: Any) -> Any:
    """The class that the checkpoint names, or else the one that generates for its configuration."""
    for name in config.architectures or ():
        kind = getattr(transformers, name, None)
        if kind and kind.can_generate():
            return kind
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def load_pretrained(name: str | os.PathLike[str]) -> Any:
    """The weights keep their own type, and so stay mapped from a safetensors file."""
    name = os.fspath(name)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        model, outcome = choose_class(config).from_pretrained(
            name, dtype="auto", trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        raise Error(f"transformers could not load '{name}': {error}") from error
    # transformers would go on with random weights.
    if missing := sorted(outcome["missing_keys"]):
        raise Error(
            f"'{name}' lacks {len(missing)} of the weights of a {type(model).__name__}, "
            f"such as '{missing[0]}'"
        )
    return model
