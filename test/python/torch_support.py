"""What the tests of PyTorch's operators share."""

import pytest

torch = pytest.importorskip("torch", reason="needs PyTorch")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)
