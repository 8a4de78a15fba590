"""Times whole int8 models beside the peers, each with its default options."""

import re
import time
import warnings
from functools import partial
from pathlib import Path

import models
import numpy as np
import peers
import tasks
import torch
from timing import describe_cpu, interleave

import quantopt

CASES = [
    (models.RESNET18, 1),
    (models.RESNET50, 1),
    (models.RESNET50, 8),
    (models.MOBILENET, 1),
    (models.EFFICIENTNET, 1),
    (models.DISTILBERT, 1),
]
TOKENS = 128


def measure(name: str, batch: int, data: Path, cache: Path, target: str) -> None:
    task = tasks.load(name, data)
    samples, model = task.calibration, tasks.quantize(task, cache)
    if name == models.DISTILBERT:
        tokens = np.concatenate([ids for ids, _ in task.evaluation], axis=1)[:, :TOKENS]
        inputs: tuple[np.ndarray, ...] = tokens, np.ones_like(tokens)
    else:
        images = np.concatenate([image for (image,) in samples])
        samples = [(group,) for group in np.split(images, len(images) // batch)]
        inputs = samples[0]
    others = peers.Peers(cache / name / f"batch{batch}", task.module, samples)
    engines = {engine: others.pytorch(engine) for engine in ("fbgemm", "onednn")}
    exact = model.compile("reference")(*(x[:1] for x in inputs))
    has_floats = re.search(r"math\.exp|linalg\..*quantopt\.name", str(model))

    for threads in (1, 2):
        torch.set_num_threads(threads)
        start = time.perf_counter()
        own: quantopt.Function = model.compile(target, threads)
        compiling = time.perf_counter() - start
        # Only float layers and `exp` may differ, and then move the codes of later layers.
        gap = np.abs(own(*inputs)[:1] - exact).max() / np.abs(exact).max()
        assert gap < (0.1 if has_floats else 1e-6), gap
        methods = ["MinMax", "Dynamic"] if others.is_transformer else ["MinMax"]
        runs = {f"ORT {method}": others.onnxruntime(method, threads) for method in methods}
        runs = {"QuantOpt": own, **runs, **engines, "OpenVINO": others.openvino(threads)}
        calls = {label: partial(run, *inputs) for label, run in runs.items()}
        seconds = interleave(calls, rounds=9 if batch > 1 else 15, pause=0.1 * (threads - 1))
        runtime = min(time for label, time in seconds.items() if label.startswith("ORT"))
        times = [
            seconds["QuantOpt"],
            runtime,
            *(seconds[label] for label in (*engines, "OpenVINO")),
        ]
        cells = [f"{name}, batch {batch}", str(threads), *(f"{1e3 * t:.1f}" for t in times)]
        cells += [f"{min(times[1:]) / times[0]:.2f}x", f"{compiling:.1f} s"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = tasks.make_parser(__doc__)
    parser.add_argument("--target", default="host")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{describe_cpu()}, target {args.target}\n{peers.VERSIONS}\nMilliseconds\n")
    columns = "Model | Threads | QuantOpt | ONNX Runtime | fbgemm | onednn | OpenVINO"
    print(f"| {columns} | Over the best | Compiling |\n|{' --- |' * 9}")
    for name, batch in CASES:
        if args.only in name:
            measure(name, batch, args.data, args.cache, args.target)


if __name__ == "__main__":
    main()
