"""Keywords as the options of passes. The one table of those is in the native library."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import _core
from .._error import Error


class Option(NamedTuple):
    name: str
    default: bool | float | str | list[str]
    help: str


def list_options() -> list[Option]:
    return [Option(**entry) for entry in json.loads(_core.describe_options())]


def get_default(name: str) -> Any:
    return next(option.default for option in list_options() if option.name == name)


def check_options(options: Mapping[str, Any]) -> _core.SampleUse:
    """Reports a mistake before it costs a whole calibration. Says if the scheme needs samples."""
    use = _core.get_sample_use(format_options(options))
    # Names can be checked only against the model.
    _core.parse(b"").transform(
        format_pass("convert", {**options, "overrides": None, "outputs": None})
    )
    return use


def format_pass(name: str, options: Mapping[str, Any]) -> str:
    return f"quantopt-{name}{{{format_options(options)}}}"


def format_overrides(overrides: Mapping[str, Any]) -> list[str]:
    """Each value is a method, a code type or a bit width, or a list or a dict of them."""
    items = []
    for name, value in overrides.items():
        words = list(value.values()) if isinstance(value, Mapping) else value
        words = words if isinstance(words, list | tuple) else [words]
        items.append(":".join([name, *map(str, words)]))
    return items


def format_options(options: Mapping[str, Any]) -> str:
    words = []
    for option, value in options.items():
        if value is None:
            continue
        value = format_overrides(value) if isinstance(value, Mapping) else value
        is_list = isinstance(value, list | tuple)
        items = list(map(str, value)) if is_list else [str(value)]
        if not option.isidentifier() or re.search(r"""["{}]""", "".join(items)):
            raise Error(f"option '{option}' cannot be {value!r}")
        text = ",".join(item if item.isalnum() else f'"{item}"' for item in items)
        if any(items):
            words.append(f"{option.replace('_', '-')}={f'{{{text}}}' if is_list else text}")
    return " ".join(words)
