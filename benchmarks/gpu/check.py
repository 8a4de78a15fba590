"""Checks the kernels in this folder against their stored results, and times them.

It needs the CUDA driver and PyTorch. `bundle.py` writes the folder.
"""

import argparse
import ctypes
import hashlib
import json
import math
import statistics
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

Tensor = Any
Call = Callable[[], object]
# A float result is compared at about this many evenly spaced places.
SAMPLED_ELEMENTS = 1 << 16


def make_tensor(kind: str, dtype: str, shape: list[int], seed: int, device: str = "cuda") -> Tensor:
    """Hashes each position, so that every machine makes the same values.

    `uniform` is [-1, 1) for floats and the whole range for bytes. `bits` is every bit pattern,
    and `e4m3` the codes of uniform floats.
    """
    x = torch.arange(math.prod(shape), device=device).view(shape)
    if kind == "bits":
        return x.to(getattr(torch, f"int{8 * getattr(torch, dtype).itemsize}")).view(
            getattr(torch, dtype)
        )
    x += seed << 24
    for factor in (0x7FEB352D, 0x2C1B3C6D, 0x297A2D39):
        x.mul_(factor).bitwise_and_(0xFFFFFFFF)
        x ^= x >> 15
    floats = (x >> 8).float() / 2**23 - 1
    if kind == "e4m3":
        return (448 * floats).to(torch.float8_e4m3fn).view(torch.int8)
    return (x if dtype == "int8" else floats).to(getattr(torch, dtype))


def digest(tensor: Tensor) -> str:
    if tensor.is_floating_point():
        # The bits of a NaN are left to the target.
        tensor = torch.where(tensor.isnan(), torch.full_like(tensor, math.nan), tensor)
    tensor = tensor.cpu().contiguous()
    return hashlib.sha256(ctypes.string_at(tensor.data_ptr(), tensor.nbytes)).hexdigest()


def sample(tensor: Tensor) -> Tensor:
    return tensor.flatten()[:: tensor.numel() // SAMPLED_ELEMENTS | 1].cpu().clone()


class Kernel:
    """A compiled case, with its inputs and results on the GPU."""

    def __init__(self, folder: Path, case: Mapping[str, Any]) -> None:
        self.library = ctypes.CDLL(str(folder / case["library"]))
        self.library.model_create.restype = ctypes.c_void_p
        self.library.model_error.restype = ctypes.c_char_p
        self.context = ctypes.c_void_p(self.library.model_create(0))
        self.inputs = [make_tensor(*spec) for spec in case["inputs"]]
        self.results = [
            make_tensor("uniform", dtype, shape, 99) for dtype, shape in case["results"]
        ]
        self.arguments: list[Any] = [self.context]
        for tensor, sizes in zip(self.inputs, case["dynamic_sizes"], strict=True):
            self.arguments += [ctypes.c_void_p(tensor.data_ptr()), *map(ctypes.c_int64, sizes)]
        self.arguments += [ctypes.c_void_p(result.data_ptr()) for result in self.results]

    def __call__(self) -> None:
        if self.library.model_main(*self.arguments) != 0:
            raise RuntimeError(self.library.model_error(self.context).decode())

    def read_histogram(self, size: int) -> Tensor:
        table = (ctypes.c_int64 * size).in_dll(self.library, "observed")
        return torch.frombuffer(table, dtype=torch.int64)


def verify(kernel: Kernel, folder: Path, case: Mapping[str, Any]) -> tuple[bool, str]:
    kernel()
    results = [kernel.read_histogram(case["table"])] if "table" in case else kernel.results
    if "digests" in case:
        return list(map(digest, results)) == case["digests"], "bit for bit"
    expected = torch.load(folder / case["samples"]).double()
    error = float((sample(results[0]) - expected).abs().max() / expected.square().mean().sqrt())
    return error <= case["tolerance"], f"error {error:.1e} of the RMS"


def interleave(calls: Mapping[str, Call], rounds: int = 11, burst: int = 20) -> dict[str, float]:
    """The median seconds per call, between events around bursts that take turns."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # The first call keeps the GPU busy while the next ones are queued.
            call()
            start.record()
            for _ in range(burst):
                call()
            end.record()
            end.synchronize()
            seconds[name].append(start.elapsed_time(end) / 1000 / burst)
    return {name: statistics.median(times) for name, times in seconds.items()}


def quantize_blocks(x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    blocks = x.view(-1, rows, x.shape[1] // 128, 128).float()
    largest = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-8)
    return (blocks * (448 / largest)).to(torch.float8_e4m3fn), largest / 448


def dequantize_blocks(codes: Tensor, scales: Tensor) -> Tensor:
    blocks = codes.view(len(scales), -1, scales.shape[1], 128)
    return (blocks.float() * scales[:, None, :, None]).bfloat16()


def make_peers(name: str, inputs: list[Tensor]) -> dict[str, Call]:
    """The same work in PyTorch. The matrix products get weights in its best layout."""
    x = inputs[0]
    if name in ("int8", "fp8"):
        w = make_tensor("uniform", "int8" if name == "int8" else "float32", x.shape, 7, "cuda")
        if name == "int8":
            return {"torch._int_mm": lambda: torch._int_mm(x, w.t())}
        a, b = x.view(torch.float8_e4m3fn), (448 * w).to(torch.float8_e4m3fn)
        one = torch.ones((), device="cuda")
        return {
            "torch._scaled_mm": lambda: torch._scaled_mm(
                a, b.t(), one, one, out_dtype=torch.bfloat16
            )
        }
    functions: dict[str, Callable[..., object]] = {
        "quantize": lambda x: ((x / 0.007).round() + 128).clamp(0, 255).to(torch.uint8),
        "dequantize": lambda x: (x.view(torch.uint8).int() - 128).float() * 0.007,
        "fake_quant": lambda x: (x / 0.007).round().clamp(-128, 127) * 0.007,
        "groups": lambda x: quantize_blocks(x, 1),
        "blocks": lambda x: quantize_blocks(x, 128),
        "dequantize_blocks": dequantize_blocks,
    }
    if name == "dequantize_blocks":
        inputs = [x.view(torch.float8_e4m3fn), inputs[1]]
    torch.compiler.reset()
    compiled = torch.compile(functions[name], dynamic=False)
    return {"torch.compile": lambda: compiled(*inputs)}


def measure(kernel: Kernel, case: Mapping[str, Any]) -> str:
    if "peer" not in case:
        return f"{interleave({'own': kernel}, rounds=3)['own'] * 1e6:.1f} us"
    calls: dict[str, Call] = {"own": kernel, **make_peers(case["peer"], kernel.inputs)}
    moved = sum(tensor.nbytes for tensor in kernel.inputs + kernel.results)
    if not case["operations"]:
        source, target = torch.empty(2, moved // 2, dtype=torch.uint8, device="cuda").random_()
        calls["copy"] = lambda: target.copy_(source)
    seconds = interleave(calls)
    own = seconds.pop("own")
    work, unit = (case["operations"], "TOP/s") if case["operations"] else (moved, "TB/s")
    ratios = [
        f"{time / own:.2f}x {name} ({work / time / 1e12:.4g})" for name, time in seconds.items()
    ]
    return f"{own * 1e6:.1f} us, {work / own / 1e12:.4g} {unit}: {', '.join(ratios)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    parser.add_argument("--no-timing", action="store_true")
    args = parser.parse_args()
    folder = Path(__file__).resolve().parent
    major, minor = torch.cuda.get_device_capability()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Case | Target | Result | Speed |\n| --- | --- | --- | --- |")
    failures = 0
    for case in json.loads((folder / "cases.json").read_text()):
        needed, actual = int(case["target"][3:]), 10 * major + minor
        if args.only not in case["name"]:
            continue
        if actual < needed or (needed == 90 and actual != 90):
            print(f"| {case['name']} | {case['target']} | skipped: not for this GPU | |")
            continue
        kernel = Kernel(folder, case)
        passed, how = verify(kernel, folder, case)
        failures += not passed
        speed = "" if args.no_timing else measure(kernel, case)
        verdict = f"{'ok' if passed else 'FAILED'}, {how}"
        print(f"| {case['name']} | {case['target']} | {verdict} | {speed} |", flush=True)
        kernel.library.model_destroy(kernel.context)
    print(f"\n{failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
