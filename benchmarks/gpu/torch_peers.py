"""The work of the timed cases in PyTorch, with the layouts that it is fastest in."""

from collections.abc import Callable
from copy import deepcopy

import torch
from seeded import DEVICE, Tensor, make_tensor
from torch_models import make_model

Call = Callable[[], object]


def copy(moved_bytes: int) -> Call:
    """Reads half of the bytes, and writes the other half."""
    source, target = torch.empty(2, moved_bytes // 32 * 16, dtype=torch.uint8, device=DEVICE)
    source.random_()
    return lambda: target.copy_(source)


def int8_product(inputs: list[Tensor]) -> dict[str, Call]:
    (x,) = inputs
    w = make_tensor("uniform", "int8", x.shape, 7).t()
    return {"torch._int_mm": lambda: torch._int_mm(x, w)}


def fp8_product(inputs: list[Tensor]) -> dict[str, Call]:
    x = inputs[0].view(torch.float8_e4m3fn)
    w = make_tensor("e4m3", "int8", x.shape, 7).view(x.dtype).t()
    one = torch.ones((), device=DEVICE)
    # Blocks of 1x128 and 128x128 need their scales column-major.
    groups = inputs[1].t().contiguous().t()
    blocks = make_tensor("uniform", "float32", [len(x) // 128] * 2, 8).t()

    def multiply(*scales: Tensor) -> Call:
        return lambda: torch._scaled_mm(x, w, *scales, out_dtype=torch.bfloat16)

    return {
        "torch._scaled_mm in blocks": multiply(groups, blocks),
        "torch._scaled_mm with one scale": multiply(one, one),
    }


def capture(call: Call) -> Call:
    if DEVICE != "cuda":
        return call
    # Autotuning and lazy allocations cannot be captured, so they come first, on a side stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    # The graph reads the tensors of `call`, which must stay alive.
    return lambda: (graph.replay(), call)


def bf16_model(inputs: list[Tensor], copies: int, name: str, *sizes: int) -> dict[str, Call]:
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if name == "resnet" else torch.preserve_format
    module = make_model(name, *sizes).to(DEVICE, torch.bfloat16, memory_format=layout)
    modules = [deepcopy(module) for _ in range(copies)]
    inputs = [x.to(torch.bfloat16, memory_format=layout) for x in inputs]
    return {"PyTorch in bf16": capture(lambda: [own(*inputs) for own in modules])}
