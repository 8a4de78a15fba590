"""Times models that no kernel or default was tuned to, and compares their error with the peers'."""

import statistics
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np
import peers
import tasks
import torch
from timing import describe_cpu, interleave

NUM_INPUTS = 32


def measure(name: str, data: Path, cache: Path, target: str) -> list[float]:
    """Prints a row, and returns the lead over the fastest peer on 1 and on 2 threads."""
    task = tasks.load(name, data)
    model = tasks.quantize(task, cache)
    others = peers.Peers(cache / name / "batch1", task.module, task.calibration)
    inputs: Any = task.evaluation[0]
    if name in models.UNTUNED_TEXTS:
        tokens = np.concatenate([ids for ids, _ in task.evaluation], axis=1)[:, : tasks.WINDOW]
        inputs = tokens, np.ones_like(tokens)
    engines = {engine: others.pytorch(engine) for engine in ("fbgemm", "onednn")}
    cells, leads = [name], []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        methods = ["MinMax", "Dynamic"] if others.is_transformer else ["MinMax"]
        runs = {f"ORT {method}": others.onnxruntime(method, threads) for method in methods}
        runs |= engines | {"OpenVINO": others.openvino(threads)}
        runs["QuantOpt"] = model.compile(target, threads)
        calls = {label: partial(run, *inputs) for label, run in runs.items()}
        seconds = interleave(calls, rounds=7, pause=0.1 * (threads - 1))
        own, best = seconds.pop("QuantOpt"), min(seconds, key=seconds.__getitem__)
        leads.append(seconds[best] / own)
        cells.append(f"{1e3 * own:.1f} ms, {leads[-1]:.2f}x {best}")

    def run_all(run: peers.Run) -> Any:
        return np.concatenate([np.array(run(*x)) for x in task.evaluation[:NUM_INPUTS]])

    exact = run_all(peers.start_pytorch(task.module))
    errors = {label: np.std(run_all(run) - exact) / exact.std() for label, run in runs.items()}
    cells += [f"{errors.pop('QuantOpt'):.3f}", f"{min(errors.values()):.3f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return leads


def main() -> None:
    parser = tasks.make_parser(__doc__)
    parser.add_argument("--target", default="host")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{describe_cpu()}, target {args.target}\n{peers.VERSIONS}\n")
    print(f"| Model | 1 thread | 2 threads | Error | Least of the peers |\n|{' --- |' * 5}")
    leads = [
        measure(name, args.data, args.cache, args.target)
        for name in (*models.UNTUNED_IMAGES, *models.UNTUNED_TEXTS)
        if args.only in name
    ]
    means = (f"{statistics.geometric_mean(column):.2f}x" for column in zip(*leads, strict=True))
    print(f"| geometric mean | {' | '.join(means)} | | |")


if __name__ == "__main__":
    main()
