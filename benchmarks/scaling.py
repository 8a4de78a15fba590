"""Shows how the time and the memory to quantize and compile grow with the size of the job."""

import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from numpy.typing import NDArray

import quantopt
from quantopt.importers import graph as g
from quantopt.importers.source import assemble

# Layers, their width, and batches of samples. Ten times the weights is 3.16 times the width.
BASE = 10, 160, 200
CASES = {
    "base": BASE,
    "10x layers": (100, 160, 200),
    "10x weights": (10, 506, 200),
    "10x samples": (10, 160, 2000),
}
JOBS = ("budget met", "budget missed", "report")
ROWS = 64


def measure(layers: int, width: int, batches: int, job: str) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    with g.Builder().activate() as builder:
        x = builder.add_input("x", (ROWS, width), g.F32)
        for _ in range(layers):
            x = g.matmul(x, g.constant(np.linalg.qr(rng.standard_normal((width, width)))[0], g.F32))
        builder.add_result("y", x)
        model = quantopt.Model(assemble([builder.finish("main")], builder.constants))

    def draw() -> Iterator[NDArray[np.float32]]:
        return (rng.standard_normal((ROWS, width), np.float32) for _ in range(batches))

    start = time.perf_counter()
    # No layer in integers gets near 90 dB, so that budget has the effect of each measured.
    quantized = model.quantize(
        draw(), min_sqnr=90 if job == "budget missed" else 0, best_effort=True
    )
    if job == "report":
        start = time.perf_counter()
        quantized.report(model, draw())
    else:
        quantized.compile()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main() -> None:
    print(f"| Size | {' | '.join(JOBS)} |\n| --- {'| --- ' * len(JOBS)}|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, sizes in CASES.items():
            results = [pool.submit(measure, *sizes, job).result() for job in JOBS]
            cells = [f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in results]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
