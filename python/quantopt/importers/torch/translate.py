"""Translates the nodes of an exported graph in order."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ..._error import Error
from .. import graph as g
from ..source import Source, Tap, layer

# These register their operators.
from . import elementwise, indexing, layers, movement, quantized, reductions  # noqa: F401
from .guards import compute
from .op import STORAGE_ARGUMENTS, Op, find_operator, get_dtype, to_array


def get_module_path(node: Any) -> str:
    stack = node.meta.get("nn_module_stack") or {}
    return str(next(reversed(stack.values()), [""])[0])


def get_kind(node: Any) -> str:
    return str(getattr(node.target, "overloadpacket", None) or node.target.__name__)


def bind_arguments(node: Any) -> list[Any]:
    """All that the schema lists, with its defaults."""
    bound = []
    for index, argument in enumerate(node.target._schema.arguments):
        given = node.args[index] if index < len(node.args) else argument.default_value
        if argument.name not in STORAGE_ARGUMENTS:
            bound.append(node.kwargs.get(argument.name, given))
    return bound


def fit_result(result: Any, example: Any) -> Any:
    """Holds a result to the type and the fixed sizes that the exporter found for it."""
    if isinstance(result, tuple | list):
        return [fit_result(*pair) for pair in zip(result, example, strict=False)]
    if not isinstance(result, g.Tensor) or not isinstance(example, torch.Tensor):
        return result
    pairs = zip(result.shape, example.shape, strict=True)
    shape = [size if isinstance(size, int) else own for own, size in pairs]
    return g.conform(g.cast(result, g.widen(get_dtype(example.dtype))), shape)


class Translator:
    def __init__(self, source: Source, module: Any, tap: Tap | None) -> None:
        self.source, self.module, self.tap = source, module, tap
        self.values: dict[Any, Any] = {}

    def read(self, node: Any) -> Any:
        value = self.values[node]
        # A weight is converted when it is first read.
        if isinstance(value, torch.Tensor):
            self.source.note_type(get_dtype(value.dtype))
            value = self.values[node] = g.keep_narrow(to_array(value))
        return g.refine(value) if isinstance(value, g.Tensor) else value

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        graph = self.module.graph
        self.values.update(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in graph.nodes:
            if node.op == "get_attr":
                self.values[node] = operator.attrgetter(node.target)(self.module)
            elif node.op == "call_function":
                maker = node.args[0] if node.target is operator.getitem else node
                with layer(get_module_path(node), get_kind(maker), node.name):
                    value = self.call(node)
                    if self.tap and isinstance(value, g.Tensor):
                        value = self.tap(node.name, value)
                self.values[node] = value
        return list(torch.fx.node.map_arg(graph.output_node().args[0], self.read))

    def call(self, node: Any) -> Any:
        if function := find_operator(node.target):
            arguments = torch.fx.node.map_arg(bind_arguments(node), self.read)
            return fit_result(
                function(Op(node, self.source, self.read), *arguments), node.meta.get("val")
            )
        arguments = torch.fx.node.map_arg(node.args, self.read)
        if node.target is operator.getitem:
            results, index = arguments
            if index >= len(results) or results[index] is None:
                raise Error(f"its result {index} is unsupported")
            return results[index]
        if node.target is torch.ops.higher_order.cond:
            return self.branch(*arguments)
        if isinstance(node.target, torch._ops.OperatorBase):
            raise Error(f"unsupported operator '{node.target}'")
        if any(isinstance(argument, g.Tensor) for argument in arguments):
            raise Error("arithmetic on a float from `item()` is unsupported")
        return compute(node.target.__name__, arguments)

    def branch(self, condition: Any, if_true: Any, if_false: Any, operands: Any) -> list[g.Tensor]:
        holds = condition if isinstance(condition, g.Tensor) else g.constant(condition, g.BOOL)
        sides = (Translator(self.source, side, None).run for side in (if_false, if_true))
        return g.choose(g.reshape(holds, ()), *(partial(run, operands) for run in sides))
