"""Whole models for the GPU check, which between them use each kind of layer and of loop."""

from collections.abc import Iterator
from typing import Any

import torch
from cases import Case, Spec, uniform
from seeded import make_tensor
from torch import nn

import quantopt

Tensor = Any
# A float sum in another order can move a value to the next code, and so change the result by
# about as much as rounding did.
CODES_TOLERANCE = 0.1
FLOAT_TOLERANCE = 1e-4


class ResidualNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.basic = nn.Sequential(
            nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)
        )
        self.inverted = nn.Sequential(
            nn.Conv2d(32, 96, 1),
            nn.ReLU6(),
            nn.Conv2d(96, 96, 3, 2, 1, groups=96),
            nn.ReLU6(),
            nn.Conv2d(96, 48, 1),
        )
        self.head = nn.Linear(48, 100)

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images)
        return self.head(self.inverted((x + self.basic(x)).relu()).mean((2, 3)))


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(256, 128)
        self.layer = nn.TransformerEncoderLayer(128, 4, 256, activation="gelu", batch_first=True)
        # A few large channels have the next layer rotate its input.
        self.layer.norm1.weight.data[::37] = 12

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layer(self.table(tokens.long() + 128))


class CausalAttention(nn.Module):  # type: ignore[misc]
    """The queries are the last few of the tokens, as with a cache."""

    def __init__(self, num_queries: int) -> None:
        super().__init__()
        self.num_queries = num_queries

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = x.unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        places = torch.arange(x.shape[1])
        mask = places <= places[-self.num_queries :, None]
        return nn.functional.scaled_dot_product_attention(
            4 * queries[:, :, -self.num_queries :], keys, values, mask
        )


class Indexing(nn.Module):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        values, places = x.topk(8)
        scattered = torch.zeros_like(x).scatter(1, places, values.cumsum(1))
        resized = nn.functional.interpolate(x[None, None, :, :32], x.shape, mode="bilinear")
        return scattered + x.gather(1, x.argsort(1)) + resized[0, 0] + x.argmax(1, keepdim=True)


def make_case(
    kernel: str, name: str, module: Any, spec: Spec, tolerance: float, **options: Any
) -> Case:
    x = make_tensor(*spec, device="cpu")

    def build() -> quantopt.Model:
        model = quantopt.from_torch(module.eval(), (x,))
        samples = None if options.get("scheme") == "fp8" else [x]
        return model.quantize(samples, **options) if options else model

    if options.get("integer_only"):
        spec = uniform("int8", *spec[2])
    settings = "".join(f", {option}={value}" for option, value in options.items())
    return Case(kernel, name + settings, build, [spec], tolerance)


def make_networks() -> Iterator[Case]:
    torch.manual_seed(0)
    images, tokens = uniform("float32", 8, 3, 64, 64), uniform("int8", 8, 100)
    cnn, encoder = ResidualNet(), Encoder()
    for queries in (150, 1):
        name, x = f"causal attention of {queries} to 150 tokens", uniform("float32", 1, 150, 384)
        yield make_case("attention", name, CausalAttention(queries), x, FLOAT_TOLERANCE)
    yield make_case("model", "residual CNN", cnn, images, CODES_TOLERANCE, scheme="int8")
    yield make_case("model", "residual CNN", cnn, images, 0, scheme="tflite", integer_only=True)
    yield make_case("model", "residual CNN", cnn, images, CODES_TOLERANCE, activations="i16")
    yield make_case("model", "encoder", encoder, tokens, FLOAT_TOLERANCE)
    for scheme in ("int8", "dynamic", "fp8"):
        yield make_case("model", "encoder", encoder, tokens, CODES_TOLERANCE, scheme=scheme)
    yield make_case("few bits", "encoder", encoder, tokens, CODES_TOLERANCE, bits=4.5)
    yield make_case(
        "indexing",
        "sorts, scans and gathers",
        Indexing(),
        uniform("float32", 50, 64),
        FLOAT_TOLERANCE,
    )
