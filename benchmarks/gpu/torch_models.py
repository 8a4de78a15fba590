"""The timed models. QuantOpt compiles them, and the GPU's host builds them again as peers."""

import math
from collections.abc import Callable
from typing import Any

import torch
from seeded import Tensor, make_weights
from torch import nn
from torch.nn import functional

HEAD_SIZE = 64


class Attention(nn.Module):  # type: ignore[misc]
    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(queries, keys, values)


class DecoderBlock(nn.Module):  # type: ignore[misc]
    """A block with the proportions of Llama 3.2, where four query heads share their keys."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.qkv = nn.Linear(width, width * 3 // 2, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.gate_up = nn.Linear(width, 8 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        heads = self.qkv(self.first_norm(x)).view(1, -1, 6, HEAD_SIZE)
        queries, key, value = heads.split([4, 1, 1], 2)
        attended = functional.scaled_dot_product_attention(
            queries, torch.cat([keys, key], 2), torch.cat([values, value], 2)
        )
        x = x + self.out(attended.reshape(1, -1))
        gate, up = self.gate_up(self.second_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


def make_resnet() -> Any:
    import torchvision

    return torchvision.models.resnet50()


def make_encoder(width: int) -> Any:
    layer = nn.TransformerEncoderLayer(
        width, max(width // HEAD_SIZE, 1), 4 * width, activation="gelu", batch_first=True
    )
    return nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)


MODELS: dict[str, Callable[..., Any]] = {
    "linear": lambda inputs, outputs: nn.Linear(inputs, outputs, bias=False),
    "attention": Attention,
    "resnet": make_resnet,
    "encoder": make_encoder,
    "decoder": DecoderBlock,
}


def make_model(name: str, *sizes: int) -> Any:
    torch.manual_seed(0)
    module = MODELS[name](*sizes).eval().requires_grad_(False)
    for seed, weights in enumerate(module.parameters()):
        if weights.ndim > 1:
            uniform = make_weights("uniform", "float32", list(weights.shape), seed, input_axis=1)
            # Each layer then keeps the variance of its input.
            weights.copy_(uniform * math.sqrt(3 / weights[0].numel()))
    return module
