"""The error of each unseen photo, with default options and with the fixed ranges of `method=l2`."""

import time
from typing import Any

import models
import numpy as np
import tasks
import torch
from timing import describe_cpu

import quantopt

NAMES = [
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/efficientnet_b0.ra_in1k",
    models.MOBILENET,
    models.RESNET18,
]
NUM_SAMPLES = 64
ROUNDS, PHOTOS_PER_TURN = 3, 10


def time_photos(runs: list[quantopt.Function], photos: Any) -> Any:
    """The mean over the photos, as some take longer than others. The models take turns."""
    seconds = np.empty((ROUNDS, len(photos), len(runs)))
    for own in seconds:
        for first in range(0, len(photos), PHOTOS_PER_TURN):
            for column, run in enumerate(runs):
                # Refills the caches.
                run(photos[0])
                for row in range(len(photos))[first : first + PHOTOS_PER_TURN]:
                    start = time.perf_counter()
                    run(photos[row])
                    own[row, column] = time.perf_counter() - start
    return seconds.min(0).mean(0)


def measure(name: str, photos: Any, labels: Any) -> None:
    samples, unseen = list(photos[:NUM_SAMPLES]), photos[NUM_SAMPLES:]
    model = quantopt.from_torch(models.download(name), (torch.tensor(samples[0]),), check=False)
    forms = {"fitted": model.quantize(samples), "fixed": model.quantize(samples, method="l2")}
    runs = [form.compile(threads=1) for form in forms.values()]
    exact, *results = (np.concatenate(list(map(run, unseen))) for run in (model.compile(), *runs))
    signals = np.square(exact - exact.mean(0)).sum(1)
    for (ranges, form), result, seconds in zip(
        forms.items(), results, time_photos(runs, unseen), strict=True
    ):
        errors = np.square(result - exact).sum(1)
        ratios = signals.sum() / errors.sum(), (signals / errors).min()
        scores = (np.mean(y.argmax(1) == labels[NUM_SAMPLES:]) for y in (exact, result))
        cells = [name, ranges, *(f"{x:.1f}" for x in (form.sqnr, *10 * np.log10(ratios)))]
        cells += [*(f"{score:.1%}" for score in scores), f"{1e3 * seconds:.3f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    args = tasks.make_parser(__doc__).parse_args()
    print(f"{describe_cpu()}\n")
    print("| Model | Ranges | Reported | Pooled | Worst | Float top-1 | Top-1 | ms |")
    print(f"|{' --- |' * 8}")
    for name in NAMES:
        if args.only in name:
            photos, labels = models.read_photos(args.data, name)
            measure(name, np.ascontiguousarray(photos), labels)


if __name__ == "__main__":
    main()
