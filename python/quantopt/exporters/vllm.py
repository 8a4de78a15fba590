"""The rules by which vLLM loads a folder in the layout of compressed-tensors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..importers.torch.translate import get_module_path


class Scheme(NamedTuple):
    #: The name of one of compressed-tensors' presets.
    preset: str
    group_size: int = 0


def list_linear_nodes(program: Any) -> list[Any]:
    return list(program.graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default))


def find_fused(program: Any) -> list[list[str]]:
    """The paths of layers that vLLM joins into one, such as q, k and v, or gate and up.

    They have one parent module and one input. The planner finds them by the same rule.
    """
    sets = defaultdict(list)
    for node in list_linear_nodes(program):
        path = get_module_path(node)
        sets[path.rpartition(".")[0], node.args[0]].append(path)
    return [paths for paths in sets.values() if len(paths) > 1]


def find_violation(
    schemes: Mapping[str, Scheme], layers: Mapping[str, Any], fused: Sequence[Sequence[str]]
) -> str | None:
    """`schemes` has those of the `layers` that are quantized."""
    for paths in fused:
        if len({schemes.get(path) for path in paths}) > 1:
            return f"it joins {', '.join(paths)}, which have different formats"
    for path, scheme in schemes.items():
        if scheme.group_size and layers[path].in_features % scheme.group_size:
            return f"the inputs of '{path}' are no whole number of groups"
    return None
