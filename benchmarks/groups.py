"""Times linear layers of 4 bits in groups of 32, beside memory and ONNX Runtime's MatMulNBits.

Both get the same codes and round their inputs to int8. One row goes through many layers in a
call, whose weights are more than the caches hold.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from timing import describe_cpu, interleave

import quantopt
from quantopt.importers import graph as g
from quantopt.importers.source import assemble

SHAPES = [(4096, 4096), (4096, 14336)]
GROUP = 32
STREAMED_BYTES = 256 << 20


def count_bytes(depth: int, columns: int) -> int:
    """Half a byte for each code, and two for each scale."""
    return depth * columns // 2 + depth // GROUP * columns * 2


def make_weights(depth: int, columns: int, seed: int) -> tuple[Any, Any]:
    """Codes, and scales as the bits of bf16."""
    rng = np.random.default_rng(seed)
    scales = rng.uniform(0.5, 1, (depth // GROUP, columns)).astype(np.float32)
    return rng.integers(-8, 8, (depth, columns), np.int8), (scales.view("i4") >> 16).astype("i2")


def widen(scales: Any) -> Any:
    return (scales.astype("i4") << 16).view(np.float32)


def build_own(layers: list[tuple[Any, Any]]) -> quantopt.Model:
    """The layers have the form that `quantize` gives them, with a scale for each token."""
    depth = len(layers[0][0])
    with g.Builder().activate() as builder:
        x = g.round_in_groups(builder.add_input("x", (None, depth), g.F32), depth, largest=112)
        for codes, scales in layers:
            builder.add_result("", g.matmul(x, g.decode_groups(codes, "i4", scales, None, GROUP)))
        model = quantopt.Model(assemble([builder.finish("main")], builder.constants))
    return model.transform("quantopt-to-integer")


def build_peer(layers: list[tuple[Any, Any]]) -> bytes:
    helper, (depth, columns) = onnx.helper, layers[0][0].shape
    nodes, tensors = [], []
    for number, (codes, scales) in enumerate(layers):
        pairs = (codes.T + 8).astype(np.uint8).reshape(columns, -1, GROUP // 2, 2)
        arrays = {f"w{number}": pairs[..., 0] | pairs[..., 1] << 4, f"s{number}": widen(scales).T}
        tensors += [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": GROUP, "accuracy_level": 4}
        inputs = ["x", *arrays]
        nodes.append(
            helper.make_node("MatMulNBits", inputs, [f"y{number}"], domain="com.microsoft", **sizes)
        )
    describe = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT, shape=None)
    results = [describe(node.output[0]) for node in nodes]
    graph = helper.make_graph(nodes, "layers", [describe("x")], results, tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def measure(depth: int, columns: int, rows: int) -> None:
    size = count_bytes(depth, columns)
    count = -(-STREAMED_BYTES // size) if rows == 1 else 1
    layers = [make_weights(depth, columns, seed) for seed in range(count)]
    own, peer = build_own(layers), build_peer(layers)
    x = np.random.default_rng(0).standard_normal((rows, depth), np.float32)
    exact = x @ (layers[0][0] * np.repeat(widen(layers[0][1]), GROUP, axis=0))
    memory = np.ones(count * size // 4, np.uint32)

    for threads in (1, 2):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(peer, options)
        calls: dict[str, Any] = {
            "own": partial(own.compile(threads=threads), x),
            "peer": partial(session.run, None, {"x": x}),
        }
        for call in calls.values():
            y = call()
            first = y if isinstance(y, np.ndarray) else y[0]
            assert np.linalg.norm(first - exact) < 0.02 * np.linalg.norm(exact)
        with ThreadPoolExecutor(threads) as pool:
            parts = np.array_split(memory, threads)
            calls["memory"] = lambda parts=parts, pool=pool: list(pool.map(np.max, parts))
            seconds = interleave(calls, rounds=7, pause=0.1 * (threads - 1))
        if rows == 1:
            speeds = [f"{count * size / seconds[name] / 1e9:.1f} GB/s" for name in ("own", "peer")]
            share = f"{seconds['memory'] / seconds['own']:.0%}"
        else:
            work = 2 * rows * depth * columns / 1e9
            speeds, share = [f"{work / seconds[name]:.0f} GOP/s" for name in ("own", "peer")], ""
        cells = [f"{rows}, {depth}, {columns}", str(threads), *speeds]
        print(
            f"| {' | '.join(cells)} | {seconds['peer'] / seconds['own']:.2f}x | {share} |",
            flush=True,
        )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{describe_cpu()}, ONNX Runtime {onnxruntime.__version__}\n")
    print("| Layer | Threads | QuantOpt | MatMulNBits | Ratio | Of the memory's speed |")
    print("| --- " * 6 + "|")
    for rows in (1, 512):
        for depth, columns in SHAPES:
            measure(depth, columns, rows)


if __name__ == "__main__":
    main()
