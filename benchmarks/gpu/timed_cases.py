"""The large cases, each with the work that it does and its peer in PyTorch."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cases
import torch
from cases import Case, uniform
from networks import CODES_TOLERANCE, FLOAT_TOLERANCE
from seeded import make_tensor
from torch_models import HEAD_SIZE, make_model

import quantopt

#: Copies of this many bytes of weights push one another out of an H200's 60 MB of L2 cache.
PAST_THE_CACHE = 240 << 20
FOUR_BITS = {"scheme": "dynamic", "weights": "i4", "group_size": 128}
#: With the bf16 scale of each group.
FEW_BITS = 4.125
#: Over many layers, codes that differ by one step add up to about the error of quantization, whose
#: largest element is several times its RMS. A wrong kernel gives more than 1.
DEEP_TOLERANCE = 0.5


def count_bytes(case: Case) -> int:
    run = case.model.compile("reference")
    return sum(
        math.prod(map(int, port.shape)) * getattr(torch, port.element_type).itemsize  # type: ignore[arg-type]
        for port in [*run.inputs, *run.results]
    )


def make_casts(shrink: int) -> Iterator[Case]:
    shape = 16384 // shrink, 8192 // shrink
    found = list(cases.casts(*shape))
    for block in ([1, 128], [128, 128]):
        found += cases.block_casts(uniform("bfloat16", *shape), block)
    for case in found:
        yield replace(case, moved_bytes=count_bytes(case))


def make_products(size: int) -> Iterator[Case]:
    square, operations = [size, size], 2 * size**3
    int8 = cases.integer_layer("matmul", square, square, square)
    yield replace(int8, operations=operations, peer=("int8_product",))
    yield replace(cases.fp8_matmul(size), operations=operations, peer=("fp8_product",))


def model_case(
    kernel: str, name: str, model: tuple[Any, ...], shapes: list[list[int]], **options: Any
) -> Case:
    """`model` has the arguments of `make_model`. Without `options`, it stays in float."""
    inputs = [uniform("float32", *shape, seed=seed) for seed, shape in enumerate(shapes, 1)]
    module = make_model(*model)

    def build() -> quantopt.Model:
        example = tuple(make_tensor(*spec, device="cpu") for spec in inputs)
        imported = quantopt.from_torch(module, example, check=False)
        if options.get("scheme") == "int8":
            # Repairs would keep the weights from repeating.
            return imported.quantize([example], repair=False, **options)
        return imported.quantize(**options) if options else imported

    case = Case(kernel, name, build, inputs, FLOAT_TOLERANCE)
    if options:
        case.tolerance = DEEP_TOLERANCE if kernel == "model" else CODES_TOLERANCE
    if "weights" in options:
        case.moved_bytes = int(sum(map(torch.numel, module.parameters())) * FEW_BITS / 8)
        case.copies = min(-(-PAST_THE_CACHE // case.moved_bytes), 8)
    case.peer = ("bf16_model", case.copies, *model)
    return case


def make_models(shrink: int) -> Iterator[Case]:
    depth, columns = 4096 // shrink, 14336 // shrink
    for rows in (1, 16):
        name = f"4-bit layer {rows, depth} by {depth, columns}"
        yield model_case("few bits", name, ("linear", depth, columns), [[rows, depth]], **FOUR_BITS)
    shape = [1, 32 // shrink, 2048 // shrink, 128]
    attention = model_case("attention", f"attention {tuple(shape)}", ("attention",), [shape] * 3)
    yield replace(attention, operations=4 * math.prod(shape) * shape[2])

    batch, size = 32 // shrink, max(224 // shrink, 32)
    name = f"ResNet-50, batch {batch}, int8"
    yield model_case("model", name, ("resnet",), [[batch, 3, size, size]], scheme="int8")
    width = max(768 // shrink, HEAD_SIZE)
    for scheme in ("int8", "fp8"):
        name = f"encoder of 6 blocks, {batch} x 128 tokens, {scheme}"
        yield model_case("model", name, ("encoder", width), [[batch, 128, width]], scheme=scheme)
    width = max(2048 // shrink, 4 * HEAD_SIZE)
    cache = [1, width // HEAD_SIZE // 4, 1023 // shrink, HEAD_SIZE]
    name = f"4-bit decoder block of width {width}, one step after {cache[2]} tokens"
    yield model_case("model", name, ("decoder", width), [[1, width], cache, cache], **FOUR_BITS)


def make_timed_cases(shrink: int = 1) -> Iterator[Case]:
    """A rehearsal divides the sizes by `shrink`, a power of two up to 32."""
    yield from make_casts(shrink)
    for size in (4096, 8192):
        yield from make_products(size // shrink)
    yield from make_models(shrink)
