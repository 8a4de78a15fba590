"""Seeded TFLite graphs against LiteRT, over types, options and dynamic sizes."""

import collections

import numpy as np
import pytest
from differential import SEED, assert_floors, assert_same, draw
from tflite_graphs import make_graph, run_model

import quantopt
from quantopt.importers.tflite.model import OPERATOR_NAMES

BATCH = 120


def describe(graph):
    for record in graph.record.operators:
        kind = OPERATOR_NAMES[graph.model.operatorCodes[record.opcodeIndex].builtinCode]
        print(kind, record.inputs, record.builtinOptions and vars(record.builtinOptions))
    print([(x.dtype.name, x.shape) for x in graph.inputs])


def try_graph(number, folder):
    rng = np.random.default_rng([SEED, number])
    graph = make_graph(rng)
    describe(graph)
    (folder / "m.tflite").write_bytes(content := graph.serialize())
    function = quantopt.load(folder / "m.tflite", check=False).compile(threads=1)
    steps = int(bool(graph.params))
    try:
        assert_same(function(*graph.inputs), run_model(content, graph.inputs), steps)
        yield "own_sizes"
    except quantopt.Error as error:
        # A free size is not broadcast, and free channels are not split into groups.
        assert "to equal" in str(error)

    # LiteRT does not check that sizes fit, so only those that the import takes are tried.
    for _ in range(3):
        sizes = collections.defaultdict(lambda: int(rng.integers(2, 12)))
        inputs = [
            draw(
                rng,
                [own or sizes[old] for own, old in zip(port.shape, x.shape, strict=True)],
                x.dtype,
            )
            for port, x in zip(function.inputs, graph.inputs, strict=True)
        ]
        try:
            results = function(*inputs)
        except quantopt.Error as error:
            assert "do not fit" in str(error) or "index" in str(error)
            continue
        if expected := run_model(content, inputs):
            print(dict(sizes))
            assert_same(results, expected, steps)
            yield "other_sizes"


def try_graphs(numbers, folder):
    assert_floors(
        lambda number: try_graph(number, folder), numbers, own_sizes=0.94, other_sizes=1.3
    )


def test_graphs(tmp_path):
    try_graphs(range(BATCH), tmp_path)


@pytest.mark.large
@pytest.mark.parametrize("first", range(BATCH, 4000, BATCH))
def test_more_graphs(first, tmp_path):
    try_graphs(range(first, first + BATCH), tmp_path)
