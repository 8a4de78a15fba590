"""The commands and the Python examples in the manual, run as they stand, and what they give."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from paths import BUILD, LLVM, ROOT
from support import linear, may_miss_budget, relative_error, run_onnx

import quantopt

torch = pytest.importorskip("torch", reason="needs quantopt[torch]")

# These set the project up, or need a cluster, a GPU or a pretrained model.
NOT_RUN = re.compile(r"scripts/|benchmarks/|distributed\.|bert|mobilenet|from_pretrained")


def read_all_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def read_blocks(page, language):
    return [block for block in read_all_blocks(page, language) if not NOT_RUN.search(block)]


def check_results(names):
    """Whatever the examples have made of the float model has to answer as that does."""
    x = names["x"]
    runs = [names["quantized"].compile(), quantopt.load("q.mlir").compile()]
    runs += [quantopt.load_compiled(path) for path in Path().glob("*.so")]
    results = [run(x) for run in runs] + [np.load(path) for path in Path().glob("y.npy")]
    results += [run_onnx(path, x)[0] for path in Path().glob("q.onnx")]
    if "y" in names:
        results.append(names["y"])
    exact = names["model"].compile()(x)
    for result in results:
        assert relative_error(result, exact) < 0.1


def run_shell(page):
    blocks = read_blocks(page, "sh")
    assert blocks
    path = os.pathsep.join([os.environ["PATH"], str(LLVM / "bin")])
    subprocess.run(["bash", "-euc", "".join(blocks)], env={**os.environ, "PATH": path}, check=True)


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Writes the files that the examples read, and returns their variables."""
    import onnx
    from onnx.numpy_helper import to_array
    from test_onnx import save_cnn

    monkeypatch.chdir(tmp_path)
    Path("build").symlink_to(BUILD)
    Path("examples").symlink_to(ROOT / "examples")
    x = np.random.default_rng(0).random((16, 3, 8, 8), np.float32)
    # The ONNX model's nodes have no names, so its layers get numbers.
    model = quantopt.load(save_cnn(tmp_path / "model.onnx"))
    for name in ("model.mlir", "m.mlir"):
        model.save(name)
    model.quantize(x).save("q.mlir")
    np.save("x.npy", x)
    for name in ("samples.npz", "shard0.npz"):
        np.savez(name, x)
    quantopt.load("model.onnx").calibrate(x).save("1.json")
    for name in ("shard0.json", "shard1.json", "other.json"):
        model.calibrate(x).save(name)
    arrays = dict.fromkeys(["samples", "x", "images", "values", "weights", "first", "second"], x)
    # The same model, so that all results can be compared.
    weights = [torch.tensor(to_array(t)) for t in onnx.load("model.onnx").graph.initializer]

    class Module(torch.nn.Module):
        def forward(self, image):
            functional = torch.nn.functional
            pooled = functional.max_pool2d(functional.conv2d(image, *weights[:2], 1, 1).relu(), 2)
            return functional.linear(functional.conv2d(pooled, weights[2]).flatten(1), *weights[3:])

    return arrays | {
        "quantopt": quantopt,
        "model": model,
        "labels": model.compile()(x).argmax(1),
        "quantized": quantopt.load("q.mlir"),
        "module": Module(),
        "example": torch.from_numpy(x),
        "other": quantopt.Histogram(x),
        **{"low": 0, "high": 1, "counts": [3, 4]},
    }


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in (
                "accuracy",
                "calibration",
                "exporting",
                "python",
                "tools",
                "tosa",
            )
        ),
    ],
)
def test_commands(page, names):
    run_shell(page)
    check_results(names)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("accuracy", "calibration", "exporting", "python")),
    ],
)
def test_python(page, names):
    blocks = read_blocks(page, "python")
    assert blocks
    for block in blocks:
        exec(block, names)
        check_results(names)


def test_integration(names):
    run_shell("docs/integration.md")
    check_results(names)
    source = (ROOT / "examples/npu/model.mlir").read_text()
    for part in read_blocks("docs/integration.md", "mlir")[0].split("  ...\n"):
        assert part in source
    exact = quantopt.parse(source).compile()(np.load("row.npy"))
    np.testing.assert_allclose(np.load("golden.npy"), exact, atol=0.1)
    ops = re.findall(r"tosa\.conv2d|tosa\.rescale|npu\.act", Path("valid.mlir").read_text())
    assert ops == ["tosa.conv2d", "tosa.rescale", "npu.act", "tosa.conv2d", "tosa.rescale"]


def test_the_fp8_casts():
    names = {"quantopt": quantopt, "x": np.random.default_rng(0).random((16, 192), np.float32)}
    exec(*read_blocks("docs/gpu.md", "python"), names)
    assert names["scales"].shape == (16, 2)
    assert relative_error(names["x2"], names["x"]) < 0.04


@may_miss_budget
def test_few_bits():
    rng = np.random.default_rng(0)
    weights, x = (rng.standard_normal((256, 256), np.float32) for _ in range(2))
    model = quantopt.parse(linear(weights, rows=256))
    names = {"model": model, "samples": x}
    for line in read_blocks("docs/few-bits.md", "python")[0].splitlines():
        exec(line, names)
        assert relative_error(names["quantized"].compile()(x), model.compile()(x)) < 0.15


def test_generating(monkeypatch, tmp_path, capsys):
    from small_transformers import make, make_tokenizer

    # The page's name is then that of a folder, and nothing is downloaded.
    monkeypatch.chdir(tmp_path)
    name, source, tokenizer = "HuggingFaceTB/SmolLM2-135M-Instruct", make("llama"), make_tokenizer()
    for part in source, tokenizer:
        part.save_pretrained(name)
    Path("prose.txt").write_text((ROOT / "LICENSE").read_text().lower()[:5000])
    # The other blocks import a model again, or need vLLM or sentence-transformers.
    commands = read_blocks("docs/generation.md", "sh")[0].replace("4.5", "8")
    subprocess.run(["bash", "-euc", commands], input=b"", check=True)
    names = {}
    for block in read_blocks("docs/generation.md", "python"):
        if not re.search("from_transformers|from_torch", block):
            exec(block, names)
    assert capsys.readouterr().out
    prompt = tokenizer("the cat", return_tensors="pt").input_ids
    logits = quantopt.load_compiled("smol")(prompt)
    assert relative_error(logits, source(prompt).logits[:, -1:].numpy()) < 0.1


@pytest.mark.large
def test_the_first_screen():
    names = {"text": (ROOT / "LICENSE").read_text()}
    exec(read_all_blocks("README.md", "python")[0], names)
    assert "Paris" in names["tokenizer"].decode(names["tokens"][0])


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    assert len(read_blocks("docs/tutorial.md", "sh")) > 5
    run_shell("docs/tutorial.md")
    assert relative_error(np.load("int8.npy"), np.load("float.npy")) < 0.05
