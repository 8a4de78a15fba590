"""Compares the accuracy of default int8 with float, and with the peers' on the same samples."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np
import peers
import tasks

import quantopt

NAMES = [*models.IMAGE_MODELS, models.DISTILBERT, models.DISTILGPT2, models.MINILM]
THREADS = 1


def log_loss(logits: Any, tokens: Any) -> float:
    logits = logits[0, :-1] - logits[0, :-1].max(axis=-1, keepdims=True)
    right = logits[np.arange(len(logits)), tokens[0, 1:]]
    return float(np.mean(np.log(np.exp(logits).sum(axis=-1)) - right))


def run_all(run: peers.Run, task: tasks.Task) -> Any:
    """A language model's logits are too many to keep, so it gives its losses."""
    if task.name == models.DISTILGPT2:
        return np.array([log_loss(run(*inputs), *inputs) for inputs in task.evaluation])
    return np.concatenate([np.array(run(*inputs)) for inputs in task.evaluation])


def score(results: Any, exact: Any, task: tasks.Task) -> str:
    if task.name == models.DISTILGPT2:
        return f"{np.exp(results.mean()):.2f}"
    if task.name == models.MINILM:
        lengths = np.linalg.norm(results, axis=1) * np.linalg.norm(exact, axis=1)
        return f"{np.mean((results * exact).sum(axis=1) / lengths):.4f}"
    error = np.sqrt(np.mean((results - exact) ** 2))
    return f"{np.mean(results.argmax(axis=1) == task.labels):.1%}, {error:.3f}"


def list_peers(others: peers.Peers) -> dict[str, Callable[[], peers.Run]]:
    """ONNX Runtime gets unsigned weights, with which its AVX2 kernels do not saturate."""
    methods = ["MinMax", "Percentile", "Entropy"]
    return {
        **{f"ORT {name}": partial(others.onnxruntime, name, THREADS, "QUInt8") for name in methods},
        "PyTorch": partial(others.pytorch, "x86"),
        "NNCF": partial(others.openvino, THREADS),
    }


def keep_results(path: Path, start: Callable[[], peers.Run], task: tasks.Task) -> Any:
    if not path.exists():
        np.save(path, run_all(start(), task))
    return np.load(path)


def measure(name: str, data: Path, cache: Path, scheme: str) -> dict[str, str]:
    task = tasks.load(name, data)
    others = peers.Peers(cache / name / "batch1", task.module, task.calibration)
    exact = keep_results(
        others.folder / "float.npy", lambda: peers.start_pytorch(task.module), task
    )
    row = {"Model": name, "Float": score(exact, exact, task)}
    if scheme in ("fp8", "dynamic"):
        model: quantopt.Model = models.convert(name, task.module).quantize(scheme=scheme)
        return row | {scheme: score(run_all(model.compile(), task), exact, task)}
    if scheme == "int8":
        model = tasks.quantize(task, cache)
        row["QuantOpt"] = score(run_all(model.compile(), task), exact, task)
        report = model.report(models.convert(name, task.module), task.calibration[:1])
        row["In int8"] = f"{report.int8_share:.1%}"
        unpaired = tasks.quantize(task, cache, headroom="avx2").compile()
        row["Without pairs"] = score(run_all(unpaired, task), exact, task)
    # The goals for the last two are set against float alone.
    for peer, start in list_peers(others).items():
        if name not in (models.DISTILGPT2, models.MINILM):
            row[peer] = score(keep_results(others.folder / f"{peer}.npy", start, task), exact, task)
    return row


def main() -> None:
    parser = tasks.make_parser(__doc__)
    parser.add_argument("--scheme", default="int8", choices=["int8", "dynamic", "fp8", "peers"])
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch")
    print(f"{peers.VERSIONS}\nTop-1 and RMS logit error; perplexity; mean cosine to float\n")
    columns: list[str] = []
    for name in NAMES:
        if args.only in name:
            row = measure(name, args.data, args.cache, args.scheme)
            if not columns:
                columns = list(row)
                print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
            print(f"| {' | '.join(row.get(column, '') for column in columns)} |", flush=True)


if __name__ == "__main__":
    main()
