"""Shows whether default int8 keeps the answers of a reranker, a detector and a transcriber."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np
import tasks
import torch
import transformers
from torchvision.ops import box_convert, box_iou

import quantopt

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DETR = "facebook/detr-resnet-50"
WHISPER = "openai/whisper-tiny"

#: For each sample, its results.
Outputs = Sequence[Sequence[Any]]


@dataclass
class Job:
    task: tasks.Task
    #: Says how the answers of the second differ from those of the first.
    compare: Callable[[Outputs, Outputs], str]
    dynamic_shapes: Any = None

    def convert(self) -> quantopt.Model:
        example = tuple(map(torch.from_numpy, self.task.calibration[0]))
        return quantopt.from_torch(self.task.module, example, dynamic_shapes=self.dynamic_shapes)

    def run_float(self) -> Outputs:
        with torch.no_grad():
            return [
                [result.numpy() for result in self.task.module(*map(torch.from_numpy, inputs))]
                for inputs in self.task.evaluation
            ]


class Fields(torch.nn.Module):  # type: ignore[misc]
    """Takes some results out of a transformer's record."""

    def __init__(self, model: Any, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, x: Any, mask: Any = None, types: Any = None) -> Any:
        record = self.model(x) if mask is None else self.model(x, mask, types)
        return tuple(record[name] for name in self.names)


def rerank(data: Path) -> Job:
    """A query is ten words of a paragraph. Only 2 of the 32 samples pair it with its own."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(RERANKER)

    def read_pairs(file: str, count: int, relevant: int) -> tasks.Inputs:
        lines = [line.split() for line in (data / file).read_text().splitlines()]
        paragraphs = [words[:80] for words in lines if len(words) > 60]
        pairs = []
        for number in range(count):
            own = number * len(paragraphs) // count
            other = own if number < relevant else own - len(paragraphs) // 2
            query, passage = " ".join(paragraphs[own][5:15]), " ".join(paragraphs[other])
            tokens = tokenizer(query, passage, return_tensors="np")
            pairs.append((tokens.input_ids, tokens.attention_mask, tokens.token_type_ids))
        return pairs

    def compare(exact: Outputs, actual: Outputs) -> str:
        return f"RMS error {np.sqrt(np.mean(np.subtract(exact, actual) ** 2)):.3f}"

    model = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER)
    samples = read_pairs("wikitext2_valid.txt", 32, 2), read_pairs("wikitext2_test.txt", 64, 64)
    task = tasks.Task(RERANKER, Fields(model, "logits").eval(), *samples)
    return Job(task, compare, [{1: torch.export.Dim("length", max=512)}] * 3)


def detect(data: Path) -> Job:
    """A detection is kept if one of its class overlaps it by half."""

    def find(logits: Any, boxes: Any) -> tuple[Any, Any]:
        scores, classes = torch.tensor(logits[0]).softmax(-1)[:, :-1].max(-1)
        corners = box_convert(torch.tensor(boxes[0]), "cxcywh", "xyxy")
        return classes[scores > 0.7], corners[scores > 0.7]

    def compare(exact: Outputs, actual: Outputs) -> str:
        total = kept = added = 0
        for first, second in zip(exact, actual, strict=True):
            (classes, boxes), (new_classes, new_boxes) = find(*first), find(*second)
            same = (box_iou(boxes, new_boxes) > 0.5) & (classes[:, None] == new_classes)
            total += len(classes)
            kept += int(same.any(1).sum())
            added += int((~same.any(0)).sum())
        return f"keeps {kept / total:.1%} of {total} detections, and adds {added / total:.1%}"

    photos = torch.from_numpy(models.read_photos(data, DETR)[0][:160, 0])
    images = torch.nn.functional.interpolate(photos, 320, mode="bilinear").contiguous().numpy()
    inputs = [(image[np.newaxis],) for image in images]
    model = transformers.AutoModelForObjectDetection.from_pretrained(DETR)
    module = Fields(model, "logits", "pred_boxes").eval()
    return Job(tasks.Task(DETR, module, inputs[:32], inputs[32:]), compare)


def count_edits(first: Sequence[str], second: Sequence[str]) -> int:
    """The words to insert, delete or replace."""
    costs = list(range(len(second) + 1))
    for word in first:
        above, costs = costs, [costs[0] + 1]
        for column, other in enumerate(second):
            costs.append(min(above[column] + (word != other), above[column + 1] + 1, costs[-1] + 1))
    return costs[-1]


def compare_words(exact: Sequence[str], actual: Sequence[str]) -> str:
    pairs = list(zip(exact, actual, strict=True))
    edits, spoken = (
        sum(count_edits(re.findall(word, a), re.findall(word, b)) for a, b in pairs)
        for word in (r"\S+", r"[\w']+")
    )
    total = sum(len(text.split()) for text in exact)
    return f"changes {edits} of {total} words, or {spoken} without punctuation"


def read_clips(data: Path, processor: Any) -> list[Any]:
    clips = np.load(data / "speech.npz")
    sounds = [clips[name] / np.float32(32768) for name in sorted(clips) if name != "text"]
    return [processor(x, sampling_rate=16000, return_tensors="np").input_features for x in sounds]


def transcribe(data: Path, half: int) -> Job:
    """The decoder stays in PyTorch. One `half` of the clips evaluates, and the other calibrates."""
    processor = transformers.AutoProcessor.from_pretrained(WHISPER)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER).eval()

    def decode(states: Any) -> str:
        encoded = transformers.modeling_outputs.BaseModelOutput(torch.tensor(states))
        tokens = model.generate(encoder_outputs=encoded, language="en", task="transcribe")
        return str(processor.decode(tokens[0], skip_special_tokens=True))

    def compare(exact: Outputs, actual: Outputs) -> str:
        return compare_words([decode(*a) for a in exact], [decode(*b) for b in actual])

    inputs = [(features,) for features in read_clips(data, processor)]
    module = Fields(model.get_encoder(), "last_hidden_state").eval()
    halves = inputs[:8], inputs[8:]
    return Job(tasks.Task(WHISPER, module, halves[1 - half], halves[half]), compare)


JOBS: dict[str, Callable[[Path], Job]] = {
    RERANKER: rerank,
    DETR: detect,
    f"{WHISPER}, clips 0 to 7": partial(transcribe, half=0),
    f"{WHISPER}, clips 8 to 15": partial(transcribe, half=1),
}


def main() -> None:
    args = tasks.make_parser(__doc__).parse_args()
    print("| Model | Against float | In int8 |\n| --- | --- | --- |")
    for name, load in JOBS.items():
        if args.only not in name:
            continue
        job = load(args.data)
        original = job.convert()
        quantized = original.quantize(job.task.calibration)
        run = quantized.compile()
        actual = [run(*inputs) for inputs in job.task.evaluation]
        actual = [results if len(run.results) > 1 else [results] for results in actual]
        share = quantized.report(original, job.task.calibration[:1]).int8_share
        print(f"| {name} | {job.compare(job.run_float(), actual)} | {share:.1%} |", flush=True)


if __name__ == "__main__":
    main()
