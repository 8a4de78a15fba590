"""Several sequences in one call, against the same sequences alone and against transformers."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from guarded import AARCH64_TOOLS, needs_aarch64
from small_transformers import MAX_LENGTH, TOKENS, WORDS, count_tokens, load, sample, torch
from support import may_miss_budget

import quantopt
from quantopt.text.batch import Batch, Row
from quantopt.text.sequence import run_together

SAMPLES = torch.randint(WORDS, (4, 40), generator=torch.Generator())


def feed_together(contexts, rows):
    return run_together(
        {run: run._append(row, range(len(row))) for run, row in zip(contexts, rows, strict=True)}
    )


@may_miss_budget
@pytest.mark.parametrize("options", [None, {}, {"bits": 5}], ids=["float", "int8", "groups"])
@pytest.mark.parametrize("kind", sample("llama", "gpt2", "mixtral", "qwen3_next", always=["llama"]))
def test_a_sequence_gets_the_bits_that_it_gets_alone(kind, options):
    model = load(kind)[1]
    model = model if options is None else model.quantize(SAMPLES, **options)
    assert str(model.transform("quantopt-lower-to-cpu")).count("call @quantopt_meet") >= 9
    run, rng = model.compile(threads=2), np.random.default_rng(0)
    together, alone = ([run.new_context() for _ in range(7)] for _ in range(2))
    for most in 20, 1, 1, 3, 1, 1:
        some = rng.permutation(7)[: rng.integers(2, 8)]
        rows = [rng.integers(WORDS, size=rng.integers(most) + 1) for _ in some]
        results = feed_together([together[number] for number in some], rows)
        for number, row, logits in zip(some, rows, results, strict=True):
            np.testing.assert_array_equal(logits, alone[number](row, range(len(row))))


@pytest.mark.parametrize("failing", range(3))
@pytest.mark.parametrize("bad", [[WORDS], [3] * MAX_LENGTH], ids=["token", "length"])
def test_a_failed_batch_leaves_each_sequence_as_it_was(failing, bad):
    run = load("llama")[2].new_context()
    run(TOKENS[0, :5])
    contexts, rows = [run.fork() for _ in range(3)], [[4], [5], [6]]
    rows[failing] = bad
    with pytest.raises(quantopt.Error):
        feed_together(contexts, rows)
    expected = run([7])
    for logits in feed_together(contexts, [[7]] * 3):
        np.testing.assert_array_equal(logits, expected)


@pytest.mark.parametrize(
    "kind", sample("llama", "whisper", "t5", "lfm2", always=["llama", "whisper"])
)
def test_beams_run_each_token_once(kind, monkeypatch):
    source, _, run = load(kind)
    prompt = (
        torch.randn(1, 8, 40, generator=torch.Generator()) if kind == "whisper" else TOKENS[:, :9]
    )
    options = {"num_beams": 4, "max_new_tokens": 8, "min_new_tokens": 8}
    if kind == "whisper":
        # A timestamp would start another segment, with a prompt of its own.
        options |= {"language": "en", "suppress_tokens": list(range(68, WORDS))}
    counts = count_tokens(monkeypatch)
    assert run.new_context().generate(prompt, **options).equal(source.generate(prompt, **options))
    assert counts[1:] == [1] * 4 * 7


def test_rows_share_what_a_context_holds_of_their_start(monkeypatch):
    source, _, run = load("llama")
    run = run.new_context()
    run(TOKENS[0, :30])
    tokens = [torch.cat([TOKENS[0, :25], TOKENS[0, n : n + n]]) for n in (1, 2, 3)]
    counts = count_tokens(monkeypatch)
    results = Batch(run).follow([Row(run._label(row, len(row))) for row in tokens])
    assert counts == [1, 2, 3]
    for row, logits in zip(tokens, results, strict=True):
        np.testing.assert_allclose(logits, source(row[None]).logits[:, -1:], atol=1e-4)


@pytest.mark.parametrize("target", ["host", pytest.param("aarch64", marks=needs_aarch64)])
def test_the_c_interface(target, tmp_path):
    source, model, _ = load("llama")
    model.export(tmp_path / "model.o", target)
    compiler, *runner = AARCH64_TOOLS if target == "aarch64" else ["cc"]
    program, libraries = Path(__file__).with_name("batch.c"), ["-static", "-lgomp", "-lm", "-ldl"]
    # qemu cannot run under a preloaded sanitizer.
    options = {"cwd": tmp_path, "env": {**os.environ, "LD_PRELOAD": ""}}
    command = [compiler, program, "-I.", f"-DWORDS={WORDS}", "model.o", *libraries]
    subprocess.run(command, check=True, capture_output=True, **options)
    logits = np.frombuffer(subprocess.check_output([*runner, "./a.out"], **options), np.float32)
    rows = [3, 4, 5, 9], [3, 4, 5, 8], [3, 4, 5, 6, 7, 7]
    expected = [source(torch.tensor([row])).logits[0, -1] for row in rows]
    np.testing.assert_allclose(logits.reshape(3, WORDS), np.stack(expected), atol=1e-4)
