"""Seeded graphs, on which all CPU targets must agree bit for bit and stay within their buffers.

Their float ops are those that every target rounds alike. `QUANTOPT_GRAPHS` sets how many run.
"""

import os

import numpy as np
import pytest
from guarded import check_guarded, needs_aarch64
from support import VECTOR_TARGETS, VNNI_TARGETS

import quantopt
from quantopt._linalg import Builder, Tensor, loops

SEEDS = range(int(os.environ.get("QUANTOPT_GRAPHS", "12")))
CHANNELS = [1, 2, 3, 4, 8, 13, 16, 24, 32, 40, 70]


class Graph:
    """Each step takes a channels-last image and gives another."""

    def __init__(self, seed):
        self.rng, self.b = np.random.default_rng(seed), Builder()
        sides = self.rng.choice([1, 2, 5, 9, 14, 17], 2)
        shape = (self.pick(1, 2), *map(int, sides), self.pick(*CHANNELS))
        self.input = x = Tensor("%x", shape)
        self.earlier = [x]
        steps = [self.convolve] * 3 + [self.linear, self.attend, self.pool, self.add, self.move]
        for _ in range(self.pick(2, 3, 5)):
            x = self.pick(*steps)(x)
            self.earlier.append(x)
        self.text = self.b.finish(f"%x: {self.input.type}", [x])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def weights(self, *shape):
        return self.b.constant(np.float32(self.rng.standard_t(self.pick(3, 30), shape) / 8))

    def finish(self, x):
        x = self.b.map("%y = arith.addf %a, %b : f32", x, self.weights(x.shape[-1]))
        relu = "%zero = arith.constant 0.0 : f32\n%y = arith.maximumf %a, %zero : f32"
        return self.pick(x, self.b.map(relu, x))

    def convolve(self, x):
        (n, *sides, channels), taps, stride = x.shape, self.pick(1, 3, 3, 3, 5), self.pick(1, 1, 2)
        groups = self.pick(1, 1, channels, np.gcd(channels, 4).item())
        columns = self.pick(1, 1, 2) if groups == channels > 1 else self.pick(*CHANNELS)
        x = self.b.pad(x, [(0, 0), *[(taps // 2, taps // 2)] * 2, (0, 0)])
        x = self.b.expand(x, [*zip(x.shape[:3]), (groups, channels // groups)])
        sides = [(side - 1) // stride + 1 for side in sides]
        window = ["d0", f"d1 * {stride} + d5", f"d2 * {stride} + d6", "d3", "d7"]
        w = self.weights(groups, columns, taps, taps, channels // groups)
        y = self.b.contract((x, window), (w, loops(5, 3)), (n, *sides, groups, columns), 8)
        return self.finish(self.b.reshape(y, (n, *sides, groups * columns)))

    def linear(self, x):
        w = self.weights(x.shape[3], self.pick(*CHANNELS))
        shape = (*x.shape[:3], w.shape[1])
        return self.finish(self.b.contract((x, [*loops(3), "d4"]), (w, ["d4", "d3"]), shape, 5))

    def attend(self, x):
        rows, columns = (x, ["d0", "d1", "d2", "d4"]), (x, ["d0", "d1", "d3", "d4"])
        return self.b.contract(rows, columns, (*x.shape[:3], x.shape[2]), 5)

    def pool(self, x):
        shape = (x.shape[0], *((side + 1) // 2 for side in x.shape[1:3]), x.shape[3])
        x = self.b.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], -np.inf)
        inputs = [
            (x, ["d0", "d1 * 2 + d4", "d2 * 2 + d5", "d3"]),
            (self.b.fill((3, 3), None), ["d4", "d5"]),
        ]
        result = [(self.b.fill(shape, -np.inf), loops(4))]
        return self.b.generic(inputs, result, 6, "%y = arith.maximumf %a, %c : f32")

    def add(self, x):
        other = self.pick(*(y for y in self.earlier if y.shape == x.shape))
        return self.b.map(f"%y = arith.{self.pick('addf', 'subf', 'mulf')} %a, %b : f32", x, other)

    def move(self, x):
        return self.pick(
            self.b.transpose(x, self.rng.permutation(4).tolist()),
            self.b.concatenate([x, x], self.pick(1, 2, 3)),
            self.b.slice(x, [range(size // 3, size, self.pick(1, 2)) for size in x.shape]),
        )

    def quantize(self):
        """Returns the model, an input beyond the calibrated range, and its result."""
        samples = self.rng.standard_normal((9, *self.input.shape), np.float32)
        options = self.pick(
            {}, {}, {"headroom": "none"}, {"activations": "i8"}, {"weights": "u8"},
            {"activations": "i16"}, {"granularity": "tensor"}, {"scheme": "tflite"},
        )  # fmt: skip
        # With no budget, no layer goes back to float.
        model = quantopt.parse(self.text).quantize(samples, min_sqnr=-999, **options)
        model = quantopt.parse(str(model))
        return model, 2 * samples[0], model.compile("reference")(2 * samples[0])


@pytest.mark.parametrize("seed", SEEDS)
def test_targets_agree(seed):
    model, x, expected = Graph(seed).quantize()
    for target in (*VECTOR_TARGETS, VNNI_TARGETS[seed % 2]):
        np.testing.assert_array_equal(model.compile(target, 1 + seed % 2)(x), expected)
    check_guarded(model, model.compile().inputs, [x], expected)
    lowered = quantopt.parse(str(model.transform("quantopt-lower-to-linalg")))
    np.testing.assert_array_equal(lowered.compile()(x), expected)
    assert model.to_fake_quant().compile()(x).shape == expected.shape


@needs_aarch64
@pytest.mark.parametrize("seed", SEEDS)
def test_aarch64(seed):
    model, x, expected = Graph(seed + 10**6).quantize()
    check_guarded(model, model.compile().inputs, [x], expected, "aarch64")
    with pytest.raises(quantopt.Error, match="only for export"):
        model.compile("aarch64")
