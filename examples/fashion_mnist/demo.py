"""Quantizes the example CNN with the command-line tools, and compares it with float."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import dataset
import numpy as np

import quantopt

MODULES = {"float": "model.mlir", "int8": "int8.mlir"}


def run(command: str, stdin: bytes = b"") -> None:
    print(f"$ {command}", flush=True)
    subprocess.run(shlex.split(command), input=stdin, check=True)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("model.mlir", "classify.c"):
        shutil.copy(Path(__file__).with_name(name), folder)
    os.chdir(folder)
    images, labels = dataset.load("t10k")
    np.save("calibration.npy", dataset.load("train")[0][:256])
    np.save("test.npy", images.reshape(100, 100, 1, 28, 28))

    run("quant-opt model.mlir --quantopt-quantize=data=calibration.npy -o int8.mlir")
    for name, module in MODULES.items():
        run(f"quant-run {module} --input=test.npy --output={name}.npy")
    run("quant-compile int8.mlir -o fashion.so")
    run("cc classify.c ./fashion.so -o classify")
    run("./classify", stdin=images[0].tobytes())

    models = {name: quantopt.load(module) for name, module in MODULES.items()}
    calls = {name: partial(m.compile(threads=1), images[:100]) for name, m in models.items()}
    rounds = [
        {name: timeit.timeit(call, number=1) for name, call in calls.items()} for _ in range(31)
    ]
    print(f"\n{'':6}{'accuracy':>10}{'size':>10}{'per image':>12}")
    for name, model in models.items():
        accuracy = np.mean(np.load(f"{name}.npy").argmax(-1).ravel() == labels)
        model.save(f"{name}.mlirbc")
        kilobytes = Path(f"{name}.mlirbc").stat().st_size / 1000
        microseconds = statistics.median(times[name] for times in rounds) / 100 * 1e6
        print(f"{name:6}{accuracy:10.2%}{kilobytes:7.0f} kB{microseconds:9.1f} us")
    print("(10,000 test images; size as bytecode; batches of 100 on one thread)")


if __name__ == "__main__":
    main()
