"""Runs a module of f16 or bf16 in f32, without ever holding all of its weights in f32."""

import copy
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .. import graph as g

aten = torch.ops.aten

#: A product widens about this many weights at once, which then stay in the cache.
PART_SIZE = 1 << 21


class Widening(TorchDispatchMode):  # type: ignore[misc]
    """Has a copy of a module in f32, which can be exported as it is, but runs only in this mode.

    Each large weight of the copy is a stand-in that is never written, and so takes no memory. The
    mode gives an operator the original weight in its place, widened for that one call.
    """

    def __init__(self, module: Any) -> None:
        super().__init__()
        #: Each original weight, by the address of its stand-in.
        self.originals: dict[int, Any] = {}
        tensors = (*module.parameters(), *module.buffers())
        replaced = {id(tensor): self.replace(tensor) for tensor in tensors}
        is_f32 = all(replaced[id(tensor)] is tensor for tensor in tensors)
        self.module = module if is_f32 else copy.deepcopy(module, replaced)

    def replace(self, tensor: Any) -> Any:
        if not tensor.is_floating_point() or tensor.dtype == torch.float32:
            return tensor
        if not isinstance(tensor, torch.nn.Parameter):
            return tensor.float()
        if tensor.itemsize == 2 and tensor.numel() >= g.MIN_NARROW_SIZE:
            wide = torch.empty(tensor.shape, dtype=torch.float32, device=tensor.device)
            self.originals[wide.data_ptr()] = tensor.detach().contiguous()
        else:
            wide = tensor.detach().float()
        return torch.nn.Parameter(wide, requires_grad=False)

    def find_original(self, value: Any) -> Any:
        """The weights that a stand-in or a view of one stands for. Other values give None."""
        if not isinstance(value, torch.Tensor):
            return None
        original = self.originals.get(value.untyped_storage().data_ptr())
        if original is None:
            return None
        start = original.storage_offset() + value.storage_offset()
        return original.as_strided(value.shape, value.stride(), start)

    def widen(self, value: Any) -> Any:
        original = self.find_original(value)
        return value if original is None else original.float()

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or not self.originals:
            return op(*args, **kwargs)
        if op is aten.embedding.default and (table := self.find_original(args[0])) is not None:
            return op(table, *args[1:], **kwargs).float()
        if op is aten.mm.default and (weights := self.find_original(args[1])) is not None:
            x, parts = self.widen(args[0]), weights.split(PART_SIZE // len(weights) + 1, dim=1)
            return torch.cat([x @ part.float() for part in parts], dim=1)
        args, kwargs = pytree.tree_map(self.widen, (args, kwargs))
        return op(*args, **kwargs)
