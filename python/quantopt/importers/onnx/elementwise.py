"""Elementwise operators, and reductions."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..._error import Error
from .. import graph as g
from .node import OPERATORS, Node, get_dtype, register

SELU_ALPHA, SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875

#: Each takes the element, and then the attributes, whose defaults are listed.
ACTIVATIONS: dict[str, tuple[Callable[..., g.Scalar], dict[str, float]]] = {
    "Celu": (lambda x, alpha: g.elu(x, alpha, 1 / alpha), {"alpha": 1}),
    "Elu": (g.elu, {"alpha": 1}),
    "HardSigmoid": (lambda x, a, b: g.clamp(x * a + b, 0, 1), {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (g.hard_swish, {}),
    "LeakyRelu": (g.leaky_relu, {"alpha": 0.01}),
    "Mish": (lambda x: x * g.tanh(g.softplus(x)), {}),
    "Relu": (g.relu, {}),
    "Selu": (lambda x, a, b: g.elu(x, a) * b, {"alpha": SELU_ALPHA, "gamma": SELU_GAMMA}),
    "Sigmoid": (g.sigmoid, {}),
    "Softplus": (g.softplus, {}),
    "Softsign": (lambda x: x / (g.absolute(x) + 1), {}),
    "Swish": (lambda x, alpha: x * g.sigmoid(x * alpha), {"alpha": 1}),
    "Tanh": (g.tanh, {}),
    "ThresholdedRelu": (lambda x, alpha: g.where(x > alpha, x, 0), {"alpha": 1}),
}

FUNCTIONS: dict[str, Callable[..., g.Scalar]] = {
    "Abs": g.absolute,
    "Add": operator.add,
    "And": operator.and_,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": g.rounding("ceil"),
    "Div": operator.truediv,
    "Equal": g.Scalar.equals,
    "Floor": g.rounding("floor"),
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": g.is_nan,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Max": lambda *all_: functools.reduce(g.maximum, all_),
    "Mean": lambda *all_: functools.reduce(operator.add, all_) / len(all_),
    "Min": lambda *all_: functools.reduce(g.minimum, all_),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "Pow": g.power,
    "PRelu": g.leaky_relu,
    "Reciprocal": lambda x: 1 / x,
    "Round": g.rounding("round"),
    "Sign": lambda x: g.where(g.is_nan(x), x, g.sign(x)),
    "Sub": operator.sub,
    "Sum": lambda *all_: functools.reduce(operator.add, all_),
    "Where": g.where,
    "Xor": operator.xor,
    **{
        name: partial(g.apply, name.lower())
        for name in (
            *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp"),
            *("Expm1", "Log", "Log1p", "Sin", "Sinh", "Sqrt", "Tan"),
        )
    },
}


@register(*FUNCTIONS)
def apply_function(node: Node) -> g.Tensor:
    return g.each(FUNCTIONS[node.proto.op_type], *node)


@register(*ACTIVATIONS)
def activate(node: Node) -> g.Tensor:
    function, defaults = ACTIVATIONS[node.proto.op_type]
    parameters = [node.attribute(name, default) for name, default in defaults.items()]
    return g.each(lambda x: function(x, *parameters), node[0])


@register("Gelu")
def gelu(node: Node) -> g.Tensor:
    approximate = node.choice("approximate", {"none": False, "tanh": True})
    return g.each(lambda x: g.gelu(x, approximate), node[0])


@register("Clip")
def clip(node: Node) -> g.Tensor:
    x = node[0]
    if node.version < 11:
        return g.each(lambda a: g.clamp(a, node.attribute("min"), node.attribute("max")), x)
    low, high = (
        g.reshape(node.get(index) or g.constant(limit, x.dtype), ())
        for index, limit in enumerate(g.get_limits(x.dtype), 1)
    )
    return g.each(g.clamp, x, low, high)


@register("Mod")
def mod(node: Node) -> g.Tensor:
    return g.each(node.choice("fmod", {0: g.remainder, 1: partial(g.apply, "fmod")}), *node)


@register("BitShift")
def shift(node: Node) -> g.Tensor:
    to_left = node.choice("direction", {"LEFT": True, "RIGHT": False})
    return g.each(lambda x, count: g.shift(x, count, to_left), *node)


@register("IsInf")
def is_infinite(node: Node) -> g.Tensor:
    low, high = (bool(node.attribute(f"detect_{sign}")) for sign in ("negative", "positive"))
    return g.each(lambda x: (x.equals(-math.inf) & low) | (x.equals(math.inf) & high), node[0])


@register("Cast", "CastLike")
def cast(node: Node) -> g.Tensor:
    # These are for the 8-bit floats.
    node.disregard("saturate", "round_mode")
    dtype = node[1].dtype if node.proto.op_type == "CastLike" else get_dtype(node.attribute("to"))
    node.scope.source.note_type(dtype)
    return g.cast(node[0], dtype)


@register("BitCast")
def bit_cast(node: Node) -> g.Tensor:
    x, dtype = node[0], get_dtype(node.attribute("to"))
    # A half is held in f32, and a bool in one bit.
    has_halves = node.scope.source.precisions & {half.name for half in g.HALVES}
    if (
        dtype.itemsize != x.dtype.itemsize
        or g.BOOL in (dtype, x.dtype)
        or dtype in g.HALVES
        or has_halves
    ):
        raise Error(f"a cast of these bits to {dtype.name} is unsupported")
    return g.each(lambda a: g.reinterpret(a, dtype), x)


@register("Dropout")
def dropout(node: Node) -> tuple[g.Tensor, g.Tensor]:
    node.disregard("seed", "ratio")
    x, ratio = node[0], node.get(1)
    if node.get(2) and node.constant(2).any() and (not ratio or node.constant(1).any()):
        raise Error("its training mode is unsupported")
    return x, g.full(x.shape, 1, g.BOOL if node.version >= 10 else x.dtype)


def square(x: g.Tensor) -> g.Tensor:
    return g.each(lambda a: a * a, x)


REDUCTIONS: dict[str, Callable[[g.Tensor, Sequence[int], bool], g.Tensor]] = {
    "ReduceL1": lambda x, axes, keep: g.total(g.each(g.absolute, x), axes, keep),
    "ReduceL2": lambda x, axes, keep: g.norm(x, axes, 2, keep),
    "ReduceLogSum": lambda x, axes, keep: g.each(g.log, g.total(x, axes, keep)),
    "ReduceLogSumExp": g.log_sum_exp,
    "ReduceMax": g.largest,
    "ReduceMean": g.mean,
    "ReduceMin": g.smallest,
    "ReduceProd": g.multiply_all,
    "ReduceSum": g.total,
    "ReduceSumSquare": lambda x, axes, keep: g.total(square(x), axes, keep),
}


@register(*REDUCTIONS)
def reduce(node: Node) -> g.Tensor:
    x, axes = node[0], node.numbers("axes", 1)
    default = [] if node.attribute("noop_with_empty_axes", 0) else range(x.rank)
    return REDUCTIONS[node.proto.op_type](x, axes or default, bool(node.attribute("keepdims")))


@register("ArgMax", "ArgMin")
def find_extreme(node: Node) -> g.Tensor:
    keep, takes_last = node.attribute("keepdims"), node.attribute("select_last_index", 0)
    is_largest = node.proto.op_type == "ArgMax"
    return g.find_extreme(node[0], node.attribute("axis"), is_largest, keep, takes_last)


def hardmax(x: g.Tensor, axis: int) -> g.Tensor:
    best = g.find_extreme(x, axis, is_largest=True, keep=True)
    return g.generate(x.shape, lambda index, at: index[axis].equals(at).to(x.dtype), best)


def along_axis(function: Any, x: g.Tensor, axis: int, opset: int) -> g.Tensor:
    """Before opset 13, the softmaxes take all the axes from `axis` on as one."""
    axis = g.get_axis(axis, x.rank)
    rows = x if opset >= 13 else g.reshape(x, (*x.shape[:axis], g.product(x.shape[axis:])))
    return g.reshape(function(rows, axis), x.shape)


def softmax(function: Any, node: Node) -> g.Tensor:
    return along_axis(function, node[0], node.attribute("axis"), node.version)


OPERATORS.update(
    Softmax=partial(softmax, g.softmax),
    LogSoftmax=partial(softmax, g.log_softmax),
    Hardmax=partial(softmax, hardmax),
)


@register("CumSum", "CumProd")
def accumulate(node: Node) -> g.Tensor:
    x, is_sum = node[0], node.proto.op_type == "CumSum"
    axis = g.get_axis(node.constant(1).item(), x.rank)
    combine, start = (operator.add, 0) if is_sum else (operator.mul, 1)
    return g.scan(x, axis, combine, start, node.attribute("exclusive"), node.attribute("reverse"))


@register("TopK")
def top_k(node: Node) -> tuple[g.Tensor, g.Tensor]:
    # Unsorted results may come in any order, so sorted ones will do.
    node.disregard("sorted")
    x, count = node[0], node.size(1) if node.version >= 10 else node.attribute("k")
    return g.top(x, node.axis(x.rank), count, bool(node.attribute("largest", 1)))
