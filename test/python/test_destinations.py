"""Kernels that write straight into a padding or a concatenation, against PyTorch."""

import numpy as np
import pytest
from emulator import compile_for
from guarded import check_guarded
from support import VECTOR_TARGETS

import quantopt

torch = pytest.importorskip("torch", reason="needs PyTorch")
F = torch.nn.functional
FREE = torch.export.Dim.DYNAMIC


class Branches(torch.nn.Module):
    """Whole numbers throughout, so that every order of the sums gives the same."""

    def __init__(self, join):
        super().__init__()
        self.join = join
        self.layers = torch.nn.ModuleList(torch.nn.Linear(8, size) for size in (8, 8, 19))
        for parameter in self.parameters():
            parameter.data = torch.randint(-3, 4, parameter.shape).float()

    def forward(self, x, y):
        return self.join(*self.layers, x, y)


def reuse(a, b, c, x, y):
    first = a(x)
    return torch.cat([first, c(first)], -1)


JOINS = {
    "channels": lambda a, b, c, x, y: torch.cat([a(x), b(x), c(y), y.abs()], -1),
    "rows": lambda a, b, c, x, y: torch.cat([a(x), y, b(y)], 1),
    "nested": lambda a, b, c, x, y: torch.cat([torch.cat([a(x), b(y)], 1), x], 1).relu(),
    "padded": lambda a, b, c, x, y: F.pad(torch.cat([a(x), c(y)], -1), (0, 0, 2, 1), value=7),
    "padded channels": lambda a, b, c, x, y: F.pad(torch.cat([a(x), b(y)], 1), (3, 1), value=7),
    "padded parts": lambda a, b, c, x, y: torch.cat([F.pad(a(x), (1, 2)), F.pad(b(y), (3, 0))], 1),
    "padded twice": lambda a, b, c, x, y: F.pad(F.pad(a(x), (1, 0), value=2), (0, 1), value=3),
    "empty parts": lambda a, b, c, x, y: torch.cat(
        [a(x), b(y)[..., :0], F.pad(x[..., :0], (1, 1))], -1
    ),
    "a part with another user": reuse,
    "one part twice": lambda a, b, c, x, y: torch.cat([a(x)] * 2, -1),
}


def convert(name, is_dynamic):
    module, example = Branches(JOINS[name]), (torch.zeros(2, 5, 8), torch.zeros(2, 5, 8))
    sizes = [{0: FREE, 1: FREE}] * 2 if is_dynamic else None
    return module, quantopt.from_torch(module, example, dynamic_shapes=sizes, check=False)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", JOINS)
def test_results_reach_their_place(name, is_dynamic):
    module, model = convert(name, is_dynamic)
    x, y = torch.randint(-9, 10, (2, 3, 70, 8) if is_dynamic else (2, 2, 5, 8)).float()
    inputs, expected = [x.numpy(), y.numpy()], module(x, y).detach().numpy()
    for target in ("reference", "sm_80"):
        np.testing.assert_array_equal(compile_for(model, target)(*inputs), expected)
    check_guarded(model, model.compile("generic").inputs, inputs, expected, VECTOR_TARGETS[-1])


def test_parts_that_do_not_fit_are_refused_before_they_are_written():
    run = convert("channels", is_dynamic=True)[1].compile()
    small, large = np.zeros((1, 2, 8), np.float32), np.zeros((9, 5000, 8), np.float32)
    for inputs in ((small, large), (large, small)):
        with pytest.raises(quantopt.Error, match="do not fit"):
            run(*inputs)
