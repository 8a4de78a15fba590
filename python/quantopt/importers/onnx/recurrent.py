"""RNN, GRU and LSTM."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..._error import Error
from .. import graph as g
from .elementwise import ACTIVATIONS
from .node import Node, register

Activation = Callable[[g.Scalar], g.Scalar]
#: Multiplies a tensor with the weights of the direction with a given number, and adds a bias.
Product = Callable[[int, g.Tensor, g.Tensor | None], g.Tensor]

# These exist only inside recurrent layers.
OWN_ACTIVATIONS: dict[str, tuple[Callable[..., g.Scalar], dict[str, float]]] = {
    "Affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "ScaledTanh": (lambda x, alpha, beta: g.tanh(x * beta) * alpha, {"alpha": 1, "beta": 1}),
}


@dataclass
class Direction:
    """The parameters of one direction."""

    number: int
    recur: Product
    #: That of the recurrent product.
    bias: g.Tensor | None
    activations: list[Activation]
    #: Bounds what goes into a gate.
    clip: Activation

    def compute_gates(self, projected: g.Tensor, hidden: g.Tensor) -> g.Tensor:
        return g.each(operator.add, projected, self.recur(self.number, hidden, self.bias))


def read_activations(node: Node, defaults: list[str]) -> Iterator[Activation]:
    """Each takes as many of the alphas and betas as it needs."""
    known = {name.lower(): entry for name, entry in (ACTIVATIONS | OWN_ACTIVATIONS).items()}
    given = {name: iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")}
    for name in node.attribute("activations", defaults):
        if name.lower() not in known:
            raise Error(f"the activation '{name}' is unsupported")
        function, own = known[name.lower()]
        yield bind(function, [next(given[key], default) for key, default in own.items()])


def bind(function: Callable[..., g.Scalar], parameters: Sequence[float]) -> Activation:
    return lambda x: function(x, *parameters)


def read_products(node: Node) -> tuple[Product, Product]:
    def read(index: int) -> Product:
        return lambda number, x, bias: g.linear(x, g.select(node[index], 0, number), bias)

    return read(1), read(2)


def run_layer(
    node: Node,
    products: tuple[Product, Product],
    defaults: list[str],
    num_states: int,
    make_cell: Callable[[Direction], g.Cell],
) -> tuple[g.Tensor, ...]:
    """The `products` are those of the inputs, and of the hidden state."""
    orders = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    reversals, batch_first = (
        node.choice("direction", orders, "forward"),
        node.attribute("layout", 0),
    )
    activations = list(read_activations(node, defaults * len(reversals)))
    limit, hidden = node.attribute("clip", None), node.attribute("hidden_size", node[2].shape[2])

    def swap(x: g.Tensor) -> g.Tensor:
        return g.move_axis(x, 0, 1) if batch_first else x

    def clip(x: g.Scalar) -> g.Scalar:
        return x if limit is None else g.clamp(x, -limit, limit)

    x, biases, lengths = swap(node[0]), node.get(3), node.get(4)
    zeros = g.full((len(reversals), x.shape[1], hidden), 0, x.dtype)
    initial = [swap(s) if (s := node.get(5 + index)) else zeros for index in range(num_states)]
    outputs, finals = [], []
    for number, reverse in enumerate(reversals):
        own: Any = g.split_gates(g.select(biases, 0, number), 2) if biases else (None, None)
        direction = Direction(
            number, products[1], own[1], activations[number * len(defaults) :], clip
        )
        states = [g.select(state, 0, number) for state in initial]
        projected = products[0](number, x, own[0])
        output, last = g.run_cell(make_cell(direction), projected, states, reverse, lengths)
        if lengths:
            # A row of no steps gives zeros, not its first states.
            has_steps = g.each(lambda length: length > 0, g.unsqueeze(lengths, 1))
            last = [g.each(lambda a, b: g.where(a, b, 0), has_steps, state) for state in last]
        outputs.append(output)
        finals.append(last)
    y = g.stack(outputs, 1)
    states = [swap(g.stack(column, 0)) for column in zip(*finals, strict=True)]
    return g.move_axis(y, 2, 0) if batch_first else y, *states


@register("RNN")
def rnn(node: Node) -> tuple[g.Tensor, ...]:
    def make_cell(own: Direction) -> g.Cell:
        def activate(gate: g.Scalar) -> g.Scalar:
            return own.activations[0](own.clip(gate))

        return lambda x, states: [g.each(activate, own.compute_gates(x, states[0]))]

    return run_layer(node, read_products(node), ["Tanh"], 1, make_cell)


@register("GRU")
def gru(node: Node) -> tuple[g.Tensor, ...]:
    resets_last = node.attribute("linear_before_reset")

    def make_cell(own: Direction) -> g.Cell:
        gate, squash = own.activations[:2]
        hidden = node[2].shape[2]
        matrices = g.split(g.select(node[2], 0, own.number), 0, [2 * hidden, hidden])
        biases: Any = g.split(own.bias, 0, [2 * hidden, hidden]) if own.bias else (None, None)

        def blend(update: g.Scalar, new: g.Scalar, old: g.Scalar) -> g.Scalar:
            return (1 - update) * squash(own.clip(new)) + update * old

        def cell(x: g.Tensor, states: list[g.Tensor]) -> list[g.Tensor]:
            [state], (x_gates, x_new) = states, g.split(x, 1, [2 * hidden, hidden])
            recurrent = g.linear(state, matrices[0], biases[0])
            gates = g.each(lambda a, b: gate(own.clip(a + b)), x_gates, recurrent)
            update, reset = g.split_gates(gates, 2)
            if resets_last:
                new = g.each(operator.mul, reset, g.linear(state, matrices[1], biases[1]))
            else:
                new = g.linear(g.each(operator.mul, reset, state), matrices[1], biases[1])
            return [g.each(blend, update, g.each(operator.add, x_new, new), state)]

        return cell

    return run_layer(node, read_products(node), ["Sigmoid", "Tanh"], 1, make_cell)


def run_lstm(node: Node, products: tuple[Product, Product]) -> tuple[g.Tensor, ...]:
    peepholes, couples = node.get(7), node.attribute("input_forget", 0)

    def make_cell(own: Direction) -> g.Cell:
        gate, squash_input, squash_output = own.activations[:3]
        views: Any = (
            g.split_gates(g.select(peepholes, 0, own.number), 3) if peepholes else [None] * 3
        )

        def open_gate(sums: g.Tensor, view: g.Tensor | None, memory: g.Tensor) -> g.Tensor:
            sums = g.each(lambda a, b, c: a + b * c, sums, view, memory) if view else sums
            return g.each(lambda a: gate(own.clip(a)), sums)

        def remember(i: g.Scalar, f: g.Scalar, new: g.Scalar, old: g.Scalar) -> g.Scalar:
            return (1 - i if couples else f) * old + i * squash_input(own.clip(new))

        def cell(x: g.Tensor, states: list[g.Tensor]) -> list[g.Tensor]:
            hidden, memory = states
            i, o, f, new = g.split_gates(own.compute_gates(x, hidden), 4)
            i, f = open_gate(i, views[0], memory), open_gate(f, views[2], memory)
            memory = g.each(remember, i, f, new, memory)
            o = open_gate(o, views[1], memory)
            return [g.each(lambda a, b: a * squash_output(b), o, memory), memory]

        return cell

    return run_layer(node, products, ["Sigmoid", "Tanh", "Tanh"], 2, make_cell)


register("LSTM")(lambda node: run_lstm(node, read_products(node)))
