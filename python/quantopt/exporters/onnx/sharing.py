"""Keeps a weight that several operators read from being stored more than once."""

import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...execution.arrays import Array
from .graph import Graph

# Smaller constants, such as scales and shapes, stay with their own operators.
MIN_SHARED = 1024


def get_key(values: Array) -> Hashable:
    digest = hashlib.sha256(values.tobytes()).digest()
    return values.dtype, values.shape, digest


def find_twins(graph: Graph) -> dict[str, tuple[str, bool]]:
    """For each repeated constant, the first with its elements, and whether that is transposed."""
    firsts: dict[Hashable, str] = {}
    shapes, twins = set(), {}
    for name, tensor in graph.constants.items():
        if np.prod(tensor.dims) < MIN_SHARED or tensor.string_data:
            continue
        values: Any = graph.read(name)
        if (key := get_key(values)) in firsts:
            twins[name] = firsts[key], False
        elif values.ndim == 2 and values.T.shape in shapes and get_key(values.T) in firsts:
            twins[name] = firsts[get_key(values.T)], True
        else:
            firsts[key] = name
            shapes.add(values.shape)
    return twins


def merge_equal_constants(graph: Graph) -> None:
    twins = find_twins(graph).items()
    graph.rename({name: first for name, (first, is_transposed) in twins if not is_transposed})


def store_once(graph: Graph) -> None:
    """Runtimes compute a constant's transpose when they load a file."""
    names = {}
    for name, (first, is_transposed) in find_twins(graph).items():
        names[name] = graph.make_name(name) if is_transposed else first
        if is_transposed:
            graph.add_node("Transpose", [first], names[name])
    graph.rename(names)
