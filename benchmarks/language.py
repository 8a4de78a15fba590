"""Measures how far a quantized language model diverges from float, and what quantizing costs.

It calibrates on 32 windows of 512 tokens of WikiText. The divergence is the mean over the second
half of 8 other windows, as llama-perplexity takes it, and the same on film reviews.
"""

import argparse
import multiprocessing
import re
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import costs
import language_peers
import models
import numpy as np
import torch
import transformers

import quantopt

WINDOW, NUM_SAMPLES, NUM_WINDOWS = 512, 32, 8
SETTINGS: dict[str, dict[str, Any]] = {
    "int8": {},
    "dynamic": {"scheme": "dynamic"},
    "bits=5.3": {"bits": 5.3},
    "bits=4.5": {"bits": 4.5},
}
PEERS = {"onnxruntime": language_peers.onnx_runtime, "nncf": language_peers.nncf_on_openvino}


def quantize(name: str, samples: Any, setting: str, path: Path) -> str:
    """Runs in a process of its own, so that the memory is that of a user's. Returns the costs."""
    with costs.watch() as importing:
        model = quantopt.from_transformers(name, WINDOW)
    with costs.watch() as cost:
        quantized = model.quantize(None if setting == "dynamic" else samples, **SETTINGS[setting])
        quantized.save(path)
    del quantized
    run = model.compile()
    call = partial(run, samples[0], range(WINDOW))
    one_pass = NUM_SAMPLES * min(timeit.repeat(call, run.reset, number=1, repeat=3))
    return f"{cost}, {cost.seconds / one_pass:.1f} passes of {one_pass:.0f} s; import {importing}"


def take_logs(logits: Any) -> Any:
    return torch.as_tensor(logits)[0, WINDOW // 2 :].log_softmax(-1)


class Comparison:
    def __init__(self, name: str, data: Path, folder: Path) -> None:
        self.name, self.folder = name, folder
        load = transformers.AutoModelForCausalLM.from_pretrained
        self.module = models.Logits(load(name, use_cache=False, dtype=torch.float32)).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.samples = self.read_windows(data / "wikitext2_valid.txt", NUM_SAMPLES)
        rows = (data / "sst2_dev.tsv").read_text().splitlines()[1:]
        reviews = folder / "reviews.txt"
        reviews.write_text("\n".join(max(row.split("\t"), key=len) for row in rows))
        self.texts = [data / "wikitext2_test.txt", reviews]
        self.windows = [self.read_windows(text, NUM_WINDOWS) for text in self.texts]
        self.exact = [[take_logs(self.module(torch.as_tensor(x))) for x in w] for w in self.windows]
        self.num_weights = sum(parameter.numel() for parameter in self.module.parameters())

    def read_windows(self, path: Path, count: int) -> Any:
        tokens = self.tokenizer(path.read_text(), return_tensors="np", verbose=False).input_ids
        return tokens[:, : WINDOW * count].reshape(count, 1, WINDOW)

    def find_divergences(self, run: Callable[[Any], Any]) -> list[float]:
        def diverge(logs: Any, window: Any) -> float:
            return float((logs.exp() * (logs - take_logs(run(window)))).sum(-1).mean())

        pairs = zip(self.exact, self.windows, strict=True)
        return [float(np.mean(list(map(diverge, exact, windows)))) for exact, windows in pairs]

    def show(self, name: str, divergences: list[float], size: int, cost: str = "") -> None:
        cells = [f"{divergence:.4f}" for divergence in divergences]
        cells += [f"{size / 1e6:.1f}", f"{8 * size / self.num_weights:.2f}", cost]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    def run_quantopt(self, settings: list[str]) -> None:
        path = self.folder / "model.mlirbc"
        for setting in settings:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                cost = child.submit(quantize, self.name, list(self.samples), setting, path).result()
            run = quantopt.load(path).compile()

            def get_logits(window: Any, run: Any = run) -> Any:
                run.reset()
                return run(window, np.arange(WINDOW))

            self.show(setting, self.find_divergences(get_logits), path.stat().st_size, cost)

    def run_llama_cpp(self, program: Path, files: list[Path]) -> None:
        """The first of the `files` is the float model."""

        def run(file: Path, text: Path, *options: str) -> str:
            command: list[str | Path] = [
                program,
                "-m",
                file,
                "-f",
                text,
                "-c",
                str(WINDOW),
                "--chunks",
            ]
            command += [str(NUM_WINDOWS), "--kl-divergence-base", self.folder / text.stem, *options]
            return subprocess.run(command, check=True, capture_output=True, text=True).stdout

        for text in self.texts:
            run(files[0], text)
        for file in files[1:]:
            logs = [run(file, text, "--kl-divergence") for text in self.texts]
            divergences = [float(re.findall(r"Mean\s+KLD:\s+(\S+)", log)[0]) for log in logs]
            self.show(file.stem, divergences, file.stat().st_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    names = [*SETTINGS, *PEERS]
    parser.add_argument("--only", nargs="*", choices=names, default=names)
    parser.add_argument("--llama-perplexity", type=Path, default="llama-perplexity")
    parser.add_argument("--gguf", type=Path, nargs="+", help="the f16 model, then quantized ones")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(args.model, args.data, Path(folder))
        print("| Setting | KL | On reviews | MB | Bits | Quantizing |\n" + "| --- " * 6 + "|")
        if settings := [name for name in args.only if name in SETTINGS]:
            comparison.run_quantopt(settings)
        if args.gguf:
            comparison.run_llama_cpp(args.llama_perplexity, args.gguf)
        for name in (name for name in args.only if name in PEERS):
            run, size = PEERS[name](comparison.module, comparison.samples, Path(folder))
            comparison.show(name, comparison.find_divergences(run), size)


if __name__ == "__main__":
    main()
