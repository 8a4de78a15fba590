"""Compares the L2 range search with Caffe2's and PyTorch's, for error and for speed."""

import argparse
import ctypes
import subprocess
import tempfile
import timeit
import warnings
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import models
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from timing import describe_cpu, interleave
from torch.ao.quantization import HistogramObserver

import quantopt

Floats = NDArray[np.float32]


@cache
def build_baseline() -> ctypes.CDLL:
    flags = ["-O3", "-mavx2", "-mfma", "-ffast-math", "-fno-finite-math-only", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("Caffe2Search.cpp"), f"{folder}/search.so"
        subprocess.run(["clang++-22", *flags, source, "-o", library], check=True)
        return ctypes.CDLL(library)


def search_as_caffe2(counts: Any, low: float, high: float, bits: int) -> tuple[float, int]:
    width = (high - low) / len(counts)
    before, after = (int(np.ceil(max(gap, 0) / width)) for gap in (low, -high))
    padded = np.pad(counts, (before, after)).astype(np.float32)
    window = (ctypes.c_int * 2)()
    build_baseline().searchWindows(
        ctypes.c_void_p(padded.ctypes.data), len(padded), 2**bits, window
    )
    start = low + (window[0] - before) * width
    low, high = min(start, 0), max(start + window[1] * width, 0)
    scale = (high - low) / (2**bits - 1)
    return scale, round(-low / scale)


def observe(values: Floats, bits: int) -> Any:
    # The observer's search takes its number of levels from `dst_nbins` alone.
    observer = HistogramObserver(quant_min=0, quant_max=2**bits - 1)
    observer.dst_nbins = 2**bits
    observer(torch.from_numpy(values))
    return observer


def squared_error(values: Floats, scale: Any, zero_point: Any, bits: int) -> float:
    steps = np.clip(np.rint(values / float(scale)), -int(zero_point), 2**bits - 1 - int(zero_point))
    return float(np.mean(np.square(steps * float(scale) - values, dtype=np.float64)))


def synthetic() -> dict[str, Floats]:
    rng, size = np.random.default_rng(0), 2**20
    normal = rng.standard_normal(size)
    distributions = {
        "normal": normal,
        "ReLU": np.maximum(normal, 0),
        "Laplace": rng.laplace(size=size),
        "Student": rng.standard_t(3, size),
        "log-normal": np.exp(normal),
        "uniform": rng.uniform(-1, 3, size),
    }
    return {name: values.astype(np.float32) for name, values in distributions.items()}


def activations(name: str, *inputs: Any) -> Iterator[Floats]:
    """The distinct inputs of a model's convolutions and linear layers."""
    module = models.download(name)
    seen: dict[float, Floats] = {}

    def record(_: Any, arguments: Any) -> None:
        seen[float(arguments[0].sum())] = arguments[0].flatten().numpy().copy()

    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            layer.register_forward_pre_hook(record)
    with torch.no_grad():
        module(*inputs)
    yield from seen.values()


def compare_errors(data: Path) -> None:
    resnet = models.RESNET18
    photos = torch.from_numpy(models.read_photos(data, resnet)[0][:8, 0])
    sentences = [row.split("\t")[0] for row in (data / "sst2_calib.tsv").read_text().splitlines()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(models.DISTILBERT)
    tokens = tokenizer(sentences[1:17], padding=True, return_tensors="pt")
    sets = {
        "synthetic": list(synthetic().values()),
        "ResNet-18": list(activations(resnet, photos)),
        "DistilBERT": list(activations(models.DISTILBERT, tokens.input_ids, tokens.attention_mask)),
    }
    print("True squared error of l2 over the peer's: mean (worst)\n")
    print(f"| Tensors | Bits | Caffe2 | HistogramObserver |\n|{' --- |' * 4}")
    for name, tensors in sets.items():
        for bits in (8, 4):
            ratios = []
            for values in tensors:
                counts, edges = np.histogram(values, 2 ** (bits + 3))
                choices = [
                    quantopt.choose_qparams(values, bits=bits),
                    search_as_caffe2(counts, float(edges[0]), float(edges[-1]), bits),
                    observe(values, bits).calculate_qparams(),
                ]
                ours, *peers = (squared_error(values, s, z, bits) for s, z in choices)
                ratios.append([ours / peer for peer in peers])
            cells = [f"{np.mean(r):.3f} ({np.max(r):.3f})" for r in np.transpose(ratios)]
            print(f"| {name} ({len(tensors)}) | {bits} | {' | '.join(cells)} |", flush=True)


def compare_speed() -> None:
    print(f"{describe_cpu()}, 1 thread, 2^20 values\n")
    print(
        "| Values | Search | Caffe2 | `calculate_qparams` | 16-bit search | Counting | `forward` |"
    )
    print(f"|{' --- |' * 7}")
    build_baseline()
    for name, values in synthetic().items():
        histogram, observer = quantopt.Histogram(values), observe(values, 8)
        seconds = interleave(
            {
                "search": histogram.choose_qparams,
                "torch search": observer.calculate_qparams,
                "wide": partial(histogram.choose_qparams, bits=16),
                "count": partial(quantopt.Histogram().add, values),
                "torch count": partial(observe(values, 8), torch.from_numpy(values)),
            },
            rounds=7,
        )
        counts, edges = np.histogram(values, 2048)
        caffe2 = timeit.timeit(partial(search_as_caffe2, counts, edges[0], edges[-1], 8), number=1)
        search, count = seconds["search"], seconds["count"]
        print(
            f"| {name} | {search * 1e3:.2f} ms | {caffe2 / search:.0f}x "
            f"| {seconds['torch search'] / search:.1f}x | {seconds['wide'] * 1e3:.1f} ms "
            f"| {count * 1e3:.2f} ms | {seconds['torch count'] / count:.1f}x |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--errors", type=Path, metavar="DATA", help="compare errors, not speed")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # PyTorch deprecates its observers.
    torch.set_num_threads(1)
    if args.errors:
        compare_errors(args.errors)
    else:
        compare_speed()


if __name__ == "__main__":
    main()
