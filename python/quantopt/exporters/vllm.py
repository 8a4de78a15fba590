"""The rules by which vLLM loads a folder in the layout of compressed-tensors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..importers.torch.translate import get_module_path

FP8_BLOCK = 128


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


def fits_fp8_blocks(path: str, layer: Any) -> bool:
    """Inputs are rounded in whole groups, and each part of a joined layer starts a new block."""
    sizes = [layer.in_features, layer.out_features]
    if path.endswith(("qkv_proj", "query_key_value")):
        sizes.append((layer.out_features - layer.in_features) // 2)
    return not any(size % FP8_BLOCK for size in sizes)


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
        if scheme.preset == "FP8_BLOCK" and not fits_fp8_blocks(path, layers[path]):
            return f"'{path}' is no whole number of blocks"
    return None
