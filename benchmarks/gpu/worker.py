"""The child process of `check.py`, which alone touches the GPU.

It reads one request from each line of its input, and answers in one line. After an error it exits,
because CUDA keeps the error for as long as the process lives.
"""

import ctypes
import functools
import json
import lzma
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_peers
from check import ANSWER, FOLDER, Entry
from seeded import DEVICE, Tensor, digest, make_tensor, sample
from torch_peers import Call

#: Long enough that waiting for the GPU at the end of a burst does not count.
BURST_SECONDS = 0.02
ROUNDS = 11
#: Slow kernels get fewer rounds.
MOST_SECONDS = 3.0

synchronize: Callable[[], None] = torch.get_device_module(DEVICE).synchronize


@functools.cache
def load_library(name: str) -> ctypes.CDLL:
    """Expands the library, and so its weights, into the scratch folder that `check.py` names."""
    path = Path(sys.argv[1], name).with_suffix("")
    path.write_bytes(lzma.decompress((FOLDER / name).read_bytes()))
    library = ctypes.CDLL(str(path))
    path.unlink()
    library.model_create.restype = ctypes.c_void_p
    library.model_error.restype = ctypes.c_char_p
    return library


class Kernel:
    """One context of a compiled case, with its own weights and results on the GPU."""

    def __init__(self, case: Entry, target: str, inputs: list[Tensor]) -> None:
        self.library = load_library(case["libraries"][target])
        self.context = ctypes.c_void_p(self.library.model_create(0))
        # Other values fill the results, so that an element that is never written shows.
        self.results = [make_tensor("uniform", t, shape, 99) for t, shape in case["results"]]
        self.arguments: list[Any] = [self.context]
        for tensor, sizes in zip(inputs, case["dynamic_sizes"], strict=True):
            self.arguments += [ctypes.c_void_p(tensor.data_ptr()), *map(ctypes.c_int64, sizes)]
        self.arguments += [ctypes.c_void_p(result.data_ptr()) for result in self.results]

    def __call__(self) -> None:
        if self.library.model_main(*self.arguments) != 0:
            raise RuntimeError(self.library.model_error(self.context).decode())

    def close(self) -> None:
        self.library.model_destroy(self.context)

    def read_histogram(self, size: int) -> Tensor:
        table = (ctypes.c_int64 * size).in_dll(self.library, "observed")
        return torch.frombuffer(table, dtype=torch.int64)


def verify(case: Entry, target: str) -> dict[str, Any]:
    inputs = [make_tensor(*spec) for spec in case["inputs"]]
    kernel = Kernel(case, target, inputs)
    try:
        kernel()
    except RuntimeError as error:
        if "cannot run on this GPU" not in str(error):
            raise
        return {"status": "skipped", "detail": str(error)}
    synchronize()
    kernel.close()
    results = [kernel.read_histogram(case["table"])] if "table" in case else kernel.results
    if "digests" in case:
        is_right, detail = list(map(digest, results)) == case["digests"], "compared bit for bit"
    else:
        expected = np.load(FOLDER / case["samples"]).astype(np.float64)
        worst = np.abs(sample(results[0]) - expected).max() / np.sqrt(np.mean(expected**2))
        is_right = worst <= case["tolerance"]
        detail = f"error {worst:.1e} of the RMS, where {case['tolerance']:.1e} is allowed"
    return {"status": "ok" if is_right else "wrong", "detail": detail}


def time_burst(call: Call, count: int) -> float:
    synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    synchronize()
    return (time.perf_counter() - start) / count


def interleave(calls: Mapping[str, Call]) -> dict[str, float]:
    """The median seconds of each call, over bursts that take turns. The calls are warm."""
    counts = {name: int(BURST_SECONDS / time_burst(call, 1)) + 1 for name, call in calls.items()}
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    end = time.perf_counter() + MOST_SECONDS
    for _ in range(ROUNDS):
        for name, call in calls.items():
            seconds[name].append(time_burst(call, counts[name]))
        if time.perf_counter() > end:
            break
    return {name: statistics.median(times) for name, times in seconds.items()}


def make_peers(case: Entry, inputs: list[Tensor]) -> tuple[dict[str, Call], list[str]]:
    """Returns the peers that run, warmed up, and why this PyTorch or GPU refuses the others."""
    peers: dict[str, Call] = {}
    refusals = []
    if case["peer"]:
        function, *arguments = case["peer"]
        peers |= getattr(torch_peers, function)(inputs, *arguments)
    if case["moved_bytes"]:
        peers["a copy"] = torch_peers.copy(case["moved_bytes"] * case["copies"])
    for name, call in list(peers.items()):
        try:
            call()
        except (RuntimeError, ValueError) as error:
            refusals.append(f"{name} failed: {str(error).splitlines()[0]}")
            del peers[name]
    return peers, refusals


def measure(case: Entry, targets: list[str]) -> dict[str, Any]:
    inputs = [make_tensor(*spec) for spec in case["inputs"]]
    copies = case["copies"]
    kernels = {target: [Kernel(case, target, inputs) for _ in range(copies)] for target in targets}

    def run_copies(target: str) -> None:
        for kernel in kernels[target]:
            kernel()

    own: dict[str, Call] = {target: functools.partial(run_copies, target) for target in targets}
    for call in own.values():
        call()
    peers, refusals = make_peers(case, inputs)
    seconds = {name: time / copies for name, time in interleave(own | peers).items()}
    for target in targets:
        for kernel in kernels[target]:
            kernel.close()
    return {
        "status": "ok",
        "detail": "; ".join(refusals),
        "seconds": {target: seconds[target] for target in targets},
        "peer_seconds": {name: seconds[name] for name in peers},
    }


def answer(fields: Mapping[str, Any]) -> None:
    print(f"\n{ANSWER}{json.dumps(fields)}", flush=True)


def main() -> int:
    torch.set_grad_enabled(False)
    try:
        make_tensor("uniform", "float32", [16], 0).cpu()
        device = torch.cuda.get_device_name() if DEVICE == "cuda" else "no GPU"
        answer({"status": "ok", "detail": f"{device}, PyTorch {torch.__version__}"})
        for line in sys.stdin:
            step, case, targets = json.loads(line)
            answer(measure(case, targets) if step == "time" else verify(case, *targets))
    except Exception as error:
        traceback.print_exc()
        answer({"status": "error", "detail": repr(error)})
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
