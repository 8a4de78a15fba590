"""Writes the folder of llmcompressor's GPTQ, for `folders.py --peers`.

llmcompressor pins transformers and PyTorch, so this runs in an environment of its own. It has the
samples of language.py.
"""

import argparse
from pathlib import Path

import datasets
import torch
import transformers
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier

WINDOW, NUM_SAMPLES = 512, 32
WEIGHTS = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 64}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    parser.add_argument("folder")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--observer", default="memoryless_mse", help="how it chooses the scales")
    args = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    text = (args.data / "wikitext2_valid.txt").read_text()
    tokens = tokenizer(text, return_tensors="np", verbose=False).input_ids
    windows = tokens[0, : WINDOW * NUM_SAMPLES].reshape(NUM_SAMPLES, WINDOW)
    group = {"targets": ["Linear"], "weights": WEIGHTS | {"observer": args.observer}}
    oneshot(
        model=model,
        dataset=datasets.Dataset.from_dict({"input_ids": windows}),
        recipe=GPTQModifier(config_groups={"all": group}, ignore=["lm_head"]),
        max_seq_length=WINDOW,
        num_calibration_samples=NUM_SAMPLES,
    )
    model.save_pretrained(args.folder)


if __name__ == "__main__":
    main()
