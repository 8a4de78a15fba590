"""Times int8 against float on a model so small that the casts could cost more than they save."""

from functools import partial

import torch
from timing import describe_cpu, interleave

import quantopt


def main() -> None:
    torch.manual_seed(0)
    module = torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, 3, 2, 1) for _ in range(5)))
    x = torch.randn(1, 16, 224, 224)
    model = quantopt.from_torch(module, (x,))
    calls = {
        "QuantOpt int8": partial(model.quantize([x]).compile(threads=1), x.numpy()),
        "QuantOpt float": partial(model.compile(threads=1), x.numpy()),
        "PyTorch float": partial(module.requires_grad_(False), x),
    }
    torch.set_num_threads(1)
    print(f"{describe_cpu()}: five stride-2 3x3 convolutions of 16 channels, 1 thread")
    for name, seconds in interleave(calls).items():
        print(f"{name}: {seconds * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
