"""Finds the weights of operators that run in float, which are stored in int8 only to save space."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...importers.onnx.reference import list_graphs
from .graph import CONTRIB, Graph, get_attribute, get_kind, is_layer

# Smaller constants are not worth it, and a shorter row saves little beside its scale.
MIN_WEIGHTS = 1024
MIN_ROW = 8
RECURRENT = ("GRU", "LSTM", "RNN")


@dataclass(frozen=True)
class StoredWeights:
    #: The name of the mark, by which an override knows them.
    name: str
    #: Each index of these has a scale.
    axes: tuple[int, ...]


def find_channel_axes(node: Any, index: int, rank: int) -> list[int]:
    """The axes of an operand that are not summed over; none if it holds no weights."""
    kind = get_kind(node)
    if kind == "Einsum" and len(node.input) == 2:
        terms, _, result = get_attribute(node, "equation", b"").decode().partition("->")
        labels = terms.replace(" ", "").split(",")[index]
        return [] if "." in labels else [a for a, label in enumerate(labels) if label in result]
    if kind == "MatMul":
        return [axis for axis in range(rank) if axis != rank - 1 - index]
    if kind == "Gemm" and index < 2:
        return [index ^ get_attribute(node, f"trans{'AB'[index]}", 0)]
    if kind == "Gather" and index == 0:
        return [get_attribute(node, "axis", 0) % rank]
    if kind in RECURRENT and index in (1, 2):
        return [0, 1]
    if kind == "ConvTranspose" and index == 1:
        return [1] if get_attribute(node, "group", 1) == 1 else [0]
    if (node.domain, node.op_type, index) == (CONTRIB, "Attention", 1):
        return [1]
    return [0] if kind == "Conv" and index == 1 else []


def separate_stored_weights(graph: Graph) -> dict[str, StoredWeights]:
    """Puts an `Identity` between such weights and their readers, and lists them by its result."""
    aliases: dict[tuple[str, tuple[int, ...]], str] = {}
    found = {}
    for own in list_graphs(graph.proto):
        for node in list(own.node):
            if own is graph.proto and is_layer(graph, node):
                continue
            for index, name in enumerate(node.input):
                shape = graph.constants[name].dims if name in graph.constants else []
                if (size := np.prod(shape)) < MIN_WEIGHTS:
                    continue
                axes = tuple(find_channel_axes(node, index, len(shape)))
                if not axes or size < MIN_ROW * np.prod([shape[axis] for axis in axes]):
                    continue
                if (name, axes) not in aliases:
                    values: Any = graph.read(name)
                    if values.dtype != np.float32 or not np.isfinite(values).all():
                        continue
                    aliases[name, axes] = alias = graph.make_name(f"{name}.stored")
                    graph.add_node("Identity", [name], alias)
                    stem = f"{node.name}.recurrent" if index == 2 else node.name
                    found[alias] = StoredWeights(graph.make_name(f"{stem}.weights"), axes)
                node.input[index] = aliases[name, axes]
    return found
