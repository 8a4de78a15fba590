"""Times exact int8 GEMM beside ONNX Runtime and PyTorch's FBGEMM engine.

All get the same uniform u8 input and the same Gaussian weights, quantized per
channel to the full s8 range and packed beforehand, and all requantize to u8.
"""

import argparse
import statistics
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from timing import describe_cpu, interleave

import quantopt

SHAPES = [
    (1, 4096, 4096),
    (16, 1024, 1024),
    (128, 768, 768),
    (128, 768, 3072),
    (128, 3072, 768),
    (1024, 1024, 1024),
    (3136, 64, 256),
    (196, 1024, 256),
]
INPUT_SCALE = 1 / 64
ZERO_POINT = 128

Call = Callable[[], Any]


@dataclass
class Problem:
    inputs: NDArray[np.uint8]
    weights: NDArray[np.int8]
    weight_scales: NDArray[np.float32]
    output_scale: float


def make_problem(m: int, k: int, n: int) -> Problem:
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((k, n), np.float32)
    scales = np.abs(weights).max(axis=0) / np.float32(127)
    return Problem(
        rng.integers(0, 256, (m, k), np.uint8),
        np.rint(weights / scales).astype(np.int8),
        scales,
        # Four standard deviations of the result on each side.
        float(np.float32(4 * 74 * INPUT_SCALE * k**0.5 / 127)),
    )


def with_quantopt(problem: Problem, target: str, threads: int) -> Call:
    (m, k), n = problem.inputs.shape, len(problem.weight_scales)
    x, w, y = f"tensor<{m}x{k}xi8>", f"tensor<{k}x{n}xi8>", f"tensor<{m}x{n}xi8>"

    def scales(factor: float) -> str:
        values = ", ".join(f"{factor * float(scale):.17e}" for scale in problem.weight_scales)
        return f"axes = [1], scale = [{values}]"

    model = quantopt.parse(f"""
        func.func @gemm(%x: {x}) -> ({y} {{quantopt.unsigned}}) {{
          %w = arith.constant dense<"0x{problem.weights.tobytes().hex()}"> : {w}
          %y = quantopt.matmul "gemm" %x, %w {{
              input_params = #quantopt.params<u8, scale = {INPUT_SCALE}, zero_point = {ZERO_POINT}>,
              weight_params = #quantopt.params<i8, {scales(1)}>}} : {x}, {w} -> {y} {{
          ^bb0(%sum: i32):
            %code = quantopt.requantize half_even %sum <i32, {scales(INPUT_SCALE)}>
                to <u8, scale = {problem.output_scale:.17e}, zero_point = {ZERO_POINT}> : i32 to i8
            quantopt.yield %code : i8
          }}
          return %y : {y}
        }}""")
    run = model.compile(target, threads)
    codes = problem.inputs.view(np.int8)
    return lambda: run(codes)


def with_onnxruntime(problem: Problem, weight_type: type[np.integer], threads: int) -> Call:
    shift = 128 if weight_type is np.uint8 else 0
    constants = {
        "x_scale": np.float32(INPUT_SCALE),
        "x_zero": np.uint8(ZERO_POINT),
        "w": (problem.weights.astype(np.int16) + shift).astype(weight_type),
        "w_scale": problem.weight_scales,
        "w_zero": np.full(len(problem.weight_scales), shift, weight_type),
        "y_scale": np.float32(problem.output_scale),
        "y_zero": np.uint8(ZERO_POINT),
    }
    helper = onnx.helper
    graph = helper.make_graph(
        [helper.make_node("QLinearMatMul", ["x", *constants], ["y"])],
        "gemm",
        [helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, problem.inputs.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.UINT8, None)],
        [onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": problem.inputs})[0]


def with_fbgemm(problem: Problem) -> Call:
    weights = torch._make_per_channel_quantized_tensor(
        torch.from_numpy(problem.weights.T.copy()),
        torch.from_numpy(problem.weight_scales).double(),
        torch.zeros(len(problem.weight_scales), dtype=torch.int64),
        0,
    )
    packed = torch.ops.quantized.linear_prepack(weights, None)
    inputs = torch._make_per_tensor_quantized_tensor(
        torch.from_numpy(problem.inputs), INPUT_SCALE, ZERO_POINT
    )
    return lambda: torch.ops.quantized.linear(inputs, packed, problem.output_scale, ZERO_POINT)


def share_wrong(result: Any, exact: NDArray[np.uint8]) -> float:
    """A single step can come from rounding the multiplier differently, so it passes."""
    codes = result.int_repr().numpy() if isinstance(result, torch.Tensor) else result
    return float(np.mean(np.abs(codes.astype(np.int16) - exact) > 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--target", default="host")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # PyTorch deprecates its quantized tensors.
    torch.set_num_threads(args.threads)
    torch.backends.quantized.engine = "fbgemm"

    peers = ["ORT u8 x u8", "ORT u8 x s8", "FBGEMM"]
    print(f"{describe_cpu()}, {args.threads} thread(s), target {args.target}")
    print(f"ONNX Runtime {onnxruntime.__version__}, PyTorch {torch.__version__}")
    print("GOP/s, and the share of wrong outputs\n")
    print(f"| M, K, N | QuantOpt | {' | '.join(peers)} |\n|{' --- |' * 5}")
    table = []
    for m, k, n in SHAPES:
        problem = make_problem(m, k, n)
        calls = {
            "QuantOpt": with_quantopt(problem, args.target, args.threads),
            peers[0]: with_onnxruntime(problem, np.uint8, args.threads),
            peers[1]: with_onnxruntime(problem, np.int8, args.threads),
            peers[2]: with_fbgemm(problem),
        }
        exact = with_quantopt(problem, "reference", 1)()
        np.testing.assert_array_equal(calls["QuantOpt"](), exact)
        table.append(interleave(calls, pause=0.2 if args.threads > 1 else 0))
        cells = [
            f"{2 * m * k * n / seconds / 1e9:.0f} ({share_wrong(calls[name](), exact):.0%})"
            for name, seconds in table[-1].items()
        ]
        print(f"| {m}, {k}, {n} | {' | '.join(cells)} |", flush=True)
    ratios = [statistics.geometric_mean(row[p] / row["QuantOpt"] for row in table) for p in peers]
    print(f"| QuantOpt's speed-up, geometric mean | | {' | '.join(f'{r:.2f}x' for r in ratios)} |")


if __name__ == "__main__":
    main()
