"""Times each stage from a PyTorch ResNet-50 to a callable int8 function."""

import argparse
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import models
from timing import describe_cpu

NAME = models.RESNET50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    images = models.read_photos(parser.parse_args().data, NAME)[0][:64].copy()
    module = models.download(NAME)
    print(f"{describe_cpu()}\n\n| Stage | Seconds |\n| --- | --- |")

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        print(f"| {name} | {time.perf_counter() - start:.1f} |", flush=True)

    def timed_samples() -> Iterator[object]:
        with stage("of which: reading 64 images"):
            yield from images

    with stage("total"):
        with stage("import"):
            model = models.convert(NAME, module)
        with stage("quantize"):
            quantized = model.quantize(timed_samples())
        with stage("compile, and call once"):
            quantized.compile()(images[0])
    run = model.transform("quantopt-prepare").compile()
    run(images[0])
    with stage("for comparison: one float pass over the images"):
        for image in images:
            run(image)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"\nPeak memory, with PyTorch: {peak * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
