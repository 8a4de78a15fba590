"""Compares exported ONNX and TFLite files with the peers' own, in the runtimes they are for."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import accuracy
import models
import numpy as np
import onnx
import peers
import tasks
import tflite_models
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import quantizer, recipe
from timing import interleave

import quantopt
from quantopt.exporters.tflite.graph import Graph
from quantopt.exporters.tflite.preparing import widen_weights
from quantopt.importers.tflite.model import read

NAMES = [models.RESNET18, models.RESNET50, models.MOBILENET, models.DISTILBERT]
# Enough to tell errors apart.
NUM_INPUTS = 200


def get_error(results: Any, exact: Any) -> float:
    return float(np.sqrt(np.mean((results - exact) ** 2)))


def compare_onnx(name: str, data: Path, cache: Path) -> list[str]:
    task = tasks.load(name, data)
    task.evaluation = task.evaluation[:NUM_INPUTS]
    others = peers.Peers(cache / name / "batch1", task.module, task.calibration)
    path = others.folder / "quantopt.onnx"
    quantopt.load(others.export()).quantize(task.calibration, deploy="onnx").export(path)
    onnx.checker.check_model(path, full_check=True)

    def keep(label: str, start: Any) -> Any:
        return accuracy.keep_results(others.folder / f"{label} {NUM_INPUTS}.npy", start, task)

    exact = keep("float", partial(peers.start_pytorch, task.module))
    rivals = {k: v for k, v in accuracy.list_peers(others).items() if k != "PyTorch"}
    if others.is_transformer:
        rivals["ORT Dynamic"] = partial(others.onnxruntime, "Dynamic", 1, "QUInt8")
    errors = {label: get_error(keep(label, start), exact) for label, start in rivals.items()}
    best = min(errors, key=errors.__getitem__)
    own = [
        get_error(accuracy.run_all(run, task), exact)
        for run in (
            peers.start_onnxruntime(path, 2),
            peers.start_openvino(path, 2),
            quantopt.load(path).compile(),
        )
    ]
    cells = [name, *(f"{error:.3f}" for error in own), f"{errors[best]:.3f} ({best})"]
    inputs = task.evaluation[0]
    if others.is_transformer:
        inputs = tuple(np.resize(x, (1, tasks.WINDOW)) for x in inputs)
    for threads in (1, 2):
        runs = {"own": peers.start_onnxruntime(path, threads)}
        for method in ("MinMax", "Dynamic")[: 1 + others.is_transformer]:
            runs[method] = others.onnxruntime(method, threads)
        calls = {label: partial(run, *inputs) for label, run in runs.items()}
        seconds = interleave(calls, pause=0.05 * (threads - 1))
        own_seconds = seconds.pop("own")
        cells.append(f"{min(seconds.values()) / own_seconds:.2f}x")
    return cells


def add_signature(path: Path) -> bytearray:
    """ai-edge-quantizer needs one, and also float weights and the newer field for operators."""
    file = read(path)
    widen_weights(Graph(file))
    model = file.model
    graph = model.subgraphs[0]
    for code in model.operatorCodes:
        code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
    ports = [schema.TensorMapT("x", graph.inputs[0])], [schema.TensorMapT("y", graph.outputs[0])]
    model.signatureDefs = [schema.SignatureDefT(*ports, "main")]
    return bytearray(flatbuffer_utils.convert_object_to_bytearray(model))


def compare_tflite(name: str, data: Path, folder: Path) -> list[str]:
    inputs, source = tflite_models.read_inputs(data), data / f"{name}_float.tflite"
    x, unseen = inputs[f"{name}_float"], np.arange(len(inputs[f"{name}_float"])) % 3 != 0

    def run(path: Path) -> Any:
        (port,), (result,) = (
            details(Interpreter(str(path)))
            for details in (Interpreter.get_input_details, Interpreter.get_output_details)
        )
        given = x[unseen]
        if (params := port["quantization"])[0]:
            given = np.rint(given / params[0] + params[1]).clip(-128, 127).astype(np.int8)
        y = tflite_models.run_all(tflite_models.start_litert(path, OpResolverType.AUTO), given)
        scale, zero_point = result["quantization"]
        return (np.float32(y) - zero_point) * scale if scale else y

    ours, wide, theirs = (folder / f"{label}.tflite" for label in ("ours", "wide", "theirs"))
    model = quantopt.load(source)
    model.quantize(x[~unseen], deploy="tflite", integer_only=True).export(ours)
    model.quantize(x[~unseen], deploy="tflite", activations="i16").export(wide)
    peer = quantizer.Quantizer(add_signature(source), recipe.static_wi8_ai8())
    samples = [{"x": sample[np.newaxis]} for sample in x[~unseen]]
    theirs.write_bytes(peer.quantize(peer.calibrate({"main": samples})).quantized_model)
    exact = run(source)
    files = ours, wide, theirs, data / f"{name}_int8.tflite"
    return [name, *(f"{get_error(run(path), exact):.4f}" for path in files), list_undelegated(ours)]


def list_undelegated(path: Path) -> str:
    interpreter = Interpreter(str(path))
    operators = interpreter._get_ops_details()
    interpreter.allocate_tensors()
    left = {tuple(op["outputs"]): op["op_name"] for op in operators}
    for part in interpreter._get_ops_details()[len(operators) :]:
        pending = list(part["outputs"])
        while pending:
            tensor = pending.pop()
            for op in (op for op in operators if tensor in op["outputs"]):
                if left.pop(tuple(op["outputs"]), None):
                    pending += set(op["inputs"]) - set(part["inputs"])
    return ", ".join(left.values()) or "none"


def show(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    args = tasks.make_parser(__doc__).parse_args()
    warnings.filterwarnings("ignore", module="torch")
    print(f"{peers.VERSIONS}\nRMS errors, and the speed over that of ONNX Runtime's own int8\n")
    show(["Model", "ONNX Runtime", "OpenVINO", "QuantOpt", "Best peer", "1 thread", "2 threads"])
    show(["---"] * 7)
    for name in (name for name in NAMES if args.only in name):
        show(compare_onnx(name, args.data, args.cache))
    print()
    show(["Model", "int8", "16x8", "ai-edge-quantizer", "Published", "Outside XNNPACK"])
    show(["---"] * 6)
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name in ("resnet8", "kws") if args.only in f"tflite {name}"):
            show(compare_tflite(name, args.data, Path(folder)))


if __name__ == "__main__":
    main()
