"""Seeded graphs of what an NPU runs. Each step takes an image, and gives one."""

import operator

import numpy as np

from quantopt.importers import graph as g

STEPS = []


def step(function):
    STEPS.append(function)
    return function


class Graph:
    def __init__(self, rng):
        self.rng = rng
        self.channels_last = bool(rng.integers(2))
        self.axis, self.spatial = (3, (1, 2)) if self.channels_last else (1, (2, 3))
        sizes = self.integer(5, 12), self.integer(5, 12)
        self.shape = g.arrange(self.integer(1, 3), [self.pick(2, 4, 6)], sizes, self.channels_last)

    def integer(self, low, high):
        return int(self.rng.integers(low, high))

    def pick(self, *choices):
        return choices[self.integer(0, len(choices))]

    def weights(self, *shape):
        """Of sizes that keep a layer's result about as large as its input."""
        values = self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        return g.constant(np.float32(values))

    def windows(self, sizes, may_dilate=True):
        windows = []
        for size in sizes:
            taps = min(self.integer(1, 4), size)
            dilation = self.pick(1, 1, 2) if may_dilate and size >= 2 * taps else 1
            low, high = (self.integer(0, taps // 2 + 1) for _ in range(2))
            windows.append(g.Window(taps, self.pick(1, 1, 2, 3), dilation, low, high))
        return windows

    def image_windows(self, x, may_dilate=True):
        return self.windows([x.shape[axis] for axis in self.spatial], may_dilate)

    def write(self, x):
        for _ in range(self.integer(2, 6)):
            chosen = self.pick(*STEPS)
            x = chosen(self, x)
            print(chosen.__name__, x.shape)
        return x


@step
def convolve(graph, x):
    channels, windows = x.shape[graph.axis], graph.image_windows(x)
    groups = graph.pick(1, 1, channels, 2 - channels % 2)
    outputs = groups * graph.pick(1, 2, 3)
    w = graph.weights(outputs, channels // groups, *(window.taps for window in windows))
    bias = graph.pick(None, graph.weights(outputs))
    y = g.convolve(x, w, bias, windows, groups, channels_last=graph.channels_last)
    return g.each(graph.pick(lambda a: a, lambda a: g.clamp(a, -0.5, 6)), y)


@step
def convolve_other_rank(graph, x):
    batch, channels, *sizes = x.shape
    sizes = graph.pick([sizes[0] * sizes[1]], [sizes[0], 1, sizes[1]])
    windows = graph.windows(sizes)
    w = graph.weights(4, channels, *(window.taps for window in windows))
    y = g.convolve(g.reshape(x, [batch, channels, *sizes]), w, graph.weights(4), windows)
    return g.reshape(y, [batch, 4, y.shape[2], -1])


@step
def convolve_transposed(graph, x):
    w = graph.weights(x.shape[graph.axis], 2, 2, 3)
    windows = [g.Window(2, 2), g.Window(3, 1, 1, 1, 1)]
    return g.convolve_transposed(x, w, None, windows, channels_last=graph.channels_last)


@step
def linear(graph, x):
    width = graph.integer(2, 9)
    return g.linear(x, graph.weights(width, x.shape[-1]), graph.pick(None, graph.weights(width)))


@step
def attend(graph, x):
    keys = g.linear(x, graph.weights(x.shape[-1], x.shape[-1]))
    return g.matmul(g.softmax(g.matmul(x, g.transpose(keys, (0, 1, 3, 2))), -1, 0.3), x)


@step
def max_pool(graph, x):
    return g.max_pool(x, graph.image_windows(x, may_dilate=False), graph.channels_last)


@step
def average_pool(graph, x):
    windows = graph.image_windows(x, may_dilate=False)
    return g.average_pool(x, windows, graph.pick(False, True), graph.channels_last)


@step
def gate(graph, x):
    pooled = graph.pick(g.mean, g.largest, g.total)(x, graph.spatial)
    return g.each(operator.mul, x, g.each(g.sigmoid, pooled))


@step
def activate(graph, x):
    functions = g.relu, g.sigmoid, g.gelu, g.hard_swish, lambda a: g.leaky_relu(a, 0.1)
    return g.each(graph.pick(*functions), x)


@step
def combine(graph, x):
    others = g.linear(x, graph.weights(x.shape[-1], x.shape[-1])), graph.weights(x.shape[-1])
    operation = graph.pick(operator.add, operator.sub, operator.mul, g.maximum)
    return g.each(operation, x, graph.pick(*others))


@step
def concatenate(graph, x):
    return g.concatenate([x, g.each(g.gelu, x)], graph.integer(1, 4))


@step
def move(graph, x):
    axis = graph.integer(1, 4)
    return graph.pick(
        lambda: g.transpose(x, (0, *map(int, 1 + graph.rng.permutation(3)))),
        lambda: g.narrow(x, axis, 0, (x.shape[axis] + 1) // 2, 2),
        lambda: g.pad(x, [(0, 0), (1, 0), (0, 2), (1, 1)], graph.pick(0, 0.5)),
        lambda: g.flip(x, [axis]),
        lambda: g.tile(x, [1, 1, 2, 1]),
    )()
