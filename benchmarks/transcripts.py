"""Transcribes with the whole of Whisper, in float and in default int8, against transformers."""

import argparse
import time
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

    def transcribe(model: Any, some: list[Any], beams: int = 1) -> list[str]:
        options = {"language": "en", "task": "transcribe", "num_beams": beams}
        rows = (model.generate(clip, **options)[0] for clip in some)
        return [processor.decode(tokens, skip_special_tokens=True) for tokens in rows]

    exact, model = transcribe(source, clips), quantopt.from_transformers(source)
    print(f"float {compare_words(exact, transcribe(model.compile(), clips))}", flush=True)
    # Each half of the clips is transcribed by a model that was calibrated on the other.
    actual = transcribe(model.quantize(clips[8:]).compile(), clips[:8])
    quantized = model.quantize(clips[:8])
    actual += transcribe(quantized.compile(), clips[8:])
    print(f"int8 {compare_words(exact, actual)}")

    print("| Threads | transformers | Float | int8 |, in ms for each clip with three beams")
    for threads in 1, 2:
        torch.set_num_threads(threads)
        runs = source, model.compile(threads=threads), quantized.compile(threads=threads)
        times = [0.0] * len(runs)
        for number, clip in enumerate([clips[0], *clips[8:]]):
            for column, run in enumerate(runs):
                start = time.perf_counter()
                transcribe(run, [clip], beams=3)
                # The first clip warms up.
                times[column] += (time.perf_counter() - start) * (number > 0)
        print(f"| {threads} | {' | '.join(f'{1000 * own / 8:.0f}' for own in times)} |")


if __name__ == "__main__":
    main()
