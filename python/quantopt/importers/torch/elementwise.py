"""Elementwise operators."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from ..._error import Error
from .. import graph as g
from .op import Op, get_dtype, register

Body = Callable[..., g.Scalar]


def weigh(x: g.Scalar, alpha: g.Scalar | None) -> g.Scalar:
    return (
        x if alpha is None or (alpha.known is not None and (alpha.known == 1).all()) else x * alpha
    )


def divide(a: g.Scalar, b: g.Scalar, rounding: str | None = None) -> g.Scalar:
    if rounding == "floor":
        return g.floor_divide(a, b)
    return g.rounding("trunc")(a / b) if rounding else a / b


def softplus(x: g.Scalar, beta: g.Scalar, threshold: g.Scalar) -> g.Scalar:
    return g.where(x * beta > threshold, x, g.softplus(x * beta) / beta)


def elu(x: g.Scalar, alpha: g.Scalar, scale: g.Scalar, input_scale: g.Scalar) -> g.Scalar:
    return g.elu(x, alpha, input_scale) * scale


def ignoring_nan(choose: Body) -> Body:
    return lambda a, b: g.where(g.is_nan(a), b, g.where(g.is_nan(b), a, choose(a, b)))


def sign_bit(x: g.Scalar) -> g.Scalar:
    return (g.apply("copysign", 1, x) if g.is_float(x.dtype) else x) < 0


def round_to_decimals(x: g.Scalar, decimals: int = 0) -> g.Scalar:
    factor, whole = 10.0 ** abs(decimals), g.rounding("round")
    return (
        whole(x * factor) / factor
        if decimals > 0
        else whole(x / factor) * factor
        if decimals
        else whole(x)
    )


#: Their operands are converted to the result's type first.
FUNCTIONS: dict[str, Body] = {
    "abs": g.absolute,
    "add": lambda a, b, alpha=None: a + weigh(b, alpha),
    "__and__": operator.and_,
    "bitwise_and": operator.and_,
    "bitwise_left_shift": partial(g.shift, to_left=True),
    "bitwise_not": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_right_shift": partial(g.shift, to_left=False),
    "bitwise_xor": operator.xor,
    "__lshift__": partial(g.shift, to_left=True),
    "__rshift__": partial(g.shift, to_left=False),
    "clamp": g.clamp,
    "clamp_max": g.minimum,
    "clamp_min": g.maximum,
    "div": divide,
    "elu": elu,
    "floor_divide": g.floor_divide,
    "fmax": ignoring_nan(g.maximum),
    "fmin": ignoring_nan(g.minimum),
    "gelu": lambda x, approximate: g.gelu(x, approximate == "tanh"),
    "hardsigmoid": lambda x: g.clamp(x + 3, 0, 6) / 6,
    "hardswish": g.hard_swish,
    "hardtanh": g.clamp,
    "hypot": lambda a, b: g.sqrt(a.to(g.F64) * a.to(g.F64) + b.to(g.F64) * b.to(g.F64)),
    "leaky_relu": g.leaky_relu,
    "maximum": g.maximum,
    "minimum": g.minimum,
    "mul": operator.mul,
    "neg": operator.neg,
    "pow": g.power,
    "reciprocal": lambda x: 1 / x,
    "relu": g.relu,
    "remainder": g.remainder,
    "rsub": lambda a, b, alpha: b - weigh(a, alpha),
    "sigmoid": g.sigmoid,
    "sign": g.sign,
    "silu": lambda x: x * g.sigmoid(x),
    "softplus": softplus,
    "sub": lambda a, b, alpha=None: a - weigh(b, alpha),
    **{name: g.rounding(name) for name in ("ceil", "floor", "trunc")},
    **{
        name: partial(g.apply, name)
        for name in (
            *(
                "acos",
                "acosh",
                "asin",
                "asinh",
                "atan",
                "atan2",
                "atanh",
                "copysign",
                "cos",
                "cosh",
            ),
            *("erf", "erfc", "exp", "exp2", "expm1", "fmod", "log", "log10", "log1p", "log2"),
            *("rsqrt", "sin", "sinh", "sqrt", "tan", "tanh"),
        )
    },
}
#: Their operands are converted to their common type first.
PREDICATES: dict[str, Body] = {
    "eq": g.Scalar.equals,
    "ge": operator.ge,
    "gt": operator.gt,
    "isinf": g.is_infinite,
    "isnan": g.is_nan,
    "le": operator.le,
    "lt": operator.lt,
    "ne": lambda a, b: ~a.equals(b),
    "signbit": sign_bit,
}
LOGIC: dict[str, Body] = {
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
}


def map_operands(op: Op, body: Body, arguments: Any, dtype: g.DType) -> g.Tensor:
    """Arguments that are neither tensors nor numbers go to `body` as they are."""
    is_option = [argument is None or isinstance(argument, str) for argument in arguments]
    pairs = list(zip(arguments, is_option, strict=True))

    def call(*elements: g.Scalar) -> g.Scalar:
        given = iter(elements)
        return body(*(argument if option else next(given) for argument, option in pairs))

    return g.each(call, *(op.convert(argument, dtype) for argument, option in pairs if not option))


@register(*FUNCTIONS, *(f"prims::{name}" for name in FUNCTIONS))
def apply_function(op: Op, *arguments: Any) -> g.Tensor:
    name = op.name.removeprefix("prims::")
    # True and True add up to True.
    dtype = np.dtype("uint8") if op.dtype == g.BOOL and name == "add" else op.dtype
    return map_operands(op, FUNCTIONS[name], arguments, dtype)


@register(*PREDICATES, *(f"prims::{name}" for name in PREDICATES))
def apply_predicate(op: Op, *arguments: Any) -> g.Tensor:
    examples = map(op.get_example, range(len(arguments)))
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
    common = get_dtype(elementwise_dtypes(*examples, type_promotion_kind=kind)[0])
    # A number is rounded to the type that it is compared in.
    operands = [
        x if isinstance(x, g.Tensor) else g.cast(g.constant(x, common), common) for x in arguments
    ]
    return map_operands(op, PREDICATES[op.name.removeprefix("prims::")], operands, g.widen(common))


register(*LOGIC)(lambda op, *operands: map_operands(op, LOGIC[op.name], operands, g.BOOL))
register("round", "prims::round")(
    lambda _, x, decimals=0: g.each(lambda a: round_to_decimals(a, decimals), x)
)


@register("where.self", "prims::where")
def where(op: Op, condition: g.Tensor, first: Any, second: Any) -> g.Tensor:
    return g.each(g.where, g.cast(condition, g.BOOL), op.convert(first), op.convert(second))


@register("masked_fill")
def masked_fill(op: Op, x: g.Tensor, mask: g.Tensor, value: Any) -> g.Tensor:
    return where(op, mask, value, x)


@register("_to_copy", "prims::convert_element_type")
def convert(op: Op, x: g.Tensor) -> g.Tensor:
    op.source.note_type(op.declared_type)
    is_same = op.get_example(0).dtype == op.node.meta["val"].dtype
    return x if is_same else g.cast(x, op.declared_type)


register("to.device", "to.dtype", "to.dtype_layout")(lambda op, x, _copies: convert(op, x))


@register("view.dtype")
def view_bits(op: Op, x: g.Tensor) -> g.Tensor:
    before, after = get_dtype(op.get_example(0).dtype), op.declared_type
    if before.itemsize != after.itemsize or {before, after} & {g.BOOL, *g.HALVES}:
        raise Error(f"a view of {before.name} as {after.name} is unsupported")
    return g.each(lambda a: g.reinterpret(a, after), x)
