"""`from_transformers` on small random models, against transformers itself."""

import copy
import itertools
import linecache
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from paths import ROOT
from small_transformers import (
    DECODERS,
    MAX_LENGTH,
    TOKENS,
    WITH_ENCODERS,
    WORDS,
    count_tokens,
    load,
    make,
    sample,
)
from support import relative_error

import quantopt

torch = pytest.importorskip("torch", reason="needs PyTorch")
transformers = pytest.importorskip("transformers", reason="needs transformers")


def feed(run, **first):
    """A prompt, single tokens, and a few at once."""
    run.reset()
    parts = [run(TOKENS[:, :17], range(17), **first)]
    parts += [run(TOKENS[:, i : i + 1]) for i in range(17, 37)]
    return np.concatenate([*parts, run(TOKENS[:, 37:], range(3))], axis=1)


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
    assert "self_attn.input" not in str(narrow.transform("quantopt-prepare,quantopt-annotate"))


def measure(quantized, source):
    """The figure on new tokens, in dB."""
    logits, expected = feed(quantized.compile()), source(TOKENS).logits.numpy()
    return -20 * np.log10(relative_error(logits, expected))


@pytest.mark.parametrize("gain", [1e7, pytest.param(1e-9, marks=pytest.mark.large)])
def test_f16_caches_hold_any_magnitude(gain):
    source = make("llama", num_hidden_layers=1)
    attention = source.model.layers[0].self_attn
    for scaled, reader in [("k_proj", "q_proj"), ("v_proj", "o_proj")]:
        getattr(attention, scaled).weight *= gain
        getattr(attention, reader).weight /= gain
    model = quantopt.from_transformers(source, MAX_LENGTH, cache="f16", check=False)
    assert measure(model, source) > 55


@pytest.mark.parametrize("cache", sample(None, "f16", "int8", always=[None]))
def test_the_figure_includes_the_cache(cache):
    """An offset of all keys changes no result, but takes the precision of a narrow cache."""
    source = make("opt", num_hidden_layers=1, init_std=0.15)
    source.model.decoder.layers[0].self_attn.k_proj.bias += 3000
    model = quantopt.from_transformers(source, MAX_LENGTH, cache=cache, check=False)
    windows = torch.randint(3, WORDS, (8, 40), generator=torch.Generator().manual_seed(1))
    quantized = model.quantize(windows)
    assert measure(quantized, source) > quantized.sqnr - 3
    # Unless its type is given, the cache stays in f32.
    assert (quantized.sqnr > 20) == (cache is None)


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
def test_from_a_name_to_a_chat(tmp_path):
    name, folder = "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "smol"
    subprocess.run(["quantopt", "quantize", name, "--scheme=dynamic", "-o", folder], check=True)
    turns = "What is the capital of France?\nWhat is the capital of Italy?\n"
    command = ["quantopt", "chat", folder, "--max-new-tokens=30"]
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
    recurrent = transformers.RwkvConfig(vocab_size=WORDS, hidden_size=16, num_hidden_layers=2)
    for arguments, message in [
        ({"model": source.transformer}, "that generates, but got GPT2Model"),
        ({"model": transformers.RwkvForCausalLM(recurrent)}, "keys and values"),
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


@pytest.mark.parametrize(
    ("kind", "options"),
    [("llama", {}), ("llama", {"num_beams": 2, "forced_eos_token_id": 2}), ("t5", {})],
)
def test_a_reply_stops_at_the_max_length(kind, options):
    source, _, run = load(kind)
    options = options | {"suppress_tokens": [0], "min_length": MAX_LENGTH - 1}
    expected = source.generate(TOKENS, max_length=MAX_LENGTH, **options)
    with pytest.warns(UserWarning, match="stopped at the model's 'max_length' of 48"):
        assert run.generate(TOKENS, max_new_tokens=100, **options).equal(expected)
    assert expected.shape[1] == MAX_LENGTH
    with pytest.raises(quantopt.Error, match=r"has 80 tokens, .* 'max_length' of 48"):
        run.generate(TOKENS.repeat(1, 2), max_new_tokens=1)


def test_padding_takes_no_room():
    source, _, run = load("llama")
    padded = torch.nn.functional.pad(TOKENS[:, :5], (MAX_LENGTH, 0))
    options = {"attention_mask": padded != 0, "max_new_tokens": 9}
    assert run.generate(padded, **options).equal(source.generate(padded, **options))


def test_each_token_runs_once(monkeypatch):
    run, counts = load("llama")[2].new_context(), count_tokens(monkeypatch)
    reply = run.generate(TOKENS[:, :9], max_new_tokens=3, use_cache=False)
    run.generate(torch.cat([reply, TOKENS[:, :4]], 1), max_new_tokens=2, guidance_scale=2.0)
    assert counts == [9, 1, 1, 5, 1, 1, 1]


def test_only_what_follows_an_edit_runs_again(monkeypatch):
    source, _, run = load("llama")
    run, counts = run.new_context(), count_tokens(monkeypatch)
    run(TOKENS[:, :30])
    edited = torch.cat([TOKENS[:, :25], TOKENS[:, 30:33]], 1)
    options = {"max_new_tokens": 1, "return_dict_in_generate": True, "output_logits": True}
    for context, prompt in (run.fork(), edited), (run, TOKENS[:, :32]), (run, TOKENS[:, :32]):
        actual, expected = (model.generate(prompt, **options) for model in (context, source))
        np.testing.assert_allclose(actual.logits[0], expected.logits[0], atol=1e-4)
    assert counts == [30, 3, 2, 1]


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_truncating_and_forking(kind):
    source, _, run = load(kind)
    # A source that is as long as the sequence must not be cut with it.
    first = {"source": TOKENS[:, 20:]} if kind == "t5" else {}
    inputs = {"decoder_input_ids": TOKENS} if first else {}
    expected = source(first.get("source", TOKENS), **inputs).logits[:, 7:]
    run = run.new_context()
    run(torch.cat([TOKENS[:, :7], TOKENS[:, :13]], 1), **first)
    run.truncate(7)
    for context in run.fork(), run:
        assert context.length == 7
        np.testing.assert_allclose(context(TOKENS[:, 7:], range(33)), expected, atol=1e-4)
    with pytest.raises(quantopt.Error, match="from 0 to 40, but got 41"):
        run.truncate(41)


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_an_interruption_at_any_line(kind):
    source, _, run = load(kind)
    first, options = TOKENS[:, :4], {"max_new_tokens": 2, "return_dict_in_generate": True}
    second = torch.cat([source.generate(first, max_new_tokens=1), TOKENS[:, 9:12]], 1)
    expected = torch.cat(source.generate(second, output_logits=True, **options).logits)

    def trace(frame, event, _):
        nonlocal lines_left
        # Python handles no signal at these keywords, and raising there would skip the cleanup.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
        lines_left -= event == "line" and not line.startswith(("with ", "try:"))
        if lines_left < 0:
            raise KeyboardInterrupt
        return (
            trace if frame.f_code.co_filename.endswith(("/function.py", "/sequence.py")) else None
        )

    for stop in itertools.count():
        run.generate(first, max_new_tokens=1)
        lines_left, outer = stop, sys.gettrace()
        sys.settrace(trace)
        try:
            run.generate(second, max_new_tokens=1)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(outer)
        logits = run.generate(second, output_logits=True, **options).logits
        np.testing.assert_allclose(torch.cat(logits), expected, atol=1e-4)
    assert stop > 50


def test_threads_take_turns():
    source, _, run = load("llama")
    prompts = TOKENS.view(8, 1, 5)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda x: run.generate(x, max_new_tokens=20), prompts))
    for prompt, reply in zip(prompts, replies, strict=True):
        assert reply.equal(source.generate(prompt, max_new_tokens=20))


def test_a_fork_during_a_call_gets_a_fresh_context():
    run, has_started, has_forked = load("llama")[2], threading.Event(), threading.Event()
    expected = run.new_context()(TOKENS[:, :5])

    def wait(_, scores):
        has_started.set()
        has_forked.wait()
        return scores

    with ThreadPoolExecutor(1) as pool:
        pool.submit(run.generate, TOKENS, max_new_tokens=2, logits_processor=[wait])
        assert has_started.wait(60)
        if not (child := os.fork()):
            try:
                signal.alarm(60)
                os._exit(not np.array_equal(run(TOKENS.numpy()[:, :5]), expected))
            finally:
                os._exit(1)
        has_forked.set()
    assert os.waitpid(child, 0)[1] == 0


LONG_ROPE = {
    "rope_type": "longrope",
    "original_max_position_embeddings": 16,
    "short_factor": [1.0] * 8,
    "long_factor": [1.0 + i for i in range(8)],
}
SCALED_ROPES = {
    # Phi-3 runs its tokens again when it gets long, and Llama keeps their keys.
    "phi3": {"original_max_position_embeddings": 16, "rope_parameters": LONG_ROPE},
    "llama": {"rope_parameters": LONG_ROPE},
    "qwen3": {
        "max_position_embeddings": 16,
        "rope_parameters": {"rope_type": "dynamic", "factor": 4.0},
    },
}


@pytest.mark.parametrize("kind", sample(*SCALED_ROPES, always=["phi3", "qwen3"]))
def test_rope_that_changes_with_the_length(kind):
    def make_source():
        """Dynamic rope remembers its longest sequence, so each comparison takes a new model."""
        return make(kind, num_hidden_layers=1, **copy.deepcopy(SCALED_ROPES[kind]))

    run = quantopt.from_transformers(make_source(), MAX_LENGTH).compile()
    options = {"max_new_tokens": 9, "return_dict_in_generate": True, "output_logits": True}
    # The second turn starts with short keys in the cache, and the third with keys of both kinds.
    prompt = TOKENS[:, :5]
    for _ in range(3):
        expected, actual = (model.generate(prompt, **options) for model in (make_source(), run))
        np.testing.assert_allclose(torch.cat(actual.logits), torch.cat(expected.logits), atol=1e-4)
        prompt = torch.cat([actual.sequences, TOKENS[:, :4]], 1)
    for beams in (1, 3):
        expected, actual = (
            model.generate(TOKENS[:, :12], num_beams=beams, **options)
            for model in (make_source(), run)
        )
        np.testing.assert_allclose(torch.cat(actual.logits), torch.cat(expected.logits), atol=1e-4)
    mask = torch.arange(20) >= torch.tensor([[0], [10]])
    with pytest.raises(quantopt.Error, match=r"'attention_mask': .* rope scaling"):
        run.generate(TOKENS.view(2, 20), attention_mask=mask, max_new_tokens=2)


def test_a_model_that_takes_images_says_that_it_loses_them():
    vision = transformers.CLIPVisionConfig(
        hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    text = make("llama", num_hidden_layers=1, max_position_embeddings=32).config
    config = transformers.LlavaConfig(vision_config=vision, text_config=text, image_token_index=2)
    source = transformers.LlavaForConditionalGeneration(config).eval()
    with pytest.warns(UserWarning, match="encoders for image input are left out"):
        model = quantopt.from_transformers(source, check=False)
    run, prompt = model.compile(), TOKENS[:, :5]
    assert model.max_length == 32
    assert run.generate(prompt, max_new_tokens=5).equal(source.generate(prompt, max_new_tokens=5))
    with pytest.raises(quantopt.Error, match="'pixel_values'"):
        run.generate(prompt, pixel_values=torch.zeros(1, 3, 224, 224))


def test_an_import_encodes_few_clips():
    source, clips = make("whisper"), []

    def count(_, inputs):
        # The exporter's own tensors hold no data.
        if type(inputs[0]) is torch.Tensor:
            clips.append(len(inputs[0]))

    source.model.encoder.conv1.register_forward_pre_hook(count)
    assert quantopt.from_transformers(source, check=False).max_length == 448
    assert 0 < sum(clips) <= 5


def test_whisper_finds_silence_by_the_logits_of_its_first_token():
    source, _, run = load("whisper")
    clip = torch.randn(1, 8, 40, generator=torch.Generator().manual_seed(0))
    no_speech = source.generation_config.no_timestamps_token_id - 1
    chance = source(clip, decoder_input_ids=torch.tensor([[1]])).logits.softmax(-1)[0, 0, no_speech]
    for factor in (0.99, 1.01):
        options = {"no_speech_threshold": factor * chance.item(), "logprob_threshold": 0.0}
        expected, actual = (x.generate(clip, temperature=0.0, **options) for x in (source, run))
        assert actual.equal(expected)
        assert bool(actual.numel()) == (factor > 1)
