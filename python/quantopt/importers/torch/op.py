"""What the function for an ATen operator sees of a node."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._error import Error
from ...execution.arrays import Array
from .. import graph as g
from ..source import OperatorTable, Source

#: By a name such as `add` for all overloads, or `add.Tensor`. Other namespaces than `aten` go in
#: front, as in `prims::sum`. Each function takes an `Op`, and then all of the schema's arguments
#: in order, but for those that say where a result is stored and what type it has.
OPERATORS = OperatorTable()
register = OPERATORS.register
STORAGE_ARGUMENTS = ("device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory")


def get_name(target: Any) -> str:
    return str(target._schema.name).removeprefix("aten::")


def find_operator(target: Any) -> Callable[..., Any] | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    name = get_name(target)
    return OPERATORS.get(f"{name}.{target._overloadname}") or OPERATORS.get(name)


def get_dtype(dtype: Any) -> g.DType:
    name = str(dtype).removeprefix("torch.")
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|b?float(16|32|64)", name):
        raise Error(f"the type {name} is unsupported")
    return g.BFLOAT16 if name == "bfloat16" else np.dtype(name)


def to_array(tensor: Any) -> Array:
    if tensor.layout != torch.strided or type(tensor.data) is not torch.Tensor:
        raise Error(
            f"a tensor of the kind {type(tensor).__name__}, {tensor.layout}, is unsupported"
        )
    tensor, dtype = tensor.detach().cpu(), get_dtype(tensor.dtype)
    array: Array = (tensor.view(torch.int16) if dtype == g.BFLOAT16 else tensor).numpy(force=True)
    return array.view(dtype)


def to_torch(array: Array) -> Any:
    """A copy, since modules may write to their inputs."""
    if array.dtype == g.BFLOAT16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


@dataclass
class Op:
    node: Any
    source: Source
    #: Gives what any earlier node has been translated to.
    read: Callable[[Any], Any]

    @property
    def name(self) -> str:
        return get_name(self.node.target)

    @property
    def declared_type(self) -> g.DType:
        """That of the result, or of the first of them."""
        value = self.node.meta["val"]
        return get_dtype((value[0] if isinstance(value, tuple | list) else value).dtype)

    @property
    def dtype(self) -> g.DType:
        return g.widen(self.declared_type)

    def convert(self, value: Any, dtype: g.DType | None = None) -> g.Tensor:
        """A tensor or a number, as a tensor of the result's type."""
        dtype = self.dtype if dtype is None else dtype
        return g.cast(value, dtype) if isinstance(value, g.Tensor) else g.constant(value, dtype)

    def get_example(self, index: int) -> Any:
        """An argument as the exporter saw it: a fake tensor, or a number."""
        argument = self.node.args[index]
        return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument

    def name_weights(self, index: int) -> str:
        """The name of the parameter that an argument is a view of, or an empty one."""
        node = self.node.args[index]
        while len(node.all_input_nodes) == 1:
            [node] = node.all_input_nodes
        return str(node.meta.get("parameter", ""))

    def wants(self, result: int) -> bool:
        return any(user.args[1] == result for user in self.node.users)


def get_dim(dim: int, x: g.Tensor) -> int:
    """PyTorch takes a scalar to have the axes 0 and -1."""
    return g.get_axis(dim, max(x.rank, 1))


def get_dims(dims: Any, x: g.Tensor) -> list[int]:
    """None, or none, stands for all."""
    dims = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [get_dim(dim, x) for dim in dims if x.rank]


def as_vector(x: g.Tensor) -> g.Tensor:
    return x if x.rank else g.reshape(x, [1])
