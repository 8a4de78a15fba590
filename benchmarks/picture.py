"""Draws the picture of docs/benchmarks.md from its table of language models."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
TOOLS = {"QuantOpt": "o-", "llama.cpp": "s", "NNCF": "^", "ONNX Runtime": "v"}


def main() -> None:
    text = (DOCS / "benchmarks.md").read_text()
    table = text.partition("| SmolLM2-135M-Instruct |")[2].partition("\n\n")[0]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for tool, style in TOOLS.items():
        points = sorted(
            (float(size), float(error), re.sub("^,? |`", "", name.removeprefix(tool)))
            for name, error, _, size, _ in rows
            if name.startswith(tool) and "without samples" not in name
        )
        sizes, errors, _ = zip(*points, strict=True)
        (line,) = axes.plot(sizes, errors, style, label=tool)
        for size, error, label in points:
            offset = (-4, -11) if tool == "QuantOpt" else (6, -4)
            axes.annotate(
                label,
                (size, error),
                offset,
                textcoords="offset points",
                color=line.get_color(),
                horizontalalignment="right" if offset[0] < 0 else "left",
                size=8,
            )
    axes.set(xlim=(66, 152), ylim=(0.002, 0.4), yscale="log")
    axes.set(xlabel="Size, MB", ylabel="KL divergence from float")
    axes.set_title("SmolLM2-135M-Instruct on WikiText: lower and further left is better", size=10)
    axes.legend()
    figure.savefig(DOCS / "language.png", dpi=100)


if __name__ == "__main__":
    main()
