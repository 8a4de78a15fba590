"""Weights that stay in their checkpoint, in their own type, until they are needed."""

import json
import pickle
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from small_transformers import TOKENS, make, torch, transformers
from support import relative_error
from test_storage import count_mapped

import quantopt
from quantopt.importers import graph as g
from quantopt.importers.source import assemble

# In 16 bits, the weights of the large models here are more than stays in memory.
ROWS, COLUMNS = 8200, 8200
X = np.float32(np.eye(2, ROWS))


def multiply_by(weights):
    with g.Builder().activate() as builder:
        x = builder.add_input("x", (2, len(weights)), g.F32)
        builder.add_result("", g.matmul(x, g.keep_narrow(weights)))
        functions = [builder.finish("main")]
    return quantopt.Model(assemble(functions, builder.constants, keeps_files=True))


@pytest.fixture
def weights(tmp_path):
    """They are mapped privately, as PyTorch maps them. Only their first two rows are not zeros."""
    path, shape = tmp_path / "weights", (ROWS, COLUMNS)
    np.memmap(path, np.float16, "w+", 6, shape)[:2] = np.arange(2 * COLUMNS).reshape(2, -1) % 999
    return np.memmap(path, np.float16, "c", 6, shape)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_widens_exactly(dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with g.Builder().activate() as builder:
        builder.add_result("", g.keep_narrow(halves))
        model = quantopt.Model(assemble([builder.finish("main")], builder.constants))
    actual, expected = model.compile()(), halves.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@pytest.mark.parametrize(
    "compute",
    [
        lambda w: g.each(lambda a: a * 1.001, w),
        lambda w: g.total(g.reshape(w, [4, -1]), [0]),
        lambda w: g.pad(w, [[0, 0], [1, 0]], 0.1234567),
        lambda w: g.concatenate([w, g.constant(np.float32([[0.1234567] * 256]))], 0),
        lambda w: g.transpose(g.reshape(w, [8, 128, 64]), [2, 1, 0]),
        lambda w: g.narrow(g.transpose(w, [1, 0]), 0, 3, 5),
    ],
)
def test_arithmetic_on_narrow_weights_is_in_f32(compute):
    halves = np.random.default_rng(0).standard_normal((256, 256)).astype(ml_dtypes.bfloat16)
    with g.Builder().activate() as builder:
        for hold in g.keep_narrow, g.constant:
            builder.add_result("", compute(hold(halves)))
        model = quantopt.Model(assemble([builder.finish("main")], builder.constants))
    np.testing.assert_array_equal(*model.compile()())


def test_a_model_outlasts_its_array_and_its_file(weights):
    before, expected = count_mapped(), np.float32(weights[:2])
    model = multiply_by(weights)
    weights[0] = 7
    Path(weights.filename).unlink()
    Path(weights.filename).write_bytes(b"another model")
    run = model.compile()
    assert count_mapped() == before
    np.testing.assert_array_equal(run(X), expected)


def test_weights_that_differ_from_their_file_are_copied(weights):
    weights[1, 5] = -3
    model, expected = multiply_by(weights), np.float32(weights[:2])
    Path(weights.filename).write_bytes(b"")
    np.testing.assert_array_equal(model.compile()(X), expected)


def test_transposed_weights_are_not_copied(weights):
    before = count_mapped()
    run = multiply_by(weights.T).compile()
    assert count_mapped() == before
    np.testing.assert_array_equal(run(X)[:, :2], weights[:2, :2].T)


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_file_that_changes_in_place_is_an_error(weights, tmp_path, is_cut):
    model, expected = multiply_by(weights), np.float32(weights[:2])
    run = model.compile()
    with Path(weights.filename).open("wb" if is_cut else "r+b") as file:
        file.write(b"\1" * 7)
    outputs = tmp_path / "model.mlirbc", tmp_path / "model.o"
    uses = [model.compile, lambda: model.save(outputs[0]), lambda: model.export(outputs[1])]
    for use in (*uses, lambda: model.quantize(scheme="dynamic"), lambda: pickle.dumps(model)):
        with pytest.raises(quantopt.Error, match=f"'{weights.filename}' no longer holds"):
            use()
    assert not any(map(Path.exists, outputs))
    np.testing.assert_array_equal(run(X), expected)


def test_a_saved_model_is_complete_and_has_the_same_fingerprint(weights, tmp_path):
    def get_fingerprint(model):
        model.calibrate(X).save(tmp_path / "stats.json")
        return json.loads((tmp_path / "stats.json").read_text())["fingerprint"]

    model = multiply_by(weights)
    model.save(tmp_path / "model.mlirbc")
    loaded = quantopt.load(tmp_path / "model.mlirbc")
    np.testing.assert_array_equal(loaded.compile()(X), weights[:2])
    assert get_fingerprint(loaded) == get_fingerprint(model)


def test_a_large_model_imports_from_its_folder_without_a_copy(tmp_path):
    source = make("llama", hidden_size=512, intermediate_size=22000).bfloat16()
    source.save_pretrained(tmp_path)
    expected = source.from_pretrained(tmp_path, dtype=torch.float32)(TOKENS).logits[:, -1:]
    before = count_mapped()
    model = quantopt.from_transformers(tmp_path)
    with pytest.raises(quantopt.Error, match="input"):
        model.save(tmp_path / "config.json")
    make("llama").save_pretrained(tmp_path)
    run = model.compile()
    assert count_mapped() == before
    assert relative_error(run(TOKENS), expected.detach().numpy()) < 1e-4


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_a_module_of_halves_runs_in_f32_and_stays_as_it_was(kind):
    wide = {"hidden_size": 256, "num_hidden_layers": 1}
    source = make(kind, **wide if kind == "gpt2" else {"d_ff": 2048, "num_layers": 1}).half()
    run = quantopt.from_transformers(source).compile()
    assert {weight.dtype for weight in source.parameters()} == {torch.float16}
    inputs = {"decoder_input_ids": TOKENS} if kind == "t5" else {}
    expected = source.float()(TOKENS, **inputs).logits[:, -1:]
    actual = run(TOKENS, source=TOKENS if inputs else None)
    assert relative_error(actual, expected.numpy()) < 1e-4


def test_a_folder_that_holds_no_whole_model_is_refused(tmp_path):
    with pytest.raises(quantopt.Error, match=re.escape(f"could not load '{tmp_path}'")):
        quantopt.from_transformers(tmp_path)
    transformers.AutoModel.from_config(make("llama").config).save_pretrained(tmp_path)
    with pytest.raises(quantopt.Error, match=r"lacks 1 of the weights .* 'lm_head.weight'"):
        quantopt.from_transformers(str(tmp_path))
