"""The exporter's conditions on sizes, and its arithmetic on them."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch

from ..._error import Error
from .. import graph as g

TORCH_FOLDER = str(Path(torch.__file__).parent)


def at_most(first: Any, second: Any) -> g.Size:
    gap = sympy.sympify(second - first)
    return g.get_constraints().is_at_most(0, gap if gap.is_integer else g.round_down(gap))


def equal(first: Any, second: Any) -> g.Size:
    return g.normalize(at_most(first, second) * at_most(second, first))


def least(first: Any, second: Any) -> Any:
    if sympy.sympify(first).is_integer and sympy.sympify(second).is_integer:
        return g.get_constraints().choose_least(first, second)
    return second + at_most(first, second) * (first - second)


def truncate(value: Any) -> Any:
    is_positive = at_most(0, value)
    return is_positive * g.round_down(value) - (1 - is_positive) * g.round_down(-value)


def round_half_even(value: Any) -> Any:
    up = g.round_down(value + sympy.S.Half)
    return up - equal(up, value + sympy.S.Half) * (up - 2 * g.divide(up, 2))


def modulo(first: Any, second: Any) -> Any:
    return first - second * g.round_down(first / second)


#: By the names of SymPy's and PyTorch's classes, and of the Python functions in a graph.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function
    for names, function in {
        "Add add": lambda *terms: sum(terms),
        "Mul mul And and_": lambda *factors: math.prod(factors),
        "sym_sum": lambda *terms: sum(terms[0] if isinstance(terms[0], list) else terms),
        "sub": operator.sub,
        "neg": operator.neg,
        "Abs abs": lambda a: a - 2 * least(a, 0),
        "Pow pow PowByNatural FloatPow": operator.pow,
        "OpaqueUnaryFn_sqrt _sym_sqrt sym_sqrt sqrt": sympy.sqrt,
        "IntTrueDiv FloatTrueDiv truediv": operator.truediv,
        "FloorDiv CleanDiv floordiv": lambda a, b: g.round_down(a / b),
        "Mod PythonMod mod": modulo,
        "ModularIndexing": lambda a, b, c: modulo(g.to_exact(g.round_down(a / b)), c),
        "floor FloorToInt": g.round_down,
        "ceiling ceil CeilToInt": lambda a: -g.round_down(-a),
        "trunc TruncToInt TruncToFloat sym_int": truncate,
        "round RoundToInt": round_half_even,
        "ToFloat sym_float Identity": lambda a: a,
        "Min sym_min": lambda *values: functools.reduce(least, values),
        "Max sym_max": lambda *values: -functools.reduce(least, map(operator.neg, values)),
        "Equality eq": equal,
        "Unequality ne": lambda a, b: 1 - equal(a, b),
        "LessThan le": at_most,
        "GreaterThan ge": lambda a, b: at_most(b, a),
        "StrictLessThan lt": lambda a, b: 1 - at_most(b, a),
        "StrictGreaterThan gt": lambda a, b: 1 - at_most(a, b),
        "Not sym_not not_": lambda a: 1 - a,
        "Or or_": lambda *conditions: 1 - math.prod(1 - condition for condition in conditions),
        "sym_ite": lambda condition, a, b: condition * a + (1 - condition) * b,
    }.items()
    for name in names.split()
}


def compute(name: str, operands: Sequence[Any]) -> Any:
    """A size, a condition, or a real number that may depend on sizes."""
    if name not in FUNCTIONS:
        raise Error(f"'{name}' is unsupported on sizes")
    exact = [value if isinstance(value, list) else g.to_exact(value) for value in operands]
    result = sympy.sympify(FUNCTIONS[name](*exact))
    return (
        g.normalize(result) if result.is_integer else float(result) if result.is_number else result
    )


def convert(expression: Any, symbols: Mapping[Any, g.Size]) -> Any:
    if expression in symbols:
        return symbols[expression]
    if expression in (sympy.true, sympy.false):
        return int(bool(expression))
    if expression.is_Number:
        return sympy.Rational(expression)
    return compute(type(expression).__name__, [convert(arg, symbols) for arg in expression.args])


def bind_symbols(examples: Sequence[Any], inputs: Sequence[g.Tensor]) -> dict[Any, g.Size]:
    """Expresses the exporter's symbols by the inputs' sizes, and requires those to agree."""
    facts, pairs = g.get_constraints(), []
    for example, tensor in zip(examples, inputs, strict=True):
        for size, own in zip(example.shape, tensor.shape, strict=True):
            if not g.is_static(own):
                pairs.append((size.node.expr, own))
                facts.example[own] = size.node.hint
    symbols = {expression: own for expression, own in reversed(pairs) if expression.is_Symbol}
    for expression, own in pairs:
        # A symbol that is no size by itself is the root of a derived one, such as `2 * n + 1`.
        for symbol in expression.free_symbols - symbols.keys():
            offset, factor = expression.subs(symbol, 0), expression.coeff(symbol)
            if not (offset.is_Integer and factor.is_Integer and factor):
                raise Error(f"cannot tell the exporter's {symbol} from the size {expression}")
            symbols[symbol] = g.divide(own - int(offset), int(factor))
        facts.require_equal(own, convert(expression, symbols))
    return symbols


def is_free(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and bool(size.node.expr.free_symbols)


def find_lowest_sizes(
    program: Any, examples: Sequence[Any], probe: Callable[[dict[Any, int]], bool | None]
) -> dict[Any, int]:
    """Finds the symbols that may be 1, or even 0.

    The exporter takes them all to be at least 2, and so records nothing where a module asks whether
    one is less. `probe` says whether the graph is right for some sizes, or None if it cannot tell.
    """
    sizes = [size for example in examples for size in example.shape if is_free(size)]
    hints = {size.node.expr: size.node.hint for size in sizes if size.node.expr.is_Symbol}
    for size in sizes:
        for root in size.node.expr.free_symbols - hints.keys():
            hints[root] = max(
                sympy.solve(size.node.expr.subs(hints) - size.node.hint, root), default=2
            )
    limits = program.range_constraints
    left = frozenset(s for s in hints if s not in limits or limits[s].lower <= 2)
    lowest: dict[Any, int] = {}

    @functools.cache
    def try_size(symbols: frozenset[Any], size: int) -> bool | None:
        return probe(hints | dict.fromkeys(symbols, size))

    def allows(symbol: Any, size: int) -> bool:
        # Sizes that are equal in the example may have to stay so.
        twins = frozenset(other for other in left if hints[other] == hints[symbol])
        verdicts = [try_size(symbols, size) for symbols in (frozenset([symbol]), twins, left)]
        return any(verdicts) and False not in verdicts[:2]

    for size in (1, 0):
        left = frozenset(symbol for symbol in left if allows(symbol, size))
        if not left or try_size(left, size) is False:
            break
        lowest |= dict.fromkeys(left, size)
    return lowest


def is_about_layout(guard: Any) -> bool:
    """PyTorch asks whether a size is 1 to choose strides, which do not matter here."""
    is_internal = str(guard.sloc.framework_loc).lstrip().startswith(("_", "fx/", TORCH_FOLDER))
    return is_internal and isinstance(guard.expr, sympy.Ne) and 1 in guard.expr.args


def require_guards(program: Any, symbols: Mapping[Any, g.Size], lowest: Mapping[Any, int]) -> None:
    """`lowest` has the symbols that may be 0 or 1, although the exporter took them not to be."""
    facts = g.get_constraints()
    for symbol, size in symbols.items():
        limits = program.range_constraints.get(symbol)
        facts.require_at_most(lowest.get(symbol, max(int(limits.lower), 2) if limits else 2), size)
        if limits and limits.upper.is_Integer and limits.upper < g.MAX_SIZE:
            facts.require_at_most(size, int(limits.upper))
    if not symbols:
        return
    environment = get_shape_env(program)
    for guard in environment.guards:
        condition = environment.replace(guard.expr)
        if is_about_layout(guard) or not condition.free_symbols <= symbols.keys():
            continue
        names = {symbol: sympy.Symbol(str(size)) for symbol, size in symbols.items()}
        facts.require(convert(condition, symbols), describe(condition.xreplace(names)))


def describe(condition: Any) -> str:
    if isinstance(condition, sympy.Rel):
        return f"{condition.lhs} {condition.rel_op} {condition.rhs}"
    return str(condition)


def get_shape_env(program: Any) -> Any:
    values = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    return next(value for value in values if hasattr(value, "fake_mode")).fake_mode.shape_env
