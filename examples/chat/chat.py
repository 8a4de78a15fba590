"""Chats with a quantized language model. Each line of the standard input is a turn.

    python examples/chat/chat.py --library model.so

The library is what decode.c links against.
"""

import argparse
import sys
from pathlib import Path

import transformers

import quantopt

WINDOW, NUM_WINDOWS = 512, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="calibrates on this, for weights of 4.5 bits")
    parser.add_argument("--library", type=Path, help="also writes the model there, for C")
    parser.add_argument("--max-new-tokens", type=int, default=200)
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = quantopt.from_transformers(
        transformers.AutoModelForCausalLM.from_pretrained(args.model)
    )
    if args.text:
        tokens = tokenizer(args.text.read_text(), return_tensors="pt", verbose=False).input_ids
        model = model.quantize(tokens.split(WINDOW, dim=1)[:NUM_WINDOWS], bits=4.5)
    else:
        model = model.quantize(scheme="dynamic")
    if args.library:
        model.export(args.library)

    run, messages = model.compile(), []
    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    print("Ready.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        # The cache holds the conversation so far, so only the new turn is run.
        tokens = run.generate(**prompt, max_new_tokens=args.max_new_tokens, streamer=streamer)
        answer = tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
