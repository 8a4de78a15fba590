"""Transcribes with the whole of Whisper, in float and in default int8, against transformers."""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers
from answers import WHISPER, compare_words, read_clips

import quantopt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    processor = transformers.AutoProcessor.from_pretrained(WHISPER)
    source = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER).eval()
    clips = list(map(torch.from_numpy, read_clips(parser.parse_args().data, processor)))

    def transcribe(model: Any, some: list[Any]) -> list[str]:
        rows = (model.generate(clip, language="en", task="transcribe")[0] for clip in some)
        return [processor.decode(tokens, skip_special_tokens=True) for tokens in rows]

    exact, model = transcribe(source, clips), quantopt.from_transformers(source)
    print(f"float {compare_words(exact, transcribe(model.compile(), clips))}", flush=True)
    # Each half of the clips is transcribed by a model that was calibrated on the other.
    actual = transcribe(model.quantize(clips[8:]).compile(), clips[:8])
    actual += transcribe(model.quantize(clips[:8]).compile(), clips[8:])
    print(f"int8 {compare_words(exact, actual)}")


if __name__ == "__main__":
    main()
