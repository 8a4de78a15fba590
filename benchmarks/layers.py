"""Times single int8 layers beside the peers.

All get the same uniform u8 input and the same Gaussian weights, quantized per channel and packed
beforehand, and all requantize to u8. QuantOpt quantizes the weights with its default options, or
with `headroom=none` to the full s8 range that the peers use.
"""

import argparse
import math
import statistics
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import peers
import torch
from numpy.typing import NDArray
from timing import describe_cpu, interleave

import quantopt

GEMM_SHAPES = [
    (1, 4096, 4096),
    (16, 1024, 1024),
    (128, 768, 768),
    (128, 768, 3072),
    (128, 3072, 768),
    (1024, 1024, 1024),
    (3136, 64, 256),
    (196, 1024, 256),
]
# The input's sides, its channels, the channels of a group, and the stride. From MobileNetV2,
# channel-separated video networks and ResNeXt.
GROUPED_SHAPES = [
    ((112, 112), 32, 1, 1),
    ((112, 112), 96, 1, 2),
    ((28, 28), 192, 1, 1),
    ((14, 14), 576, 1, 2),
    ((8, 28, 28), 128, 1, 1),
    ((8, 56, 56), 64, 1, 2),
    ((56, 56), 64, 2, 1),
    ((56, 56), 128, 4, 1),
    ((28, 28), 256, 8, 1),
    ((28, 28), 512, 16, 2),
]
INPUT_SCALE = 1 / 64
ZERO_POINT = 128

Call = Callable[[], Any]


@dataclass
class Layer:
    """The input is channels-last, and the weights are [taps..., channels, outputs]."""

    inputs: NDArray[np.uint8]
    weights: NDArray[np.float32]
    stride: int = 1

    def __post_init__(self) -> None:
        self.taps = self.weights.shape[:-2]
        self.groups = self.inputs.shape[-1] // self.weights.shape[-2]
        columns = self.weights.reshape(-1, self.weights.shape[-1])
        self.scales = np.abs(columns).max(axis=0) / np.float32(127)
        self.codes = np.rint(self.weights / self.scales).astype(np.int8)
        # Four standard deviations of the result on each side.
        self.output_scale = float(np.float32(4 * 74 * INPUT_SCALE * len(columns) ** 0.5 / 127))
        sides = [(side - 1) // self.stride + 1 for side in self.inputs.shape[1:-1]]
        self.shape = (len(self.inputs), *sides, self.weights.shape[-1])
        self.operations = 2 * len(columns) * math.prod(self.shape)


def make_layer(inputs: tuple[int, ...], weights: tuple[int, ...], stride: int = 1) -> Layer:
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 256, inputs, np.uint8)
    return Layer(codes, rng.standard_normal(weights, np.float32), stride)


def tensor(shape: tuple[int, ...], element: str = "f32") -> str:
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def build_float_layer(layer: Layer) -> quantopt.Model:
    """A contraction over [rows, sides..., group, channel], between two casts."""
    rank, columns = len(layer.taps), layer.shape[-1] // layer.groups
    sides, taps = ([f"{letter}{dim}" for dim in range(rank)] for letter in "st")
    groups, group = ((layer.groups,), ["g"]) if rank else ((), [])
    loops = ["n", *sides, *group, "f", *taps, "c"]
    windows = [f"{side} * {layer.stride} + {tap}" for side, tap in zip(sides, taps, strict=True)]
    maps = ", ".join(
        f"affine_map<({', '.join(loops)}) -> ({', '.join(indices)})>"
        for indices in (["n", *windows, *group, "c"], [*taps, "c", *group, "f"], loops[: -rank - 1])
    )
    kinds = ", ".join('"reduction"' if loop[0] in "tc" else '"parallel"' for loop in loops)
    x = (*layer.inputs.shape[:-1], *groups, layer.weights.shape[-2])
    padded = tensor((x[0], *(side + 2 for side in x[1 : rank + 1]), *x[rank + 1 :]))
    pads = [0, *[1] * rank, *[0] * (len(x) - rank - 1)]
    w = tensor((*layer.weights.shape[:-1], *groups, columns))
    y = (*layer.shape[:-1], *groups, columns)
    return quantopt.parse(f"""
        func.func @main(%codes: {tensor(x, "i8")}) -> ({tensor(y, "i8")} {{quantopt.unsigned}}) {{
          %w = arith.constant dense<"0x{layer.weights.tobytes().hex()}"> : {w}
          %zero = arith.constant 0.0 : f32
          %zeros = arith.constant dense<0.0> : {tensor(y)}
          %x = quantopt.dequantize %codes <u8, scale = {INPUT_SCALE}, zero_point = {ZERO_POINT}>
              : {tensor(x, "i8")} to {tensor(x)}
          %padded = tensor.pad %x low{pads} high{pads} {{
          ^bb0({", ".join(f"%i{dim}: index" for dim in range(len(x)))}):
            tensor.yield %zero : f32
          }} : {tensor(x)} to {padded}
          %sums = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
              ins(%padded, %w : {padded}, {w}) outs(%zeros : {tensor(y)}) {{
          ^bb0(%a: f32, %b: f32, %sum: f32):
            %product = arith.mulf %a, %b : f32
            %next = arith.addf %sum, %product : f32
            linalg.yield %next : f32
          }} -> {tensor(y)}
          %y = quantopt.quantize half_even %sums
              <u8, scale = {layer.output_scale:.17e}, zero_point = {ZERO_POINT}>
              : {tensor(y)} to {tensor(y, "i8")}
          return %y : {tensor(y, "i8")}
        }}""")


def with_quantopt(layer: Layer, target: str, threads: int, **options: Any) -> Call:
    model = build_float_layer(layer).quantize(**options)
    run = model.compile(target, threads)
    codes = layer.inputs.view(np.int8).reshape(run.inputs[0].shape)  # type: ignore[arg-type]
    np.testing.assert_array_equal(run(codes), model.compile("reference")(codes))
    return lambda: run(codes)


def make_onnx_matmul(layer: Layer, weight_type: type[np.integer]) -> bytes:
    """In QDQ form, which both ONNX Runtime and OpenVINO turn into one integer layer."""
    shift = 128 if weight_type is np.uint8 else 0
    constants = {
        "x_scale": np.float32(INPUT_SCALE),
        "zero": np.uint8(ZERO_POINT),
        "w": (layer.codes.astype(np.int16) + shift).astype(weight_type),
        "w_scale": layer.scales,
        "w_zero": np.full(len(layer.scales), shift, weight_type),
        "y_scale": np.float32(layer.output_scale),
    }
    helper = onnx.helper
    graph = helper.make_graph(
        [
            helper.make_node("DequantizeLinear", ["x", "x_scale", "zero"], ["a"]),
            helper.make_node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["b"], axis=1),
            helper.make_node("MatMul", ["a", "b"], ["c"]),
            helper.make_node("QuantizeLinear", ["c", "y_scale", "zero"], ["y"]),
        ],
        "gemm",
        [helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, layer.inputs.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.UINT8, layer.shape)],
        [onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return bytes(model.SerializeToString())


def with_pytorch(layer: Layer, engine: str) -> Call:
    torch.backends.quantized.engine = engine
    rank = len(layer.taps)
    weights = torch._make_per_channel_quantized_tensor(
        torch.from_numpy(layer.codes).movedim((-1, -2), (0, 1)).contiguous(),
        torch.from_numpy(layer.scales).double(),
        torch.zeros(len(layer.scales), dtype=torch.int64),
        0,
    )
    # The view keeps the channels last in memory.
    codes = torch.from_numpy(layer.inputs).movedim(-1, 1)
    inputs = torch._make_per_tensor_quantized_tensor(codes, INPUT_SCALE, ZERO_POINT)
    name = f"conv{rank}d" if rank else "linear"
    window = [[layer.stride] * rank, [1] * rank, [1] * rank, layer.groups] if rank else []
    packed = getattr(torch.ops.quantized, f"{name}_prepack")(weights, None, *window)
    op = getattr(torch.ops.quantized, name)
    return lambda: op(inputs, packed, layer.output_scale, ZERO_POINT)


def share_wrong(result: Any, exact: NDArray[np.uint8]) -> float:
    """A single step can come from rounding the multiplier differently, so it passes."""
    if isinstance(result, torch.Tensor):
        result = result.int_repr().movedim(1, -1).numpy()
    return float(np.mean(np.abs(result.astype(np.int16) - exact.reshape(result.shape)) > 1))


def print_row(
    label: str, layer: Layer, calls: Mapping[str, Call], threads: int
) -> dict[str, float]:
    exact = calls["Full range"]()
    seconds = interleave(calls, pause=0.2 if threads > 1 else 0, rounds=9 if threads > 1 else 15)
    cells = [
        f"{layer.operations / time / 1e9:.0f}"
        + (
            ""
            if name in ("QuantOpt", "Full range")
            else f" ({share_wrong(calls[name](), exact):.0%})"
        )
        for name, time in seconds.items()
    ]
    best = min(list(seconds.values())[2:])
    print(f"| {label} | {' | '.join(cells)} | {best / seconds['QuantOpt']:.2f}x |", flush=True)
    return seconds | {"best": best}


def make_gemm_calls(layer: Layer, threads: int) -> dict[str, Call]:
    exact, saturating = (make_onnx_matmul(layer, dtype) for dtype in (np.uint8, np.int8))
    runs = {
        "ORT u8 x u8": peers.start_onnxruntime(exact, threads),
        "ORT u8 x s8": peers.start_onnxruntime(saturating, threads),
        "OpenVINO": peers.start_openvino(saturating, threads),
    }
    calls: dict[str, Call] = {name: partial(run, layer.inputs) for name, run in runs.items()}
    calls |= {engine: with_pytorch(layer, engine) for engine in ("fbgemm", "onednn")}
    lowered = (
        build_float_layer(layer).quantize(headroom="none").transform("quantopt-lower-to-linalg")
    )
    iree = peers.start_iree(str(lowered), threads)
    return calls | {"IREE": lambda: iree(layer.inputs.view(np.int8)).view(np.uint8)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["gemm", "grouped"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--target", default="host")
    parser.add_argument("--without", nargs="*", default=[], help="peers to leave out")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # PyTorch deprecates its quantized tensors.
    torch.set_num_threads(args.threads)
    if args.kind == "gemm":
        layers = {f"{m}, {k}, {n}": make_layer((m, k), (k, n)) for m, k, n in GEMM_SHAPES}
    else:
        layers = {}
        for sides, channels, group, stride in GROUPED_SHAPES:
            label = f"{'x'.join(map(str, sides))}x{channels}, groups of {group}, stride {stride}"
            weights = (*[3] * len(sides), group, channels)
            layers[label] = make_layer((1, *sides, channels), weights, stride)

    print(f"{describe_cpu()}, {args.threads} thread(s), target {args.target}\n{peers.VERSIONS}")
    print("GOP/s, and the share of wrong outputs\n")
    rows: list[dict[str, float]] = []
    for label, layer in layers.items():
        calls = {
            "QuantOpt": with_quantopt(layer, args.target, args.threads),
            "Full range": with_quantopt(layer, args.target, args.threads, headroom="none"),
        }
        if args.kind == "gemm":
            calls |= make_gemm_calls(layer, args.threads)
        else:
            calls["fbgemm"] = with_pytorch(layer, "fbgemm")
        calls = {name: call for name, call in calls.items() if name not in args.without}
        if not rows:
            print(
                f"| Layer | {' | '.join(calls)} | Over the best |\n|{' --- |' * (len(calls) + 2)}"
            )
        rows.append(print_row(label, layer, calls, args.threads))
    for own, peer in [("QuantOpt", "best"), ("Full range", list(rows[0])[2])]:
        ratio = statistics.geometric_mean(row[peer] / row[own] for row in rows)
        print(f"\n{own} over {peer}, geometric mean: {ratio:.2f}x")


if __name__ == "__main__":
    main()
