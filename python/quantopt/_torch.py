"""The PyTorch front end."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_mlir import fx, ir
from torch_mlir.extras.fx_decomp_util import get_decomposition_table
from torch_mlir.extras.fx_importer import FxImporterHooks, create_mlir_tensor_type

from . import _core
from ._core import Error
from ._torch_mlir import describe_ports, lower


class WeightsInPlace(FxImporterHooks):  # type: ignore[misc]
    """Shares each tensor's memory, where the importer would go through a list of floats."""

    def resolve_literal(self, importer: Any, literal: Any, info: Any) -> Any:
        if not isinstance(literal, torch.Tensor) or literal.numel() < 2:
            return None
        data = literal.detach().cpu().contiguous().view(torch.uint8).numpy()
        elements = ir.DenseResourceElementsAttr.get_from_buffer(
            data, "weights", create_mlir_tensor_type(literal), alignment=literal.element_size()
        )
        return ir.Operation.create(
            "torch.vtensor.literal",
            results=[importer._cc.tensor_to_vtensor_type(literal)],
            attributes={"value": elements},
        ).result


@contextmanager
def evaluation_mode(module: Any) -> Iterator[None]:
    """Turns off dropout and batch statistics, and then restores each submodule."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def spell_out_merges(graph: Any) -> None:
    """Replaces each view that merges dynamic axes with a flatten.

    Given only a view from [?, ?, 8] to [?, 8], torch-mlir takes one size to be 1.
    """
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        source = node.args[0]
        if not isinstance(source, torch.fx.Node):
            continue
        before, after = ([str(size) for size in n.meta["val"].shape] for n in (source, node))
        merged = len(before) - len(after)
        if merged < 1 or all(map(str.isdigit, before)):
            continue
        for axis in range(len(after)):
            if before[:axis] == after[:axis] and before[axis + merged + 1 :] == after[axis + 1 :]:
                node.target = torch.ops.aten.flatten.using_ints
                node.args = (source, axis, axis + merged)
                break


def spell_out_promotions(graph: Any) -> None:
    """Widens uint8 operands that an op would promote, as torch-mlir reads those as signed."""

    def is_bytes(node: Any) -> bool:
        return bool(getattr(node.meta.get("val"), "dtype", None) == torch.uint8)

    for node in graph.nodes:
        if torch.Tag.pointwise not in getattr(node.target, "tags", ()) or is_bytes(node):
            continue
        for operand in filter(is_bytes, node.all_input_nodes):
            with graph.inserting_before(node):
                wide = graph.call_function(
                    torch.ops.prims.convert_element_type.default, (operand, torch.int16)
                )
            wide.meta["val"] = operand.meta["val"].to(torch.int16)
            node.replace_input_with(operand, wide)


def name_layers(graph: Any) -> None:
    """Gives each op the path of its module, as the one frame of its stack trace.

    That is all of a node that the importer turns into a location.
    """
    for node in graph.nodes:
        stack = node.meta.get("nn_module_stack") or {}
        path = next(reversed(stack.values()), [""])[0].replace('"', "'")
        node.meta["stack_trace"] = f'File "{path}", line 0,' if path else None


def import_torch(module: Any, example: Any, dynamic_shapes: Any) -> _core.Module:
    if not isinstance(module, torch.nn.Module):
        raise Error(f"expected a torch.nn.Module, but got {type(module).__name__}")
    if isinstance(example, Mapping):
        args, kwargs = (), dict(example)
    else:
        args, kwargs = tuple(example) if isinstance(example, tuple | list) else (example,), {}
    try:
        # Attention has to be traced as it will be decomposed, or its strides change.
        with evaluation_mode(module), torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
            program = program.run_decompositions(get_decomposition_table())
            spell_out_merges(program.graph)
            spell_out_promotions(program.graph)
            name_layers(program.graph)
            # The importer looks for non-persistent buffers among the persistent ones.
            for name in program.graph_signature.non_persistent_buffers:
                program.state_dict[name] = program.constants.pop(name)
            imported = fx.export_and_import(
                program, hooks=WeightsInPlace(), decomposition_table={}
            ).operation
    except Exception as error:
        raise Error(f"could not export the module: {error}") from error
    # Inputs that are no tensors have become constants.
    inputs = [
        spec.arg.name
        for spec in program.graph_signature.input_specs
        if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
        and not isinstance(spec.arg, torch.export.graph_signature.ConstantArgument)
    ]
    describe_ports(imported, inputs)
    for op in imported.regions[0].blocks[0].operations[0].regions[0].blocks[0]:
        if isinstance(op.location, ir.FileLineColLoc):
            op.operation.location = ir.Location.name(op.location.filename, context=imported.context)
    return lower(
        imported,
        "func.func(torch-match-quantized-custom-ops),"
        "torchdynamo-export-to-torch-backend-pipeline{backend-legal-ops=aten.flatten.using_ints}",
    )
