"""Seeded graphs, on which all CPU targets must agree bit for bit and stay within their buffers.

Their float ops are those that every target rounds alike. `QUANTOPT_GRAPHS` sets how many run.
"""

import operator
import os

import numpy as np
import pytest
from guarded import ARM_TARGETS, check_guarded, needs_aarch64
from support import VECTOR_TARGETS, VNNI_TARGETS, build_model

import quantopt
from quantopt.importers import graph as g

SEEDS = range(int(os.environ.get("QUANTOPT_GRAPHS", "12")))
CHANNELS = [1, 2, 3, 4, 8, 13, 16, 24, 32, 40, 70]
INTEGERS = [f"{sign}{bits}" for sign in "iu" for bits in range(2, 9)]


class Graph:
    """Each step takes a channels-last image and gives another."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        sides = self.rng.choice([1, 2, 5, 9, 14, 17], 2)
        self.shape = (self.pick(1, 2), *map(int, sides), self.pick(*CHANNELS))
        self.attends = False
        self.model = build_model(self.write, self.shape)

    def write(self, x):
        self.earlier = [x]
        steps = [self.convolve] * 3 + [self.linear, self.attend, self.pool, self.add, self.move]
        for _ in range(self.pick(2, 3, 5)):
            self.earlier.append(self.pick(*steps)(self.earlier[-1]))
        return self.earlier[-1]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def weights(self, *shape):
        return g.constant(self.rng.standard_t(self.pick(3, 30), shape) / 8, g.F32)

    def finish(self, x):
        x = g.each(operator.add, x, self.weights(x.shape[-1]))
        return self.pick(x, g.each(g.relu, x))

    def convolve(self, x):
        channels, taps, stride = x.shape[3], self.pick(1, 3, 3, 3, 5), self.pick(1, 1, 2)
        groups = self.pick(1, 1, channels, np.gcd(channels, 4).item())
        columns = self.pick(1, 1, 2) if groups == channels > 1 else self.pick(*CHANNELS)
        w = self.weights(groups * columns, channels // groups, taps, taps)
        windows = [g.Window(taps, stride, low=taps // 2, high=taps // 2)] * 2
        return self.finish(g.convolve(x, w, None, windows, groups, channels_last=True))

    def linear(self, x):
        return self.finish(g.matmul(x, self.weights(x.shape[3], self.pick(*CHANNELS))))

    def attend(self, x):
        self.attends = True
        return g.matmul(x, x, (False, True))

    def pool(self, x):
        return g.max_pool(x, [g.Window(3, 2, low=1, high=1)] * 2, channels_last=True)

    def add(self, x):
        other = self.pick(*(y for y in self.earlier if y.shape == x.shape))
        return g.each(self.pick(operator.add, operator.sub, operator.mul), x, other)

    def move(self, x):
        moved = g.transpose(x, self.rng.permutation(4).tolist())
        joined = g.concatenate([x, x], self.pick(1, 2, 3))
        for axis, size in enumerate(x.shape):
            x = g.slice_axis(x, axis, size // 3, None, self.pick(1, 2))
        return self.pick(moved, joined, x)

    def pick_options(self):
        return self.pick(
            {}, {}, {"headroom": "none"}, {"activations": "i8"}, {"weights": "u8"},
            {"activations": "i16"}, {"granularity": "tensor"}, {"scheme": "tflite"},
        )  # fmt: skip

    def quantize(self):
        """Returns the model, an input beyond the calibrated range, and its result."""
        samples = self.rng.standard_normal((9, *self.shape), np.float32)
        options = self.pick_options()
        # With no budget, only attention can go back to float, where targets differ.
        model = self.model.quantize(samples, min_sqnr=-999, repair=not self.attends, **options)
        model = quantopt.parse(str(model))
        return model, 2 * samples[0], model.compile("reference")(2 * samples[0])


class FewBitGraph(Graph):
    """Linear layers, with weights in groups or a scale for each token."""

    def write(self, x):
        self.earlier = [x, self.linear(x)]
        for _ in range(self.pick(1, 2, 4)):
            step = self.pick(self.linear, self.linear, self.add, self.move)
            self.earlier.append(step(self.earlier[-1]))
        return self.earlier[-1]

    def linear(self, x):
        return self.finish(g.matmul(x, self.weights(x.shape[3], self.pick(*CHANNELS, 64, 160))))

    def pick_options(self):
        integers = {"weights": self.pick(*INTEGERS), "group_size": self.pick(5, 16, 32, 64, 999)}
        named = {"weights": self.pick("nf4", "mxfp4", "mxfp8", "nvfp4")}
        return self.pick(integers, integers, named, {"scheme": "dynamic"})


def make_graph(seed):
    return (FewBitGraph if seed % 3 == 2 else Graph)(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_targets_agree(seed):
    model, x, expected = make_graph(seed).quantize()
    for target in (*VECTOR_TARGETS, VNNI_TARGETS[seed % 2]):
        np.testing.assert_array_equal(model.compile(target, 1 + seed % 2)(x), expected)
    # The library derives other weights for each of its targets.
    for cpu in (None, "Haswell", "Nehalem"):
        check_guarded(model, model.compile().inputs, [x], expected, "x86-64", cpu)
    lowered = quantopt.parse(str(model.transform("quantopt-lower-to-linalg")))
    np.testing.assert_array_equal(lowered.compile()(x), expected)
    assert model.to_fake_quant().compile()(x).shape == expected.shape


@needs_aarch64
@pytest.mark.parametrize("seed", SEEDS)
def test_aarch64(seed, capfd):
    model, x, expected = make_graph(seed + 10**6).quantize()
    for target in ARM_TARGETS:
        check_guarded(model, model.compile().inputs, [x], expected, target)
    assert "not a recognized" not in capfd.readouterr().err
    with pytest.raises(quantopt.Error, match="only for export"):
        model.compile("aarch64")
