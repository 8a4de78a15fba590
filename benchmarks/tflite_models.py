"""Compares published TFLite models, as QuantOpt runs and quantizes them, with LiteRT."""

import argparse
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image
from timing import describe_cpu, interleave

import quantopt

MOBILENET = "mobilenet_v2_1.0_224_quant"
PHOTOS = 200


def start_litert(path: Path, resolver: Any) -> Callable[[Any], Any]:
    interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def run(x: Any) -> Any:
        interpreter.set_tensor(source["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return run


def read_photos(data: Path, side: int) -> Any:
    with zipfile.ZipFile(data / "imagenet_even.zip") as archive:
        images = [Image.open(archive.open(name)) for name in sorted(archive.namelist())[:PHOTOS]]
        return np.stack([image.convert("RGB").resize((side, side)) for image in images])


def read_inputs(data: Path) -> dict[str, Any]:
    cifar, speech = (np.load(data / f"{name}.npz")["x"] for name in ("cifar10", "kws"))
    return {
        "resnet8_float": np.float32(cifar),
        "resnet8_int8": (cifar.astype(np.int16) - 128).astype(np.int8),
        "kws_float": (np.float32(speech) - 83) * np.float32(0.5847029),
        "kws_int8": speech,
        "mobilenet_v1_0.25_128_quant": read_photos(data, 128),
        MOBILENET: read_photos(data, 224),
    }


def run_all(run: Callable[[Any], Any], inputs: Any) -> Any:
    return np.concatenate([run(x[np.newaxis]) for x in inputs])


def to_real(codes: Any, port: quantopt.Port) -> Any:
    return (codes.astype(np.float32) - port.zero_point) * port.scale if port.scale else codes


def compare_answers(data: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    """Returns LiteRT's results, as real values."""
    print(f"| Model | Samples | Imported | Fake-quant | integer-only |\n|{' --- |' * 5}")
    results = {}
    for name, x in inputs.items():
        model = quantopt.load(data / f"{name}.tflite")
        run = model.compile()
        oracles = [
            run_all(start_litert(data / f"{name}.tflite", resolver), x)
            for resolver in (OpResolverType.AUTO, OpResolverType.BUILTIN_REF)
        ]
        results[name] = to_real(oracles[0], run.results[0])
        real = to_real(x, run.inputs[0])
        variants = [run_all(run, x), run_all(model.to_fake_quant().compile(), real)]
        if run.inputs[0].scale:
            variants.append(run_all(model.quantize(integer_only=True).compile(), x))
        shares = [
            ", ".join(f"{np.mean(y.argmax(1) == oracle.argmax(1)):.1%}" for oracle in oracles)
            for y in variants
        ]
        print(f"| {name} | {len(x)} | {' | '.join([*shares, ''][:3])} |", flush=True)
    return results


def compare_quantizers(data: Path, inputs: dict[str, Any], results: dict[str, Any]) -> None:
    print(f"\n| RMS error against float | Published int8 | scheme=tflite |\n|{' --- |' * 3}")
    for name in ("resnet8", "kws"):
        x, exact = inputs[f"{name}_float"], results[f"{name}_float"]
        # Every third sample calibrates, and the others are evaluated.
        unseen = np.arange(len(x)) % 3 != 0
        model = quantopt.load(data / f"{name}_float.tflite").quantize(x[~unseen], scheme="tflite")
        outputs = results[f"{name}_int8"][unseen], run_all(model.compile(), x[unseen])
        errors = [f"{np.sqrt(np.mean((y - exact[unseen]) ** 2)):.4f}" for y in outputs]
        print(f"| {name} | {' | '.join(errors)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    data = parser.parse_args().data
    inputs = read_inputs(data)
    print("Samples with LiteRT's top-1: by default, and with reference kernels\n")
    compare_quantizers(data, inputs, compare_answers(data, inputs))

    path = data / f"{MOBILENET}.tflite"
    runs: dict[str, Callable[[Any], Any]] = {
        "QuantOpt": quantopt.load(path).compile(threads=1),
        "LiteRT with XNNPACK": start_litert(path, OpResolverType.AUTO),
    }
    seconds = interleave({name: partial(run, inputs[MOBILENET][:1]) for name, run in runs.items()})
    own, peer = seconds.values()
    times = ", ".join(f"{name} {1e3 * time:.2f} ms" for name, time in seconds.items())
    print(f"\n{MOBILENET} on one core of {describe_cpu()}: {times}, {peer / own:.2f}x")


if __name__ == "__main__":
    main()
