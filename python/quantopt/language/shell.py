"""What generating needs to know of a model of transformers, without its weights."""

import copy
import os
from pathlib import Path
from typing import Any

import torch

from ..importers.torch.exporting import for_inference
from ..importers.torch.widening import Widening
from ..text.tokenizer import Tokenizer
from ..text.traits import Traits
from .padding import list_droppable
from .rope import describe_rope
from .tokenizing import convert_tokenizer, load_tokenizer

#: The settings by which configurations limit how far attention looks back.
WINDOWS = ("sliding_window", "window_size", "attention_chunk_size")


def locate(name: str | os.PathLike[str]) -> str:
    """The name of a model in a form that outlasts a change of the working directory."""
    return str(Path(name).absolute() if name and Path(name).is_dir() else name)


class Shell:
    def __init__(
        self, widening: Widening, max_length: int, is_recurrent: bool, tokenizer: Any
    ) -> None:
        """`tokenizer` is one of transformers, or a name to load one from when it is needed."""
        model = widening.module
        with torch.device("meta"):
            #: Of the same class and settings, for its `generate`.
            self.model = type(model)(copy.deepcopy(model.config)).eval()
        self.model.generation_config = copy.deepcopy(model.generation_config)
        config = self.model.config.get_text_config(decoder=True)
        self.traits = Traits(
            max_length, model.config.is_encoder_decoder, is_recurrent, **describe_rope(config)
        )
        windows = (getattr(config, name, None) for name in WINDOWS)
        self.window: int | None = min(filter(None, windows), default=None)
        self._original = (
            locate(tokenizer) if isinstance(tokenizer, str | os.PathLike) else tokenizer
        )
        self._tokenizer: Tokenizer | None = None
        with for_inference(model), widening:
            self.droppable = set(list_droppable(model))

    def get_defaults(self) -> dict[str, Any]:
        return dict(self.model.generation_config.to_diff_dict())

    def get_original_tokenizer(self) -> Any:
        if isinstance(self._original, str):
            self._original = load_tokenizer(self._original)
        return self._original

    def get_tokenizer(self) -> Tokenizer:
        self._tokenizer = self._tokenizer or convert_tokenizer(self.get_original_tokenizer())
        return self._tokenizer
