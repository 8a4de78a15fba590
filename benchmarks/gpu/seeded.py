"""Tensors that every machine makes alike, so that the folder need not hold them."""

import hashlib
import math
from typing import Any

import torch

Tensor = Any
#: Without a GPU, the libraries copy the host's tensors to and from the emulator's memory.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
#: A float result is compared at about this many evenly spaced places.
SAMPLED_ELEMENTS = 1 << 16
#: Large weights repeat after this many output and input channels. Neither is a power of two, so
#: a kernel that reads the wrong tile still gets the wrong values.
OUTPUT_PERIOD, INPUT_PERIOD = 13, 7 * 128


def make_tensor(kind: str, dtype: str, shape: list[int], seed: int, device: str = DEVICE) -> Tensor:
    """Hashes each position.

    `uniform` is [-1, 1) for floats and the whole range for bytes. `bits` is every bit pattern,
    and `e4m3` the codes of uniform floats.
    """
    x = torch.arange(math.prod(shape), device=device).view(shape)
    if kind == "bits":
        return x.to(getattr(torch, f"int{8 * getattr(torch, dtype).itemsize}")).view(
            getattr(torch, dtype)
        )
    x += seed << 24
    for factor in (0x7FEB352D, 0x2C1B3C6D, 0x297A2D39):
        x.mul_(factor).bitwise_and_(0xFFFFFFFF)
        x ^= x >> 15
    floats = (x >> 8).float() / 2**23 - 1
    if kind == "e4m3":
        return (448 * floats).to(torch.float8_e4m3fn).view(torch.int8)
    return (x if dtype == "int8" else floats).to(getattr(torch, dtype))


def make_weights(kind: str, dtype: str, shape: list[int], seed: int, input_axis: int) -> Tensor:
    """Weights that repeat along their channels, in whatever layout a kernel packs them.

    A library of 64 MB then compresses to under 100 KB. The output channels lie along the
    first axis if the input channels follow them, as in PyTorch, and otherwise along the last.
    """
    periods, output_axis = list(shape), 0 if input_axis == 1 else -1
    periods[output_axis] = min(shape[output_axis], OUTPUT_PERIOD)
    periods[input_axis] = min(shape[input_axis], INPUT_PERIOD)
    repeats = [-(-size // period) for size, period in zip(shape, periods, strict=True)]
    tiled = make_tensor(kind, dtype, periods, seed, "cpu").repeat(repeats)
    return tiled[tuple(map(slice, shape))].contiguous()


def digest(tensor: Tensor) -> str:
    if tensor.is_floating_point():
        # The bits of a NaN are left to the target.
        tensor = torch.where(tensor.isnan(), torch.full_like(tensor, math.nan), tensor)
    return hashlib.sha256(tensor.flatten().view(torch.uint8).cpu().numpy()).hexdigest()


def sample(tensor: Tensor) -> Any:
    return tensor.flatten()[:: tensor.numel() // SAMPLED_ELEMENTS | 1].float().cpu().numpy()
