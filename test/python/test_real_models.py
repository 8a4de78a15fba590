"""Pretrained models, which are downloaded: `scripts/test -m large`, with quantopt[bench]."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support import count_layers, relative_error, run_onnx

import quantopt

pytestmark = pytest.mark.large
rng = np.random.default_rng(0)
TOKENS = rng.integers(1000, 5000, (3, 21))
MASK = np.int64(np.arange(21) < [[21], [9], [15]])


def check(model, inputs, expected, layers):
    assert relative_error(model.compile()(*inputs), expected) < 1e-4
    quantized = model.quantize([inputs], repair=False, min_sqnr=-999)
    assert count_layers(quantized) == layers
    assert not re.search(r"linalg\.(conv|depthwise|matmul|batch_matmul)", str(quantized))
    assert relative_error(model.quantize([inputs]).compile()(*inputs), expected) < 0.1


# Transformers count their layers with weights, and two products in each attention.
@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("timm/resnet18.a1_in1k", 21),
        ("timm/resnet50.a1_in1k", 54),
        ("timm/mobilenetv2_100.ra_in1k", 53),
        ("google/vit-base-patch16-224", 74 + 24),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", 38 + 12),
        ("distilbert/distilgpt2", 25 + 12),
    ],
)
def test_pytorch_model(name, layers, monkeypatch):
    for needed in ("timm", "transformers"):
        pytest.importorskip(needed, reason="needs quantopt[bench]")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import models

    torch = sys.modules["torch"]
    inputs = {models.DISTILBERT: (TOKENS, MASK), models.DISTILGPT2: (TOKENS,)}.get(
        name, (rng.standard_normal((1, 3, 224, 224), np.float32),)
    )
    module = models.download(name)
    with torch.no_grad():
        output = module(*map(torch.from_numpy, inputs))
    check(models.convert(name, module), inputs, output.numpy(), layers)


def test_minilm():
    hub = pytest.importorskip("huggingface_hub", reason="needs quantopt[bench]")
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    inputs = (TOKENS, MASK, np.zeros_like(TOKENS))
    check(quantopt.load(path), inputs, run_onnx(path, *inputs)[0], 36 + 12)


@pytest.fixture
def data():
    if "QUANTOPT_DATA" not in os.environ:
        pytest.skip("set QUANTOPT_DATA to the evaluation data's folder")
    return Path(os.environ["QUANTOPT_DATA"])


@pytest.mark.parametrize(
    ("file", "shape", "layers"),
    [("mnist.onnx", (1, 1, 28, 28), 3), ("micro_kws_m_fp32.onnx", (1, 1960), 6)],
)
def test_onnx_file(data, file, shape, layers):
    x = rng.random(shape, np.float32)
    check(quantopt.load(data / file), (x,), run_onnx(data / file, x)[0], layers)


def test_qdq_file(data):
    path = data / "micro_kws_m_qdq.onnx"
    # Each row has its own loudness, so that the answers are not all certain.
    x = np.float32(rng.standard_normal((500, 1960)) * rng.uniform(0, 2, (500, 1)))
    model = quantopt.load(path)
    assert count_layers(model) == 6
    steps = np.abs(model.compile()(x) - run_onnx(path, x)[0]).max() * 255
    print(f"{steps:.2f} output steps")
    assert steps < 2.01


@pytest.mark.parametrize("name", ["resnet8_float", "resnet8_int8"])
def test_tflite_file(data, name):
    cifar = np.load(data / "cifar10.npz")
    model = quantopt.load(data / f"{name}.tflite")
    run = model.compile()
    (port,) = run.inputs
    images = (np.int16(cifar["x"]) + (port.zero_point or 0)).astype(port.dtype)
    for function, inputs in [
        (run, images),
        (model.to_fake_quant().compile(), np.float32(cifar["x"])),
    ]:
        assert np.mean([function(x[None]).argmax() for x in inputs] == cifar["y"]) >= 0.85
