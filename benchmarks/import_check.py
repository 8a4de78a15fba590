"""Times what the check of an import adds, from a source to a callable int8 function."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import models
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from timing import describe_cpu

import quantopt

ROUNDS = 2
NUM_SAMPLES = 16


def compare(name: str, load: Callable[[bool], quantopt.Model], samples: Any) -> None:
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for check in (False, True) * ROUNDS:
        start = time.perf_counter()
        load(check).quantize(samples).compile()
        seconds[check].append(time.perf_counter() - start)
    without, with_check = map(statistics.mean, seconds.values())
    print(
        f"| {name} | {without:.1f} | {with_check:.1f} | {with_check / without - 1:+.0%} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    data = parser.parse_args().data
    images = models.read_photos(data, models.RESNET18)[0][:NUM_SAMPLES].copy()
    ids = np.random.default_rng(0).integers(1000, 5000, (NUM_SAMPLES, 1, 64))
    texts = ids, np.ones_like(ids)
    resnet, bert = map(models.download, (models.RESNET18, models.DISTILBERT))
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    small_images = np.load(data / "cifar10.npz")["x"][:NUM_SAMPLES, np.newaxis].astype(np.float32)
    [mobilenet] = data.glob("mobilenet_v2*_quant.tflite")

    print(f"{describe_cpu()}\n\n| Source | Without | With | Added |\n|{' --- |' * 4}")
    compare("ResNet-18, PyTorch", lambda c: models.convert(models.RESNET18, resnet, c), images)
    compare("DistilBERT, PyTorch", lambda c: models.convert(models.DISTILBERT, bert, c), [texts])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet.onnx")
        torch.onnx.export(resnet, (torch.from_numpy(images[0]),), path, verbose=False)
        compare("ResNet-18, ONNX", lambda c: quantopt.load(path, check=c), images)
    compare("MiniLM, ONNX", lambda c: quantopt.load(minilm, check=c), [(*texts, 0 * ids)])
    resnet8 = data / "resnet8_float.tflite"
    compare("ResNet-8, TFLite", lambda c: quantopt.load(resnet8, check=c), small_images)
    compare("MobileNetV2, uint8 TFLite", lambda c: quantopt.load(mobilenet, check=c), None)


if __name__ == "__main__":
    main()
