"""Times an edit to a long conversation, and prompt lookup, on a language model's folder.

    python benchmarks/chat.py FOLDER prose.txt

Each pair of ways is timed in turns, and the best time of each counts.
"""

import argparse
import inspect
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import quantopt
from quantopt.text.lookup import MAX_GUESSES

CONVERSATION_TOKENS, TURN_CHARACTERS = 1500, 600
TASKS = {
    "copies code": "Rename `run` to `model` in this code, and print all of it:\n\n{code}",
    "rewords prose": "Fix the spelling in this text:\n\n{prose}",
    "explains": "Why is the sky blue?",
    "advises": "Give me five tips for a job interview.",
}


def time_edit(run: Any, text: str, rounds: int, clock: Callable[[], float]) -> None:
    messages: list[dict[str, str]] = []
    while not messages or len(run.tokenizer.encode_chat(messages)) < CONVERSATION_TOKENS:
        for role in ("assistant", "user")[not messages :]:
            messages.append({"role": role, "content": text[: TURN_CHARACTERS // 2]})
            text = text[TURN_CHARACTERS // 2 :]
    times: dict[bool, list[float]] = {False: [], True: []}
    for _ in range(rounds):
        for is_kept, question in (False, "What is this about?"), (True, "Who wrote it, and when?"):
            edited = [*messages, {"role": "assistant", "content": "I see."}]
            if not is_kept:
                run.reset()
            start = clock()
            next(run.chat([*edited, {"role": "user", "content": question}]))
            times[is_kept].append(clock() - start)
    whole, kept = (1000 * min(own) for own in times.values())
    print(f"first token after {run.length}: {whole:.0f} ms afresh, {kept:.1f} ms after an edit")


def time_lookup(run: Any, name: str, task: str, rounds: int, clock: Callable[[], float]) -> None:
    prompt = run.tokenizer.encode_chat([{"role": "user", "content": task}])
    run.generate(prompt, max_new_tokens=1)
    times: dict[int, list[float]] = {0: [], MAX_GUESSES: []}
    replies = set()
    for _ in range(rounds):
        for guesses, own in times.items():
            start = clock()
            tokens = run.generate(prompt, max_new_tokens=200, prompt_lookup_num_tokens=guesses)
            own.append(clock() - start)
            replies.add(tuple(tokens[0, len(prompt) :]))
    (reply,) = replies
    plain, guessing = (len(reply) / min(own) for own in times.values())
    speeds = f"{plain:.0f} tokens/s plain, {guessing:.0f} with lookup, {guessing / plain:.2f}x"
    print(f"{name}, {len(reply)} tokens: {speeds}: {run.tokenizer.decode(reply)[:60]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    run, text = quantopt.load_compiled(args.folder, args.threads), args.text.read_text()
    # On one thread, the CPU's time leaves out that of other jobs.
    clock = time.process_time if args.threads == 1 else time.perf_counter
    time_edit(run, text, args.rounds, clock)
    code = inspect.getsource(time_edit)[:900]
    for name, task in TASKS.items():
        time_lookup(run, name, task.format(prose=text[:900], code=code), args.rounds, clock)


if __name__ == "__main__":
    main()
