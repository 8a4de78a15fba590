"""The comparison of each import with its source. Faults are planted in the front ends."""

import numpy as np
import pytest
import torch
from support import save_onnx
from tflite_graphs import Subgraph

import quantopt
from quantopt.importers import graph as g
from quantopt.importers import onnx, tflite
from quantopt.importers import torch as torch_front_end

nn = torch.nn
rng = np.random.default_rng(0)
CHAIN = """g (float[N, 6] x, float[N, 6] z) => (float[N, 6] y) {
    a = Sub (x, z)
    [gate] b = Sigmoid (a)
    y = Mul (b, x)
}"""


def test_a_wrong_node_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(onnx.node.OPERATORS, "Sigmoid", lambda node: g.each(g.tanh, node[0]))
    path = save_onnx(tmp_path / "m.onnx", CHAIN)
    with pytest.raises(quantopt.Error, match="first layer to differ is Sigmoid 'gate'"):
        quantopt.load(path)
    quantopt.load(path, check=False)


def test_inputs_get_distinct_values(tmp_path, monkeypatch):
    swapped = lambda node: g.each(lambda a, b: b - a, *node)  # noqa: E731
    monkeypatch.setitem(onnx.node.OPERATORS, "Sub", swapped)
    with pytest.raises(quantopt.Error, match="Sub 'a'"):
        quantopt.load(save_onnx(tmp_path / "m.onnx", CHAIN))

    class Difference(nn.Module):
        def forward(self, a, b):
            return a - b

    monkeypatch.setitem(torch_front_end.elementwise.FUNCTIONS, "sub", lambda a, b, _: b - a)
    with pytest.raises(quantopt.Error, match=r"aten\.sub"):
        quantopt.from_torch(Difference(), (torch.zeros(3),) * 2)


def test_a_dynamic_axis_gets_a_second_size(monkeypatch):
    class Mean(nn.Module):
        def forward(self, x):
            return x.mean(0)

    def mean_of_four(x, axes, keep):
        return g.each(lambda a: a / 4, g.total(x, axes, keep))

    monkeypatch.setitem(torch_front_end.reductions.REDUCTIONS, "mean", mean_of_four)
    module, example = nn.Sequential(nn.Linear(3, 3), Mean()), (torch.randn(4, 3),)
    quantopt.from_torch(module, example)
    with pytest.raises(quantopt.Error, match=r"aten\.mean '1'"):
        quantopt.from_torch(module, example, dynamic_shapes=[{0: torch.export.Dim("n")}])


def test_a_wrong_shape_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(tflite.operator.OPERATORS, "EXPAND_DIMS", lambda op: op[0])
    graph = Subgraph()
    y = graph.operate("EXPAND_DIMS", [graph.port([-1, 3]), [1]], [("float32",)])
    graph.operate("TANH", [y], [("float32",)])
    (tmp_path / "m.tflite").write_bytes(graph.serialize())
    with pytest.raises(quantopt.Error, match=r"LiteRT.*EXPAND_DIMS 't2', which has the shape"):
        quantopt.load(tmp_path / "m.tflite")


def test_a_module_that_exports_as_something_else():
    class Unsteady(nn.Module):
        def forward(self, x):
            return x * (2 if torch.compiler.is_exporting() else 3)

    module, example = nn.Sequential(nn.Linear(3, 3), Unsteady(), nn.Tanh()), (torch.randn(2, 3),)
    with pytest.raises(quantopt.Error, match="first layer to differ is '1'"):
        quantopt.from_torch(module, example)
    quantopt.from_torch(module, example, check=False)


class Chaos(nn.Module):
    def forward(self, x):
        x = x.sigmoid()
        for _ in range(60):
            x = 3.99 * x * (1 - x)
        return x, x.mean()


class Ties(nn.Linear):
    """Its results turn on the last bit of sums that are equal but for their order."""

    def forward(self, x):
        y = super().forward(x)
        other = nn.functional.linear(x.flip(1), self.weight.flip(1), self.bias)
        return y > other, torch.stack([y, other]).argmax(0), y - other, (y / other).floor()


@pytest.mark.parametrize("module", [Chaos(), Ties(200, 50)], ids=lambda m: type(m).__name__)
def test_rounding_never_trips_it(module):
    x = torch.from_numpy(np.random.default_rng(0).standard_normal((64, 200), np.float32))
    results = quantopt.from_torch(module, (x,)).compile()(x)
    # The results do differ, so it has had to look at the layers.
    assert not np.allclose(results[0], module(x)[0].detach(), atol=0.01)


@pytest.mark.parametrize(
    ("node", "offset"), [("Sigmoid", 16), ("Sigmoid", 40), ("Gelu", 5), ("Softplus", 18)]
)
def test_a_function_far_out_on_its_tail_never_trips_it(node, offset, tmp_path):
    graph = f"""g (float[N, 64] x) => (float[N, 64] y)
    <float tenth = {{0.1}}, float far = {{{offset}}}> {{
        small = Mul (x, tenth)
        low = Sub (small, far)
        off = {node} (low)
        y = Mul (off, x)
    }}"""
    quantopt.load(save_onnx(tmp_path / "m.onnx", graph, opset=20))


def test_a_fault_in_tiny_values_is_named(tmp_path, monkeypatch):
    graph = """g (float[N, 6] x) => (float[N, 6] y) <float tiny = {1e-9}> {
        gate = Sigmoid (x)
        small = Mul (gate, tiny)
        y = Neg (small)
    }"""
    monkeypatch.setitem(onnx.node.OPERATORS, "Neg", lambda node: node[0])
    with pytest.raises(quantopt.Error, match="Neg 'y'"):
        quantopt.load(save_onnx(tmp_path / "m.onnx", graph))


def test_it_waits_for_samples_if_seeded_inputs_are_rejected(tmp_path, monkeypatch):
    graph = """g (int64[4] codes) => (float[4, 3] y) <int64 first = {1000}> {
        ids = Sub (codes, first)
        rows = Gather (table, ids)
        y = Tanh (rows)
    }"""
    path = save_onnx(tmp_path / "m.onnx", graph, {"table": rng.random((9, 3), np.float32)})
    codes = np.arange(1002, 1006)
    np.save(tmp_path / "codes.npy", codes)
    with pytest.warns(UserWarning, match="unchecked until it is given samples"):
        assert quantopt.load(path).compile()(codes).shape == (4, 3)
        monkeypatch.setitem(onnx.node.OPERATORS, "Tanh", lambda node: node[0])
        model = quantopt.load(path)
    for use in (model.compile(), model.quantize, lambda _: model.calibrate(tmp_path)):
        with pytest.raises(quantopt.Error, match="Tanh 'y'"):
            use(codes)


def test_it_says_when_the_runtime_cannot_load_the_model(tmp_path):
    # ONNX Runtime has no such kernel for doubles.
    graph = "g (double[1, 1, 4] x) => (double[1, 1, 2] y) { y = LpPool <kernel_shape = [3]> (x) }"
    with pytest.warns(UserWarning, match="unchecked because ONNX Runtime cannot run"):
        quantopt.load(save_onnx(tmp_path / "m.onnx", graph))
