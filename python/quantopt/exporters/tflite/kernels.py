"""What the integer kernels of LiteRT, XNNPACK and TFLite Micro all compute right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...importers.tflite.movement import COPIES
from ..plan import Grid

LAYERS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
#: These need one grid for their operands and results. TFLite Micro's RELU6 does not rescale.
SHARING = {*COPIES, "CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", "PAD", "RELU6"}
#: These need a fixed grid for their result.
FIXED = {"LOGISTIC": "probability", "SOFTMAX": "probability", "TANH": "unit"}
FIXED |= {"LOG_SOFTMAX": "log_probability", "L2_NORMALIZATION": "unit"}
#: These take any grids within the limits below.
FREE = {"ABS", "ADD", "BATCH_MATMUL", "GELU", "HARD_SWISH", "LEAKY_RELU", "MEAN", "MUL", "PRELU"}
FREE |= {"RELU", "SQUARED_DIFFERENCE", "SUB", "SUM"}
#: LiteRT or TFLite Micro has no kernel for these in 16 bits.
ONLY_BYTES = {"BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "GATHER", "GATHER_ND", "HARD_SWISH"}
ONLY_BYTES |= {"L2_NORMALIZATION", "LOG_SOFTMAX", "MIRROR_PAD", "PRELU", "RESIZE_BILINEAR"}
ONLY_BYTES |= {"SPACE_TO_DEPTH", "SQUARED_DIFFERENCE"}

#: The first versions that take codes of 8 and of 16 bits, as TFLite's converter numbers them.
VERSIONS = {
    kind: versions
    for versions, kinds in {
        (1, 2): "LEAKY_RELU QUANTIZE",
        (2, 1): """DEPTH_TO_SPACE GELU L2_NORMALIZATION LOG_SOFTMAX SPACE_TO_DEPTH SPLIT_V
            SQUARED_DIFFERENCE STRIDED_SLICE SUM""",
        (2, 3): """ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION DEQUANTIZE LOGISTIC
            MAX_POOL_2D MEAN MIRROR_PAD PACK PAD RELU RELU6 SOFTMAX TANH""",
        (2, 4): """BATCH_TO_SPACE_ND GATHER MAXIMUM MINIMUM MUL RESIZE_BILINEAR
            RESIZE_NEAREST_NEIGHBOR SLICE SPLIT UNPACK""",
        (2, 5): "SUB TRANSPOSE",
        (3, 1): "REVERSE_V2 TILE",
        (3, 3): "BROADCAST_TO",
        (3, 4): "CONV_2D",
        (3, 5): "DEPTHWISE_CONV_2D",
        (4, 7): "FULLY_CONNECTED",
    }.items()
    for kind in kinds.split()
}

#: Kernels hold a result in 32 bits before they clamp it. ADD aborts from 2**29 steps on.
MAX_STEPS = 2**28
#: The vector kernels for bytes hold it in 16 bits, and two others need a multiplier below 1.
MAX_BYTE_STEPS = {"ADD": 2**15, "MUL": 2**15, "SUB": 2**15}
MAX_BYTE_STEPS |= {"HARD_SWISH": 2**12, "SQUARED_DIFFERENCE": 2**25}
#: A fused RELU6 needs its 6 as a 32-bit code.
MIN_SCALE = 2.0**-28
#: The input ranges that the fixed-point forms of the `FIXED` operators have the bits for.
MIN_ARGUMENT, MAX_ARGUMENT, MAX_BYTE_ARGUMENT = 2.0**-16, 2.0**16, 2.0**8


def get_first_version(kind: str, grid: Grid) -> int:
    return VERSIONS.get(kind, (1, 1))[grid.dtype.itemsize - 1]


def get_peak(grid: Grid) -> float:
    return max(map(abs, grid.get_range()))


@dataclass(frozen=True)
class Codes:
    grid: Grid
    #: None for a dynamic size.
    shape: Sequence[int | None]

    def count_known(self) -> int:
        return math.prod(size or 1 for size in self.shape)


@dataclass(frozen=True)
class Call:
    """An operator on codes. The weights and the bias of a layer are not among its operands."""

    kind: str
    options: Any
    operands: Sequence[Codes]
    result: Codes

    @property
    def is_wide(self) -> bool:
        return self.result.grid.dtype.itemsize == 2

    def count_terms(self) -> int:
        """How many values or products an element of the result sums, as far as is known."""
        first = self.operands[0]
        if self.kind == "BATCH_MATMUL":
            return first.shape[-2 if getattr(self.options, "adjX", False) else -1] or 1
        return max(first.count_known() // self.result.count_known(), 1)

    def find_peak(self) -> float:
        """The largest result that any operands give, before it is clamped."""
        peaks = [get_peak(operand.grid) for operand in self.operands]
        match self.kind:
            case "ADD" | "SUB":
                return sum(peaks)
            case "SQUARED_DIFFERENCE":
                return sum(peaks) ** 2
            case "MUL":
                return math.prod(peaks)
            case "PRELU":
                return peaks[0] * max(peaks[1], 1)
            case "LEAKY_RELU":
                return peaks[0] * max(abs(float(self.options.alpha)), 1)
            case "BATCH_MATMUL" | "SUM":
                return math.prod(peaks) * self.count_terms()
        return peaks[0]

    def overflows(self) -> bool:
        """Whether some kernel wraps around, aborts or refuses the grids."""
        first, scale = self.operands[0].grid, self.result.grid.scale
        if scale < MIN_SCALE and (
            self.kind == "RELU6" or getattr(self.options, "fusedActivationFunction", False)
        ):
            return True
        if self.kind in FIXED:
            is_squashing = self.kind in ("LOGISTIC", "TANH") and not self.is_wide
            limit = MAX_BYTE_ARGUMENT if is_squashing else MAX_ARGUMENT
            beta: float = getattr(self.options, "beta", 1.0)
            return not MIN_ARGUMENT <= beta * get_peak(first) <= limit
        # Their sums have 32 bits.
        if self.kind in ("MEAN", "SUM") and self.count_terms() * get_peak(first) >= (
            2**31 * first.scale
        ):
            return True
        limit = MAX_STEPS if self.is_wide else MAX_BYTE_STEPS.get(self.kind, MAX_STEPS)
        return self.kind in FREE and self.find_peak() >= limit * scale

    def is_coarse(self) -> bool:
        """Whether some kernel is much less precise than the grids are."""
        first = self.operands[0]
        match self.kind:
            case "SOFTMAX" if self.is_wide:
                # Its table has no exponential below 2 steps, so a long row's sum is too large.
                return first.shape[-1] is None or first.shape[-1] > 16
            case "GELU" | "LOGISTIC" | "TANH" if self.is_wide:
                # Their tables miss small results by a step, which later layers may amplify.
                return True
            case "MEAN" | "SUM" if self.is_wide:
                # 65,536 terms can overflow the sum, and a dynamic axis may have more.
                return first.shape.count(None) > self.result.shape.count(None)
            case "RESIZE_BILINEAR":
                pairs = zip(first.shape[1:3], self.result.shape[1:3], strict=True)
                return any(drifts(*pair, self.options.alignCorners) for pair in pairs)
        return False

    def find_version(self, own: int) -> int:
        """`own` is that of the operator in float, which its attributes may have raised."""
        grids = [operand.grid for operand in self.operands]
        if self.kind == "MUL" and grids[0].scale * grids[1].scale >= self.result.grid.scale:
            own = max(own, 3)
        return max(own, get_first_version(self.kind, self.result.grid))


def drifts(before: int | None, after: int | None, aligns_corners: bool) -> bool:
    """Whether a resize, whose step has 10 fractional bits, ends 1/128 of a pixel off."""
    if before is None or after is None:
        return True
    shrink = int(aligns_corners and after > 1)
    step = (before - shrink) / (after - shrink)
    return after * abs(round(step * 1024) / 1024 - step) > 1 / 128
