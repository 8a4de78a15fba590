"""From the samples that users give a language model to windows of tokens."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .._error import Error
from ..execution.arrays import Array
from ..text.sequence import as_row
from .shell import Shell
from .texts import choose_windows, is_textual, list_text_files, read_samples


def is_array_file(samples: Any) -> bool:
    """Such a file has to hold the inputs as the module takes them."""
    if not isinstance(samples, str | os.PathLike):
        return False
    return not list_text_files(Path(samples))


def tokenize_samples(
    samples: Any, shell: Shell, num_tokens: int
) -> tuple[Iterable[Any], list[Path]]:
    """Turns texts into windows of tokens, and leaves others alone. Also gives the files read."""
    if isinstance(samples, str | os.PathLike):
        samples = [Path(samples)]
    elif isinstance(samples, Mapping):
        samples = [samples]
    try:
        items = iter(samples)
    except TypeError:
        raise Error(f"expected an iterable of samples, but got {type(samples).__name__}") from None
    first = list(islice(items, 1))
    if not is_textual(first, input_name := shell.model.main_input_name):
        return chain(first, items), []
    if input_name != "input_ids":
        raise Error(f"the model takes '{input_name}', so its samples cannot be texts")
    if not isinstance(num_tokens, int) or num_tokens < 1:
        raise Error(f"expected a 'sample_tokens' of at least 1, but got {num_tokens!r}")
    documents, files = read_samples(chain(first, items))
    return choose_windows(
        documents, shell.get_tokenizer(), shell.traits.max_length, num_tokens
    ), files


def list_sequences(samples: Iterable[Any]) -> Iterator[Array]:
    """Each has the shape `[1, length]`, and no padding."""
    for sample in samples:
        masks = sample.get("attention_mask") if isinstance(sample, Mapping) else None
        rows = as_row(sample["input_ids"] if isinstance(sample, Mapping) else sample)
        if rows.ndim != 2:
            raise Error(f"expected windows of tokens, but a sample has the shape {rows.shape}")
        for number, row in enumerate(rows):
            yield (row if masks is None else row[as_row(masks)[number] != 0])[None]
