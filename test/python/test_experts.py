"""Layers whose rows the data chooses, as the experts of a mixture are."""

import re

import numpy as np
import pytest
from support import build_model, count_layers, may_miss_budget, relative_error

import quantopt
from quantopt.importers import graph as g

torch = pytest.importorskip("torch", reason="needs PyTorch")
transformers = pytest.importorskip("transformers", reason="needs transformers")
moe = pytest.importorskip("transformers.integrations.moe", reason="needs transformers")

WIDTH, NUM_EXPERTS = 128, 4


class Routed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        weights = torch.randn(NUM_EXPERTS, WIDTH, WIDTH, generator=torch.Generator())
        self.weights = torch.nn.Parameter(weights, requires_grad=False)

    def forward(self, x, ends):
        return torch.ops.transformers.grouped_mm_fallback(x, self.weights.transpose(1, 2), ends)


def draw(seed, *counts):
    """Rows whose channels are correlated, which GPTQ can use, and so many for each expert."""
    mixing = np.random.default_rng(0).standard_normal((WIDTH, WIDTH)) * np.geomspace(1, 0.02, WIDTH)
    x = np.random.default_rng(seed).standard_normal((sum(counts), WIDTH)) @ mixing.T
    return np.float32(x), np.int32(np.cumsum(counts))


@pytest.fixture(scope="module")
def model():
    example = tuple(map(torch.from_numpy, draw(0, 2, 3, 0, 4)))
    return quantopt.from_torch(
        Routed(), example, dynamic_shapes=({0: torch.export.Dim.AUTO}, None), check=False
    )


def measure_experts(model):
    inputs = draw(99, *[200] * NUM_EXPERTS)
    results = model.compile()(*inputs), Routed()(*map(torch.from_numpy, inputs)).numpy()
    return np.array(list(map(relative_error, *(np.split(y, NUM_EXPERTS) for y in results))))


@pytest.mark.parametrize("ends", [[2, 2, 5, 9], [0, 0, 0, 9], [1, 3, 4, 6], [0, 0, 0, 0]])
def test_rows_past_the_last_group_are_zeros(model, ends):
    inputs = draw(1, 9)[0], np.int32(ends)
    expected = Routed()(*map(torch.from_numpy, inputs))
    np.testing.assert_allclose(model.compile()(*inputs), expected, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"weights": "i4", "group_size": 32}], ids=["int8", "groups"]
)
@may_miss_budget
@pytest.mark.filterwarnings("ignore:output error not measured")
def test_a_rare_expert_is_no_worse_than_plain_rounding(model, options):
    # The experts get thousands of rows, a few, those of one sample, and none.
    samples = [draw(seed, 300, 1, 40 * (seed == 9), 0) for seed in range(12)]
    quantized = model.quantize(samples, **options)
    assert re.findall(r'quantopt.matmul "(.*?)"', str(quantized)) == [
        f"weights.{n}" for n in range(4)
    ]
    plain = model.quantize(scheme="dynamic", **options)
    ratios = measure_experts(quantized) / measure_experts(plain)
    assert ratios.max() < 1.05
    assert not options or ratios[0] < 0.8
    assert len(quantized.report(model, samples).layers) == NUM_EXPERTS


def test_a_layer_on_the_rows_that_a_mask_selects():
    weights = np.random.default_rng(0).standard_normal((8, 16), np.float32)

    def write(x):
        places = g.find_nonzero(g.each(lambda a: a > 0, g.select(x, 1, 0)))
        return g.total(g.linear(g.gather(x, places), g.constant(weights)), [0])

    model, x = (
        build_model(write, (32, 16)),
        np.random.default_rng(1).standard_normal((9, 32, 16), np.float32),
    )
    quantized = model.quantize(x[1:])
    assert count_layers(quantized) == 1
    assert (
        relative_error(quantized.compile()(x[0]), (x[0, x[0, :, 0] > 0] @ weights.T).sum(0)) < 0.05
    )
