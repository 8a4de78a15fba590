"""Seeded float graphs through the TFLite exporter, with the check off, and then in each runtime."""

import collections
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from differential import SEED
from support import may_miss_budget

import quantopt

pytest.importorskip("ai_edge_litert", reason="needs quantopt[tflite]")

import tflite_graphs as steps
from ai_edge_litert.interpreter import Interpreter
from tflite_runtimes import RUNTIMES, Unsupported, list_operators, run_apart, store_shapes

from quantopt.exporters.check import decode, encode
from quantopt.importers.check import call

SAMPLES = 48
OPTIONS = [
    *[{"activations": "i8"}, {"activations": "i16"}] * 3,
    {"repair": True},
    {"repair": True, "min_sqnr": 55, "best_effort": True},
    {"activations": "i8", "granularity": "tensor"},
    {"activations": "i8", "integer_io": True},
    {"activations": "i16", "integer_io": True},
]


class FloatGraph(steps.Graph):
    """Its weights have gains far from 1, and channels that are dead or nearly so."""

    def __init__(self, rng):
        super().__init__(rng, "float32")
        #: Each tensor that a step has given, with its shape.
        self.earlier = [(self.x, self.shape)]

    def weights(self, *shape):
        values = self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        values *= self.pick(*[1] * 8, 0.1, 10, 1e-3, 300)
        channels = values.swapaxes(0, self.pick(0, -1))
        channels[self.rng.random(len(channels)) < self.pick(0, 0, 0.3)] *= self.pick(0, 1e-8, 1e-3)
        if len(shape) == 1:
            values[self.ints(0, shape[0] - 1)] += self.pick(0, 0, 0, -20, -1e4)
        return self.constant(values * self.pick(*[1] * 30, 0), "float32")

    def move(self, kind, inputs, *table, **options):
        if kind == "SQUEEZE" and not options["squeezeDims"]:
            # Otherwise the rank of the result would depend on the free sizes.
            options["squeezeDims"] = [axis for axis, size in enumerate(self.shape) if size == 1]
        if kind == "STRIDED_SLICE" and not {"newAxisMask", "ellipsisMask"} & options.keys():
            # TFLite Micro reads an entry for each axis, even past the end of the lists.
            rest = self.shape[len(inputs[1]) :]
            ends = [0] * len(rest), rest, [1] * len(rest)
            inputs[1:] = [[*own, *more] for own, more in zip(inputs[1:], ends, strict=True)]
        return super().move(kind, inputs, *table, **options)

    def add(self, *choices):
        # LiteRT crashes on some operators of a scalar.
        if self.rank and any(self.try_step(self.pick(*choices)) for _ in range(8)):
            self.earlier.append((self.x, self.shape))


def connect(g):
    w, bias = steps.draw_layer(g, (g.pick(1, 4, 6, 20), g.shape[-1]), 0)
    options = {"keepNumDims": g.pick(0, 1, 1), "fusedActivationFunction": g.pick(0, 0, 1, 3)}
    return g.move("FULLY_CONNECTED", [g.x, w, g.pick(bias, -1)], "FullyConnected", **options)


def squash(g):
    if g.pick(0, 0, 1):
        return g.move("SOFTMAX", [g.x], "Softmax", beta=g.pick(1.0, 0.25, 3.0))
    kind = g.pick("LOGISTIC", "TANH", "LOG_SOFTMAX", "L2_NORMALIZATION")
    return g.move(kind, [g.x], "L2Norm" * (kind[:2] == "L2"))


def rectify(g):
    kind = g.pick("ABS", "LEAKY_RELU", "MAXIMUM", "MINIMUM", "NEG", "PRELU", "RELU", "RELU6")
    if kind == "LEAKY_RELU":
        return g.move(kind, [g.x], "LeakyRelu", alpha=g.pick(0.01, 0.2, -1.5))
    has_operand = kind in ("MAXIMUM", "MINIMUM", "PRELU")
    return g.move(kind, [g.x, g.weights(g.shape[-1])] if has_operand else [g.x])


def rejoin(g):
    other = g.pick(*(tensor for tensor, shape in g.earlier if shape == g.shape))
    kind = g.pick("Add", "Sub", "Mul", "Concatenation")
    options = {"axis": g.axis()} if kind[0] == "C" else {"fusedActivationFunction": g.pick(0, 1)}
    return g.move(kind.upper(), [g.x, other], kind, **options)


LAYERS = [connect, steps.convolve, steps.convolve]
# Steps such as FLOOR and ARG_MAX are left out: they make any difference of a rounding.
MOVES = [steps.reshape, steps.change_rank, steps.strided_slice, steps.slice_, steps.join]
MOVES += [steps.split, steps.repeat, steps.pad, steps.gather, steps.move_depth]
OTHERS = [steps.function, steps.arithmetic, steps.reduce, steps.multiply, steps.pool, steps.resize]
OTHERS += [steps.convolve_transposed, steps.lstm, *[squash, rectify, rejoin] * 2]


def make_graph(rng):
    graph = FloatGraph(rng)
    kinds = [LAYERS, *(graph.pick(LAYERS, MOVES, OTHERS, OTHERS) for _ in range(graph.ints(3, 10)))]
    for choices in kinds[:: graph.pick(1, -1)]:
        graph.add(*choices)
    # The error of later steps would hide a fault in an earlier one.
    shown = [tensor for tensor, _ in graph.earlier[1:-1] if graph.pick(0, 1)]
    graph.record.outputs = [*graph.record.outputs, *shown]
    store_shapes(graph, graph.inputs)
    return graph


def draw_samples(graph, shapes):
    """A few are all zeros, and in some graphs a channel always is."""
    rng = np.random.default_rng(len(graph.record.tensors))
    gain, offset = rng.choice([1, 1, 0.01, 50]), rng.choice([0, 0, 2])
    samples = [
        [np.float32((graph.rng.standard_normal(shape) + offset) * gain) for shape in shapes]
        for _ in range(SAMPLES)
    ]
    has_dead_channel = rng.random() < 0.3
    for number, (first, *_) in enumerate(samples):
        first[..., 1:2] *= not has_dead_channel
        first *= number % 20 != 5
    return samples


def measure(results, exact):
    """The norm of each result's error."""
    sides = (
        [np.float64(np.stack(own)) for own in zip(*side, strict=True)] for side in (results, exact)
    )
    return np.array([np.linalg.norm(a - b) for a, b in zip(*sides, strict=True)])


def compare(source, written, function, exact, samples):
    """Yields the runtimes that are right on the float file, and so have to be on the export."""
    own = [encode(sample, function.inputs) for sample in samples]
    planned = measure([decode(call(function, x), function.results) for x in own], exact)
    floor = 1e-3 * measure([[0 * y for y in results] for results in exact], exact) + 1e-6
    # A value halfway between two codes may round either way, and in a constant it does so in every
    # sample. That happens where a sum of two equal codes gets twice their scale.
    is_constant = measure([exact[0]] * len(exact), exact) < floor
    slack = np.where(is_constant, 20 * floor, floor)
    is_wide = any(t["dtype"] == np.int16 for t in Interpreter(str(written)).get_tensor_details())
    for name, run in RUNTIMES.items():
        try:
            if not (measure(run_apart(run, source, samples), exact) <= floor / 2).all():
                continue
        except (Unsupported, ValueError):
            continue
        actual = run_apart(run, written, own)
        error = measure([decode(y, function.results) for y in actual], exact)
        # TFLite Micro rounds the multiplier of a 16-bit layer to 15 bits, and so loses half a step.
        allowed = (2 if is_wide and name == "TFLite Micro" else 2**0.5) * planned + slack
        assert (error <= allowed).all(), (name, error / floor, planned / floor)
        yield name


def try_graph(number, folder):
    """Counts what was compared."""
    graph = make_graph(np.random.default_rng([SEED, number]))
    (source := folder / "m.tflite").write_bytes(graph.serialize())
    # Repairs take most of the time, and change only the numbers that are written.
    options = {"repair": graph.pick(False, False, True)} | graph.pick(*OPTIONS)
    print(number, options, *list_operators(source), sep="\n")
    model, shapes = quantopt.load(source, check=False), [x.shape for x in graph.inputs]
    run, samples = partial(call, model.compile(threads=1)), draw_samples(graph, shapes)
    try:
        if not all(np.abs(y).max() < 1e12 for sample in samples for y in run(sample)):
            return {}
        quantized = model.quantize(list(map(tuple, samples)), deploy="tflite", **options)
    except quantopt.Error as error:
        # A free size is not broadcast, and a step may have left the layer without a reader.
        assert "to equal" in str(error) or "finds no layer" in str(error)
        return {}
    quantized.export(written := folder / "q.tflite", check=False)
    operators = list_operators(written)
    print(*operators, sep="\n")
    counts = collections.Counter(integer=sum(op.is_integer for op in operators))
    function = quantized.compile(threads=1)
    counts.update(compare(source, written, function, list(map(run, samples)), samples))

    sizes = collections.defaultdict(lambda: graph.ints(2, 12))
    resized = [
        tuple(own or sizes[old] for own, old in zip(port.shape, shape, strict=True))
        for port, shape in zip(function.inputs, shapes, strict=True)
    ]
    samples, exact = draw_samples(graph, resized), None
    with suppress(quantopt.Error):
        exact = list(map(run, samples))
    if exact and resized != shapes and all(np.isfinite(y).all() for ys in exact for y in ys):
        counts["resized"] += bool(list(compare(source, written, function, exact, samples)))
    return counts


def try_graphs(numbers, folder):
    counts = collections.Counter()
    for number in numbers:
        counts.update(try_graph(number, folder))
    shares = {"XNNPACK": 0.8, "LiteRT": 0.8, "TFLite Micro": 0.3, "resized": 0.08, "integer": 2}
    for name in {*RUNTIMES, "resized", "integer"}:
        assert counts[name] >= shares[name] * len(numbers), counts


@may_miss_budget
def test_graphs(tmp_path):
    try_graphs(range(12), tmp_path)


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(2105, id="a runtime aborts on the float source"),
        pytest.param(2161, id="a float result under integer_io"),
        pytest.param(2226, id="a 16-bit TANH of small values"),
        pytest.param(2230, id="a layer that no integer kernel takes"),
        pytest.param(2260, id="a 16-bit GELU of zeros, normalized"),
    ],
)
@may_miss_budget
def test_graphs_that_have_failed(number, tmp_path):
    assert try_graph(number, tmp_path)["XNNPACK"] or SEED


@pytest.mark.parametrize(
    ("seed", "number"),
    [
        pytest.param(9000, 335, id="a result that a softmax could overwrite"),
        pytest.param(10001, 165, id="a size that only one operand fixes"),
        pytest.param(11000, 366, id="a rounding ahead of a float sign"),
        pytest.param(12000, 112, id="a clamp between two float layers"),
    ],
)
@may_miss_budget
def test_graphs_of_other_seeds_that_have_failed(seed, number, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "SEED", seed)
    assert try_graph(number, tmp_path)["XNNPACK"]


@pytest.mark.large
@pytest.mark.parametrize("first", range(100, 2000, 100))
@may_miss_budget
def test_more_graphs(first, tmp_path):
    try_graphs(range(first, first + 100), tmp_path)
