"""Functions of elements that several formats have, built from the primitives."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .scalars import Operand, Scalar, apply, number, where
from .types import I64, is_float

minimum: Callable[[Operand, Operand], Scalar] = partial(apply, "minimum")
maximum: Callable[[Operand, Operand], Scalar] = partial(apply, "maximum")
exp: Callable[[Scalar], Scalar] = partial(apply, "exp")
log: Callable[[Scalar], Scalar] = partial(apply, "log")
sqrt: Callable[[Scalar], Scalar] = partial(apply, "sqrt")
tanh: Callable[[Scalar], Scalar] = partial(apply, "tanh")
floor: Callable[[Scalar], Scalar] = partial(apply, "floor")


def clamp(x: Scalar, low: Operand | None, high: Operand | None) -> Scalar:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def absolute(x: Scalar) -> Scalar:
    if is_float(x.dtype):
        return apply("abs", x)
    return maximum(x, -x) if x.dtype.kind == "i" else x


def is_nan(x: Scalar) -> Scalar:
    return ~x.equals(x)


def is_infinite(x: Scalar) -> Scalar:
    return absolute(x).equals(math.inf) if is_float(x.dtype) else is_nan(x)


def sign(x: Scalar) -> Scalar:
    """Gives 0 for NaN."""
    return x if x.dtype.kind == "b" else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def rounding(name: str) -> Callable[[Scalar], Scalar]:
    """Integers are whole already."""
    return lambda x: apply(name, x) if is_float(x.dtype) else x


def is_rounded_up(rest: Scalar, divisor: Scalar) -> Scalar:
    """Whether a division toward zero that left `rest` gave more than the true quotient."""
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


def remainder(x: Scalar, divisor: Scalar) -> Scalar:
    """With the sign of the divisor, as in Python."""
    rest = apply("fmod", x, divisor)
    return where(is_rounded_up(rest, divisor), rest + divisor, rest)


def floor_divide(x: Scalar, divisor: Scalar) -> Scalar:
    """As in Python, where `1 // 0.1` is 9."""
    rest = apply("fmod", x, divisor)
    if not is_float(x.dtype):
        return x / divisor - is_rounded_up(rest, divisor).to(x.dtype)
    quotient = (x - rest) / divisor - is_rounded_up(rest, divisor).to(x.dtype)
    return where(divisor.equals(0), x / divisor, apply("round", quotient))


def shift(x: Scalar, count: Scalar, to_left: bool) -> Scalar:
    """A count beyond the width, or below zero, shifts all the bits out."""
    last = 8 * x.dtype.itemsize - 1
    is_valid = (count >= 0) & (count <= last)
    shifted = apply("left_shift" if to_left else "right_shift", x, where(is_valid, count, last))
    return shifted if x.dtype.kind == "i" and not to_left else where(is_valid, shifted, 0)


def power(x: Scalar, exponent: Scalar) -> Scalar:
    known = exponent.known
    fixed = (
        known.item() if known is not None and known.size == 1 and known.dtype != object else None
    )
    if fixed in (1, 2, 3, 4):
        return x if fixed == 1 else power(x, number(fixed - 1, exponent.dtype)) * x
    if is_float(x.dtype):
        if fixed in (0.5, -0.5):
            return apply("sqrt" if fixed > 0 else "rsqrt", x)
        return 1 / x if fixed == -1 else apply("power", x, exponent.to(x.dtype))
    if is_float(exponent.dtype):
        wide = np.dtype("float64")
        return apply("power", x.to(wide), exponent.to(wide)).to(x.dtype)
    # By squaring. Only 1 and -1 keep any size under a negative exponent.
    exponent = exponent.to(I64)
    bits, result, square = absolute(exponent), number(1, x.dtype), x
    for bit in range(63 if fixed is None else abs(fixed).bit_length()):
        result = where((bits & (1 << bit)).equals(0), result, result * square)
        square = square * square
    return where((exponent < 0) & ~absolute(x).equals(1), 0, result)


def relu(x: Scalar) -> Scalar:
    return maximum(x, 0)


def leaky_relu(x: Scalar, slope: Operand) -> Scalar:
    return where(x < 0, x * slope, x)


def sigmoid(x: Scalar) -> Scalar:
    return 1 / (exp(-x) + 1)


def hard_swish(x: Scalar) -> Scalar:
    return x * clamp(x + 3, 0, 6) / 6


def softplus(x: Scalar) -> Scalar:
    return relu(x) + apply("log1p", exp(-absolute(x)))


def elu(x: Scalar, alpha: Operand, input_scale: Operand = 1) -> Scalar:
    return where(x > 0, x, apply("expm1", x * input_scale) * alpha)


def gelu(x: Scalar, approximate: bool = False) -> Scalar:
    if approximate:
        return x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


def wrap_index(index: Scalar, size: Operand) -> Scalar:
    """A negative index counts from the end."""
    index = index.to(I64)
    return where(index < 0, index + size, index)
