"""Estimates with llvm-mca how near the inner loops of the Arm targets come to their peak.

The peak is what llvm-mca gives for the multiplying instruction alone. It models neither caches nor
anything outside the loop, so this is no measurement.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import groups
import layers

import quantopt

CORES = {
    "neoverse-n1": "aarch64-dotprod",
    "neoverse-n2": "aarch64-i8mm",
    "neoverse-v1": "aarch64-i8mm",
    "neoverse-v2": "aarch64-i8mm",
}
PRODUCT = re.compile(r"\b(sdot|smmla)\b")


def make_models() -> dict[str, quantopt.Model]:
    shapes = {
        "128, 768, 768": ((128, 768), (768, 768)),
        "3x3, 28x28x128": ((1, 28, 28, 128), (3, 3, 128, 128)),
        "depthwise 3x3, 28x28x192": ((1, 28, 28, 192), (3, 3, 1, 192)),
    }
    return {
        name: layers.build_float_layer(layers.make_layer(*own)).quantize(headroom="none")
        for name, own in shapes.items()
    } | {"4 bits in groups of 32": groups.build_own([groups.make_weights(768, 768, 0)])}


def find_inner_loop(model: quantopt.Model, target: str) -> str:
    """Of the blocks that branch back to their own start, the one with the most products."""
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder, "model.s"), target)
        blocks = re.split(r"^(?=\.LBB\w+:)", path.read_text(), flags=re.MULTILINE)
    loops = (re.match(r"(\.LBB\w+):.*?\s\1\n", block, re.DOTALL) for block in blocks)
    return max((loop[0] for loop in loops if loop), key=lambda loop: len(PRODUCT.findall(loop)))


def count_products_per_cycle(code: str, core: str, tool: str) -> float:
    command = [tool, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"]
    report = subprocess.run(command, input=code, capture_output=True, text=True, check=True).stdout
    return 100 * len(PRODUCT.findall(code)) / int(re.findall(r"Total Cycles: +(\d+)", report)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca-22")
    tool = parser.parse_args().mca
    print(f"| Layer | {' | '.join(CORES)} |\n" + "| --- " * (1 + len(CORES)) + "|")
    for name, model in make_models().items():
        cells = []
        for core, target in CORES.items():
            loop = find_inner_loop(model, target)
            product = PRODUCT.findall(loop)[0]
            alone = "".join(f"{product} v{number}.4s, v30.16b, v31.16b\n" for number in range(24))
            own, peak = (count_products_per_cycle(code, core, tool) for code in (loop, alone))
            cells.append(f"{own / peak:.0%} of `{product}`")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
