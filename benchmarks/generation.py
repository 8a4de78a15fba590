"""Times a language model's prompt and its decoding, beside llama.cpp.

llama.cpp runs with and without flash attention, and the faster counts. The modules are calibrated
as in language.py, and the divergence is that of the very modules that are timed.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tasks
import torch
import transformers
from language import NUM_SAMPLES, NUM_WINDOWS, WINDOW, take_logs
from timing import describe_cpu

import quantopt
from quantopt.text.batch import Batch, Row

#: The options of each setting, and the type of llama.cpp that it is held against.
SETTINGS: dict[str, tuple[dict[str, Any], str]] = {
    "bits=4.5": ({"bits": 4.5}, "Q4_0-pure"),
    "int8": ({}, "Q8_0"),
}
DECODED = 32
#: For each work, the tokens that are in the cache, in the prompt and decoded one by one.
WORK = {
    "prompt of 512": (0, 512, 0),
    "prompt of 2,048": (0, 2048, 0),
    "decoding after 16": (16, 0, DECODED),
    "decoding after 1,024": (1024, 0, DECODED),
}
#: The sequences of a batch, and the tokens that each has before it decodes.
NUM_SEQUENCES, BATCH_PROMPT = 8, 128


def time_own(run: Any, tokens: Any, cached: int, prompt: int, decoded: int) -> float:
    run.reset()
    if cached:
        run(tokens[:cached])
    start = time.perf_counter()
    for part in [tokens[:prompt]] if prompt else tokens[cached : cached + decoded, None]:
        run(part)
    return (prompt + decoded) / (time.perf_counter() - start)


def time_llama_cpp(program: Path, file: Path, threads: int, *work: int) -> list[float]:
    """Tokens a second, without and with flash attention."""
    options = zip(["-t", "-d", "-p", "-n"], map(str, (threads, *work)), strict=True)
    command = [str(program), "-m", str(file), "-fa", "0,1", "-r", "1", "-o", "json"]
    command += [word for option in options for word in option]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [test["avg_ts"] for test in json.loads(output)]


def time_own_batch(run: Any, windows: Any, count: int) -> float:
    batch = Batch(run.new_context())

    def follow(length: int) -> None:
        batch.follow([Row(run._label(own[:length], length)) for own in windows[:count]])

    follow(BATCH_PROMPT)
    start = time.perf_counter()
    for step in range(DECODED):
        follow(BATCH_PROMPT + step + 1)
    return count * DECODED / (time.perf_counter() - start)


def time_llama_cpp_batch(program: Path, file: Path, threads: int) -> Iterator[float]:
    """Tokens a second, without and with flash attention."""
    options = {"-t": threads, "-tb": threads, "-npp": BATCH_PROMPT, "-ntg": DECODED}
    options |= {"-npl": NUM_SEQUENCES, "-c": 256 * NUM_SEQUENCES}
    for flash in "off", "on":
        command = [str(program), "-m", str(file), "-fa", flash, "--output-format", "jsonl"]
        command += [str(word) for option in options.items() for word in option]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        yield json.loads(output[output.index("{") : output.rindex("}") + 1])["speed_tg"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    parser.add_argument("llama", type=Path, help="has its programs in bin, and NAME-TYPE.gguf")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--cache", type=Path, default=tasks.CACHE, help="keeps the quantized modules"
    )
    parser.add_argument("--only", nargs="*", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--batches", action="store_true", help="also decodes 8 sequences at once")
    parser.add_argument("--target", default="host")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    name = args.model.rpartition("/")[2]
    source = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)

    def read(part: str, count: int) -> Any:
        text = (args.data / f"wikitext2_{part}.txt").read_text()
        return np.array(tokenizer(text, verbose=False).input_ids[: count * WINDOW]).reshape(
            count, -1
        )

    windows = read("test", NUM_WINDOWS)
    exact = [take_logs(source(torch.as_tensor(window[None])).logits) for window in windows]
    model = quantopt.from_transformers(source, check=False)
    print(f"{describe_cpu()}, target {args.target}\nTokens a second")
    for setting in args.only:
        options, peer = SETTINGS[setting]
        if not (path := tasks.locate_module(args.cache / args.model, setting)).exists():
            model.quantize(read("valid", NUM_SAMPLES), **options).save(path)
        quantized, start = model.load(path), time.perf_counter()
        runs = {2: quantized.compile(args.target, 2)}
        compiling = time.perf_counter() - start
        runs[1] = quantized.compile(args.target, 1)
        logs = (take_logs(runs[2].new_context()(window, range(WINDOW))) for window in windows)
        pairs = zip(exact, logs, strict=True)
        divergence = np.mean([(own.exp() * (own - other)).sum(-1).mean() for own, other in pairs])
        print(f"\n{setting}: KL {divergence:.4f}, compiled in {compiling:.1f} s\n")
        print(f"| Work | Threads | QuantOpt | {peer} | Ratio |\n|{' --- |' * 5}")
        for label, work in WORK.items():
            for threads, run in sorted(runs.items()):
                paths = args.llama / "bin/llama-bench", args.llama / f"{name}-{peer}.gguf"
                rounds = [
                    (time_own(run, windows.ravel(), *work), *time_llama_cpp(*paths, threads, *work))
                    for _ in range(args.rounds)
                ]
                own, *others = map(statistics.median, zip(*rounds, strict=True))
                cells = f"{own:.0f} | {max(others):.0f} | {own / max(others):.2f}x"
                print(f"| {label} | {threads} | {cells} |", flush=True)
        for threads, run in sorted(runs.items()) if args.batches else ():
            paths = args.llama / "bin/llama-batched-bench", args.llama / f"{name}-{peer}.gguf"
            rounds = [
                (
                    *(time_own_batch(run, windows, count) for count in (1, NUM_SEQUENCES)),
                    *time_llama_cpp_batch(*paths, threads),
                )
                for _ in range(args.rounds)
            ]
            one, own, *others = map(statistics.median, zip(*rounds, strict=True))
            cells = (
                f"{own:.0f}, {own / one:.2f}x one | {max(others):.0f} | {own / max(others):.2f}x"
            )
            print(f"| {NUM_SEQUENCES} sequences | {threads} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
