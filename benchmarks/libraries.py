"""Measures exported libraries: their size, and a new process's time to its first result."""

import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import models
import numpy as np
import tasks

import quantopt

START = """
import sys, time, numpy, quantopt
start = time.perf_counter()
run = {}
run(*numpy.load("inputs.npz").values())
print(time.perf_counter() - start)"""
LOADERS = 'quantopt.load_compiled("m.so")', 'quantopt.load("m.mlirbc").compile()'


def measure(model: quantopt.Model, folder: Path) -> list[str]:
    model.save(module := folder / "m.mlirbc")
    exporting = timeit.timeit(partial(model.export, folder / "m.so"), number=1)
    sizes = [path.stat().st_size / 1e6 for path in (module, folder / "m.so")]
    commands = ([sys.executable, "-c", START.format(loader)] for loader in LOADERS)
    starts = [float(subprocess.check_output(command, cwd=folder)) for command in commands]
    return [
        f"{sizes[0]:.1f} MB",
        f"{sizes[1]:.1f} MB, {sizes[1] / sizes[0]:.2f}x",
        *(f"{seconds:.2f} s" for seconds in (exporting, *starts)),
    ]


def main() -> None:
    args = tasks.make_parser(__doc__).parse_args()
    print("| Model | Module | Library | Exporting | Loading | Compiling |\n" + "| --- " * 6 + "|")
    for name in (models.RESNET18, models.RESNET50, models.MOBILENET, models.DISTILBERT):
        if args.only in name:
            task = tasks.load(name, args.data)
            with tempfile.TemporaryDirectory() as folder:
                np.savez(Path(folder, "inputs.npz"), *task.evaluation[0])
                cells = measure(tasks.quantize(task, args.cache), Path(folder))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
