"""Models from transformers that generate text, on top of state and `from_torch`."""

from typing import TYPE_CHECKING, Any

from .._extras import needs_extra

if TYPE_CHECKING:
    from .model import LanguageModel


def from_transformers(
    model: Any,
    max_length: int | None = None,
    *,
    cache: str | None = None,
    tokenizer: Any = None,
    check: bool = True,
) -> "LanguageModel":
    """Imports a model of transformers that generates text, with its keys and values as state.

    `model` is a name on the Hugging Face Hub, a folder or a module. The weights of a large one stay
    in its safetensors files, in their own type, until they are needed.

    A sequence has at most `max_length` tokens: by default 2048, or the model's own limit if that
    is lower. `cache` is `f32`, `f16` or `int8`. By default it is `f32`, and `f16` once the model
    is quantized. `tokenizer` is one of transformers or its name, and by default the model's own.
    """
    with needs_extra("transformers"):
        from .model import import_language_model
    return import_language_model(model, max_length, cache, tokenizer, check)
