"""The `quantopt` command."""

import argparse
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from . import _core
from ._error import Error
from ._files import check_outputs
from ._load import load
from .execution.jit import ALL_X86_TARGETS
from .exporters.formats import find_format
from .quantization.options import list_options
from .quantization.report import check_suffix
from .quantization.statistics import Statistics


def quantize(
    model: Path,
    output: Path,
    target: str = ALL_X86_TARGETS,
    report: Path | None = None,
    check: bool = True,
    **options: Any,
) -> None:
    stats, data = options.get("stats", []), options.get("data")
    check_outputs(
        [output, report, *(stats if data else [])], [model, data, *([] if data else stats)]
    )
    is_module = output.suffix.lower() in (".mlir", ".mlirbc")
    if not is_module and not (deploy := find_format(output)):
        raise Error(f"cannot tell what to write to '{output}'; see --help")
    if not is_module and deploy != "native" and options.setdefault("deploy", deploy) != deploy:
        raise Error(f"'{output}' needs --deploy {deploy}")
    if report and "data" not in options:
        raise Error("a report needs --data")
    # These should not wait for the end of a long quantization.
    if report:
        check_suffix(report)
    for path in filter(None, (output, report)):
        if not path.parent.is_dir():
            raise Error(f"there is no folder '{path.parent}' to write '{path.name}' to")
    _core.check_targets(target)

    original = load(model)
    quantized = original.quantize(**options)
    if is_module:
        quantized.save(output)
    else:
        quantized.export(output, target, check=check)
    if report:
        function = options.get("function", "")
        first = "host" if target == ALL_X86_TARGETS else target.partition(",")[0]
        quantized.report(original, options["data"], function=function, target=first).save(report)


def report(
    model: Path, quantized: Path, data: str, output: Path | None = None, **options: str
) -> None:
    check_outputs([output], [model, quantized, data])
    if output:
        check_suffix(output)
    result = load(quantized).report(load(model), data, **options)
    print(result)
    if output:
        result.save(output)


def calibrate(model: Path, output: Path, data: str, **options: Any) -> None:
    check_outputs([output], [model, data])
    load(model).calibrate(data, **options).save(output)


def merge(shards: list[Path], output: Path) -> None:
    check_outputs([output], shards)
    total = Statistics.load(shards[0])
    for shard in shards[1:]:
        total.merge(shard)
    total.save(output)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="quantopt", description="Post-training quantization.")
    commands = parser.add_subparsers(required=True)

    def add_command(action: Any, summary: str, output: str) -> Any:
        command = commands.add_parser(
            action.__name__, help=summary, argument_default=argparse.SUPPRESS
        )
        command.set_defaults(action=action)
        command.add_argument(
            "-o", "--output", type=Path, required=action is not report, help=output
        )
        if action is not merge:
            command.add_argument(
                "model", type=Path, help="an .onnx, .tflite, .mlir or .mlirbc file"
            )
            command.add_argument(
                "--data", required=action is not quantize, help="a .npy or .npz file, or a folder"
            )
            command.add_argument("--function", help="its name, if the model has several")
        return command.add_argument

    add = add_command(
        quantize, "quantize a model", "a .so, .o, .s, .ptx, .onnx, .tflite, .mlir or .mlirbc file"
    )
    add("--target", help="for native code: CPUs such as avx2,generic, or a GPU such as sm_90")
    add("--report", type=Path, help="an .html or .json file to write a report to")
    add(
        "--check",
        action=argparse.BooleanOptionalAction,
        help="run an .onnx or .tflite file in its own runtime before it takes its name",
    )
    for name, default, summary in list_options():
        # The command has its own meaning for these.
        if name in ("data", "function", "target"):
            continue
        if isinstance(default, bool):
            add(f"--{name}", action=argparse.BooleanOptionalAction, help=summary)
        elif default == []:
            add(f"--{name}", action="append", help=f"{summary}; repeat it for several")
        else:
            add(f"--{name}", help=summary)

    add = add_command(
        report, "compare a quantized model with its original", "an .html or .json file"
    )
    add("quantized", type=Path, help="the .mlir or .mlirbc file that was made from it")
    add("--target", help="the CPU or GPU whose kernels to name")
    add = add_command(calibrate, "collect a model's statistics", "a statistics file")
    add("--scheme", help="the one that they are for")
    add = add_command(merge, "merge shards of statistics", "a statistics file")
    add("shards", type=Path, nargs="+", help="statistics files of one model")
    return parser


def main() -> int:
    # Stops native code at once too. Outputs appear only when they are complete.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    arguments = vars(make_parser().parse_args())
    try:
        arguments.pop("action")(**arguments)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
