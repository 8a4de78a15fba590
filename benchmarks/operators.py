"""Times each operator of the importers' tables by itself, beside PyTorch and ONNX Runtime.

A layer of `torch.nn` runs in default int8, and all else as it is imported. The import's own check
compares each case with its source first.
"""

import argparse
import io
import re
import statistics
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torch.ao.quantization.fx._decomposed
from operator_cases import ONNX, SIZES, TORCH, make_operands
from tabulate import tabulate
from timing import describe_cpu, interleave
from torch.utils import _pytree as pytree

import quantopt

Calls = dict[str, Callable[[], object]]
OTHER_RESULTS = {"DynamicQuantizeLinear": ", scale, zero", "ms.EmbedLayerNormalization": ", count"}


def find_operands(case: str, operands: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and the constants that `case` names."""
    names = [name for name in re.findall(r"(?<![\w.])\w+", case) if name in operands]
    inputs = {name: operands[name] for name in names if name.islower()}
    return inputs, {name: operands[name] for name in names if name not in inputs}


class Expression(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, case: str, names: list[str], scope: dict[str, Any]) -> None:
        super().__init__()
        scope = scope | {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
        scope["pt2e"] = torch.ops.quantized_decomposed
        if layer := re.match(r"nn\.\w+\([^()]*\)", case):
            self.layer = scope["layer"] = eval(layer[0], scope).requires_grad_(False)
            case = "layer" + case[layer.end() :]
        self.compute = eval(f"lambda {', '.join(names)}: {case}", scope)

    def forward(self, *inputs: Any) -> Any:
        return tuple(pytree.tree_leaves(self.compute(*inputs)))


def call_eagerly(compute: Callable[..., Any], inputs: tuple[Any, ...]) -> Callable[[], object]:
    """A result that is only a view is copied, as the other contenders fill arrays of their own."""
    call = partial(compute, *inputs)
    first = pytree.tree_leaves(call())[0]
    if first.untyped_storage().data_ptr() not in [x.data_ptr() for x in inputs]:
        return call
    copy = partial(torch.clone, memory_format=torch.contiguous_format)
    return (lambda: copy(call())) if torch.is_tensor(call()) else lambda: list(map(copy, call()))


def call_onnx_runtime(model: bytes, inputs: dict[str, Any], threads: int) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(model, options)
    feeds = {port.name: inputs[port.name] for port in session.get_inputs()}
    session.run(None, feeds)
    return partial(session.run, None, feeds)


def prepare_torch(case: str, c: int, s: int, threads: int) -> Calls:
    inputs, constants = find_operands(case, make_operands(c, s))
    scope = {name: torch.from_numpy(x) for name, x in constants.items()} | {"c": c, "s": s}
    module = Expression(case, list(inputs), scope).eval()
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    model = quantopt.from_torch(module, tensors)
    if hasattr(module, "layer"):
        model = model.quantize([tensors])
    calls: Calls = {
        "QuantOpt": partial(model.compile(threads=threads), *inputs.values()),
        "PyTorch": call_eagerly(module.compute, tensors),
    }
    # ONNX lacks some operators, and its runtime some types.
    with suppress(Exception):
        file = io.BytesIO()
        torch.onnx.export(module, tensors, file, input_names=list(inputs), dynamo=False)
        calls["ONNX Runtime"] = call_onnx_runtime(file.getvalue(), inputs, threads)
    return calls


def prepare_onnx(case: str, c: int, s: int, threads: int) -> Calls:
    inputs, constants = find_operands(case[case.index("(") :], make_operands(c, s))
    results = "z" + OTHER_RESULTS.get(case.partition("(")[0], "")
    text = case.replace("ms.", "com.microsoft.").format(width=8 * c)
    nodes = [onnx.parser.parse_node(f"{results} = {text}")]
    # The size of a result must not depend on the data.
    if case.startswith("NonMaxSuppression"):
        nodes.append(onnx.parser.parse_node("total = ReduceSum(z)"))
    graph = onnx.helper.make_graph(
        nodes,
        "main",
        [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for name, x in inputs.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(nodes[-1].output[0])],
        [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    opsets = [onnx.helper.make_opsetid(*pair) for pair in (("", 24), ("com.microsoft", 1))]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "m.onnx")).write_bytes(model)
        function = quantopt.load(path).compile(threads=threads)
    return {
        "QuantOpt": partial(function, *inputs.values()),
        "ONNX Runtime": call_onnx_runtime(model, inputs, threads),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the cases")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    # An export that fails prints its graph.
    torch._C._jit_set_onnx_log_output_stream("stderr")
    torch.set_num_threads(args.threads)
    print(f"{describe_cpu()}, {args.threads} threads; microseconds")
    rows = []
    for case, prepare in [*((c, prepare_torch) for c in TORCH), *((c, prepare_onnx) for c in ONNX)]:
        for size in args.sizes if re.search(args.only, case) else []:
            seconds = interleave(prepare(case, *SIZES[size], args.threads), rounds=3, burst=0.003)
            own, peer = seconds.pop("QuantOpt"), min(seconds, key=seconds.__getitem__)
            rows.append((case, size, own * 1e6, peer, seconds[peer] * 1e6, own / seconds[peer]))
            print("{:64} {} {:10.1f} {:12} {:10.1f} {:7.2f}".format(*rows[-1]), flush=True)
    rows.sort(key=lambda row: -row[-1])
    headers = ["The worst", "Size", "QuantOpt", "Faster peer", "Its time", "Ratio"]
    print(tabulate(rows[:10], headers, "github", floatfmt=".2f"))
    for size in args.sizes:
        ratios = [row[-1] for row in rows if row[1] == size]
        print(
            f"{size}: of {len(ratios)}, {sum(r <= 1 for r in ratios)} take no longer than the peer",
            f"and {sum(r > 2 for r in ratios)} over twice as long;",
            f"the geometric mean is {statistics.geometric_mean(ratios):.2f}",
        )


if __name__ == "__main__":
    main()
