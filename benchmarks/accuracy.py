"""Prints float and int8 accuracy, with default options, for the models that have labels.

Calibration samples are never evaluation samples.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import models
import numpy as np
import transformers

import quantopt

Inputs = Sequence[tuple[Any, ...]]


@dataclass
class Task:
    model: quantopt.Model
    calibration: Inputs
    evaluation: Inputs
    # Without labels, the task is to predict the next token.
    labels: Sequence[int] | None = None


def split(model: quantopt.Model, images: Any, labels: Any, count: int) -> Task:
    inputs = [(image,) for image in images]
    return Task(model, inputs[:count], inputs[count:], labels[count:])


def digits(name: str, data: Path) -> Task:
    mnist = np.load(data / "mnist.npz")
    images = mnist["x"][:, np.newaxis, np.newaxis] / np.float32(255)
    if name == "lenet_linalg.mlir":
        images = np.pad((images - 0.1307) / 0.3081, [(0, 0)] * 3 + [(2, 2)] * 2)
    return split(quantopt.load(data / name), images, mnist["y"], 20)


def photos(name: str, data: Path) -> Task:
    return split(models.convert(name, models.download(name)), *models.read_photos(data, name), 64)


def sentiment(name: str, data: Path) -> Task:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def read(file: str) -> tuple[Inputs, list[int]]:
        rows = [line.split("\t") for line in (data / file).read_text().splitlines()[1:]]
        tokens = [tokenizer(text, return_tensors="np") for text, _ in rows]
        return [(t.input_ids, t.attention_mask) for t in tokens], [int(label) for _, label in rows]

    model = models.convert(name, models.download(name))
    return Task(model, read("sst2_calib.tsv")[0], *read("sst2_dev.tsv"))


def language(name: str, data: Path) -> Task:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def read(file: str, count: int) -> Inputs:
        tokens = tokenizer((data / file).read_text(), return_tensors="np", verbose=False).input_ids
        return [(window,) for window in np.split(tokens[:, : 128 * count], count, axis=1)]

    model = models.convert(name, models.download(name))
    return Task(model, read("wikitext2_valid.txt", 64), read("wikitext2_test.txt", 128))


TASKS: dict[str, Callable[[str, Path], Task]] = {
    "lenet_linalg.mlir": digits,
    "mnist.onnx": digits,
    **dict.fromkeys(models.IMAGE_MODELS, photos),
    models.DISTILBERT: sentiment,
    models.DISTILGPT2: language,
}


def mean_log_loss(run: quantopt.Function, tokens: Any) -> float:
    logits = run(tokens)[0, :-1]
    logits -= logits.max(axis=-1, keepdims=True)
    right = logits[np.arange(len(logits)), tokens[0, 1:]]
    return float(np.mean(np.log(np.exp(logits).sum(axis=-1)) - right))


def score(model: quantopt.Model, task: Task) -> str:
    run = model.compile()
    if task.labels is None:
        losses = [mean_log_loss(run, *inputs) for inputs in task.evaluation]
        return f"perplexity {np.exp(np.mean(losses)):.2f}"
    answers = [run(*inputs).argmax() for inputs in task.evaluation]
    return f"{np.mean(np.equal(answers, task.labels)):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    parser.add_argument("--only", default="", help="run the models whose name holds this")
    args = parser.parse_args()
    print(f"| Model | Calibration | Evaluation | Float | int8 |\n|{' --- |' * 5}")
    for name, make in TASKS.items():
        if args.only in name:
            task = make(name, args.data)
            scores = [score(m, task) for m in (task.model, task.model.quantize(task.calibration))]
            cells = [name, len(task.calibration), len(task.evaluation), *scores]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
