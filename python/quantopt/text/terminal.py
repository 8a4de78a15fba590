"""`quantopt chat`: a conversation in the terminal."""

import io
import re
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._error import Error
from ..execution.function import check_threads
from .folder import load_folder
from .function import TextFunction
from .settings import Settings

HELP = (
    "/undo takes back the last turn, /clear starts again, and /quit or Ctrl-D ends. "
    "Ctrl-C stops a reply."
)
#: A terminal would obey these, so a model must not print them.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
#: Once a conversation takes more than the first share of `max_length`, it is cut to the second.
#: That leaves room for a reply, and the rest is read again only now and then.
FULL_SHARE, KEPT_SHARE = 0.75, 0.5


def note(text: str) -> None:
    print(f"\x1b[2m{text}\x1b[0m" if sys.stderr.isatty() else text, file=sys.stderr)


class Conversation:
    def __init__(self, run: TextFunction, system: str | None, options: dict[str, Any]) -> None:
        self.run, self.options = run, options
        self.has_template = run.tokenizer.chat_template is not None
        if system is not None and not self.has_template:
            raise Error("the model has no chat template, so it takes no system prompt")
        self.start = [] if system is None else [{"role": "system", "content": system}]
        #: The user's messages and the assistant's, in pairs.
        self.turns: list[dict[str, str]] = []

    def make_room(self, question: dict[str, str]) -> None:
        """Forgets the earliest turns of a conversation that nears `max_length`."""

        def get_share(turns: list[dict[str, str]]) -> float:
            tokens = self.run.tokenizer.encode_chat([*self.start, *turns, question])
            return len(tokens) / self.run.max_length

        # A question that is too long by itself is refused, and should not cost the conversation.
        if get_share(self.turns) <= FULL_SHARE or get_share([]) > 1:
            return
        first = 0
        while first < len(self.turns) and get_share(self.turns[first:]) > KEPT_SHARE:
            first += 2
        if first:
            del self.turns[:first]
            what = "turn" if first == 2 else f"{first // 2} turns"
            note(
                f"[The model holds {self.run.max_length} tokens, so it forgets the oldest {what}.]"
            )

    def answer(self, text: str) -> None:
        if not self.has_template:
            self.show(self.run.stream(text, **self.options))
            return
        question = {"role": "user", "content": text}
        self.make_room(question)
        reply = self.show(self.run.chat([*self.start, *self.turns, question], **self.options))
        if reply is not None:
            self.turns += [question, {"role": "assistant", "content": reply}]

    def show(self, reply: Iterator[str]) -> str | None:
        """Returns as much as it has printed, or None if it was stopped before any."""
        pieces: list[str] = []
        notes, start, first, length = [], time.perf_counter(), 0.0, 0
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                for piece in reply:
                    if not pieces:
                        first, length = time.perf_counter(), self.run.length
                    pieces.append(piece)
                    print(CONTROL_CHARACTERS.sub("", piece), end="", flush=True)
            except KeyboardInterrupt:
                notes.append("stopped")
        print(flush=True)
        if pieces:
            notes.append(f"first token in {first - start:.2f} s")
        if pieces and (count := self.run.length - length):
            notes.append(f"{count / (time.perf_counter() - first):.0f} tokens/s")
        notes.append(f"{self.run.length} of {self.run.max_length} tokens")
        note(f"[{', '.join([*notes, *(str(warning.message) for warning in caught)])}]")
        return "".join(pieces) if pieces or "stopped" not in notes else None

    def obey(self, line: str) -> None:
        if line == "/clear":
            self.turns.clear()
            note("[The conversation starts again.]")
        elif line == "/undo":
            note("[The last turn is taken back.]" if self.turns else "[There is no turn yet.]")
            del self.turns[-2:]
        elif re.fullmatch(r"/[a-z?]*", line):
            note(HELP)
        elif line:
            self.answer(line)


def chat(
    folder: Path, system: str | None = None, threads: int | None = None, **options: Any
) -> None:
    Settings.combine({}, options)
    run = load_folder(folder.absolute(), check_threads(threads))
    conversation = Conversation(run, system, options)
    # The first call lays the weights out for this CPU, and finds out if they are missing.
    run.generate([0], max_new_tokens=1)
    for stream in sys.stdin, sys.stdout:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    if is_interactive := sys.stdin.isatty():
        with suppress(ImportError):
            import readline

            # Several pasted lines are then one message.
            readline.parse_and_bind("set enable-bracketed-paste on")
        note(
            HELP
            if conversation.has_template
            else "The model has no chat template, so it continues each text. Ctrl-D ends."
        )
    while True:
        try:
            if (line := input("\n> " if is_interactive else "").strip()) in ("/quit", "/exit"):
                return
            conversation.obey(line)
        except EOFError:
            print(end="\n" * is_interactive)
            return
        except KeyboardInterrupt:
            if not is_interactive:
                raise
            note("\n[Ctrl-D ends.]")
        except Error as error:
            if not is_interactive:
                raise
            note(f"[{error}]")
