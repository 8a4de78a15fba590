"""Texts and conversations as samples, in the forms that people save them in."""

import json

import pytest
from small_transformers import MAX_LENGTH, load, make_tokenizer

import quantopt
from quantopt.language.samples import tokenize_samples
from quantopt.language.texts import read_samples

PROSE = "The café served crème brûlée, and we didn’t leave.\n\nIt was a naïve plan."  # noqa: RUF001
CHAT = [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}]


def read(*samples):
    return [document.content for document in read_samples(samples)[0]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings(tmp_path, encoding, newline):
    (tmp_path / "a.txt").write_text(PROSE, encoding, newline=newline)
    lines = [json.dumps({"text": text}, ensure_ascii=False) for text in (PROSE, "a\u2028b")]
    (tmp_path / "b.JSONL").write_text("\n\n".join(lines), encoding, newline=newline)
    assert read(tmp_path) == [PROSE, PROSE, "a\u2028b"]


def test_emoji_and_null_texts(tmp_path):
    text = "Vedi \U0001f468\u200d\U0001f52c \u2705"
    (tmp_path / "a.jsonl").write_text(f'{{"text": "{text}"}}\n{{"text": null}}', "utf-8")
    assert read(tmp_path / "a.jsonl") == [text]


def test_a_windows_code_page(tmp_path):
    (tmp_path / "a.txt").write_text(text := "“It’s fine,” she said – twice. " * 9, "cp1252")  # noqa: RUF001
    assert read(str(tmp_path / "a.txt")) == [text]


@pytest.mark.parametrize(
    "value",
    [
        CHAT,
        {"id": "7", "messages": CHAT, "text": None},
        {"Conversations": [{"from": "human", "value": "one"}, {"from": "gpt", "value": "two"}]},
        {"prompt": "one", "completion": "two"},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"instruction": "one", "input": "", "output": "two"},
        {"data": [{"role": "User", "content": [{"type": "text", "text": "one"}]}, CHAT[1]]},
    ],
)
def test_conversations(tmp_path, value):
    assert read(value, value) == [CHAT] * 2
    for name, text in {
        "lines.jsonl": f"{json.dumps(value)}\n" * 2,
        "pretty.jsonl": json.dumps(value, indent=2) * 2,
        "array.json": json.dumps([value] * 2, indent=2),
    }.items():
        (tmp_path / name).write_text(text)
        assert read(tmp_path / name) == [CHAT] * 2


def test_messages_that_follow_each_other_are_one_conversation():
    assert read(*CHAT, "three", *CHAT) == [CHAT, "three", CHAT]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "a"}\n\n{"text": "b}\n', "line 3 of .* starts no valid JSON"),
        (b'{"text": "a"}\n{"title": "a", "body": "b"}', "in line 2 of .* it has 'title', 'body'"),
        (b"[1, 2]", "a text or messages in line 1 .* got int"),
        (b'[{"role": "pirate", "content": "a"}]', "in line 1 .* unknown role pirate"),
        (bytes(range(256)) * 9, "holds binary data"),
        (b' \n" "', "hold no text"),
        (None, "cannot read"),
    ],
)
def test_bad_files(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(quantopt.Error, match=message):
        load("llama")[1].quantize(tmp_path / "a.jsonl")


def test_windows(capsys):
    shell, tokenizer = load("llama")[1]._shell, make_tokenizer()
    text = "the cat sat on 日本. " * 20
    windows, _ = tokenize_samples([text], shell, 10**6)
    assert {window[0] for window in windows} == {tokenizer.bos_token_id}
    assert max(map(len, windows)) == MAX_LENGTH
    tokens = [token for window in windows for token in window[1:]]
    assert tokens == tokenizer(text.strip()).input_ids[1:]
    assert tokenize_samples(CHAT, shell, 9)[0] == [tokenizer.apply_chat_template(CHAT).input_ids]
    assert not capsys.readouterr().err

    windows, _ = tokenize_samples(["a " * 50000 + "b " * 50000], shell, 10000)
    assert 10000 <= sum(map(len, windows)) < 11100
    assert {tokenizer.decode(window[1:2]) for window in windows} == {"a", "b"}
    assert "of the text" in capsys.readouterr().err


def test_an_export_never_replaces_the_samples(tmp_path):
    (path := tmp_path / "prose.mlir").write_text("the cat sat on the mat. " * 9)
    with pytest.raises(quantopt.Error, match="is an input"):
        load("llama")[1].quantize(path, repair=False).save(path)
