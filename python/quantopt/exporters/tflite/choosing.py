"""Chooses the operators that run in integers, and the tensors that share a grid."""

from collections.abc import Collection
from typing import Any

from .graph import Graph
from .kernels import FIXED, LAYERS, SHARING


def has_integer_form(graph: Graph, operator: Any) -> bool:
    kind = graph.get_kind(operator)
    if all(graph.read(own) is not None for own in graph.list_activations(operator)):
        return False
    are_constant = [graph.read(own) is not None for own in operator.inputs if own >= 0]
    if kind in LAYERS:
        return all(are_constant[1:])
    if kind == "BATCH_MATMUL":
        return not any(are_constant)
    has_clamp = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
    return not (has_clamp and kind in ("CONCATENATION", "L2_NORMALIZATION"))


class Choice:
    def __init__(self, graph: Graph, allowed: Collection[int], has_integer_ports: bool) -> None:
        """Only the operators with the numbers in `allowed` can be chosen."""
        self.graph = graph
        #: For each tensor that becomes codes, the first of those that share its grid.
        self.leaders: dict[int, int] = {}
        #: The fixed ranges of some leaders.
        self.ranges: dict[int, str] = {}
        candidates = {
            number: operator
            for number, operator in enumerate(graph.record.operators)
            if number in allowed and has_integer_form(graph, operator)
        }
        self.has_integer_ports = has_integer_ports
        self.trim(candidates, "outputs", "inputs")
        self.trim(candidates, "inputs", "outputs")
        #: The numbers of the operators that run in integers.
        self.operators = {number for number, operator in candidates.items() if self.add(operator)}
        #: The tensors that those operators write.
        self.results = {own for number in self.operators for own in candidates[number].outputs}
        sides = (*graph.record.inputs, *graph.record.outputs) if has_integer_ports else ()
        ports = set(filter(graph.is_float, sides))
        self.leaders = {port: port for port in ports} | self.leaders
        #: The tensors that are codes for all their readers. Others are cast for some of them.
        self.rounded = self.results | ports

    def trim(self, candidates: dict[int, Any], outer: str, inner: str) -> None:
        """Drops operators, other than layers, that have only floats on their `outer` side.

        They would save no cast, and rounding may harm them, as it does the variance before an
        RSQRT. Next to a port, that goes only for joins and splits, so that boxes and scores which
        a model joins for its result keep grids of their own.
        """
        graph, ports = self.graph, set(getattr(self.graph.record, outer))
        codes = set(ports) if self.has_integer_ports else set()
        for number in sorted(candidates, reverse=outer == "outputs"):
            operator, kind = candidates[number], graph.get_kind(candidates[number])
            near, far = (set(filter(graph.is_float, getattr(operator, s))) for s in (outer, inner))
            if kind in LAYERS or near & codes or (near & ports and kind not in SHARING):
                codes |= far
            elif near & ports and len(far) == 1:
                ports |= far
            else:
                del candidates[number]

    def add(self, operator: Any) -> bool:
        """Returns False for an operator whose operands cannot share a grid."""
        kind, inputs = self.graph.get_kind(operator), self.graph.list_activations(operator)
        leaders = {self.leaders.get(own, own) for own in inputs}
        if kind in SHARING and len({self.ranges.get(own) for own in leaders}) > 1:
            return False
        for tensor in (*inputs, *operator.outputs):
            self.leaders.setdefault(tensor, tensor)
        if kind in FIXED:
            self.ranges[operator.outputs[0]] = FIXED[kind]
        if kind in SHARING:
            joined = leaders | set(operator.outputs)
            self.leaders |= {
                own: min(leaders) for own, old in self.leaders.items() if old in joined
            }
        return True
