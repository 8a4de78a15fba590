"""Sizes that are only known at run time, as SymPy expressions of the inputs' sizes.

SymPy's own `floor`, `Mod` and `Min` are slow and keep no canonical form, so the few functions that
shapes need are defined here. A condition is an expression that is 0 or 1.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import sympy

Size: TypeAlias = int | sympy.Expr
Shape: TypeAlias = tuple[Size, ...]
Interval: TypeAlias = tuple[float, float]

# A float quotient with a denominator up to this rounds down as the exact one does.
MAX_EXACT_DENOMINATOR = 1 << 12


class Quotient(sympy.Function):  # type: ignore[misc]
    """An integer division that rounds down."""

    is_integer = True

    @classmethod
    def eval(cls, numerator: Any, divisor: Any) -> Any:
        if not divisor.is_Integer:
            exact = sympy.expand(sympy.cancel(numerator / divisor))
            return exact if exact.is_integer else None
        if numerator.is_Integer:
            return sympy.Integer(int(numerator) // int(divisor))
        if divisor < 0:
            return cls(-numerator, -divisor)
        # Multiples of the divisor move out, and a common factor cancels.
        terms = dict(sympy.expand(numerator).as_coefficients_dict())
        offset = terms.pop(sympy.S.One, 0)
        whole = sympy.Add(*(n // divisor * term for term, n in terms.items() if n % divisor == 0))
        terms = {term: n for term, n in terms.items() if n % divisor}
        common = math.gcd(int(divisor), *map(int, terms.values()))
        rest = sympy.Add(*(n // common * term for term, n in terms.items()))
        whole, offset, divisor = whole + offset // divisor, offset % divisor, divisor // common
        if rest == 0:
            return whole
        if isinstance(rest, cls) and rest.args[1].is_Integer:
            inner, step = rest.args
            return whole + cls(inner + offset // common * step, step * divisor)
        return whole + cls(rest + offset // common, divisor, evaluate=False)

    def _sympystr(self, printer: Any) -> str:
        numerator, divisor = (printer.parenthesize(arg, 50) for arg in self.args)
        return f"({numerator} // {divisor})"


class Least(sympy.Function):  # type: ignore[misc]
    """The smaller of two integers."""

    is_integer = True

    @classmethod
    def eval(cls, first: Any, second: Any) -> Any:
        gap = sympy.expand(second - first)
        return (first if gap >= 0 else second) if gap.is_number else None

    def _sympystr(self, printer: Any) -> str:
        return f"min({self.args[0]}, {self.args[1]})"


class NotNegative(sympy.Function):  # type: ignore[misc]
    """The condition that its argument is at least 0."""

    is_integer = True

    @classmethod
    def eval(cls, value: Any) -> Any:
        return sympy.Integer(bool(value >= 0)) if value.is_number else None

    def _sympystr(self, printer: Any) -> str:
        return f"({self.args[0]} >= 0)"


class Single(sympy.Function):  # type: ignore[misc]
    """A real number, rounded to f32 as a model's own arithmetic on sizes rounds it."""

    @classmethod
    def eval(cls, value: Any) -> Any:
        if value.is_number:
            return sympy.Rational(float(np.float32(float(value))))
        is_exact = sympy.expand(value * MAX_EXACT_DENOMINATOR).is_integer
        return value if is_exact else None


class Floor(sympy.Function):  # type: ignore[misc]
    """A real number, computed in f64 and rounded down."""

    is_integer = True

    @classmethod
    def eval(cls, value: Any) -> Any:
        if value.is_number:
            return sympy.Integer(math.floor(float(value)))
        sign, rest = value.as_coeff_Mul()
        exact = sign * rest.args[0] if isinstance(rest, Single) and abs(sign) == 1 else value
        numerator, divisor = sympy.fraction(sympy.together(exact))
        is_small = not divisor.is_number or divisor <= MAX_EXACT_DENOMINATOR
        if numerator.is_integer and divisor.is_integer and is_small:
            return Quotient(numerator, divisor)
        return None


def make_symbol(name: str) -> Size:
    return sympy.Symbol(name, integer=True, nonnegative=True)


def is_static(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def normalize(size: Any) -> Size:
    """The one form of a size: an `int` if it is known, and otherwise a sum of products."""
    if not isinstance(size, sympy.Expr):
        return int(size)
    size = size if size.is_Atom else sympy.expand(size)
    return int(size) if size.is_Integer else size


def to_exact(number: Any) -> Any:
    """A number or a size as a SymPy expression, with no rounding."""
    if isinstance(number, sympy.Expr):
        return number
    is_real = isinstance(number, float | np.floating)
    return sympy.Rational(float(number)) if is_real else sympy.Integer(int(number))


def product(sizes: Iterable[Size]) -> Size:
    return normalize(math.prod(sizes))


def divide(numerator: Size, divisor: Size) -> Size:
    """Rounds down."""
    if is_static(numerator, divisor):
        return numerator // divisor
    return normalize(Quotient(numerator, divisor))


def divide_up(numerator: Size, divisor: Size) -> Size:
    """Rounds up, for a positive divisor."""
    return divide(numerator + divisor - 1, divisor)


def round_down(value: Any) -> Size:
    return normalize(Floor(to_exact(value)))


def evaluate(size: Size, values: Mapping[Any, int]) -> int:
    return int(sympy.sympify(size).xreplace({s: sympy.Integer(n) for s, n in values.items()}))


def multiply_intervals(first: Interval, second: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in first for b in second]
    return min(corners), max(corners)


def estimate(value: Any, bounds: Mapping[Any, Interval]) -> Interval:
    """Bounds an expression by interval arithmetic, given the `bounds` of its symbols."""
    if value.is_number:
        return float(value), float(value)
    if value in bounds:
        return bounds[value]
    parts = [estimate(arg, bounds) for arg in value.args]
    if value.is_Add:
        return sum(low for low, _ in parts), sum(high for _, high in parts)
    if value.is_Mul or (value.is_Pow and value.exp.is_Integer and value.exp > 0):
        result = (1.0, 1.0)
        for part in parts if value.is_Mul else parts[:1] * int(value.exp):
            result = multiply_intervals(result, part)
        return result
    if isinstance(value, Least):
        return min(parts[0][0], parts[1][0]), min(parts[0][1], parts[1][1])
    if isinstance(value, NotNegative):
        return float(parts[0][0] >= 0), float(parts[0][1] >= 0)
    if isinstance(value, Quotient) and value.args[1].is_Integer:
        return np.floor(parts[0][0] / parts[1][0]), np.floor(parts[0][1] / parts[1][0])
    # What is left keeps the sign of its operands, of which an exponent is none.
    operands = parts[:1] if value.is_Pow else parts
    return (0 if operands and all(low >= 0 for low, _ in operands) else -math.inf), math.inf


def bound(size: Size, bounds: Mapping[Any, Interval]) -> Interval:
    """As `estimate`, but it also sees that terms such as `n` and `n // 2` grow together."""
    size = sympy.sympify(size)
    low, high = estimate(size, bounds)
    quotients = [term for term in size.atoms(Quotient) if term.args[1].is_Integer]
    if not quotients or not size.is_Add:
        return low, high
    fractions = {term: sympy.Dummy() for term in quotients}
    relaxed = size.xreplace({q: q.args[0] / q.args[1] - part for q, part in fractions.items()})
    limits = {part: (0.0, 1 - 1 / int(term.args[1])) for term, part in fractions.items()}
    other_low, other_high = estimate(sympy.expand(relaxed), {**bounds, **limits})
    if size.is_integer:
        # The margin covers the rounding of the fractions.
        other_low, other_high = np.ceil(other_low - 1e-9), np.floor(other_high + 1e-9)
    return max(low, other_low), min(high, other_high)
