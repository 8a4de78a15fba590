"""Exported folders, which generate without PyTorch, against transformers."""

import json
import os
import pickle
import pty
import re
import select
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from small_transformers import (
    MAX_LENGTH,
    TOKENS,
    WORDS,
    count_tokens,
    load,
    make_tokenizer,
    torch,
    transformers,
)
from support import VECTOR_TARGETS

import quantopt
from quantopt.text.lookup import MAX_GUESSES, guess_tokens
from quantopt.text.settings import Settings
from quantopt.text.template import render
from quantopt.text.terminal import Conversation
from quantopt.text.tokenizer import Tokenizer

MESSAGES = [{"role": "system", "content": "be"}, {"role": "user", "content": "é 日本"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "model-0.1B"
    load("llama")[1].export(path, "host")
    return path


@pytest.fixture
def run(folder):
    return quantopt.load_compiled(folder, threads=1)


@pytest.mark.parametrize(
    "options",
    [
        {"max_new_tokens": 20},
        {"max_length": 15, "repetition_penalty": 1.5},
        {"max_new_tokens": 20, "eos_token_id": list(range(0, WORDS, 5))},
        {"max_new_tokens": 9, "eos_token_id": list(range(50)), "min_new_tokens": 4},
        {"max_new_tokens": 9, "suppress_tokens": list(range(60))},
    ],
)
def test_greedy_rows(run, options):
    rows = [TOKENS[0, :9].tolist(), TOKENS[0, 9:12].tolist(), TOKENS[0, :8].tolist()]
    padded = torch.tensor([[0] * (9 - len(row)) + row for row in rows])
    if "max_length" in options:
        rows, padded = rows[0], padded[:1]
    expected = load("llama")[0].generate(padded, attention_mask=padded != 0, **options)
    np.testing.assert_array_equal(run.generate(rows, **options), expected)
    np.testing.assert_array_equal(run.generate(padded, padded != 0, **options), expected)


def test_probabilities_are_those_of_transformers():
    rng = np.random.default_rng(0)
    for _ in range(300):
        logits, tokens = np.float32(rng.normal(0, 3, 200)), rng.integers(200, size=30)
        options = {
            "repetition_penalty": float(rng.choice([1, 0.8, 1.3])),
            "temperature": float(rng.choice([1, 0.3, 2.5])),
            "top_k": int(rng.choice([1, 5, 50, 1000])),
            "top_p": float(rng.choice([1, 0, 0.5, 0.95])),
            "min_p": float(rng.choice([0, 0.05, 1])),
        }
        kinds = ("RepetitionPenaltyLogitsProcessor", "TemperatureLogitsWarper")
        kinds += ("TopKLogitsWarper", "TopPLogitsWarper", "MinPLogitsWarper")
        scores = torch.tensor(logits[None], dtype=torch.float64)
        for kind, value in zip(kinds, options.values(), strict=True):
            scores = getattr(transformers, kind)(value)(torch.tensor(tokens[None]), scores)
        settings, actual = Settings.combine({}, options), np.zeros(200)
        candidates, probabilities = settings.list_candidates(settings.adjust(logits, tokens, 0))
        actual[candidates] = probabilities
        np.testing.assert_allclose(actual, scores.softmax(-1)[0], atol=1e-5)


def test_sampling(run):
    prompt, options = TOKENS[:, :5], {"temperature": 0.7, "top_k": 4, "max_new_tokens": 1}
    top = (load("llama")[0](prompt).logits[0, -1] / 0.7).topk(4)
    drawn = run.generate(prompt.repeat(1000, 1), seed=0, **options)[:, -1]
    shares = np.bincount(drawn, minlength=WORDS)[top.indices] / 1000
    np.testing.assert_allclose(shares, top.values.softmax(0), atol=0.05)
    options["max_new_tokens"] = 20
    first, again, other = (run.generate(prompt, seed=seed, **options) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_the_models_own_settings(folder, tmp_path):
    path = shutil.copytree(folder, tmp_path / "copy")
    own = {"repetition_penalty": 2.0, "max_new_tokens": 12, "do_sample": True, "top_k": 1}
    (path / "generation_config.json").write_text(json.dumps(own | {"no_repeat_ngram_size": 3}))
    with pytest.warns(UserWarning, match="no_repeat_ngram_size are not applied"):
        actual = quantopt.load_compiled(path).generate(TOKENS[:, :5])
    expected = load("llama")[0].generate(TOKENS[:, :5], eos_token_id=None, **own)
    np.testing.assert_array_equal(actual, expected)


def test_chat_and_stream(run, folder):
    source, _, compiled = load("llama")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = make_tokenizer().apply_chat_template(MESSAGES, add_generation_prompt=True).input_ids
    assert tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True).input_ids == prompt
    # Bytes at random are no characters.
    options = {"max_new_tokens": 15, "suppress_tokens": list(range(41, 50))}
    reply = source.generate(torch.tensor([prompt]), **options)[0, len(prompt) :]
    for model in run, compiled, pickle.loads(pickle.dumps(run)):
        pieces = list(model.chat(MESSAGES, **options))
        assert len(pieces) > 5
        assert "".join(pieces) == tokenizer.decode(reply, skip_special_tokens=True)
    whole = source.generate(**tokenizer("the cat", return_tensors="pt"), **options)[0]
    text = "the cat" + "".join(run.stream("the cat", **options))
    assert text == tokenizer.decode(whole, skip_special_tokens=True)


def test_pieces_are_whole_characters(run):
    tokens = run.tokenizer.encode("é 日本 a")
    assert list(run.tokenizer.decode_stream(tokens)) == ["é", " ", "日", "本", " a"]
    assert list(run.tokenizer.decode_stream(tokens[2:3])) == ["\ufffd"]
    tokens = run.tokenizer.encode("日本日本 a")
    assert list(run.tokenizer.decode_stream(tokens[-4:], tokens[:-4])) == ["本", " a"]


def test_two_replies_take_turns_on_one_context(run):
    texts = "the cat", "a dog"
    expected = [list(run.stream(text, max_new_tokens=12)) for text in texts]
    pairs = list(zip(*(run.stream(text, max_new_tokens=12) for text in texts), strict=False))
    assert len(pairs) > 5
    assert pairs == list(zip(*expected, strict=False))


def test_templates(run):
    tools = [{"type": "function", "function": {"name": "<é>", "b": 1, "a": 2}}]
    options = {"tools": tools, "add_generation_prompt": False}
    expected = make_tokenizer().apply_chat_template(MESSAGES, tokenize=False, **options)
    names = run.tokenizer.special_tokens | options
    assert render(run.tokenizer.chat_template, MESSAGES, names) == expected
    for template in "{{ messages.__class__.__mro__ }}", "{{ messages.clear() }}":
        with pytest.raises(quantopt.Error, match="unsafe"):
            render(template, MESSAGES, {})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.chat("hello"), "a list of messages"),
        (lambda run: run.chat([{"role": "pirate"}]), "unknown role pirate"),
        (lambda run: run.chat(MESSAGES * 9), "'max_length' of 48"),
        (lambda run: run.chat(MESSAGES, num_beams=2), "cannot honour 'num_beams'"),
        (lambda run: run.stream("a", top_p=2), "from 0 to 1 for 'top_p'"),
        (lambda run: run.stream("a", temperature=float("nan")), "for 'temperature'"),
        (lambda run: run.stream("a", eos_token_id="</s>"), "the ids of tokens"),
        (lambda run: run.stream([1, 2]), "expected a text"),
        (lambda run: run.generate("a"), "'stream' takes a text"),
        (lambda run: run.generate([[1], []]), "a token in each"),
        (lambda run: run.generate([1.5]), "token ids"),
        (lambda run: run.generate([1, 2], [0, 0]), "'attention_mask'"),
        (lambda run: run.generate([WORDS]), "out of range"),
        (lambda run: run.generate([1], suppress_tokens=range(WORDS)), "cannot choose a token"),
    ],
)
def test_bad_calls(run, call, message):
    with pytest.raises(quantopt.Error, match=message):
        call(run)


def test_a_reply_stops_at_the_max_length(run):
    with pytest.warns(UserWarning, match="stopped at the model's 'max_length' of 48"):
        assert run.generate(TOKENS, eos_token_id=None).shape == (1, MAX_LENGTH)


def test_guesses():
    def guess(text, limit=9):
        return guess_tokens(np.array(list(text.encode())), limit).astype(np.uint8).tobytes()

    assert guess("a") == guess("abca") == guess("abcd abc", limit=0) == b""
    assert guess("abcd ab") == b"c"
    assert guess("xyabcdefghi yabcjk xyabc") == b"def"
    assert guess("ab" * 9) == b"ababababa"


@pytest.fixture(scope="module")
def quantized():
    texts = ["the cat sat on the mat. " * 9, "a dog, or a fox? " * 9]
    return load("llama")[1].quantize(texts, bits=6, min_sqnr=0)


@pytest.mark.parametrize("target", [VECTOR_TARGETS[0], "host"])
def test_prompt_lookup_changes_no_bit(quantized, target, monkeypatch):
    run, counts = quantized.compile(target), count_tokens(monkeypatch)
    # With few words to choose from, some guesses come true and some do not.
    options = {"suppress_tokens": list(range(4, WORDS)), "max_new_tokens": 38, "eos_token_id": None}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    for prompt in TOKENS.view(4, 1, 10):
        plain = run.new_context().generate(prompt, prompt_lookup_num_tokens=0, **options)
        assert counts[-37:] == [1] * 37
        guessing = run.new_context()
        assert torch.cat(guessing.generate(prompt, **options).logits).equal(torch.cat(plain.logits))
        assert guessing.length == 47
    assert len(counts) < 7 * 38
    assert sum(counts) > 8 * 47
    run(TOKENS[:, :21])
    tokens, other = TOKENS[0, 21 : 22 + MAX_GUESSES], run.fork()
    singles = np.concatenate([other(token[None]) for token in tokens], axis=1)
    np.testing.assert_array_equal(run(tokens, range(len(tokens))), singles)


def test_guesses_stay_out_of_the_sequence(run):
    source, prompt = load("llama")[0], TOKENS[0, :8].tolist() * 2
    # This forces a token that the guesses follow from, and leaves them in the cache.
    reply = run.stream(run.tokenizer.decode(prompt), suppress_tokens=[*range(4), *range(5, WORDS)])
    while not run._guesses:
        next(reply)
    expected = source(torch.tensor([[*run._sequence[:, 0], 9]])).logits[:, -1:]
    for context in run.fork(), run:
        np.testing.assert_allclose(context([9]), expected, atol=1e-4)


def list_names(path):
    return sorted(file.name for file in path.iterdir())


def test_an_export_replaces_only_its_own_files(folder, tmp_path, monkeypatch):
    model, path = load("llama")[1], shutil.copytree(folder, tmp_path / "copy")
    (path / "notes.txt").write_text("mine")
    monkeypatch.setattr(model._shell, "_original", "")
    monkeypatch.setattr(model._shell, "_tokenizer", None)
    with pytest.warns(UserWarning, match="gets no tokenizer"):
        with pytest.raises(quantopt.Error, match="target"):
            model.export(path, "no-such-cpu")
        assert list_names(path) == sorted(["notes.txt", *list_names(folder)])
        model.export(path, "host")
    kept = ["generation_config.json", "model.h", "model.so", "notes.txt", "quantopt.json"]
    assert list_names(path) == kept
    with pytest.raises(quantopt.Error, match="takes only tokens"):
        quantopt.load_compiled(path).chat(MESSAGES)

    monkeypatch.undo()
    for name in "tokenizer.json", "generation_config.json", "quantopt.json":
        (path / name).write_text("{}")
        with pytest.raises(quantopt.Error, match=f"{name}' was not written by QuantOpt"):
            model.export(path)
        assert (path / name).read_text() == "{}"
        (path / name).unlink()
    with pytest.raises(quantopt.Error, match="no folder"):
        model.export(path / "notes.txt")


@pytest.mark.parametrize("name", ["quantopt.json", "tokenizer.json", "generation_config.json"])
def test_a_damaged_folder(folder, tmp_path, name):
    path = shutil.copytree(folder, tmp_path / "copy")
    for text in b"[1]", b"\xff", b"":
        (path / name).write_bytes(text)
        with pytest.raises(quantopt.Error, match=f"could not load .*{name}"):
            quantopt.load_compiled(path)
    with pytest.raises(quantopt.Error, match="no exported language model"):
        quantopt.load_compiled(tmp_path)


def test_a_conversation_forgets_its_oldest_turns(run, capsys):
    conversation = Conversation(run, "be", {"max_new_tokens": 3})
    for letter in "abcdefgh":
        conversation.obey(letter)
    assert "forgets the oldest" in capsys.readouterr().err
    kept = list(conversation.turns)
    assert 0 < len(kept) < 16 and kept[-2] == {"role": "user", "content": "h"}
    assert run.tokenizer.decode(run._sequence[:, 0]).startswith("s be")
    with pytest.raises(quantopt.Error, match="'max_length' of 48"):
        conversation.obey("a " * 50)
    conversation.obey("/undo")
    assert conversation.turns == kept[:-2]


def test_ctrl_c_keeps_the_reply_so_far(run, capsys):
    def reply():
        yield "a\x1b[2J"
        raise KeyboardInterrupt

    assert Conversation(run, None, {}).show(reply()) == "a\x1b[2J"
    out, err = capsys.readouterr()
    assert out == "a[2J\n" and "stopped" in err


def test_the_command_in_a_terminal_without_the_compiler(folder, run):
    program = """if 1:
        import sys
        sys.modules.update(dict.fromkeys(["torch", "transformers", "ml_dtypes", "quantopt._core"]))
        from quantopt._cli import main
        sys.exit(main())"""
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", program, "chat", folder, "--max-new-tokens=4"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = subprocess.Popen(command, env=os.environ | {"PYTHONUTF8": "1"}, **streams)

    def read_to_prompt():
        text = b""
        while b"\n> " not in text:
            assert select.select([screen], [], [], 60)[0], text
            text += os.read(screen, 4096)
        return text.decode()

    try:
        assert "/undo" in read_to_prompt()
        os.write(screen, "é 日本\n".encode())
        expected = "".join(run.chat(MESSAGES[1:], max_new_tokens=4))
        shown = read_to_prompt()
        assert expected in shown and "first token in" in shown
        os.write(screen, b"/quit\n")
        assert process.wait(60) == 0
    finally:
        process.send_signal(signal.SIGKILL)
        os.close(screen)
        os.close(terminal)


def test_a_folder_for_vllm(tmp_path):
    pytest.importorskip("compressed_tensors", reason="needs quantopt[safetensors]")
    source, model, _ = load("llama")
    texts = ["the cat sat on the mat.", "a dog, or a fox?"]
    quantized = model.quantize(texts, deploy="safetensors")
    quantized.export(tmp_path)
    assert "layers.1.mlp.up_proj" in str(quantized.report(model, texts))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    prompt = tokenizer.apply_chat_template(MESSAGES, return_tensors="pt").input_ids
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert loaded.config.quantization_config
    error = loaded(prompt).logits - source(prompt).logits
    assert error.norm() < 0.1 * source(prompt).logits.norm()


def test_a_stream_goes_on_after_bytes_that_are_no_character():
    backend = make_tokenizer().backend_tokenizer
    tokenizer = Tokenizer(backend, {}, None)
    tokens = map(backend.token_to_id, ["a", "<0x1B>", "<0xC3>", "g", "▁b"])
    assert "".join(tokenizer.decode_stream(tokens)) == "a\x1b\ufffdg b"
    for tokens in (
        np.random.default_rng(0).integers(3, backend.get_vocab_size(), (300, 40)).tolist()
    ):
        streamed = "".join(tokenizer.decode_stream(tokens[8:], tokens[:8]))
        whole = tokenizer.decode(tokens[8:])
        assert re.findall("[a-z]", streamed) == re.findall("[a-z]", whole)
