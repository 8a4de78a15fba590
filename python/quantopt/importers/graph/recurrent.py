"""Recurrent layers, as loops over the steps of a sequence."""

from collections.abc import Callable, Sequence

from .builder import Tensor
from .loops import conform, each, full, repeat
from .movement import insert, narrow, squeeze, unsqueeze
from .scalars import where
from .sizes import Size, divide
from .types import I64

#: Takes one step's inputs and the states, and returns the next states. The first is the output.
Cell = Callable[[Tensor, list[Tensor]], Sequence[Tensor]]


def split_gates(gates: Tensor, count: int) -> list[Tensor]:
    axis = gates.rank - 1
    size = divide(gates.shape[axis], count)
    return [narrow(gates, axis, gate * size, size) for gate in range(count)]


def run_cell(
    cell: Cell,
    inputs: Tensor,
    states: Sequence[Tensor],
    reverse: bool = False,
    lengths: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Runs over [steps, batch, features], and returns each step's output and the last states.

    The inputs have been multiplied with their weights already, which is one large product. Past
    a row's length, its states stand still and its outputs are zero.
    """
    steps, batch = inputs.shape[:2]
    states = [conform(state, (batch, state.shape[-1])) for state in states]
    limits = lengths and unsqueeze(conform(lengths, [batch]), 1)

    def step(count: Size, carried: list[Tensor]) -> list[Tensor]:
        outputs, *current = carried
        time = steps - 1 - count if reverse else count
        following = list(cell(squeeze(narrow(inputs, 0, time, 1), 0), current))
        output = following[0]
        if limits:
            is_active = each(lambda limit: limit.to(I64) > time, limits)
            output = each(lambda active, new: where(active, new, 0), is_active, output)
            following = [
                each(where, is_active, *pair) for pair in zip(following, current, strict=True)
            ]
        return [insert(outputs, unsqueeze(output, 0), (time, 0, 0)), *following]

    outputs = full((steps, *states[0].shape), 0, states[0].dtype)
    outputs, *last = repeat(steps, [outputs, *states], step)
    return outputs, last
