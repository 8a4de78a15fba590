"""Elementwise operators, and reductions."""

import functools
import operator
from collections.abc import Callable
from functools import partial

from .. import graph as g
from .operator import ACTIVATIONS, Operator, register


def floor_divide(a: g.Scalar, b: g.Scalar) -> g.Scalar:
    return (
        g.floor(a.to(g.F64) / b.to(g.F64)).to(a.dtype)
        if g.is_float(a.dtype)
        else g.floor_divide(a, b)
    )


FUNCTIONS: dict[str, Callable[..., g.Scalar]] = {
    "ABS": g.absolute,
    "ADD": operator.add,
    "ADD_N": lambda *terms: functools.reduce(operator.add, terms),
    "DIV": operator.truediv,
    "ELU": lambda x: g.elu(x, 1),
    "EQUAL": g.Scalar.equals,
    "FLOOR_DIV": floor_divide,
    "FLOOR_MOD": g.remainder,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "HARD_SWISH": g.hard_swish,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "LOGICAL_AND": operator.and_,
    "LOGICAL_NOT": operator.invert,
    "LOGICAL_OR": operator.or_,
    "LOGISTIC": g.sigmoid,
    "MAXIMUM": g.maximum,
    "MINIMUM": g.minimum,
    "MUL": operator.mul,
    "NEG": operator.neg,
    "NOT_EQUAL": lambda a, b: ~a.equals(b),
    "POW": g.power,
    "PRELU": g.leaky_relu,
    "RELU_0_TO_1": lambda x: g.clamp(x, 0, 1),
    "SELECT_V2": g.where,
    "SQUARE": lambda x: x * x,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) * (a - b),
    "SUB": operator.sub,
    **{name: function for name, function in ACTIVATIONS.items() if name != "NONE"},
    **{
        name: partial(g.apply, name.lower())
        for name in ("CEIL", "EXP", "FLOOR", "LOG", "ROUND", "RSQRT", "SQRT", "TANH")
    },
}

register(*FUNCTIONS)(lambda op: op.activate(g.each(FUNCTIONS[op.kind], *op)))
register("QUANTIZE", "DEQUANTIZE", "DENSIFY")(lambda op: op[0])
register("GELU")(lambda op: g.each(lambda x: g.gelu(x, op.option("approximate")), op[0]))
register("LEAKY_RELU")(lambda op: g.each(lambda x: g.leaky_relu(x, op.option("alpha")), op[0]))
# A condition of one axis chooses rows.
register("SELECT")(lambda op: g.each(g.where, g.along(op[0], 0, op[1].rank), op[1], op[2]))
# It takes no notice of scales.
register("CAST")(lambda op: g.cast(op.stored(0), op.outputs[0].dtype))

REDUCTIONS = {
    "MEAN": g.mean,
    "REDUCE_ALL": g.smallest,
    "REDUCE_ANY": g.largest,
    "REDUCE_MAX": g.largest,
    "REDUCE_MIN": g.smallest,
    "REDUCE_PROD": g.multiply_all,
    "SUM": g.total,
}

register(*REDUCTIONS)(lambda op: REDUCTIONS[op.kind](op[0], op.numbers(1), op.option("keepDims")))
register("SOFTMAX")(lambda op: g.softmax(op[0], -1, op.option("beta")))


@register("LOG_SOFTMAX")
def log_softmax(op: Operator) -> g.Tensor:
    """In the form by which the scheme knows its range."""
    x = op[0]
    x = g.each(operator.sub, x, g.largest(x, [-1]))
    return g.each(operator.sub, x, g.each(g.log, g.total(g.each(g.exp, x), [-1])))


@register("L2_NORMALIZATION")
def l2_normalize(op: Operator) -> g.Tensor:
    x = op[0]
    sums = g.total(g.each(operator.mul, x, x), [-1])
    return op.activate(
        g.each(operator.truediv, x, g.each(lambda a: g.maximum(g.sqrt(a), 1e-6), sums))
    )


@register("ARG_MAX", "ARG_MIN")
def find_extreme(op: Operator) -> g.Tensor:
    return g.cast(
        g.find_extreme(op.stored(0), op.number(1), op.kind == "ARG_MAX"), op.outputs[0].dtype
    )


@register("TOPK_V2")
def top_k(op: Operator) -> list[g.Tensor]:
    x = op[0]
    values, positions = g.top(x, x.rank - 1, op.sizes(1)[0], is_largest=True)
    return [values, g.cast(positions, op.outputs[1].dtype)]


@register("CUMSUM")
def cumulative_sum(op: Operator) -> g.Tensor:
    axis = g.get_axis(op.number(1), op.stored(0).rank)
    return g.scan(op[0], axis, operator.add, 0, op.option("exclusive"), op.option("reverse"))
