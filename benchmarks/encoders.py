"""Times int8 transformer encoders at several lengths, beside the peers.

ONNX Runtime gets its plain graph, and the one that its transformer optimizer fuses.
"""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np
import peers
import tasks
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from timing import describe_cpu, interleave

#: ViT's length is that of its picture.
LENGTHS = {models.MINILM: [16, 128, 512], models.DISTILBERT: [128, 512], models.VIT: [197]}
#: The optimizer finds attention only in the exports of older versions of transformers.
FUSIBLE = {models.MINILM: "Xenova/all-MiniLM-L6-v2"}


def start_fused(name: str, others: peers.Peers, threads: int) -> peers.Run:
    def write(path: Path) -> None:
        plain = (
            hf_hub_download(FUSIBLE[name], "onnx/model.onnx")
            if name in FUSIBLE
            else others.export()
        )
        config = others.module.model.config
        kind = "vit" if name == models.VIT else "bert"
        fused = optimizer.optimize_model(
            str(plain), kind, config.num_attention_heads, config.hidden_size
        )
        fused.save_model_to_file(str(path))
        floats = {"DefaultTensorType": 1}
        quantization.quantize_dynamic(path, path, per_channel=True, extra_options=floats)

    run = peers.start_onnxruntime(others.keep("fused.onnx", write), threads)
    return (lambda ids, mask: run(ids, mask, 0 * mask)) if name in FUSIBLE else run


def measure(name: str, data: Path, cache: Path, target: str) -> None:
    task = tasks.load(name, data)
    model = tasks.quantize(task, cache)
    others = peers.Peers(cache / name / "batch1", task.module, task.calibration)
    for threads in (1, 2):
        torch.set_num_threads(threads)
        runs = {f"ORT {m}": others.onnxruntime(m, threads) for m in ("MinMax", "Dynamic")}
        runs["ORT fused"] = start_fused(name, others, threads)
        runs |= {"OpenVINO": others.openvino(threads), "PyTorch": others.pytorch("onednn")}
        runs["QuantOpt"] = model.compile(target, threads)
        for length in LENGTHS[name]:
            inputs: Any = task.evaluation[0]
            if name != models.VIT:
                tokens = np.concatenate([ids for ids, _ in task.evaluation], axis=1)[:, :length]
                inputs = tokens, np.ones_like(tokens)
            calls = {label: partial(run, *inputs) for label, run in runs.items()}
            *times, own = interleave(calls, rounds=7, pause=0.1 * (threads - 1)).values()
            cells = [name, str(length), str(threads), *(f"{1e3 * t:.1f}" for t in (own, *times))]
            cells.append(f"{min(times) / own:.2f}x")
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = tasks.make_parser(__doc__)
    parser.add_argument("--target", default="host")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{describe_cpu()}, target {args.target}\n{peers.VERSIONS}\nMilliseconds\n")
    columns = (
        "Model | Tokens | Threads | QuantOpt | ORT static | ORT dynamic | ORT fused | OpenVINO"
    )
    print(f"| {columns} | PyTorch | Over the best |\n|{' --- |' * 10}")
    for name in LENGTHS:
        if args.only in name:
            measure(name, args.data, args.cache, args.target)


if __name__ == "__main__":
    main()
