"""Gets a graph of the operators that have a translation out of `torch.export`."""

import dataclasses
import operator
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..._error import Error
from .op import find_operator

# A decomposition may leave operators that need one in turn.
MAX_DECOMPOSITIONS = 4


def flatten_results(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors in what a module returns, with the names that it gives them."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, bool | int | float | torch.SymInt | torch.SymFloat):
        yield name, torch.full((), value)
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from flatten_results(part, f"{name}.{key}" if name else str(key))
    elif hasattr(value, "_asdict"):
        yield from flatten_results(value._asdict(), name)
    elif isinstance(value, tuple | list):
        for index, part in enumerate(value):
            yield from flatten_results(part, name and f"{name}.{index}")
    elif any(kind.__name__.endswith("Cache") for kind in type(value).__mro__):
        # That of a language model is state for the next call, and no result.
        return
    elif dataclasses.is_dataclass(value):
        yield from flatten_results(vars(value), name)
    elif value is not None:
        raise Error(f"it returns a {type(value).__name__}, which is no tensor or container of them")


def freeze(quantizer: Any) -> Any:
    """A `forward` for a `FakeQuantize` that uses its parameters, and no longer updates them."""
    scale, zero_point = (
        quantizer.scale.detach().clone(),
        quantizer.zero_point.detach().round().int(),
    )
    limits = quantizer.quant_min, quantizer.quant_max
    if not quantizer.fake_quant_enabled.item():
        return lambda x: x
    if scale.numel() > 1:
        axis = quantizer.ch_axis
        return lambda x: torch.fake_quantize_per_channel_affine(x, scale, zero_point, axis, *limits)
    numbers = scale.item(), zero_point.item()
    return lambda x: torch.fake_quantize_per_tensor_affine(x, *numbers, *limits)


@contextmanager
def for_inference(module: Any) -> Iterator[None]:
    """Turns off dropout, batch statistics and observers, and then leaves the module as it was."""
    with ExitStack() as stack:
        for part in module.modules():
            stack.callback(setattr, part, "training", part.training)
            if all(hasattr(part, name) for name in ("fake_quant_enabled", "scale", "zero_point")):
                part.forward = freeze(part)
                stack.callback(delattr, part, "forward")
        # A module that has been exported already is fixed in one mode, and says so.
        with suppress(NotImplementedError):
            module.eval()
        # The fused path gives zeros for padded tokens, and cannot be exported.
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        # Which kernel attention takes decides its result's strides, and so which views follow.
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            yield


def decompose(program: Any) -> Any:
    """Breaks down what has no translation. It also removes all writes in place."""
    # That traces the graph again, which takes twice as long as the export.
    calls = (node.target for node in program.graph.nodes if node.op == "call_function")
    python_operators = vars(operator).values()
    if all(find_operator(target) or target in python_operators for target in calls):
        program.graph.eliminate_dead_code()
        program.graph_module.recompile()
        return program
    table = {
        op: rule
        for op, rule in torch.export.default_decompositions().items()
        if not find_operator(op)
    }
    for _ in range(MAX_DECOMPOSITIONS):
        program = program.run_decompositions(table)
        left = {node.target for node in program.graph.nodes if not find_operator(node.target)}
        further = (left & torch._decomp.decomposition_table.keys()) - table.keys()
        if not further:
            break
        table |= {op: torch._decomp.decomposition_table[op] for op in further}
    return program


def export(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> tuple[Any, list[str]]:
    """Returns a program whose results are flat, and their names."""
    names: list[str] = []

    def flatten(_module: Any, _inputs: Any, results: Any) -> tuple[Any, ...]:
        pairs = list(flatten_results(results))
        names[:] = (name for name, _ in pairs)
        return tuple(tensor for _, tensor in pairs)

    try:
        with for_inference(module), module.register_forward_hook(flatten):
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
            program = decompose(program)
    except Error:
        raise
    except Exception as error:
        raise Error(f"torch.export failed: {error}") from error
    if isinstance(module, torch.fx.GraphModule):
        # The exporter runs its graph, and so not its hooks.
        structure = program.call_spec.out_spec
        flatten(module, (), structure.unflatten([torch.empty(())] * structure.num_leaves))
    if not names:
        raise Error("it returns no tensor")
    for name in program.graph_signature.parameters_to_mutate.values():
        raise Error(f"it updates the parameter '{name}'; to keep state, make that a buffer")
    return program, names
