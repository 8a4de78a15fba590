"""The `quantopt` command."""

import argparse
import signal
import sys
from pathlib import Path

from ._core import Error
from ._load import load


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="quantopt", description="Post-training quantization.")
    commands = parser.add_subparsers(required=True)
    quantize = commands.add_parser(
        "quantize", help="quantize a model", argument_default=argparse.SUPPRESS
    )
    add = quantize.add_argument
    add("model", type=Path, help="an .onnx, .mlir or .mlirbc file")
    add("-o", "--output", type=Path, required=True, help="a .so, .o, .s, .mlir or .mlirbc file")
    add("--data", help="a .npy or .npz file of samples")
    add("--target", default="host", help="host, avx2, generic or reference")
    add("--function", help="the function to quantize, if there are several")
    add("--method", help="l2 or minmax")
    add("--activations", help="their code type, such as u8")
    add("--weights", help="their code type, such as i8")
    add("--symmetric", action="store_true", help="fix the zero point of activations")
    add("--granularity", help="channel or tensor")
    return parser


def main() -> int:
    # Stops native code at once too. Outputs appear only when they are complete.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parser = make_parser()
    options = vars(parser.parse_args())
    path, output, target = options.pop("model"), options.pop("output"), options.pop("target")
    if output.suffix not in (".so", ".o", ".s", ".mlir", ".mlirbc"):
        parser.error(f"cannot tell what to write to '{output}'")
    try:
        quantized = load(path).quantize(**options)
        if output.suffix in (".mlir", ".mlirbc"):
            quantized.save(output)
        else:
            quantized.export(output, target)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
