"""`from_transformers` on small random models, against transformers itself."""

import functools
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT
from support import relative_error

import quantopt

torch = pytest.importorskip("torch", reason="needs PyTorch")
transformers = pytest.importorskip("transformers", reason="needs transformers")

WORDS = 96
SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
GATED = SIZES | {"intermediate_size": 128, "num_key_value_heads": 2, "head_dim": 16}
PAIRED = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 64)]
} | {"d_model": 32, "init_std": 0.2}
DECODERS = {
    "llama": GATED,
    "gpt2": SIZES,
    "mistral": GATED | {"sliding_window": 6},
    "qwen3": GATED,
    "gemma2": GATED | {"sliding_window": 6},
    "gpt_neox": SIZES | {"intermediate_size": 128},
    "opt": SIZES | {"ffn_dim": 128, "word_embed_proj_dim": 64},
    "phi3": GATED,
}
WITH_ENCODERS = {
    "whisper": PAIRED
    | {"num_mel_bins": 8, "max_source_positions": 20, "begin_suppress_tokens": None},
    "bart": PAIRED,
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 2},
}
TOKENS = torch.randint(3, WORDS, (1, 40), generator=torch.Generator().manual_seed(0))


def make(kind):
    torch.manual_seed(0)
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    settings = (DECODERS | WITH_ENCODERS)[kind] | special
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=WORDS, initializer_range=0.1, **settings
    )
    task = "SpeechSeq2Seq" if kind == "whisper" else "CausalLM" if kind in DECODERS else "Seq2SeqLM"
    return (
        getattr(transformers, f"AutoModelFor{task}")
        .from_config(config)
        .eval()
        .requires_grad_(False)
    )


@functools.cache
def load(kind):
    source = make(kind)
    model = quantopt.from_transformers(source, max_length=48)
    return source, model, model.compile()


def feed(run, **first):
    """A prompt, single tokens, and a few at once."""
    run.reset()
    parts = [run(TOKENS[:, :17], range(17), **first)]
    parts += [run(TOKENS[:, i : i + 1]) for i in range(17, 37)]
    return np.concatenate([*parts, run(TOKENS[:, 37:], range(3))], axis=1)


def sample(*kinds, always):
    return [k if k in always else pytest.param(k, marks=pytest.mark.large) for k in kinds]


@pytest.mark.parametrize("kind", sample(*DECODERS, always=["llama", "gpt2"]))
def test_decoders(kind):
    source, model, run = load(kind)
    np.testing.assert_allclose(feed(run), source(TOKENS).logits, atol=1e-4)
    options = {"max_new_tokens": 20, "do_sample": False}
    assert torch.equal(
        run.generate(TOKENS[:, :9], **options), source.generate(TOKENS[:, :9], **options)
    )
    selected = model.transform("quantopt-prepare,quantopt-select-kernels{target=generic}")
    assert str(selected).count("quantopt.attention ") == 2


@pytest.mark.parametrize("kind", sample(*WITH_ENCODERS, always=["whisper"]))
def test_encoders(kind):
    source, model, run = load(kind)
    x = torch.randn(1, 8, 40) if kind == "whisper" else TOKENS[:, 5:30]
    expected = source(x, decoder_input_ids=TOKENS).logits
    np.testing.assert_allclose(feed(run, source=x), expected, atol=1e-4)
    assert torch.equal(run.generate(x, max_new_tokens=12), source.generate(x, max_new_tokens=12))
    with pytest.raises(quantopt.Error, match="'source' in the first call"):
        run.new_context()(TOKENS)
    quantized = model.quantize([(x, TOKENS), x.flip(-1)])
    assert relative_error(feed(quantized.compile(), source=x), expected.numpy()) < 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "top_k": 20, "temperature": 0.8, "repetition_penalty": 1.2},
        {"num_beams": 3},
        {"attention_mask": torch.tensor([[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]])},
    ],
    ids=["sampling", "beams", "padding"],
)
def test_options_of_generate(options):
    source, _, run = load("llama")
    results = []
    for model in (source, run):
        torch.manual_seed(1)
        results.append(model.generate(TOKENS[:, :10].view(2, 5), max_new_tokens=8, **options))
    assert torch.equal(*results)


def test_a_full_cache_keeps_its_contents():
    source, _, run = load("llama")
    run.reset()
    run(TOKENS)
    with pytest.raises(quantopt.Error, match="is full: it holds at most 48"):
        run(TOKENS[:, :9])
    with pytest.raises(quantopt.Error, match="out of range"):
        run([WORDS])
    whole = torch.cat([TOKENS, TOKENS[:, :8]], 1)
    np.testing.assert_allclose(run(TOKENS[:, :8]), source(whole).logits[:, -1:], atol=1e-4)


@pytest.mark.parametrize(("cache", "stored", "error"), [("f16", "f16", 2e-3), ("int8", "i8", 2e-2)])
def test_narrow_caches(cache, stored, error):
    source, model, _ = load("llama")
    narrow = model._wrap(model.transform(f"quantopt-narrow-caches{{type={cache}}}"))
    assert 0 < relative_error(feed(narrow.compile()), source(TOKENS).logits.numpy()) < error
    # The kernel reads the cache itself.
    selected = str(narrow.transform("quantopt-prepare,quantopt-select-kernels{target=generic}"))
    kernels = [line for line in selected.splitlines() if "quantopt.attention " in line]
    assert [line.count(f"tensor<1x2x?x16x{stored}>") for line in kernels] == [2, 2]


def test_a_report_takes_windows_of_tokens():
    _, model, _ = load("llama")
    windows = torch.randint(WORDS, (8, 40), generator=torch.Generator().manual_seed(1))
    text = str(model.quantize(windows).report(model, windows))
    assert "layers.1.self_attn.q_proj" in text
    assert "lm_head" in text


@pytest.mark.parametrize("options", [{}, {"bits": 6}], ids=str)
def test_quantized_and_saved(options, tmp_path):
    source, model, _ = load("llama")
    windows = torch.randint(WORDS, (16, 40), generator=torch.Generator().manual_seed(1))
    quantized = model.quantize(windows, **options)
    assert "x?x16xf16>" in str(quantized)
    logits = feed(quantized.compile())
    assert relative_error(logits, source(TOKENS).logits.numpy()) < 0.15
    quantized.save(tmp_path / "q.mlirbc")
    np.testing.assert_array_equal(feed(model.load(tmp_path / "q.mlirbc").compile()), logits)


def test_the_manual():
    (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/generation.md").read_text(), re.S)
    names = {"hf_model": make("gpt2"), "token_windows": TOKENS.view(4, 10), "input_ids": TOKENS}
    exec(block.replace("4.5", "8"), {"quantopt": quantopt}, names)
    assert names["tokens"].shape == (1, 90) and names["tokens"][0, 40] == names["logits"].argmax()


def test_the_c_example(tmp_path):
    source, model, _ = load("llama")
    model.export(tmp_path / "model.so")
    command = ["cc", ROOT / "examples/chat/decode.c", "-I.", f"-DWORDS={WORDS}", "./model.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    prompt = TOKENS[:, :5]
    output = subprocess.check_output(["./a.out", "9", *map(str, prompt[0].tolist())], cwd=tmp_path)
    expected = source.generate(prompt, max_new_tokens=9, eos_token_id=None)
    assert list(map(int, output.split())) == expected[0, 5:].tolist()


@pytest.mark.large
def test_the_chat_example():
    turns = "What is the capital of France?\nWhat is the capital of Italy?\n"
    command = [sys.executable, ROOT / "examples/chat/chat.py", "--max-new-tokens=30"]
    output = subprocess.check_output(command, input=turns, text=True)
    assert output.index("Paris") < output.index("Rome")


@pytest.mark.large
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_pretrained_models(name):
    source = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The history of", return_tensors="pt")
    run = quantopt.from_transformers(source).compile()
    with torch.no_grad():
        np.testing.assert_allclose(feed(run), source(TOKENS).logits, rtol=1e-4, atol=2e-3)
    tokens = [
        model.generate(**prompt, max_new_tokens=50, do_sample=False) for model in (source, run)
    ]
    assert torch.equal(*tokens)


def test_a_metric_gets_a_function_that_generates():
    def score(run):
        return float(run.generate(TOKENS[:, :4], max_new_tokens=1).shape[1])

    assert load("gpt2")[1].quantize(TOKENS.view(4, 10), metric=score, max_drop=0).sqnr > 15


def test_bad_arguments():
    source = make("gpt2")
    recurrent = transformers.MambaConfig(vocab_size=WORDS, hidden_size=16, num_hidden_layers=1)
    for arguments, message in [
        ({"model": source.transformer}, "that generates, but got GPT2Model"),
        ({"model": transformers.MambaForCausalLM(recurrent)}, "keys and values"),
        ({"model": source, "cache": "int4"}, "f32, f16 or int8"),
        ({"model": source, "max_length": 0}, "at least 1"),
    ]:
        with pytest.raises(quantopt.Error, match=message):
            quantopt.from_transformers(**arguments)


def test_a_pickled_model_and_function_generate():
    _, model, run = load("llama")
    expected = run.generate(TOKENS[:, :5], max_new_tokens=6)
    model, run = pickle.loads(pickle.dumps((model, run)))
    for other in (model.compile(), run):
        assert other.generate(TOKENS[:, :5], max_new_tokens=6).equal(expected)
