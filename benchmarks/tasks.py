"""Each pretrained model with its samples. Calibration samples are never evaluation samples."""

import argparse
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import models
import numpy as np
import transformers

import quantopt

Inputs = Sequence[tuple[Any, ...]]
WINDOW = 128
CACHE = Path(".cache/benchmarks")


@dataclass
class Task:
    name: str
    module: Any
    calibration: Inputs
    evaluation: Inputs
    labels: Sequence[int] = ()


def read_sentences(name: str, path: Path) -> tuple[Inputs, list[int]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = [line.split("\t") for line in path.read_text().splitlines()[1:]]
    tokens = [tokenizer(text, return_tensors="np") for text, _ in rows]
    return [(t.input_ids, t.attention_mask) for t in tokens], [int(label) for _, label in rows]


def read_windows(name: str, path: Path, count: int) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(path.read_text(), return_tensors="np", verbose=False).input_ids
    return [(window,) for window in np.split(tokens[:, : WINDOW * count], count, axis=1)]


def load(name: str, data: Path) -> Task:
    module = models.download(name)
    if models.takes_images(name):
        images, labels = models.read_photos(data, name)
        inputs = [(np.ascontiguousarray(image),) for image in images]
        # The peers are slow to run the largest model.
        end = 64 + 200 if name == models.VIT else None
        return Task(name, module, inputs[:64], inputs[64:end], list(labels[64:end]))
    if name == models.DISTILGPT2:
        calibration = read_windows(name, data / "wikitext2_valid.txt", 64)
        return Task(name, module, calibration, read_windows(name, data / "wikitext2_test.txt", 64))
    calibration, _ = read_sentences(name, data / "sst2_calib.tsv")
    return Task(name, module, calibration, *read_sentences(name, data / "sst2_dev.tsv"))


def locate_module(folder: Path, stem: str) -> Path:
    """Each build keeps modules of its own."""
    build = hashlib.sha256(Path(quantopt._core.__file__).read_bytes()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{stem}_{build}.mlirbc"


def quantize(task: Task, cache: Path, headroom: str = "auto") -> quantopt.Model:
    """Other options are the defaults. All benchmarks of one build share the module."""
    if not (path := locate_module(cache / task.name, f"quantopt_{headroom}")).exists():
        models.convert(task.name, task.module).quantize(task.calibration, headroom=headroom).save(
            path
        )
    return quantopt.load(path)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    parser.add_argument("--only", default="", help="run the models whose name holds this")
    parser.add_argument("--cache", type=Path, default=CACHE, help="keeps the quantized models")
    return parser
