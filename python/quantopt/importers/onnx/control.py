"""Branches, loops, and sequences of a fixed length."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..._error import Error
from .. import graph as g
from .node import Node, Value, register

# Shorter loops are unrolled, which lets their values change shape from step to step.
MAX_UNROLLED_STEPS = 16

#: Takes the number of a step and the carried values, and returns the next ones and its outputs.
Step = Callable[[g.Size, Sequence[Any]], Sequence[Any]]


@register("If")
def branch(node: Node) -> tuple[Value, ...]:
    builder, condition = g.get_builder(), g.reshape(node[0], ())
    graphs = node.attribute("else_branch"), node.attribute("then_branch")
    sides = [partial(node.scope.call, graph, []) for graph in graphs]
    if condition.known is None:
        return tuple(g.choose(condition, *sides))
    holds = g.normalize(condition.known.item())
    if not g.is_static(holds):
        # The sides may give different ranks, as around a Squeeze. Then the sizes have to take one.
        with suppress(Error):
            return tuple(g.choose(condition, *sides))
    needs = "sizes that take its else branch", "sizes that take its then branch"
    return tuple(sides[builder.constraints.assume(holds, needs)]())


def run_steps(count: g.Size, initial: Sequence[Any], step: Step) -> list[Any]:
    """Returns the last carried values, and then each output of the steps, stacked."""
    split = len(initial)
    if g.is_static(count) and 0 < count <= MAX_UNROLLED_STEPS:
        rows = [initial]
        for number in range(count):
            rows.append(step(number, rows[-1][:split]))
        columns = zip(*(row[split:] for row in rows[1:]), strict=True)
        return [*rows[-1][:split], *(g.stack(column, 0) for column in columns)]
    if any(isinstance(value, list) for value in initial):
        raise Error("the length of a sequence has to be fixed and short")
    # A first step, which is thrown away, shows the shapes of the outputs.
    with g.get_builder().region():
        first = step(0, initial)[split:]
    outputs = [g.full((count, *x.shape), 0, x.dtype) for x in first]

    def advance(number: g.Size, carried: list[g.Tensor]) -> list[g.Tensor]:
        results = step(number, carried[:split])
        stacked = [
            g.insert(
                whole, g.conform(g.unsqueeze(x, 0), (1, *whole.shape[1:])), (number, *[0] * x.rank)
            )
            for whole, x in zip(carried[split:], results[split:], strict=True)
        ]
        return [*results[:split], *stacked]

    return g.repeat(count, [*initial, *outputs], advance)


@register("Loop")
def loop(node: Node) -> tuple[Value, ...]:
    body, initial = node.attribute("body"), [node.value(index) for index in range(2, len(node))]
    count = node.size(0) if node.get(0) else g.MAX_SIZE
    count = g.normalize(count - g.get_constraints().least(count, 0))
    if g.is_static(count) and count >= g.MAX_SIZE:
        raise Error("a loop without a count of its steps is unsupported")
    always, can_stop = g.constant(True), bool(node.get(1))

    def is_true(condition: g.Tensor) -> bool:
        return condition.known is not None and bool((condition.known == 1).all())

    def advance(number: g.Size, carried: Sequence[Any]) -> list[Any]:
        return node.scope.call(body, [g.constant(number, g.I64), always, *carried])

    # Exporters give a counted loop a condition that stays true.
    def counted_step(number: g.Size, carried: Sequence[Any]) -> Sequence[Any]:
        goes_on, *results = advance(number, carried)
        if can_stop and not (is_true(goes_on) and is_true(node[1])):
            raise StopsEarlyError
        return results

    def guarded_step(number: g.Size, carried: Sequence[Any]) -> Sequence[Any]:
        """Once it has stopped, the steps change nothing."""

        def go_on() -> list[Any]:
            goes_on, *results = advance(number, carried[1:])
            if len(results) >= len(carried):
                raise Error("the shapes of its results depend on the data")
            return [g.reshape(goes_on, ()), *results]

        return g.choose(carried[0], lambda: carried, go_on)

    with suppress(StopsEarlyError):
        return tuple(run_steps(count, initial, counted_step))
    return tuple(run_steps(count, [g.reshape(node[1], ()), *initial], guarded_step)[1:])


class StopsEarlyError(Exception):
    """A loop's condition is not always true."""


@register("Scan")
def scan(node: Node) -> tuple[g.Tensor, ...]:
    if node.version < 9:
        raise Error("its form before opset 9 is unsupported")
    body, values = node.attribute("body"), list(node)
    split = len(values) - node.attribute("num_scan_inputs")

    def read_layout(kind: str, count: int) -> Any:
        lists = (
            node.attribute(f"scan_{kind}_{name}", [0] * count) for name in ("axes", "directions")
        )
        return zip(*lists, strict=True)

    layout = read_layout("input", len(values) - split)
    inputs = [
        g.flip(g.move_axis(x, axis, 0), [0] * backward)
        for x, (axis, backward) in zip(values[split:], layout, strict=True)
    ]
    count = inputs[0].shape[0]
    inputs = [g.conform(x, (count, *x.shape[1:])) for x in inputs]

    def step(number: g.Size, carried: Sequence[Any]) -> Sequence[Any]:
        return node.scope.call(body, [*carried, *(g.select(x, 0, number) for x in inputs)])

    results = run_steps(count, values[:split], step)
    layout = read_layout("output", len(results) - split)
    outputs = [
        g.move_axis(g.flip(x, [0] * backward), 0, axis)
        for x, (axis, backward) in zip(results[split:], layout, strict=True)
    ]
    return *results[:split], *outputs


@register("OptionalHasElement")
def has_element(node: Node) -> g.Tensor:
    return g.constant(node.value(0) is not None)


@register("SequenceConstruct", "SequenceEmpty")
def construct_sequence(node: Node) -> Value:
    node.disregard("dtype")
    return list(node)


@register("SequenceInsert")
def insert_into_sequence(node: Node) -> Value:
    items = node.sequence(0)
    items.insert(node.constant(2).item() if node.get(2) else len(items), node[1])
    return items


@register("SequenceErase")
def erase_from_sequence(node: Node) -> Value:
    items = node.sequence(0)
    del items[node.constant(1).item() if node.get(1) else -1]
    return items


@register("SequenceAt")
def read_sequence(node: Node) -> g.Tensor:
    return node.sequence(0)[int(node.constant(1).item())]


@register("SequenceLength")
def measure_sequence(node: Node) -> g.Tensor:
    return g.constant(len(node.sequence(0)), g.I64)


@register("ConcatFromSequence")
def join_sequence(node: Node) -> g.Tensor:
    join = g.stack if node.attribute("new_axis") else g.concatenate
    return join(node.sequence(0), node.attribute("axis"))


@register("SplitToSequence")
def split_to_sequence(node: Node) -> Value:
    x, keeps, given = node[0], node.attribute("keepdims"), node.get(1)
    axis = node.axis(x.rank)
    if given and given.rank:
        return g.split(x, axis, node.sizes(1))
    parts = g.split_evenly(x, axis, node.size(1) if given else 1)
    return parts if given or keeps else [g.squeeze(part, axis) for part in parts]
