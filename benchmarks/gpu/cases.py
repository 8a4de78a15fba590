"""The modules of one kernel each that the GPU check runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from seeded import make_tensor, make_weights

import quantopt

Spec = tuple[str, str, list[int], int]

ELEMENTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "int8": "i8", "int32": "i32"}
CODES = "<u8, scale = 0.007, zero_point = 128>"
# The largest error in any element, over the RMS of the result. It holds for the uniform inputs
# here, and is no bound for others.
FP8_TOLERANCE = 4e-3


@dataclass
class Case:
    #: The kernel that the case is about. Its first case runs before the second of any other.
    kernel: str
    name: str
    #: A function puts off a slow import until the case is known to be wanted.
    source: quantopt.Model | Callable[[], quantopt.Model]
    inputs: list[Spec]
    tolerance: float = 0
    #: The work of a timed case: its operations, or else the bytes that it must move.
    operations: int = 0
    moved_bytes: int = 0
    #: A function of `torch_peers`, and its arguments after the inputs.
    peer: tuple[Any, ...] = ()
    #: Timing cycles through this many copies of the weights, so that none stays in the L2 cache.
    copies: int = 1

    @cached_property
    def model(self) -> quantopt.Model:
        return self.source if isinstance(self.source, quantopt.Model) else self.source()


def uniform(dtype: str, *shape: int, seed: int = 1) -> Spec:
    return "uniform", dtype, list(shape), seed


def tensor(dtype: str, shape: Sequence[int | str]) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{ELEMENTS[dtype]}>"


def constant(dtype: str, *shape: int, kind: str = "uniform") -> str:
    if math.prod(shape) > 1 << 20:
        values = make_weights(kind, dtype, list(shape), 7, input_axis=len(shape) - 2)
    else:
        values = make_tensor(kind, dtype, list(shape), 7, "cpu")
    data = values.numpy().tobytes()
    return f'arith.constant dense<"0x{data.hex()}"> : {tensor(dtype, shape)}'


def parse(arguments: Sequence[str], results: Sequence[str], body: str) -> quantopt.Model:
    """The body turns %x0, %x1 and so on into %y0, %y1 and so on."""
    listed = ", ".join(f"%x{i}: {type_}" for i, type_ in enumerate(arguments))
    returned = ", ".join(f"%y{i}" for i in range(len(results)))
    types = ", ".join(results)
    return quantopt.parse(
        f"func.func @main({listed}) -> ({types}) {{\n{body}\nreturn {returned} : {types}\n}}"
    )


def casts(*shape: int) -> Iterator[Case]:
    floats, codes = tensor("float32", shape), tensor("int8", shape)
    for op, source, result in [
        ("quantize half_even", floats, codes),
        ("dequantize", codes, floats),
        ("fake_quant half_even", floats, floats),
    ]:
        types = source if source == result else f"{source} to {result}"
        model = parse([source], [result], f"%y0 = quantopt.{op} %x0 {CODES} : {types}")
        name, dtype = op.split()[0], "int8" if source == codes else "float32"
        yield Case("pointwise", f"{name} {shape}", model, [uniform(dtype, *shape)])


def encode_blocks(format: str, block: list[int]) -> str:
    element = "i8 in [-127, 127]" if format == "int8" else format
    return f"<{element}, axes = {list(range(len(block)))}, block = {block}, scale = f32>"


def block_casts(x: Spec, block: list[int], options: str = "e4m3") -> Iterator[Case]:
    kind, dtype, shape, _ = x
    format, _, layout = options.partition(" ")
    counts = [-(-size // extent) for size, extent in zip(shape, block, strict=True)]
    counts = [counts[1], -(-counts[0] // 4) * 4] if layout else counts
    floats, pair = tensor(dtype, shape), [tensor("int8", shape), tensor("float32", counts)]
    cast, types = f"{encode_blocks(format, block)} {layout}", ", ".join(pair)
    name = f"{format} {block} {layout}".strip() + f" of {kind} {dtype} {tuple(shape)}"
    body = f"%y0, %y1 = quantopt.encode %x0 {cast} : {floats} to {types}"
    yield Case("encode", f"quantize {name}", parse([floats], pair, body), [x])
    body = f"%y0 = quantopt.decode %x0, %x1 {cast} : {types} to {floats}"
    inputs = [uniform("int8", *shape), uniform("float32", *counts, seed=2)]
    yield Case("decode", f"dequantize {name}", parse(pair, [floats], body), inputs)


def integer_layer(op: str, x: list[int], w: list[int], y: list[int], window: str = "") -> Case:
    """The layer requantizes its sums. Batched weights are a second input."""
    inputs = [uniform("int8", *x)]
    weights = "<i8, scale = 1.0>"
    if op == "matmul" and len(w) > 2:
        inputs.append(uniform("int8", *w, seed=2))
        weights = "<u8, scale = 1.0, zero_point = 99>"
    scale = 1e-4 / math.sqrt(math.prod(w[-4:-1]))
    requantize = f"quantopt.requantize half_even %sum <i32, scale = {scale:e}> to {CODES}"
    result = tensor("int8", y)
    body = f"""
        {"" if len(inputs) > 1 else f"%x1 = {constant('int8', *w)}"}
        %y0 = quantopt.{op} "layer" %x0, %x1 {{{window}
            input_params = #quantopt.encoding{CODES},
            weight_params = #quantopt.encoding{weights}}}
            : {tensor("int8", x)}, {tensor("int8", w)} -> {result} {{
        ^bb0(%sum: i32):
          %code = {requantize} : i32 to i8
          quantopt.yield %code : i8
        }}"""
    model = parse([tensor("int8", spec[2]) for spec in inputs], [result], body)
    return Case(f"int8 {op}", f"int8 {op} {tuple(x)} by {tuple(w)}", model, inputs)


def convolution(size: int, w: list[int], stride: int = 1, groups: int = 1, batch: int = 2) -> Case:
    pad, out = w[0] // 2, (size - 1) // stride + 1
    sizes = {"strides": stride, "dilations": 1, "pad_low": pad, "pad_high": pad}
    window = "".join(f"{name} = array<i64: {n}, {n}>, " for name, n in sizes.items())
    x, y = [batch, size, size, groups * w[2]], [batch, out, out, w[3]]
    return integer_layer("conv", x, w, y, f"{window}groups = {groups},")


def float_matmul(m: int, k: int, n: int) -> quantopt.Model:
    x, w, y = (tensor("float32", shape) for shape in [(m, k), (k, n), (m, n)])
    body = f"""
        %w = {constant("float32", k, n)}
        %zeros = arith.constant dense<0.0> : {y}
        %y0 = linalg.matmul ins(%x0, %w : {x}, {w}) outs(%zeros : {y}) -> {y}"""
    return parse([x], [y], body)


def float_layer(m: int, k: int, n: int) -> Case:
    name = f"float layer {m, k} by {k, n}"
    return Case("float matmul", name, float_matmul(m, k, n), [uniform("float32", m, k)], 1e-5)


def fp8_layer(m: int, k: int, n: int) -> Case:
    model = float_matmul(m, k, n).quantize(scheme="fp8")
    name = f"FP8 layer {m, k} by {k, n}, quantizing its input"
    return Case("FP8 matmul", name, model, [uniform("float32", m, k)], FP8_TOLERANCE)


def grouped_layer(m: int, k: int, n: int, weights: str, group_size: int) -> Case:
    model = float_matmul(m, k, n).quantize(scheme="dynamic", weights=weights, group_size=group_size)
    name = f"layer {m, k} by {k, n}, of {weights} in groups of {group_size}"
    return Case("few bits", name, model, [uniform("float32", m, k)])


def fp8_matmul(size: int) -> Case:
    """The product alone. Its input codes are the bytes of a quantized matrix."""
    codes, result = tensor("int8", (size, size)), tensor("bfloat16", (size, size))
    groups, blocks = (tensor("float32", (rows, size // 128)) for rows in (size, size // 128))
    body = f"""
        %w = {constant("int8", size, size, kind="e4m3")}
        %scales = {constant("float32", size // 128, size // 128)}
        %y0 = quantopt.matmul "layer" %x0, %w scales(%x1, %scales : {groups}, {blocks}) {{
            input_params = #quantopt.encoding{encode_blocks("e4m3", [1, 128])},
            weight_params = #quantopt.encoding{encode_blocks("e4m3", [128, 128])}}}
            : {codes}, {codes} -> {result} {{
        ^bb0(%sum: f32):
          %0 = arith.truncf %sum : f32 to bf16
          quantopt.yield %0 : bf16
        }}"""
    inputs = [("e4m3", "int8", [size, size], 1), uniform("float32", size, size // 128, seed=2)]
    # One step of bf16, at five times the RMS.
    tolerance = FP8_TOLERANCE + 5 * 2**-7
    model = parse([codes, groups], [result], body)
    return Case("FP8 matmul", f"FP8 matmul {size}^3 to bf16", model, inputs, tolerance)


def softmax(*shape: int) -> Case:
    t = tensor("float32", shape)
    body = f"%y0 = linalg.softmax dimension(1) ins(%x0 : {t}) outs(%x0 : {t}) -> {t}"
    inputs = [uniform("float32", *shape)]
    return Case("reduction", f"softmax {shape}", parse([t], [t], body), inputs, 1e-5)


def histogram(*shape: int) -> Case:
    t = tensor("float32", shape)
    body = f"""
        %0 = quantopt.calibrate "x" %x0 : {t}
        %y0 = tensor.extract_slice %0[0, 0] [1, 4] [1, 1] : {t} to tensor<4xf32>"""
    model = parse([t], ["tensor<4xf32>"], body)
    return Case("histogram", f"histogram {shape}", model, [uniform("float32", *shape)])


def example_cnn(batch: int) -> Case:
    images = uniform("float32", batch, 1, 28, 28)
    model = quantopt.load(Path(__file__).parents[2] / "examples/fashion_mnist/model.mlir")
    samples: Any = np.asarray(make_tensor(*images, device="cpu"))
    return Case("model", f"example CNN, batch {batch}", model.quantize([samples]), [images])


def make_checks() -> Iterator[Case]:
    yield from casts(1001, 37)
    for block in ([1, 128], [128, 128]):
        yield from block_casts(uniform("bfloat16", 1024, 2048), block)
    for format in ("e4m3", "e5m2", "int8"):
        yield from block_casts(("bits", "bfloat16", [512, 128], 0), [1, 128], format)
    yield from block_casts(uniform("float16", 7, 264), [1, 128], "e4m3 column_major")
    yield from block_casts(uniform("float32", 131, 129), [128, 128])
    yield from block_casts(uniform("float32", 3, 40000), [1, 40000], "int8")
    for m, k, n in [(300, 700, 200), (1, 70, 10), (2100, 400, 1000)]:
        yield integer_layer("matmul", [m, k], [k, n], [m, n])
    yield integer_layer("matmul", [12, 128, 64], [12, 64, 128], [12, 128, 128])
    yield convolution(56, [3, 3, 64, 64])
    yield convolution(57, [7, 7, 3, 64], stride=2)
    yield convolution(14, [3, 3, 8, 64], groups=4)
    yield replace(convolution(28, [3, 3, 1, 96], groups=96), kernel="depthwise")
    yield fp8_layer(130, 700, 260)
    yield float_layer(130, 701, 260)
    for rows in (1, 16, 100):
        yield grouped_layer(rows, 640, 100, "i4", 32)
        yield grouped_layer(rows, 640, 100, "u3", 128)
    yield grouped_layer(100, 640, 100, "nf4", 64)
    yield softmax(300, 1001)
    for columns in (64, 4096):
        yield replace(softmax(30, columns), kernel="rows")
    yield histogram(1025, 1024)
    yield example_cnn(64)
