"""The commands of `quantopt` that need the compiler."""

import argparse
from pathlib import Path
from typing import Any

from . import _core
from ._error import Error
from ._files import check_outputs, is_folder_name
from ._load import load
from ._model import Model
from .execution.jit import ALL_X86_TARGETS
from .exporters.formats import find_format
from .language import from_transformers
from .quantization.options import check_options, list_options
from .quantization.report import check_suffix
from .quantization.statistics import Statistics
from .text.folder import check_destination

#: The options that only a language model takes.
IMPORT_OPTIONS, SAMPLE_OPTIONS = ("max_length", "cache", "tokenizer"), ("sample_tokens",)
NO_PASS_OPTIONS = (*IMPORT_OPTIONS, *SAMPLE_OPTIONS, "data", "stats")


def is_language_model(model: Path) -> bool:
    """A folder, or a name on the Hugging Face Hub."""
    return model.is_dir() or (is_folder_name(model) and not model.exists())


def open_model(model: Path, options: dict[str, Any]) -> Model:
    """Removes the options of the import from `options`."""
    if not is_language_model(model):
        for name in options.keys() & {*IMPORT_OPTIONS, *SAMPLE_OPTIONS}:
            raise Error(f"--{name.replace('_', '-')} is only for a model of transformers")
        return load(model)
    # An import takes a while, so it should not precede this error.
    if "data" in options and not Path(options["data"]).exists():
        raise Error(f"there is no file '{options['data']}'")
    given = {name: options.pop(name) for name in IMPORT_OPTIONS if name in options}
    return from_transformers(model, **given)


def choose_deploy(model: Path, output: Path, options: dict[str, Any]) -> None:
    """Takes `deploy` from the name of the output, and refuses one that does not suit that name."""
    if is_folder_name(output) and is_language_model(model):
        if options.get("deploy", "native") == "native":
            check_destination(output, [model])
        return
    if not (deploy := find_format(output)):
        raise Error(f"cannot tell what to write to '{output}'; see --help")
    if deploy != "native" and options.setdefault("deploy", deploy) != deploy:
        raise Error(f"'{output}' needs --deploy {deploy}")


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
    is_module = output.suffix.lower() in (".mlir", ".mlirbc") and not find_format(output)
    if not is_module:
        choose_deploy(model, output, options)
    is_plain = options.get("deploy", "native") == "native" and options.get("scheme") not in (
        "fp8",
        "tflite",
    )
    if target != ALL_X86_TARGETS and is_plain and not is_module:
        options.setdefault("headroom", target)
    if report and "data" not in options:
        raise Error("a report needs --data")
    # These should not wait for the end of a long quantization.
    if report:
        check_suffix(report)
    for path in filter(None, (output, report)):
        if not path.parent.is_dir():
            raise Error(f"there is no folder '{path.parent}' to write '{path.name}' to")
    _core.check_targets(target)
    check_options({k: x for k, x in options.items() if k not in NO_PASS_OPTIONS})

    original = open_model(model, options)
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
    model: Path, quantized: Path, data: str, output: Path | None = None, **options: Any
) -> None:
    check_outputs([output], [model, quantized, data])
    if output:
        check_suffix(output)
    original: Any = open_model(model, options)
    loaded = original.load(quantized) if is_language_model(model) else load(quantized)
    result = loaded.report(original, data, **options)
    print(result)
    if output:
        result.save(output)


def calibrate(model: Path, output: Path, data: str, **options: Any) -> None:
    check_outputs([output], [model, data])
    open_model(model, options).calibrate(data, **options).save(output)


def merge(shards: list[Path], output: Path) -> None:
    check_outputs([output], shards)
    total = Statistics.load(shards[0])
    for shard in shards[1:]:
        total.merge(shard)
    total.save(output)


def add_commands(commands: Any) -> None:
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
                "model",
                type=Path,
                help="an .onnx, .tflite, .mlir or .mlirbc file, or the name or the folder of a "
                "language model of transformers",
            )
            command.add_argument(
                "--data",
                required=action is not quantize,
                help="a .npy or .npz file, or a folder; for a language model, .txt or .jsonl",
            )
            command.add_argument("--function", help="its name, if the model has several")
            add = command.add_argument_group("language models").add_argument
            add("--max-length", type=int, help="the most tokens in a sequence; by default 2048")
            add("--cache", help="the type of the KV cache: f32, f16 or int8")
            add("--tokenizer", help="a name or a folder, if the model has none of its own")
            if action is not report:
                add("--sample-tokens", type=int, help="how many tokens of --data to use")
        return command.add_argument

    add = add_command(
        quantize,
        "quantize a model",
        "a .so, .o, .s, .ptx, .onnx, .tflite, .mlir or .mlirbc file; "
        "for a language model, also a folder",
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
