"""No export or saved module costs the user a file."""

import os
import resource
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import save_onnx

import quantopt

rng = np.random.default_rng(0)
X = rng.standard_normal((32, 64), np.float32)
GRAPH = "g (float[N, 64] x) => (float[N, 64] y) { y = MatMul (x, w) }"
NAMES = ["q.onnx", "q.o", "q.mlirbc"]


def save_source(path, **options):
    return save_onnx(path, GRAPH, {"w": rng.standard_normal((64, 64), np.float32)}, **options)


def read_all(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write(model, name):
    if name.endswith(".mlirbc"):
        model.save(name)
    else:
        model.export(name, "generic")


@contextmanager
def full_disk():
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    source = save_source(tmp_path_factory.mktemp("source") / "m.onnx")
    return quantopt.load(source).quantize(X, deploy="onnx")


@pytest.fixture
def external_data(monkeypatch):
    monkeypatch.setattr("quantopt.exporters.onnx.model.MAX_INLINE_BYTES", 0)


@pytest.mark.usefixtures("external_data")
def test_no_part_of_the_source_is_replaced():
    save_source("m.onnx", save_as_external_data=True, location="q.onnx.data")
    np.save("x.npy", X)
    Path("link.onnx").symlink_to("m.onnx")
    model = quantopt.load("link.onnx")
    model.save("m.mlir")
    exported = model.quantize("x.npy", deploy="onnx")
    native = quantopt.load("m.mlir").quantize(X)
    before = read_all()
    for attempt in (
        lambda: exported.export("m.onnx"),
        lambda: exported.export("link.onnx"),
        lambda: exported.export("q.onnx"),
        lambda: exported.save("x.npy"),
        lambda: model.save("q.onnx.data"),
        lambda: model.quantize(X, stats="q.onnx.data"),
        lambda: native.save("./m.mlir"),
        lambda: native.to_fake_quant().save("m.mlir"),
    ):
        with pytest.raises(quantopt.Error, match="is an input"):
            attempt()
    assert read_all() == before


@pytest.mark.parametrize("name", NAMES)
def test_a_link_is_replaced_and_a_mode_stays(quantized, name):
    (other := Path("other")).write_text("mine")
    (path := Path(name)).symlink_to(other)
    write(quantized, name)
    assert other.read_text() == "mine"
    assert not path.is_symlink()
    path.chmod(0o600)
    write(quantized, name)
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_standard_output_is_no_link_to_replace(quantized):
    quantized.save("q.mlir")
    subprocess.run("quant-opt q.mlir -o /dev/fd/1 > copy.mlir", shell=True, check=True)
    assert "quantopt.matmul" in Path("copy.mlir").read_text()


@pytest.mark.parametrize("name", NAMES)
def test_a_full_disk_leaves_the_old_file(quantized, name):
    Path(name).write_text("old")
    with pytest.raises(quantopt.Error, match="too large"), full_disk():
        write(quantized, name)
    assert os.listdir() == [name]  # noqa: PTH208
    assert Path(name).read_text() == "old"


def test_external_data_comes_and_goes(quantized, external_data, monkeypatch):
    path, data = Path("q.onnx"), Path("q.onnx.data")
    for _ in range(2):
        quantized.export(path)
    assert data.stat().st_size == 64 * 64
    assert data.stat().st_mode == path.stat().st_mode
    monkeypatch.setattr("quantopt.exporters.onnx.model.MAX_INLINE_BYTES", 1 << 30)
    quantized.export(path)
    assert not data.exists()
    data.write_text("mine")
    quantized.export(path)
    assert data.read_text() == "mine"


def test_a_library_leaves_no_stale_weights(quantized):
    quantized.save("q.mlir")
    command = ["quant-compile", "q.mlir", "--target=generic", "-o", "q.o"]
    subprocess.run([*command, "--max-inline-bytes=0"], check=True)
    weights = Path("q.o.weights")
    assert weights.exists()
    subprocess.run(command, check=True)
    assert not weights.exists()
    weights.write_text("mine")
    subprocess.run(command, check=True)
    assert weights.read_text() == "mine"


def test_a_folder_replaces_only_an_earlier_model():
    torch = pytest.importorskip("torch", reason="needs quantopt[safetensors]")
    transformers = pytest.importorskip("transformers", reason="needs quantopt[safetensors]")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=1, use_cache=False, **sizes)
    module = transformers.LlamaForCausalLM(config)
    module.save_pretrained("blobs")
    module.save_pretrained("sharded", max_shard_size="10KB")
    for name in ("source", "linked"):
        Path(name).mkdir()
        for file in Path("blobs").iterdir():
            Path(name, file.name).symlink_to(file.absolute())
    module = transformers.AutoModelForCausalLM.from_pretrained("source")
    model = quantopt.from_torch(module, torch.randint(64, (1, 8)), check=False)
    quantized, before = model.quantize(deploy="safetensors"), read_all()
    for name in ("source", "blobs"):
        with pytest.raises(quantopt.Error, match="is an input"):
            quantized.export(name, check=False)
    with pytest.raises(quantopt.Error, match="too large"), full_disk():
        quantized.export("new", check=False)
    assert read_all() == before
    assert not Path("new").exists()

    Path("sharded/tokenizer.json").write_text("mine")
    for name in ("linked", "sharded", "new"):
        quantized.export(name, check=False)
    assert read_all("blobs").items() <= before.items()
    written = {file.name: file.stat().st_mode for file in Path("new").iterdir()}
    assert len(set(written.values())) == 1
    assert {file.name for file in Path("sharded").iterdir()} == {*written, "tokenizer.json"}
