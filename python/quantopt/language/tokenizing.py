"""Gets a model's tokenizer from transformers."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import tokenizers
import transformers

from .._error import Error
from ..text.tokenizer import Tokenizer

T = TypeVar("T")

HINT = "give from_transformers a 'tokenizer'"


def load_tokenizer(name: str) -> Any:
    if not name:
        raise Error(f"the model was not loaded by name, so it has no tokenizer; {HINT}")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Error(f"found no tokenizer in '{name}' ({reason}); {HINT}") from error
    # Without any files, transformers makes a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise Error(f"found no tokenizer in '{name}'; {HINT}")
    return tokenizer


def find_tokenizer(get_tokenizer: Callable[[], T]) -> T | None:
    """For an export, which still takes tokens if it has no tokenizer."""
    try:
        return get_tokenizer()
    except Error as error:
        warnings.warn(f"the folder gets no tokenizer: {error}", stacklevel=3)
        return None


def convert_tokenizer(tokenizer: Any) -> Tokenizer:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise Error(f"a {type(tokenizer).__name__} has no tokenizer.json; {HINT} that has one")
    # transformers leaves the settings of its last call in the backend.
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    template = tokenizer.chat_template
    template = template.get("default") if isinstance(template, dict) else template
    names = tokenizer.special_tokens_map.items()
    return Tokenizer(backend, {key: name for key, name in names if isinstance(name, str)}, template)
