"""A PyTorch module as a source."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from ..._error import Error
from ...execution.arrays import Array
from ...quantization.progress import show_step
from .. import graph as g
from ..check import describe_gap
from ..source import RejectedError, Source, Tap
from ..trials import imitate
from .exporting import export, flatten_results, for_inference
from .guards import bind_symbols, find_lowest_sizes, is_free, require_guards
from .op import get_dtype, to_array, to_torch
from .translate import Translator


class Recorder(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a graph in PyTorch, and keeps the values of some nodes."""

    def __init__(self, module: Any, names: Sequence[str]) -> None:
        super().__init__(module)
        self.names = set(names)
        self.recorded: dict[str, Array] = {}

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        if node.name in self.names and isinstance(value, torch.Tensor):
            self.recorded[node.name] = to_array(value)
        return value


def copy_tensor(value: Any) -> Any:
    """The exporter takes one tensor that is given twice for one input."""
    is_tensor = isinstance(value, torch.Tensor)
    return value.detach().clone(memory_format=torch.contiguous_format) if is_tensor else value


class TorchSource(Source):
    runtime = "the module"

    def __init__(self, module: Any, example: Any, dynamic_shapes: Any) -> None:
        super().__init__()
        if not isinstance(module, torch.nn.Module):
            raise Error(f"expected a torch.nn.Module, but got {type(module).__name__}")
        if isinstance(example, Mapping):
            given: Any = (), dict(example)
        else:
            given = tuple(example) if isinstance(example, tuple | list) else (example,), {}
        self.module, given = module, pytree.tree_map(copy_tensor, given)
        with show_step("Export"):
            self.program, self.result_names = export(module, given[0], given[1], dynamic_shapes)
        #: The buffers that the module writes to.
        self.state = list(self.program.graph_signature.buffers_to_mutate.values())
        paths, self.structure = pytree.tree_flatten_with_path(given)
        #: All of the example. What is no tensor has become a constant.
        self.leaves = [leaf for _, leaf in paths]
        specs = self.program.graph_signature.input_specs
        pairs = zip(specs, self.program.graph.find_nodes(op="placeholder"), strict=True)
        self.placeholders = [node for spec, node in pairs if spec.kind == InputKind.USER_INPUT]
        for node in self.program.graph.find_nodes(op="placeholder"):
            node.meta["parameter"] = self.program.graph_signature.inputs_to_parameters.get(
                node.name, ""
            )
        #: The name of each input by the number of its leaf, in the order of `forward`'s parameters.
        self.ports = self.name_inputs([path for path, _ in paths])
        self.fakes = [self.placeholders[leaf].meta["val"] for leaf in self.ports]
        self.example = [to_array(self.leaves[leaf]) for leaf in self.ports]
        for tensor in (*self.fakes, *self.program.state_dict.values()):
            with suppress(Error):
                self.note_type(get_dtype(tensor.dtype))
        if any("quantize" in str(node.target) for node in self.program.graph.nodes):
            self.precisions.add("quantized")
        self.lowest_sizes = self.find_lowest_sizes()

    def find_lowest_sizes(self) -> dict[Any, int]:
        with show_step("Try sizes of 1 and 0"):
            return find_lowest_sizes(self.program, self.fakes, self.is_exported_right)

    def name_inputs(self, paths: Sequence[Any]) -> dict[int, str]:
        parameters = list(inspect.signature(self.module.forward).parameters)
        ports = []
        for leaf, (path, node) in enumerate(zip(paths, self.placeholders, strict=True)):
            keyword = getattr(path[1], "key", None)
            place = -1 if keyword is None else [*parameters, keyword].index(keyword)
            if isinstance(self.leaves[leaf], torch.Tensor):
                ports.append((place, leaf, keyword if keyword and len(path) == 2 else node.name))
            elif isinstance(node.meta.get("val"), torch.SymInt):
                raise Error(f"its input '{node.name}' is a free number; make it a tensor")
        return {leaf: name for _, leaf, name in sorted(ports)}

    def list_arguments(self, inputs: Sequence[Any], state: Mapping[str, Any] = {}) -> list[Any]:
        """For the graph, which takes the weights and the state too."""
        given = dict(zip(self.ports, inputs, strict=True))
        leaves = (given.get(leaf, value) for leaf, value in enumerate(self.leaves))
        weights = self.program.state_dict | self.program.constants | dict(state)
        return [
            next(leaves) if spec.kind == InputKind.USER_INPUT else weights.get(spec.target)
            for spec in self.program.graph_signature.input_specs
        ]

    def pick_results(self, outputs: Sequence[Any]) -> list[Any]:
        """The graph also returns the inputs that the module wrote to."""
        pairs = zip(self.program.graph_signature.output_specs, outputs, strict=True)
        return [output for spec, output in pairs if spec.kind == OutputKind.USER_OUTPUT]

    def resolve(self, argument: Any) -> Any:
        """What to translate in place of an argument of the graph."""
        return argument

    def write(self, tap: Tap) -> None:
        builder, inputs = g.get_builder(), []
        for name, fake in zip(self.ports.values(), self.fakes, strict=True):
            shape = [None if is_free(size) else int(size) for size in fake.shape]
            inputs.append(builder.add_input(name, shape, get_dtype(fake.dtype)))
            self.note_type(inputs[-1].dtype)
        require_guards(self.program, bind_symbols(self.fakes, inputs), self.lowest_sizes)
        translator = Translator(self, self.program.graph_module, tap)
        buffers = {name: to_array(self.module.get_buffer(name)) for name in self.state}
        state = {name: g.from_port(builder.load_state(name, old)) for name, old in buffers.items()}
        arguments = self.list_arguments([*map(g.from_port, inputs)], state)
        outputs = translator.run(list(map(self.resolve, arguments)))
        for spec, new in zip(self.program.graph_signature.output_specs, outputs, strict=True):
            if spec.kind == OutputKind.BUFFER_MUTATION:
                old = buffers[spec.target]
                builder.store_state(spec.target, g.to_port(g.conform(new, old.shape), old.dtype))
        results = self.pick_results(outputs)
        nodes = self.pick_results(self.program.graph.output_node().args[0])
        for name, result, node in zip(self.result_names, results, nodes, strict=True):
            builder.add_result(name, g.to_port(result, get_dtype(node.meta["val"].dtype)))

    def to_tensors(self, inputs: Sequence[Array]) -> list[Any]:
        pairs = zip(inputs, self.ports, strict=True)
        return [to_torch(array).to(self.leaves[leaf]) for array, leaf in pairs]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.run_repeatedly(inputs, 1)

    def run_repeatedly(self, inputs: Sequence[Array], count: int) -> list[Array]:
        with ExitStack() as stack:
            # The module works on copies of its state, and then gets its own back.
            for path in self.state:
                owner, _, name = path.rpartition(".")
                buffers = self.module.get_submodule(owner)._buffers
                stack.callback(buffers.__setitem__, name, buffers[name])
                buffers[name] = buffers[name].clone()
            for _ in range(count):
                given = dict(zip(self.ports, self.to_tensors(inputs), strict=True))
                leaves = [given.get(leaf, value) for leaf, value in enumerate(self.leaves)]
                args, kwargs = pytree.tree_unflatten(leaves, self.structure)
                try:
                    with for_inference(self.module):
                        results = self.module(*args, **kwargs)
                except Exception as error:
                    raise RejectedError(error) from error
        return [to_array(tensor).copy() for _, tensor in flatten_results(results)]

    def run_graph(self, inputs: Sequence[Array], names: Sequence[str]) -> tuple[Any, Any]:
        recorder = Recorder(self.program.graph_module, names)
        try:
            with for_inference(self.module):
                outputs = recorder.run(*self.list_arguments(self.to_tensors(inputs)))
        except Exception as error:
            raise RejectedError(error) from error
        return list(map(to_array, self.pick_results(outputs))), recorder.recorded

    def trace(self, inputs: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        return dict(self.run_graph(inputs, names)[1])

    def agrees(self, actual: Array, expected: Array) -> bool:
        return not describe_gap(actual, expected, self.tolerance)

    def is_exported_right(self, sizes: Mapping[Any, int]) -> bool | None:
        """Whether the graph does what the module does, or None if one of them rejects the sizes."""

        def resize(size: Any) -> int:
            return max(int(size.node.expr.subs(sizes)), 0) if is_free(size) else int(size)

        rng, pairs = np.random.default_rng(0), zip(self.example or [], self.fakes, strict=True)
        inputs = [imitate(x, list(map(resize, fake.shape)), True, rng) for x, fake in pairs]
        with suppress(RejectedError):
            expected, actual = self.run(inputs), self.run_graph(inputs, [])[0]
            return len(actual) == len(expected) and all(map(self.agrees, actual, expected))
        return None

    def explain(self, inputs: Sequence[Array]) -> str | None:
        """Finds the first submodule whose result is nowhere among its nodes in the graph."""
        outputs: list[tuple[str, Array]] = []
        with ExitStack() as stack, suppress(RejectedError):
            for path, part in self.module.named_modules():

                def record(_part: Any, _inputs: Any, result: Any, path: str = path) -> None:
                    if isinstance(result, torch.Tensor):
                        outputs.append((path, to_array(result).copy()))

                stack.enter_context(part.register_forward_hook(record))
            self.run(inputs)
        nodes = list(self.program.graph.nodes)
        values = self.trace(inputs, [node.name for node in nodes])
        for path, expected in outputs:
            own = [
                values[node.name]
                for node in nodes
                if node.name in values
                and path in (entry[0] for entry in node.meta.get("nn_module_stack", {}).values())
            ]
            # A module with no nodes of its own has handed on something that was there before.
            if not any(self.agrees(value, expected) for value in own or values.values()):
                name = f"'{path}'" if path else f"{type(self.module).__name__}.forward"
                return (
                    f"the first layer to differ is {name}, which does something else when exported"
                )
        return None
