"""Times each stage from a PyTorch ResNet-50 to a callable int8 function."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager

import models
import numpy as np
from timing import describe_cpu

NAME = "timm/resnet50.a1_in1k"


def main() -> None:
    module = models.download(NAME)
    images = np.random.default_rng(0).standard_normal((64, 1, 3, 224, 224), np.float32)
    print(f"{describe_cpu()}\n\n| Stage | Seconds |\n| --- | --- |")

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        print(f"| {name} | {time.perf_counter() - start:.1f} |", flush=True)

    def timed_samples() -> Iterator[object]:
        with stage("of which: running 64 images into histograms"):
            yield from images

    with stage("total"):
        with stage("import"):
            model = models.convert(NAME, module)
        with stage("quantize"):
            quantized = model.quantize(timed_samples())
        with stage("compile, and call once"):
            quantized.compile()(images[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"\nPeak memory, with PyTorch: {peak * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
