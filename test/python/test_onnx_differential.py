"""Seeded ONNX graphs against ONNX Runtime, over types, attributes and dynamic sizes."""

import collections

import numpy as np
import onnx
import pytest
from differential import SEED, assert_floors, assert_same, draw
from onnx_graphs import make_graph, run_model

import quantopt

BATCH = 120
TIES_IN_RESIZE = [4611, 4847]


def try_graph(number, folder):
    rng = np.random.default_rng([SEED, number])
    graph = make_graph(rng)
    model = graph.make_model(graph.outputs)
    onnx.save(model, folder / "m.onnx")
    print(onnx.printer.to_text(model.graph), graph.opset)
    # ONNX Runtime interpolates bytes in fixed point.
    steps = any(node.op_type == "Resize" for node in graph.nodes)
    function = quantopt.load(folder / "m.onnx", check=False).compile(threads=1)
    try:
        assert_same(function(**graph.inputs), run_model(model, graph.inputs), steps)
        yield "own_sizes"
    except quantopt.Error as error:
        # A free size is not broadcast, even if it is 1.
        assert "to equal" in str(error)

    for _ in range(3):
        sizes = collections.defaultdict(lambda: int(rng.integers(1, 12)))
        inputs = {
            port.name: draw(
                rng,
                [own or sizes[old] for own, old in zip(port.shape, x.shape, strict=True)],
                x.dtype,
            )
            for port, x in zip(function.inputs, graph.inputs.values(), strict=True)
        }
        expected = run_model(model, inputs)
        if expected and all(np.isfinite(y).all() for y in expected):
            print(dict(sizes))
            try:
                assert_same(function(**inputs), expected, steps)
                yield "other_sizes"
            except quantopt.Error as error:
                assert "do not fit" in str(error)


def try_graphs(numbers, folder):
    assert_floors(
        lambda number: try_graph(number, folder), numbers, own_sizes=0.94, other_sizes=1.6
    )


def test_graphs(tmp_path):
    try_graphs([*range(BATCH), *TIES_IN_RESIZE], tmp_path)


@pytest.mark.large
@pytest.mark.parametrize("first", range(BATCH, 6000, BATCH))
def test_more_graphs(first, tmp_path):
    try_graphs(range(first, first + BATCH), tmp_path)
