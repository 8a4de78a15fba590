"""Writes a folder that checks and times the GPU kernels on a machine without QuantOpt.

There, run `python check.py`.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import cases
import check
import networks
import numpy as np
import torch

TARGETS = ["sm_80", "sm_89", "sm_90"]
NUM_KEYS = 1 << 19
OBSERVER = f"""
long observed[{NUM_KEYS + 2}];
void quantopt_observe_table(const char *name, const long *table) {{
  __builtin_memcpy(observed, table, sizeof observed);
}}"""


def add_case(folder: Path, stem: str, case: cases.Case, targets: list[str], oracle: str) -> Any:
    run = case.model.compile(oracle)
    inputs = [check.make_tensor(*spec, device="cpu") for spec in case.inputs]
    outputs = run(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    results = [
        torch.from_numpy(array).to(getattr(torch, port.element_type))
        for array, port in zip(outputs, run.results, strict=True)
    ]
    entry: dict[str, Any] = {
        "name": case.name,
        "inputs": case.inputs,
        "dynamic_sizes": [
            [size for size, declared in zip(x.shape, port.shape, strict=True) if declared is None]
            for x, port in zip(inputs, run.inputs, strict=True)
        ],
        "results": [(str(y.dtype).removeprefix("torch."), y.shape) for y in results],
    }
    if case.peer:
        entry |= {"peer": case.peer, "operations": case.operations}
    if case.tolerance:
        entry |= {"samples": f"{stem}.pt", "tolerance": case.tolerance}
        torch.save(check.sample(results[0]), folder / entry["samples"])
    else:
        entry["digests"] = list(map(check.digest, results))
    for target in targets:
        # The symbols take their prefix from the file's name.
        with tempfile.TemporaryDirectory() as scratch:
            case.model.export(Path(scratch, "model.so"), target)
            shutil.move(Path(scratch, "model.so"), folder / f"{stem}_{target}.so")
    return [entry | {"target": t, "library": f"{stem}_{t}.so"} for t in targets]


def add_histogram(folder: Path, target: str) -> Any:
    """Only calibration compiles this kernel, so it is linked here with an observer."""
    spec = cases.uniform("float32", 4097, 4096)
    t = cases.tensor("float32", spec[2])
    body = f"""
        %0 = quantopt.calibrate "x" %x0 : {t}
        %y0 = tensor.extract_slice %0[0, 0] [1, 4] [1, 1] : {t} to tensor<4xf32>"""
    lowered = cases.parse([t], ["tensor<4xf32>"], body).transform(
        f"quantopt-lower-to-gpu{{target={target} observe}}"
    )
    library = f"histogram_{target}.so"
    with tempfile.TemporaryDirectory() as scratch:
        lowered.save(Path(scratch, "model.mlir"))
        Path(scratch, "observer.c").write_text(OBSERVER)
        for command in [
            ["mlir-translate-22", "--mlir-to-llvmir", "model.mlir", "-o", "model.ll"],
            ["clang-22", "-w", "-shared", "-fPIC", "model.ll", "observer.c", "-o", library],
        ]:
            subprocess.run(command, cwd=scratch, check=True)
        shutil.move(Path(scratch, library), folder / library)

    x = check.make_tensor(*spec, device="cpu").numpy().ravel()
    counts = np.bincount(x.view(np.uint32) >> 13, minlength=NUM_KEYS)
    # The maximum is positive, and the minimum negative.
    ranks = [x.max().view(np.uint32) | 1 << 31, x.min().view(np.uint32)]
    return {
        "name": f"histogram {tuple(spec[2])}, with the copy to the host",
        "target": target,
        "library": library,
        "inputs": [spec],
        "dynamic_sizes": [[]],
        "results": [("float32", [4])],
        "table": NUM_KEYS + 2,
        "digests": [check.digest(torch.from_numpy(np.append(counts, ranks)))],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", choices=TARGETS, default="sm_90", help="for the large cases")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    entries = [add_histogram(args.folder, target) for target in TARGETS]
    for number, case in enumerate([*cases.make_checks(), *networks.make_networks()]):
        entries += add_case(args.folder, f"check{number}", case, TARGETS, "reference")
    # `reference` would take many minutes over these. The tests hold `host` to it.
    for number, case in enumerate(cases.make_benchmarks()):
        entries += add_case(args.folder, f"large{number}", case, [args.target], "host")
    (args.folder / "cases.json").write_text(json.dumps(entries, indent=1))
    shutil.copy(check.__file__, args.folder)


if __name__ == "__main__":
    main()
