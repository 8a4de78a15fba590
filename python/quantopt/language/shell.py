"""What generating needs to know of a model of transformers, without its weights."""

import copy

import torch

from ..importers.torch.exporting import for_inference
from ..importers.torch.widening import Widening
from .padding import list_droppable

#: The settings by which configurations limit how far attention looks back.
WINDOWS = ("sliding_window", "window_size", "attention_chunk_size")


class Shell:
    def __init__(self, widening: Widening, max_length: int) -> None:
        model = widening.module
        with torch.device("meta"):
            #: Of the same class and settings, for its `generate`.
            self.model = type(model)(copy.deepcopy(model.config)).eval()
        self.model.generation_config = copy.deepcopy(model.generation_config)
        self.decoder_config = self.model.config.get_text_config(decoder=True)
        self.has_encoder: bool = model.config.is_encoder_decoder
        self.max_length = max_length
        windows = (getattr(self.decoder_config, name, None) for name in WINDOWS)
        self.window: int | None = min(filter(None, windows), default=None)
        with for_inference(model), widening:
            self.droppable = set(list_droppable(model))
