"""Times what the check of an import adds, from a source to a callable int8 function."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np
from huggingface_hub import hf_hub_download
from timing import describe_cpu

import quantopt

NUM_SAMPLES = 16
# Quick cases are repeated for this long.
MIN_SECONDS = 15


def compare(name: str, load: Callable[..., quantopt.Model], samples: Any = None) -> None:
    """The run with the check goes first, and so pays for whatever has to warm up."""
    seconds: dict[bool, list[float]] = {True: [], False: []}
    while sum(map(sum, seconds.values())) < MIN_SECONDS:
        for check, times in seconds.items():
            start = time.perf_counter()
            model = load(check=check)
            (model if samples is None else model.quantize(samples)).compile()
            times.append(time.perf_counter() - start)
    checked, plain = map(statistics.median, seconds.values())
    print(f"| {name} | {plain:.1f} | {checked:.1f} | {checked / plain - 1:+.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    data = parser.parse_args().data
    photos = models.read_photos(data, models.RESNET18)[0][:NUM_SAMPLES].copy()
    ids = np.random.default_rng(0).integers(1000, 5000, (NUM_SAMPLES, 64))
    icons = np.load(data / "cifar10.npz")["x"][:NUM_SAMPLES].astype(np.float32)
    resnet = models.download(models.RESNET18)
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

    print(f"{describe_cpu()}\n\n| Source | Without | With | Added |\n|{' --- |' * 4}")
    compare("ResNet-18, PyTorch", partial(models.convert, models.RESNET18, resnet), photos)
    compare("MiniLM, ONNX", partial(quantopt.load, minilm), [(ids, np.ones_like(ids), 0 * ids)])
    compare("ResNet-8, TFLite", partial(quantopt.load, data / "resnet8_float.tflite"), icons)
    for name, file in {
        "MobileNetV2, uint8 TFLite": "mobilenet_v2_1.0_224_quant.tflite",
        "Keywords, int8 TFLite": "kws_int8.tflite",
    }.items():
        compare(name, partial(quantopt.load, data / file))


if __name__ == "__main__":
    main()
