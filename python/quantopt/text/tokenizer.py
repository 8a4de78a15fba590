"""Between text or messages and tokens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import tokenizers

from .._error import Error
from .template import Messages, render

#: Whether a token starts with a space can depend on this many tokens before it.
CONTEXT_TOKENS = 8


@dataclass(frozen=True)
class Tokenizer:
    backend: tokenizers.Tokenizer
    #: By names such as `eos_token`.
    special_tokens: Mapping[str, str]
    chat_template: str | None

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        tokens: list[int] = self._split(text, add_special_tokens).ids
        return tokens

    def encode_windows(self, text: str, size: int) -> list[list[int]]:
        """Each window has up to `size` tokens, with the special ones that any text gets."""
        encoding = self._split(text, add_special_tokens=False)
        encoding.truncate(max(size - self.backend.num_special_tokens_to_add(False), 1))
        encoding = self.backend.post_process(encoding)
        return [window.ids for window in (encoding, *encoding.overflowing)]

    def encode_chat(self, messages: Messages, /, **variables: Any) -> list[int]:
        """By default, the tokens end with the start of the assistant's reply."""
        if self.chat_template is None:
            raise Error("the model has no chat template; 'stream' continues a plain text")
        variables = {**self.special_tokens, "add_generation_prompt": True, **variables}
        return self.encode(render(self.chat_template, messages, variables), False)

    def decode(self, tokens: Iterable[int]) -> str:
        text: str = self.backend.decode([int(token) for token in tokens])
        return text

    def decode_stream(self, tokens: Iterable[int], earlier: Sequence[int] = ()) -> Iterator[str]:
        """Yields whole characters only, which may each take several tokens."""
        start = partial(tokenizers.decoders.DecodeStream, skip_special_tokens=True)
        context = list(earlier[-CONTEXT_TOKENS:])
        # The stream would yield a context that holds part of a character.
        while "\ufffd" in self.decode(context):
            del context[0]
        stream = start(context)
        pending = []
        for token in tokens:
            pending.append(token)
            try:
                piece = stream.step(self.backend, token)
            except Exception:
                # An invalid byte also voids the bytes before it, which have been yielded.
                # The library then raises a plain Exception.
                piece, stream = self.decode(pending), start([token])
            if piece:
                pending.clear()
                yield piece
        if rest := self.decode(pending):
            yield rest

    def find_end_token(self) -> int | None:
        name = self.special_tokens.get("eos_token")
        return None if name is None else self.backend.token_to_id(name)

    def _split(self, text: str, add_special_tokens: bool) -> Any:
        if not isinstance(text, str):
            raise Error(f"expected a text, but got {type(text).__name__}")
        # JSON can hold half of a surrogate pair, which UTF-8 cannot.
        text = text.encode(errors="replace").decode()
        return self.backend.encode(text, add_special_tokens=add_special_tokens)
