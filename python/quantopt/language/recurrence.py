"""The scans of Mamba-2 and of the gated delta rule, as one operator that becomes a loop.

transformers computes both in chunks, in Python that cannot be exported for a free length.
"""

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ..importers import graph as g
from ..importers.torch.op import Op, register

Tensor = Any


def run_scan(
    queries: Tensor, keys: Tensor, values: Tensor, decays: Tensor, rates: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the result of each step, and the last state.

    Each head's state is a matrix. A step multiplies that by its decay, adds the outer product of
    its key and its value, and reads it with its query. With `rates`, it adds only that share of
    what the state still lacks of the value, which is the delta rule.

    All operands have the state's rank and broadcast against it, with the steps in place of its
    batch. So the keys' and the values' channels may each take either of the last two axes.
    """
    axis, results = find_key_axis(keys), []
    for step in range(len(queries)):
        state, value = state * decays[step], values[step]
        if rates is not None:
            value = (value - (state * keys[step]).sum(axis, keepdim=True)) * rates[step]
        state = state + keys[step] * value
        results.append((state * queries[step]).sum(axis, keepdim=True))
    return torch.cat(results), state


def find_key_axis(keys: Any) -> int:
    return 2 if keys.shape[3] == 1 else 3


SCHEMA = (
    "(Tensor queries, Tensor keys, Tensor values, Tensor decays, Tensor? rates, Tensor state)"
    " -> (Tensor, Tensor)"
)
scan = torch.library.custom_op("quantopt::scan", run_scan, mutates_args=(), schema=SCHEMA)
scan.register_fake(
    lambda _q, _k, values, _d, _r, state: (
        values.new_empty(values.shape),
        state.new_empty(state.shape),
    )
)


@register("quantopt::scan")
def translate_scan(
    _: Op,
    queries: g.Tensor,
    keys: g.Tensor,
    values: g.Tensor,
    decays: g.Tensor,
    rates: g.Tensor | None,
    state: g.Tensor,
) -> list[g.Tensor]:
    def read(state: g.Tensor, vector: g.Tensor) -> g.Tensor:
        return g.total(g.each(operator.mul, state, vector), [find_key_axis(keys)])

    def step(time: g.Size, carried: list[g.Tensor]) -> list[g.Tensor]:
        results, state = carried
        query, key, value, decay = (
            g.narrow(x, 0, time, 1) for x in (queries, keys, values, decays)
        )
        if rates is not None:
            held, rate = read(state, key), g.narrow(rates, 0, time, 1)
            value = g.each(lambda v, h, d, r: (v - h * d) * r, value, held, decay, rate)
        state = g.each(lambda s, d, k, v: s * d + k * v, state, decay, key, value)
        return [g.insert(results, read(state, query), (time, 0, 0, 0)), state]

    return g.repeat(values.shape[0], [g.full(values.shape, 0, values.dtype), state], step)


def share_heads(x: Tensor, num_heads: int) -> Tensor:
    """From `[1, steps, groups, channels]` to `[steps, heads, channels]`."""
    return x[0].repeat_interleave(num_heads // x.shape[2], dim=1)


def scan_mamba(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    D: Tensor,
    dt_bias: Tensor,
    initial_states: Tensor,
    dt_limit: tuple[float, float],
    **_: Any,
) -> tuple[Tensor, Tensor]:
    """The state is `[1, heads, value channels, key channels]`."""
    dt = torch.nn.functional.softplus(dt + dt_bias).clamp(*dt_limit)[0]
    queries, keys = (share_heads(part, x.shape[2])[:, :, None] for part in (C, B))
    values, decays = (x[0] * dt[..., None])[..., None], (dt * A).exp()[..., None, None]
    results, state = scan(queries, keys, values, decays, None, initial_states)
    return results[None, ..., 0] + D[:, None] * x, state


def scan_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    """The state is `[1, heads, key channels, value channels]`."""
    if use_qk_l2norm_in_kernel:
        query, key = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (query, key))
    query = query * query.shape[-1] ** -0.5
    queries, keys = (share_heads(part, value.shape[2])[..., None] for part in (query, key))
    decays, rates = (part[0, ..., None, None] for part in (g.exp(), beta))
    results, state = scan(queries, keys, value[0, :, :, None], decays, rates, initial_state)
    return results[None, :, :, 0], state


#: By the names that transformers gives these functions in each model that has them.
SCANS: dict[str, Callable[..., Any]] = {
    "mamba2_chunk_scan": scan_mamba,
    "torch_chunk_gated_delta_rule": scan_delta_rule,
}


def call_scan(
    original: Callable[..., Any], ours: Callable[..., Any], *args: Any, **options: Any
) -> Any:
    """Only the exporter gets our scan, so the import's check compares it with the original."""
    return (ours if torch.compiler.is_exporting() else original)(*args, **options)


@contextmanager
def exportable_scans(model: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for source in {sys.modules[type(part).__module__] for part in model.modules()}:
            for name in SCANS.keys() & vars(source).keys():
                stack.callback(setattr, source, name, original := getattr(source, name))
                setattr(source, name, functools.partial(call_scan, original, SCANS[name]))
        yield
