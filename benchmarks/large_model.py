"""Takes a bf16 model with Llama-3-8B's shapes and random weights from its folder to its tokens."""

import argparse
import json
import time
from pathlib import Path

import costs
import safetensors.torch
import torch
import transformers
from timing import describe_cpu

import quantopt

CONFIG = transformers.LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    dtype="bfloat16",
)
WINDOW, NUM_SAMPLES, NUM_TOKENS = 512, 4, 16


def write_checkpoint(folder: Path) -> None:
    """With a file for each tensor, only one is in memory at a time."""
    CONFIG.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {n: p.shape for n, p in transformers.LlamaForCausalLM(CONFIG).named_parameters()}
    files = {name: f"{name}.safetensors" for name in shapes}
    for name, shape in shapes.items():
        values = torch.empty(shape, dtype=torch.bfloat16)
        values = values.fill_(1) if len(shape) == 1 else values.uniform_(-0.02, 0.02)
        safetensors.torch.save_file({name: values}, folder / files[name])
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the 16 GB checkpoint, and the library")
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    if not (folder / "model.safetensors.index.json").exists():
        write_checkpoint(folder)
    samples = torch.randint(CONFIG.vocab_size, (NUM_SAMPLES, WINDOW))
    print(f"{describe_cpu()}\n\n| Stage | Time, memory and temporary files |\n| --- | --- |")

    with costs.watch() as cost:
        model = quantopt.from_transformers(folder)
    print(f"| importing, with the check | {cost} |", flush=True)
    with costs.watch() as cost:
        quantized = model.quantize(samples, bits=4.5)
    print(f"| quantizing | {cost} |", flush=True)
    with costs.watch() as cost:
        quantized.export(folder / "model.so", target="host")
    size = sum(path.stat().st_size for path in folder.glob("model.so*"))
    print(f"| exporting {size / 1e9:.2f} GB | {cost} |", flush=True)
    with costs.watch() as cost:
        run = quantized.compile()
        token = run(samples[0, :8]).argmax(-1)
        start = time.perf_counter()
        for _ in range(NUM_TOKENS):
            token = run(token).argmax(-1)
        speed = NUM_TOKENS / (time.perf_counter() - start)
    print(f"| compiling, and decoding at {speed:.1f} tokens a second | {cost} |")


if __name__ == "__main__":
    main()
