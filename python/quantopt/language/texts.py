"""Samples that are texts or conversations, in memory or in files."""

import json
import os
import random
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from .._error import Error
from ..text.tokenizer import Tokenizer

#: The time to quantize grows with the tokens, and past this many the error hardly falls.
DEFAULT_TOKENS = 16384
#: A text is cut into pieces of about half a window.
MAX_WINDOW, PIECE_CHARACTERS = 1024, 2048
ARRAY_SUFFIXES = (".npy", ".npz")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TEXT_SUFFIXES = (".txt", ".md", *JSON_SUFFIXES)
#: The fields that hold a record's whole text or conversation, from the most trusted on.
WHOLE_FIELDS = ("messages", "conversations", "conversation", "text", "content")
#: The fields of a record that is one exchange.
PART_FIELDS = {
    "system": ("system",),
    "user": ("instruction", "input", "context", "prompt", "question"),
    "assistant": ("output", "response", "completion", "answer"),
}
ROLES = {"human": "user", "gpt": "assistant"}


class Document(NamedTuple):
    content: str | list[dict[str, Any]]
    #: For errors, such as "line 3 of 'chats.jsonl'".
    place: str


def list_text_files(path: Path) -> list[Path]:
    """None of a folder that holds arrays, and none for a file of those."""
    if not os.path.isdir(path):  # noqa: PTH112
        return [] if path.suffix.lower() in ARRAY_SUFFIXES else [path]
    files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    if any(file.suffix.lower() in ARRAY_SUFFIXES for file in files):
        return []
    return [file for file in files if file.suffix.lower() in TEXT_SUFFIXES]


def is_textual(item: Any, input_name: str) -> bool:
    """Whether a sample is something else than a model's input, which is named `input_name`."""
    if isinstance(item, list) and item:
        return is_textual(item[0], input_name)
    is_record = isinstance(item, Mapping) and input_name not in item
    return is_record or isinstance(item, str | os.PathLike)


def decode(data: bytes) -> str | None:
    """Detection can take UTF-8 with emoji for a code page, so it gets only what is no Unicode."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        match = charset_normalizer.from_bytes(data).best()
        return None if match is None else str(match)


def read_text(path: Path) -> str:
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        hint = "; give a text itself in a list" if re.search(r"\s", path.name) else ""
        raise Error(f"cannot read '{str(path)[:200]}': {error.strerror}{hint}") from error
    if text is None or "\0" in text:
        raise Error(f"'{path}' holds binary data; expected a .txt or .jsonl file")
    return re.sub("\r\n?", "\n", text)


def read_json_values(text: str, path: Path) -> Iterator[tuple[Any, str]]:
    """A value may take one line, as in JSON Lines, or many."""
    decoder, gap = json.JSONDecoder(strict=False), re.compile(r"[\s,\ufeff\x1a]*")
    line, start, end = 1, 0, 0
    while (found := gap.match(text, end)) and found.end() < len(text):
        line, start = line + text.count("\n", start, found.end()), found.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise Error(f"line {line} of '{path}' starts no valid JSON: {error}") from error
        yield value, f"line {line} of '{path}'"


def read_file(path: Path) -> Iterator[Document]:
    text = read_text(path)
    if path.suffix.lower() in JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"', text):
        yield from read_items(read_json_values(text, path))
    else:
        yield Document(text, f"'{path}'")


def lower_keys(record: Mapping[Any, Any]) -> dict[str, Any]:
    """Data sets with several kinds of record have nulls in the fields that one lacks."""
    return {str(key).strip().lower(): x for key, x in record.items() if x is not None}


def read_message(item: Any) -> dict[str, Any] | None:
    """Takes OpenAI's form and ShareGPT's. Gives None for anything that is no message."""
    fields = lower_keys(item) if isinstance(item, Mapping) else {}
    if "from" in fields and "value" in fields:
        fields = {"role": fields["from"], "content": fields["value"]}
    if not (isinstance(fields.get("role"), str) and fields.keys() & {"content", "tool_calls"}):
        return None
    role, content = fields["role"].lower(), fields.get("content", "")
    if isinstance(content, list):
        content = "\n".join(
            p.get("text", "") if isinstance(p, Mapping) else str(p) for p in content
        )
    return fields | {"role": ROLES.get(role, role), "content": str(content)}


def read_record(record: Mapping[Any, Any], place: str) -> Iterator[Document]:
    fields = {key: x for key, x in lower_keys(record).items() if isinstance(x, str | list)}
    if whole := next((name for name in WHOLE_FIELDS if name in fields), None):
        return read_item(fields[whole], place)
    messages = []
    for role, names in PART_FIELDS.items():
        parts = [fields[name] for name in names if fields.get(name)]
        if texts := [part for part in parts if isinstance(part, str)]:
            messages.append({"role": role, "content": "\n\n".join(texts)})
        messages += [item for part in parts if isinstance(part, list) for item in part]
    # A record whose text is null gives nothing.
    if messages or len(fields) == 1 or not lower_keys(record):
        return read_item(messages or next(iter(fields.values()), None), place)
    found = ", ".join(map(repr, record))
    raise Error(f"expected 'text', 'messages' or 'prompt' in {place}, but it has {found}")


def read_item(item: Any, place: str) -> Iterator[Document]:
    if isinstance(item, str):
        yield Document(item, place)
    elif isinstance(item, os.PathLike):
        for file in list_text_files(Path(item)) or [Path(item)]:
            yield from read_file(file)
    elif isinstance(item, Mapping):
        yield from read_record(item, place)
    elif isinstance(item, list):
        yield from read_items((part, place) for part in item)
    elif item is not None:
        raise Error(f"expected a text or messages in {place}, but got {type(item).__name__}")


def read_items(items: Iterable[tuple[Any, str]]) -> Iterator[Document]:
    """Each item comes with its place. Messages that follow each other are one conversation."""
    parsed = ((read_message(item), item, place) for item, place in items)
    for are_messages, group in groupby(parsed, lambda entry: entry[0] is not None):
        if are_messages:
            messages, _, places = zip(*group, strict=True)
            yield Document(list(messages), places[0])
        else:
            for _, item, place in group:
                yield from read_item(item, place)


def read_samples(samples: Iterable[Any]) -> tuple[list[Document], list[Path]]:
    """Also gives the files among the samples. The name of a file of texts is no text itself."""
    items, files = [], []
    for number, item in enumerate(samples):
        is_name = isinstance(item, str) and item.lower().endswith(TEXT_SUFFIXES)
        if isinstance(item, os.PathLike) or (is_name and os.path.isfile(item)):  # noqa: PTH113
            item = Path(item)
            files += [file.absolute() for file in list_text_files(item)]
        items.append((item, f"item {number}"))
    return list(read_items(items)), files


def cut(document: Document, has_template: bool) -> Iterator[Document]:
    """A conversation stays whole, since a model sees none without its start."""
    text, place = document
    if not isinstance(text, str):
        if has_template:
            yield document
            return
        text = "\n\n".join(message["content"] for message in text)
    most = PIECE_CHARACTERS
    # A piece ends at the end of a word, unless the script has no spaces.
    pieces = re.findall(rf"(?s).{{{most // 2},{most}}}(?=\s|\Z)|.{{1,{most}}}", text.strip())
    yield from (Document(piece, place) for piece in pieces if not piece.isspace())


def tokenize(document: Document, tokenizer: Tokenizer, window: int) -> list[list[int]]:
    if isinstance(document.content, str):
        return tokenizer.encode_windows(document.content, window)
    try:
        return [tokenizer.encode_chat(document.content, add_generation_prompt=False)[:window]]
    except Error as error:
        raise Error(f"in {document.place}, {error}") from error


def choose_windows(
    documents: Iterable[Document], tokenizer: Tokenizer, max_length: int, num_tokens: int
) -> list[list[int]]:
    """About `num_tokens` tokens, from all over the documents and the same on each run."""
    has_template = tokenizer.chat_template is not None
    pieces = [piece for document in documents for piece in cut(document, has_template)]
    order = random.Random(0).sample(range(len(pieces)), len(pieces))
    windows: list[list[int]] = []
    count = 0
    while order and count < num_tokens:
        added = tokenize(pieces[order.pop()], tokenizer, min(max_length, MAX_WINDOW))
        windows += filter(None, added)
        count += sum(map(len, added))
    if not windows:
        raise Error("the samples hold no text")
    if order:
        share = 100 * (1 - len(order) / len(pieces))
        remark = f"using {count} tokens, about {share:.2g}% of the text, drawn from all over it"
        print(f"quantopt: {remark}", file=sys.stderr)
    return windows
