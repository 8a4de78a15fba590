"""Small random models, and the kinds of data that fool a quantizer."""

from dataclasses import dataclass, field

import numpy as np
from support import save_onnx

import quantopt


@dataclass
class Net:
    """Layers with random weights. With `length`, they are convolutions over a signal."""

    rng: np.random.Generator
    sizes: tuple = (32, 64, 10)
    activation: str = "Relu"
    length: int = 0
    batch: object = "N"
    gain: float = 1
    #: The unit of each input column, and of each column of the result.
    units: object = 1.0
    result_units: object = 1.0
    offsets: object = 0.0
    #: ONNX statements that turn `scores` into `y`.
    ending: str = "y = Identity(scores)"
    constants: dict = field(default_factory=dict)

    def load(self, folder):
        taps = (3,) if self.length else ()
        lines, source = [], "x"
        last = len(self.sizes) - 2
        for number, (depth, width) in enumerate(zip(self.sizes, self.sizes[1:], strict=False)):
            weights = self.rng.standard_normal((*taps, width, depth)) * self.gain
            weights /= np.sqrt(depth * np.prod(taps))
            bias = 0.1 * self.rng.standard_normal(width)
            if number == 0:
                weights /= self.units
            if number == last:
                weights *= np.reshape(self.result_units, (-1, 1))
                bias = bias * self.result_units + self.offsets
            self.constants[f"w{number}"] = np.float32(
                np.moveaxis(weights, 0, 2) if taps else weights
            )
            self.constants[f"b{number}"] = np.float32(bias)
            operator = "Conv <pads = [1, 1]>" if taps else "Gemm <transB = 1>"
            sums = "scores" if number == last else f"s{number}"
            lines.append(f"[fc{number}] {sums} = {operator} ({source}, w{number}, b{number})")
            if number < last:
                source = f"h{number}"
                lines.append(f"{source} = {self.activation}({sums})")
        x, y = (
            ", ".join(map(str, filter(None, (self.batch, size, self.length))))
            for size in (self.sizes[0], self.sizes[-1])
        )
        graph = f"net (float[{x}] x) => (float[{y}] y) {{ {' '.join(lines)} {self.ending} }}"
        return quantopt.load(save_onnx(folder / "net.onnx", graph, self.constants), check=False)

    def get_shape(self, count):
        return (count, self.sizes[0], self.length) if self.length else (count, self.sizes[0])

    def draw(self, count):
        return self.scale(self.rng.standard_normal(self.get_shape(count)))

    def drift(self, count, memory=0.999):
        """Each sample is nearly the last. Over a long time they are like those of `draw`."""
        x = self.rng.standard_normal(self.get_shape(count))
        for step in range(1, count):
            x[step] = memory * x[step - 1] + np.sqrt(1 - memory**2) * x[step]
        return self.scale(x)

    def scale(self, x):
        return np.float32((x.swapaxes(1, -1) * self.units).swapaxes(1, -1))


def get_columns(y):
    return np.float64(y).swapaxes(1, -1).reshape(-1, y.shape[1])


def compare(exact, actual):
    """The SQNR of the worst column by its variation, without masks, and the top-1 agreement."""
    exact, actual = get_columns(exact), get_columns(actual)
    agreement = np.mean(exact.argmax(1) == actual.argmax(1))
    exact = np.ma.masked_less(exact, -5e8)
    ratios = ((exact - actual) ** 2).mean(0) / exact.var(0)
    return -10 * np.log10(max(ratios.max(), 1e-20)), agreement
