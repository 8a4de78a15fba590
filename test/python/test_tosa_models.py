"""Published models as TOSA: the same bits in Arm's reference model, and all of them on an NPU."""

import numpy as np
import pytest
from support import may_miss_budget
from test_real_models import data as data
from tflite_runtimes import run_micro
from tosa_tools import assert_same_bits, from_port, needs_reference_model, to_port

import quantopt

pytestmark = [needs_reference_model, pytest.mark.large]


def read_samples(data, name):
    if name == "resnet8":
        return np.float32(np.load(data / "cifar10.npz")["x"])
    return (np.float32(np.load(data / "kws.npz")["x"]) - 83) * np.float32(0.5847029)


def run(model, x):
    function = model.compile(threads=1)
    results = [function(to_port(row[None], function.inputs[0])) for row in x]
    return from_port(np.concatenate(results), function.results[0])


def assert_runs_on_npus(model, x, folder, accelerators=("ethos-u55-128", "ethos-u85-256")):
    flatbuffer = assert_same_bits(model, [[row[None]] for row in x], folder)
    for accelerator in accelerators:
        assert flatbuffer.count_cpu_operators(accelerator) == 0


@may_miss_budget
@pytest.mark.parametrize("name", ["resnet8", "kws"])
def test_a_float_model_beats_its_published_int8_file(name, data, tmp_path):
    x, model = read_samples(data, name), quantopt.load(data / f"{name}_float.tflite", check=False)
    # Every third sample calibrates, and the others are evaluated.
    unseen = np.arange(len(x)) % 3 != 0
    quantized = model.quantize(x[~unseen], deploy="tosa", integer_only=True)
    assert_runs_on_npus(quantized, x[unseen][:5], tmp_path)
    published = quantopt.load(data / f"{name}_int8.tflite", check=False).quantize(integer_only=True)
    exact = run(model, x[unseen])
    own, other = (
        np.sqrt(np.mean((run(m, x[unseen]) - exact) ** 2)) for m in (quantized, published)
    )
    print(f"{name}: an RMS error of {own:.4f}, against {other:.4f}")
    assert own <= 0.9 * other


@pytest.mark.parametrize("name", ["resnet8", "kws"])
def test_a_published_file_equals_tflite_micro(name, data, tmp_path):
    path = data / f"{name}_int8.tflite"
    model = quantopt.load(path, check=False).quantize(integer_only=True)
    function = model.compile(threads=1)
    codes = to_port(read_samples(data, name), function.inputs[0])
    expected = np.concatenate(run_micro(path, [[row[None]] for row in codes]))[:, 0]
    np.testing.assert_array_equal(np.concatenate([function(row[None]) for row in codes]), expected)
    assert_runs_on_npus(model, codes[:2], tmp_path)


def test_mobilenet_from_tflite(data, tmp_path):
    model = quantopt.load(data / "mobilenet_v2_1.0_224_quant.tflite", check=False)
    image = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    assert_runs_on_npus(model.quantize(integer_only=True), image, tmp_path)


@may_miss_budget
@pytest.mark.parametrize("source", ["pytorch", "linalg"])
def test_mobilenet_in_float(source, data, tmp_path):
    import timm
    import torch
    from torch_mlir import fx

    module = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True).eval()
    photos = np.float32(np.load(data / "cifar10.npz")["x"][:8] / 64 - 2).transpose(0, 3, 1, 2)
    x = photos.repeat(7, 2).repeat(7, 3)
    example = torch.from_numpy(x[:1])
    if source == "linalg":
        linalg = fx.export_and_import(module, example, output_type="linalg-on-tensors")
        (tmp_path / "model.mlir").write_text(str(linalg))
        model = quantopt.load(tmp_path / "model.mlir")
    else:
        model = quantopt.from_torch(module, (example,), check=False)
    assert_runs_on_npus(model.quantize(x, deploy="tosa", integer_only=True), x[:1], tmp_path)


@may_miss_budget
def test_lenet_from_torch_mlir(data, tmp_path):
    digits = np.load(data / "mnist.npz")
    x = np.float32((digits["x"][:, None] / 255 - 0.1307) / 0.3081)
    x = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)])
    model = quantopt.load(data / "lenet_linalg.mlir")
    quantized = model.quantize(x[:32], deploy="tosa", integer_only=True)
    assert np.mean(run(quantized, x).argmax(1) == digits["y"]) >= 0.99
    # Its pools saturate their sums in 32 bits, which Ethos-U55 cannot do.
    assert_runs_on_npus(quantized, x[:2], tmp_path, ["ethos-u85-256"])
