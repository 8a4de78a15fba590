"""A plan, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from ..execution.arrays import Array

Fields = dict[str, Array]


@dataclass(frozen=True)
class Grid:
    """An activation's code stands for `(code - zero_point) * scale`."""

    scale: float
    zero_point: int
    dtype: np.dtype[Any]

    def get_range(self) -> tuple[float, float]:
        limits = np.iinfo(self.dtype)
        low, high = ((code - self.zero_point) * self.scale for code in (limits.min, limits.max))
        return low, high

    def quantize(self, values: Array) -> Array:
        limits, codes = np.iinfo(self.dtype), np.rint(values / self.scale) + self.zero_point
        return np.asarray(codes.clip(limits.min, limits.max), self.dtype)


@dataclass(frozen=True)
class Weights:
    #: By tap, input channel and output channel. Groups may be followed by padding.
    codes: Array
    bits: int
    #: One, or one for each output channel, or a row of those for each group or block.
    scales: Array
    zero_points: Array
    group_size: int
    is_fp8: bool

    def encode_bias(self, bias: Array, source: Grid) -> tuple[Array, Array]:
        """Its codes and their scales. The plan leaves half of a 32-bit sum for it."""
        scales = self.scales * np.float32(source.scale)
        return np.rint(bias.astype(np.float64) / scales).clip(-(2**30), 2**30), scales


@dataclass(frozen=True)
class LayerPlan:
    """See `#quantopt.layer_plan`."""

    #: None for an input that stays in float, or gets its scales at run time.
    input: Grid | None
    #: A grid where the weights are activations too.
    weights: Weights | Grid | None
    shift: Array | None
    factor: Array | None
    bias: Array | None
    shares_input: bool


def read_grid(fields: Fields, operand: str) -> Grid | None:
    if f"{operand}.scale" not in fields:
        return None
    bits, is_signed = fields[f"{operand}.type"]
    dtype = np.dtype(f"{'i' if is_signed else 'u'}{(bits + 7) // 8}")
    return Grid(fields[f"{operand}.scale"].item(), fields[f"{operand}.zero_point"].item(), dtype)


def read_weights(fields: Fields) -> Weights | Grid | None:
    if "codes" not in fields:
        return read_grid(fields, "weights")
    scales, zero_points = fields["weights.scale"], fields.get("weights.zero_point", np.int64(0))
    group_size = fields["group_size"].item() if "group_size" in fields else 0
    bits, is_fp8 = int(fields["weights.type"][0]), bool(fields["weights.kind"].item())
    zero_points = np.broadcast_to(zero_points, scales.shape)
    return Weights(fields["codes"], bits, scales, zero_points, group_size, is_fp8)


def read_fields(fields: Sequence[Any], of_layers: bool) -> dict[str, Fields]:
    """Those of each layer, or else of each marked tensor."""
    owners: dict[str, Fields] = {}
    for is_layer, owner, name, dtype, shape, data in fields:
        if owner and is_layer == of_layers:
            owners.setdefault(owner, {})[name] = np.frombuffer(data, dtype).reshape(shape)
    return owners


class Plan:
    def __init__(self, module: _core.Module) -> None:
        given = module.plan("")
        layers, tensors = read_fields(given, True), read_fields(given, False)
        self.layers = {
            name: LayerPlan(
                read_grid(fields, "input"),
                read_weights(fields),
                fields.get("shift"),
                fields.get("factor"),
                fields.get("bias"),
                bool(fields["shares_input"].item()),
            )
            for name, fields in layers.items()
        }
        #: By the names of marks that other operators than layers read.
        self.tensors = {
            name: read_grid(fields, "values")
            for name, fields in tensors.items()
            if fields["values.scale"].size == 1
        }
        #: The same marks' scales, and those of weights that belong to no layer.
        self.scales = {name: fields["values.scale"] for name, fields in tensors.items()}
