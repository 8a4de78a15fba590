"""Whole models on a GPU, beside PyTorch in f16. This needs QuantOpt on the GPU's machine.

The weights are random, which makes no difference to the time.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import check
import numpy as np
import torch
import torchvision
from cases import Spec

import quantopt

IMAGES = ("uniform", "float32", [64, 3, 224, 224], 1)
TOKENS = ("uniform", "float32", [32, 128, 768], 1)


def make_encoder() -> Any:
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
    return torch.nn.TransformerEncoder(layer, 6)


def make_cnn(name: str) -> Any:
    """Gives the normalizations the statistics that training would have left."""
    module = torchvision.models.get_model(name)
    for norm in module.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
    with torch.no_grad():
        module(torch.rand(8, 3, 224, 224) * 2 - 1)
    return module


MODELS: dict[str, tuple[Callable[[], Any], Spec, str]] = {
    "ResNet-18": (lambda: make_cnn("resnet18"), IMAGES, "int8"),
    "ResNet-50": (lambda: make_cnn("resnet50"), IMAGES, "int8"),
    "MobileNetV2": (lambda: make_cnn("mobilenet_v2"), IMAGES, "int8"),
    "encoder": (make_encoder, TOKENS, "int8"),
    "encoder, FP8": (make_encoder, TOKENS, "fp8"),
}


def build(name: str, folder: Path, target: str) -> tuple[Any, dict[str, Any], Any]:
    """Returns the module, the case that `check.Kernel` takes, and the result on the CPU."""
    make, spec, scheme = MODELS[name]
    torch.manual_seed(0)
    module, x = make().eval(), check.make_tensor(*spec, device="cpu")
    model = quantopt.from_torch(module, (x,), check=False)
    model = model.quantize(scheme="fp8") if scheme == "fp8" else model.quantize([x], repair=False)
    model.export(folder / "model.so", target)
    expected = model.compile()(x)
    case = {"library": "model.so", "inputs": [spec], "dynamic_sizes": [[]]}
    return module, case | {"results": [("float32", expected.shape)]}, expected


def capture(module: Any, x: Any) -> check.Call:
    """PyTorch at its best without compiling: f16, channels last, and replayed as a graph."""
    torch.backends.cudnn.benchmark = True
    module, x = module.cuda().half(), x.half()
    if x.ndim == 4:
        module, x = (part.to(memory_format=torch.channels_last) for part in (module, x))
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            module(x)
        with torch.cuda.graph(graph):
            module(x)
    # The graph reads the weights and the input, which must stay alive.
    return lambda: (graph.replay(), module, x)


def compare(module: Any, kernel: check.Kernel, expected: Any) -> str:
    seconds = check.interleave({"own": kernel, "peer": capture(module, kernel.inputs[0])}, burst=5)
    error = np.linalg.norm(kernel.results[0].cpu().numpy() - expected) / np.linalg.norm(expected)
    own, peer = seconds.values()
    return f"{own * 1e3:.2f} | {peer * 1e3:.2f} | {peer / own:.2f}x | {error:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="sm_90")
    parser.add_argument("--only", default="", help="run the models whose name holds this")
    args = parser.parse_args()
    print("| Model | ms | PyTorch | Speed-up | Difference from the CPU |")
    print("| --- | --- | --- | --- | --- |")
    for name in MODELS:
        if args.only not in name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            module, case, expected = build(name, Path(folder), args.target)
            print(f"| {name} | {compare(module, check.Kernel(Path(folder), case), expected)} |")


if __name__ == "__main__":
    main()
