"""The `quantopt` command."""

import argparse
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from ._error import Error


def chat(**arguments: Any) -> None:
    from .text.terminal import chat

    chat(**arguments)


def add_chat(commands: Any) -> None:
    command = commands.add_parser(
        "chat", help="talk to an exported language model", argument_default=argparse.SUPPRESS
    )
    command.set_defaults(action=chat)
    add = command.add_argument
    add("folder", type=Path, help="what 'quantopt quantize NAME -o FOLDER' wrote")
    add("--system", help="the system prompt")
    add("--threads", type=int, help="by default, all cores")
    add("--max-new-tokens", type=int, help="the longest reply")
    add("--temperature", type=float, help="0 always takes the likeliest token")
    add("--top-k", type=int, help="samples among this many tokens; 0 is all")
    add("--top-p", type=float, help="samples among the likeliest tokens that add up to this")
    add(
        "--min-p",
        type=float,
        help="samples among the tokens with this share of the top probability",
    )
    add("--repetition-penalty", type=float, help="above 1, earlier tokens become less likely")
    add("--seed", type=int, help="makes sampling repeatable")


def main() -> int:
    parser = argparse.ArgumentParser(prog="quantopt", description="Post-training quantization.")
    commands = parser.add_subparsers(required=True)
    # A chat should not wait for LLVM to load, and it handles Ctrl-C itself.
    if sys.argv[1:2] != ["chat"]:
        from ._commands import add_commands

        add_commands(commands)
        # Stops native code at once too. Outputs appear only when they are complete.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    add_chat(commands)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    arguments = vars(parser.parse_args())
    try:
        arguments.pop("action")(**arguments)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python would report the closed pipe again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0
