"""Times calibrating ResNet-50 on 64 images, beside running it and ONNX Runtime's calibrator."""

import argparse
import contextlib
import io
import statistics
import tempfile
import timeit
from pathlib import Path
from typing import Any

import models
import torch
from onnxruntime import quantization
from timing import describe_cpu

NAME = models.RESNET50


class Reader:
    def __init__(self, images: Any) -> None:
        self.batches = ({"x": image} for image in images)

    def get_next(self) -> Any:
        return next(self.batches, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation data")
    images = models.read_photos(parser.parse_args().data, NAME)[0][:64].copy()
    module = models.download(NAME)
    model = models.convert(NAME, module).transform("quantopt-prepare")

    def run_in_float() -> None:
        run = model.compile()
        for image in images:
            run(image)

    def calibrate() -> None:
        for histogram in model.calibrate(images).values():
            histogram.choose_qparams()

    def calibrate_with_onnxruntime() -> None:
        calibrator = quantization.create_calibrator(
            path,
            # The tensors around these are the nearest to those that QuantOpt observes.
            op_types_to_calibrate=["Conv", "Gemm"],
            augmented_model_path=path.with_name("augmented.onnx"),
            calibrate_method=quantization.CalibrationMethod.Percentile,
        )
        with contextlib.redirect_stdout(io.StringIO()):
            calibrator.collect_data(Reader(images))
            calibrator.compute_data()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(
            module, (torch.from_numpy(images[0]),), path, input_names=["x"], verbose=False
        )
        calls = [run_in_float, calibrate, calibrate_with_onnxruntime]
        rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(3)]
    print(f"{describe_cpu()}, all cores; each includes compiling or loading the model")
    for call, seconds in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"{call.__name__}: {statistics.median(seconds):.1f} s")


if __name__ == "__main__":
    main()
