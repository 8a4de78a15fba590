"""The caches of transformers, made of the tensors that a compiled model keeps."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import cache_utils
from transformers.cache_utils import DynamicCache, DynamicLayer, LinearAttentionLayer

from .._error import Error

Tensor = Any
#: A layer with a window keeps all its keys too. Its mask leaves the earlier ones out.
PLAIN_LAYERS = {
    **dict.fromkeys((DynamicLayer, cache_utils.DynamicSlidingWindowLayer), DynamicLayer),
    **dict.fromkeys(
        (
            cache_utils.LinearAttentionAndFullAttentionLayer,
            cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
        ),
        cache_utils.LinearAttentionAndFullAttentionLayer,
    ),
    LinearAttentionLayer: LinearAttentionLayer,
    cache_utils.DummyLayer: cache_utils.DummyLayer,
}


def make_cache(model: Any) -> Any:
    """An empty cache. Unless it has recurrent layers, it gets its layers as the model fills it."""
    config = model.config.get_text_config(decoder=True)
    if model.config.is_encoder_decoder or not getattr(config, "layer_types", None):
        return DynamicCache()
    for name in cache_utils.get_layer_types_and_kwargs(config)[0]:
        if cache_utils.DYNAMIC_LAYER_TYPE_MAPPING.get(name) not in PLAIN_LAYERS:
            raise Error(f"layers of the type '{name}' are unsupported")
    cache = DynamicCache(config=config)
    if not any(isinstance(layer, LinearAttentionLayer) for layer in cache.layers):
        return DynamicCache()
    cache.layers = [
        PLAIN_LAYERS[type(layer)](number_of_states=getattr(layer, "number_of_states", 1))
        for layer in cache.layers
    ]
    return cache


def list_attention_layers(cache: Any) -> list[Any]:
    return [layer for layer in cache.layers if isinstance(layer, DynamicLayer)]


def fill_cache(cache: Any, tensors: Sequence[Tensor]) -> Any:
    """`tensors` are the keys and the values of each attention layer in turn."""
    cache.layers = cache.layers or [DynamicLayer() for _ in tensors[::2]]
    layers = list_attention_layers(cache)
    for layer, keys, values in zip(layers, tensors[::2], tensors[1::2], strict=False):
        # With one symbol for all lengths, the exporter reuses what it found for earlier layers.
        for tensor in keys, values:
            torch._check(tensor.shape[2] == tensors[0].shape[2])
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
    return cache


def list_tensors(cache: Any) -> list[Tensor]:
    layers = list_attention_layers(cache)
    return [tensor for layer in layers for tensor in (layer.keys, layer.values)]


def list_slots(cache: Any) -> Iterator[tuple[str, Any, str, int]]:
    """Each place for recurrent state: its name, its layer, its kind and its index there."""
    for number, layer in enumerate(cache.layers):
        for index in (
            range(layer.number_of_states) if isinstance(layer, LinearAttentionLayer) else ()
        ):
            for kind in "conv", "recurrent":
                yield f"{kind}_{number}_{index}", layer, kind, index


class RecurrentState(torch.nn.Module):  # type: ignore[misc]
    """The state of a fixed shape, as buffers that start as zeros."""

    def add_buffers(self, example: Any) -> None:
        """`example` is a cache that the model has filled."""
        for name, layer, kind, index in list_slots(example):
            if (state := getattr(layer, f"{kind}_states")[index]) is not None:
                self.register_buffer(name, torch.zeros_like(state))

    def lend(self, cache: Any, length: Any) -> None:
        """Has the layers of `cache` update the buffers, as if after `length` tokens."""
        for name, layer, kind, index in list_slots(cache):
            if type(layer) is LinearAttentionLayer:
                layer.get_seq_length = lambda: length
            if (state := getattr(self, name, None)) is not None:
                getattr(layer, f"{kind}_states")[index] = state
                getattr(layer, f"is_{kind}_states_initialized")[index] = True
                layer.has_previous_state[index] = True
                if kind == "conv":
                    layer.conv_kernel_size[index] = state.shape[-1]
