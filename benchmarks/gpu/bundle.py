"""Writes a folder that checks and times the GPU kernels on a machine without QuantOpt.

There, run `python check.py`.
"""

import argparse
import hashlib
import json
import lzma
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import cases
import networks
import numpy as np
import timed_cases
import torch
from cases import Case
from check import Entry
from seeded import Tensor, digest, make_tensor, sample

TARGETS = ["sm_80", "sm_89", "sm_90"]
#: What runs on the GPU's host.
SCRIPTS = ["check.py", "seeded.py", "torch_models.py", "torch_peers.py", "worker.py"]
MOST_BYTES = 30_000_000
NUM_KEYS = 1 << 19
OBSERVER = f"""
long observed[{NUM_KEYS + 2}];
void quantopt_observe_table(const char *name, const long *table) {{
  __builtin_memcpy(observed, table, sizeof observed);
}}"""


def lower(case: Case, target: str, options: str = "") -> str:
    options += " observe" * (case.kernel == "histogram")
    return str(case.model.transform(f"quantopt-lower-to-gpu{{target={target} {options}}}"))


def link_with_observer(lowered: str, folder: Path) -> None:
    """Only calibration compiles the histogram's kernel, so `export` cannot write its library."""
    (folder / "model.mlir").write_text(lowered)
    (folder / "observer.c").write_text(OBSERVER)
    for command in [
        ["mlir-translate-22", "--mlir-to-llvmir", "model.mlir", "-o", "model.ll"],
        ["clang-22", "-w", "-shared", "-fPIC", "model.ll", "observer.c", "-o", "model.so"],
    ]:
        subprocess.run(command, cwd=folder, check=True)


def count_histogram(values: Tensor) -> Tensor:
    x = values.numpy().ravel()
    counts = np.bincount(x.view(np.uint32) >> 13, minlength=NUM_KEYS)
    # The maximum is positive, and the minimum negative.
    ranks = [x.max().view(np.uint32) | 1 << 31, x.min().view(np.uint32)]
    return torch.from_numpy(np.append(counts, ranks))


class Bundle:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise SystemExit(f"'{folder}' is not empty")
        self.folder = folder
        self.entries: list[Entry] = []
        for script in SCRIPTS:
            shutil.copy(Path(__file__).with_name(script), folder)

    def compile(self, case: Case, target: str) -> bytes:
        # The symbols take their prefix from the file's name.
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.so")
            if case.kernel == "histogram":
                link_with_observer(lower(case, target), path.parent)
            else:
                case.model.export(path, target)
            return path.read_bytes()

    def add_libraries(self, case: Case, targets: Sequence[str]) -> dict[str, str]:
        """Leaves out a variant that changes nothing in this case's kernels."""
        names: dict[str, str] = {}
        for target in targets:
            library = self.compile(case, target)
            name = f"{hashlib.sha256(library).hexdigest()[:16]}.so.xz"
            if name not in names.values():
                (self.folder / name).write_bytes(lzma.compress(library, preset=3))
                names[target] = name
        return names

    def add_results(self, case: Case, oracle: str) -> Entry:
        """Runs the case on the CPU target `oracle`, and keeps enough to compare with."""
        run = case.model.compile(oracle)
        inputs = [make_tensor(*spec, device="cpu") for spec in case.inputs]
        outputs = run(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        results = [
            torch.from_numpy(array).to(getattr(torch, port.element_type))
            for array, port in zip(outputs, run.results, strict=True)
        ]
        entry: Entry = {
            "dynamic_sizes": [
                [size for size, known in zip(x.shape, port.shape, strict=True) if known is None]
                for x, port in zip(inputs, run.inputs, strict=True)
            ],
            "results": [(str(y.dtype).removeprefix("torch."), y.shape) for y in results],
        }
        if case.kernel == "histogram":
            entry["table"], results = NUM_KEYS + 2, [count_histogram(inputs[0])]
        if not case.tolerance:
            return entry | {"digests": list(map(digest, results))}
        entry["samples"] = f"samples{len(self.entries)}.npy"
        np.save(self.folder / entry["samples"], sample(results[0]))
        return entry

    def add(self, case: Case, targets: Sequence[str], oracle: str) -> None:
        print(case.name, flush=True)
        entry = {key: value for key, value in vars(case).items() if key not in ("source", "model")}
        entry |= self.add_results(case, oracle) | {"libraries": self.add_libraries(case, targets)}
        self.entries.append(entry)
        (self.folder / "cases.json").write_text(json.dumps(self.entries, indent=1))

    def add_all(self, args: argparse.Namespace, shrink: int = 1) -> None:
        variants = [args.target, *(f"{args.target}:{settings}" for settings in args.variant)]
        # A misspelt variant fails here, and not after minutes.
        for variant in variants:
            lower(next(cases.casts(4)), variant)
        for case in chain(cases.make_checks(), networks.make_networks()):
            if re.search(args.only, case.name):
                self.add(case, TARGETS, "reference")
        # `reference` would take many minutes over these. The tests hold `host` to it.
        for case in timed_cases.make_timed_cases(shrink):
            if re.search(args.only, case.name):
                self.add(case, variants, "host")


def parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("folder", type=Path)
    add("--target", choices=TARGETS, default="sm_90", help="for the timed cases")
    add("--variant", nargs="+", default=[], help="more kernels to time, such as width=128:stages=6")
    add("--only", default="", help="keep the cases whose name matches this regular expression")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments(__doc__)
    Bundle(args.folder).add_all(args)
    size = sum(path.stat().st_size for path in args.folder.iterdir())
    print(f"{size / 1e6:.1f} MB in {args.folder}")
    if size > MOST_BYTES:
        raise SystemExit(f"that is more than {MOST_BYTES // 10**6} MB; use fewer cases or variants")


if __name__ == "__main__":
    main()
