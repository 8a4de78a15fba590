"""What quantization did to each layer, as a table, a page or JSON."""

import base64
import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._error import Error

COLUMNS = ["Layer", "Precision", "Kernel", "Repairs", "Own SQNR", "Output SQNR", "Clipped"]


class Report:
    """`Model.report` makes one. Printing it gives a table, and a notebook shows its page.

    Both put the most harmful layers first.
    """

    def __init__(self, text: str) -> None:
        self._data: dict[str, Any] = json.loads(text)
        #: The signal-to-quantization-noise ratio of the worst result, in dB.
        self.sqnr: float = self._data["sqnr"]
        #: A dict for each layer, in the order in which they run.
        self.layers: list[dict[str, Any]] = self._data["layers"]

    @property
    def int8_share(self) -> float:
        """Of the multiply-adds with constant weights."""
        layers = [layer for layer in self.layers if layer["constant_weights"]]
        narrow = sum(layer["multiply_adds"] for layer in layers if layer["int8"])
        return float(narrow / max(1, sum(layer["multiply_adds"] for layer in layers)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.json` file, or an `.html` page that needs nothing else."""
        suffix = check_suffix(path)
        text = self._render(is_page=True) if suffix == ".html" else json.dumps(self._data, indent=1)
        _core.write_file(os.fspath(path), text)

    def __str__(self) -> str:
        from tabulate import tabulate

        rows = [[make_printable(cell) for cell in make_row(layer)] for layer in self._rank()]
        return f"{tabulate(rows, COLUMNS, disable_numparse=True)}\n\n{self._summarize()}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._render(is_page=False)

    def _rank(self) -> list[dict[str, Any]]:
        return sorted(self.layers, key=get_harm, reverse=True)

    def _summarize(self) -> str:
        changed, divergence = self._data["changed_choices"], self._data["divergence"]
        choices = "" if changed is None else f"{changed:.1%} of the labels change. "
        if divergence is not None:
            choices = (
                f"The top choice changes {changed:.1%} of the time "
                f"(KL divergence {divergence:.4f}). "
            )
        sizes = [format_size(self._data[key]) for key in ("float_bytes", "bytes")]
        return (
            f"Output SQNR {self.sqnr:.1f} dB on {self._data['samples']} samples. {choices}"
            f"{self.int8_share:.1%} of the multiply-adds with constant weights are in int8. "
            f"Constants went from {sizes[0]} to {sizes[1]}. Kernels are for {self._data['target']}."
        )

    def _render(self, is_page: bool) -> str:
        import jinja2

        total = sum(map(get_harm, self.layers)) or 1
        rows = [
            (make_row(layer), get_harm(layer) / total, draw_histogram(layer))
            for layer in self._rank()
        ]
        jinja = jinja2.Environment(
            loader=jinja2.PackageLoader("quantopt", "quantization"), autoescape=True
        )
        return jinja.get_template("report.html").render(
            is_page=is_page, summary=self._summarize(), columns=COLUMNS, rows=rows
        )


def check_suffix(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".html", ".json"):
        raise Error(f"cannot tell what to write to '{path}'; expected .html or .json")
    return suffix


def get_harm(layer: dict[str, Any]) -> float:
    """The error in the model's results from this layer alone, over their signal."""
    return 0 if layer["output_sqnr"] is None else float(10 ** (-layer["output_sqnr"] / 10))


def format_size(size: int) -> str:
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:.1f} MB"


def make_printable(text: str) -> str:
    """Keeps a layer's name from steering the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def make_row(layer: dict[str, Any]) -> list[str]:
    ratios = [("", layer["own_sqnr"]), ("~" * layer["is_estimated"], layer["output_sqnr"])]
    return [
        *(layer[key] for key in ("name", "precision", "kernel")),
        ", ".join(layer["repairs"]),
        *("" if ratio is None else f"{mark}{ratio:.1f} dB" for mark, ratio in ratios),
        f"{layer['clipped']:.3%}" if layer["range"] else "",
    ]


def draw_histogram(layer: dict[str, Any]) -> str:
    """Returns an SVG image in base64."""
    from matplotlib.figure import Figure

    histogram = layer["histogram"]
    counts = histogram["counts"]
    figure = Figure(figsize=(3.2, 0.6))
    axes = figure.add_axes((0.04, 0.33, 0.92, 0.65))
    if layer["range"]:
        axes.axvspan(*layer["range"], facecolor="#fde8c8", edgecolor="#c2570c")
    edges = np.linspace(histogram["min"], histogram["max"], len(counts) + 1)
    axes.stairs(np.log1p(counts), edges, fill=True, color="#35608f")
    axes.set_yticks([])
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(labelsize=7, length=2, pad=1)
    axes.spines[["left", "top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return base64.b64encode(image.getvalue()).decode()
