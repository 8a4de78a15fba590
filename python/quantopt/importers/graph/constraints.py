"""What a model needs of its inputs' sizes. Compiled code checks each need before it starts."""

import copy
import math
from typing import Any

import sympy

from ..._error import Error
from .sizes import (
    Interval,
    Least,
    NotNegative,
    Quotient,
    Size,
    bound,
    evaluate,
    is_static,
    make_symbol,
    normalize,
)

# Stands in for a size that nothing is known about, where one of two cases has to be chosen.
TYPICAL_SIZE = 64


class SizeError(Error):
    """No size of the inputs meets a requirement."""


class Constraints:
    """Each requirement is also a fact, by which later sizes are simplified."""

    def __init__(self) -> None:
        #: The input and the axis of each free size.
        self.axes: dict[Any, tuple[str, int]] = {}
        self.bounds: dict[Any, Interval] = {}
        #: The sizes of the user's example, if there is one.
        self.example: dict[Any, int] = {}
        #: The free sizes that turned out to follow from the others.
        self.aliases: dict[Any, Any] = {}
        #: Each condition, with the message for when it is 0, or none if it is only preferred.
        self.conditions: dict[Any, str] = {}
        #: How many requirements depend on the data, and so are left to the back end's checks.
        self.num_deferred = 0
        #: What `assume` has made of each condition, or is to.
        self.assumed: dict[Any, bool] = {}
        #: What the requirements to come are for, such as a node of the source.
        self.subject = "the model"

    def copy(self) -> "Constraints":
        result = Constraints()
        vars(result).update({name: copy.copy(value) for name, value in vars(self).items()})
        return result

    def declare(self, input_name: str, axis: int) -> Size:
        symbol = make_symbol(f"{input_name}.shape[{axis}]")
        self.axes[symbol], self.bounds[symbol] = (input_name, axis), (0, math.inf)
        return symbol

    def follows_from_inputs(self, size: Size) -> bool:
        """Other sizes depend on the data, or on the counter of a loop."""
        return isinstance(size, int) or bool(size.free_symbols <= self.axes.keys())

    def simplify(self, size: Size) -> Size:
        if not isinstance(size, sympy.Expr):
            return size
        size = size.xreplace(self.aliases)
        if size.has(Least):
            size = size.replace(Least, lambda a, b: sympy.sympify(self.choose_least(a, b)))
        return normalize(size)

    def decide(self, margin: Size) -> bool | None:
        """Whether `margin` is at least 0, or None if that depends on the inputs."""
        margin = self.simplify(normalize(margin))
        low, high = (margin, margin) if is_static(margin) else bound(margin, self.bounds)
        return True if low >= 0 else False if high < 0 else None

    def choose_least(self, first: Size, second: Size) -> Size:
        if self.decide(second - first):
            return first
        return second if self.decide(first - second) else Least(first, second)

    def least(self, first: Size, second: Size) -> Size:
        """Inputs are required not to be empty where that settles it, as for `x[:, :1]`."""
        result = normalize(self.choose_least(first, second))
        if not isinstance(result, Least) or result in (first, second):
            return result
        gap = sympy.sympify(self.simplify(normalize(second - first)))
        free = gap.free_symbols & self.axes.keys()
        filled = {size: (max(self.bounds[size][0], 1), self.bounds[size][1]) for size in free}
        low, high = bound(gap, self.bounds | filled)
        if low < 0 < high:
            return result
        for size in sorted(free, key=str):
            self.require_at_most(1, size)
        return normalize(first if low >= 0 else second)

    def is_at_most(self, first: Size, second: Size) -> Size:
        """As a condition."""
        answer = self.decide(second - first)
        return NotNegative(normalize(second - first)) if answer is None else int(answer)

    def is_equal(self, first: Size, second: Size) -> Size:
        """As a condition."""
        return normalize(self.is_at_most(first, second) * self.is_at_most(second, first))

    def assume(self, condition: Size, needs: tuple[str, str]) -> bool:
        """Settles a condition as typical sizes do, and requires the inputs to agree.

        `needs` are the words for its being false, and true.
        """
        condition = self.simplify(condition)
        holds = bool(self.get_typical(condition))
        if not is_static(condition):
            holds = self.assumed.setdefault(condition, holds)
        self.require(condition if holds else 1 - condition, needs[holds])
        return holds

    def settle(self, size: Size) -> int:
        """The same for a size that has to be fixed."""
        return int(self.require_equal(size, self.get_typical(size)))

    def get_typical(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if not self.follows_from_inputs(size):
            raise Error("what it does depends on the data, or on the step of a loop")
        typical = {
            symbol: int(min(max(low, self.example.get(symbol, TYPICAL_SIZE)), high))
            for symbol, (low, high) in self.bounds.items()
        }
        return evaluate(size, typical)

    def require(self, condition: Size, need: str) -> None:
        condition = normalize(condition)
        if is_static(condition):
            if not condition:
                raise SizeError(f"it needs {need}")
        elif isinstance(condition, NotNegative):
            self.require_at_most(0, condition.args[0])
        else:
            self.add(condition, f"{self.subject} needs {need}")

    def add(self, condition: Any, message: str) -> None:
        if not self.follows_from_inputs(condition):
            self.num_deferred += 1
        elif not self.conditions.get(condition):
            self.conditions[condition] = message

    def prefer(self, condition: Any) -> None:
        """Has the seeded inputs of the import's check meet `condition`, which calls need not."""
        self.add(condition, "")

    def require_at_most(self, first: Size, second: Size) -> None:
        answer = self.decide(second - first)
        if answer is False:
            raise SizeError(f"it needs a size of at least {first}, but got {second}")
        if answer:
            return
        margin = self.simplify(normalize(second - first))
        offset, rest = sympy.sympify(margin).as_coeff_Add()
        factor, term = rest.as_coeff_Mul()
        limit = int(math.ceil(-offset / factor) if factor > 0 else math.floor(-offset / factor))
        if isinstance(term, Quotient) and term.args[1].is_Integer:
            inner, step = term.args
            ends = (limit * step, inner) if factor > 0 else (inner, limit * step + step - 1)
            self.require_at_most(*ends)
        elif term in self.axes:
            (name, axis), (low, high) = self.axes[term], self.bounds[term]
            self.bounds[term] = (limit, high) if factor > 0 else (low, limit)
            need = f"at {'least' if factor > 0 else 'most'} {limit} along axis {axis} of '{name}'"
            self.add(NotNegative(margin), f"{self.subject} takes {need}")
        else:
            self.add(NotNegative(margin), f"{self.subject} needs {first} <= {second}")

    def require_equal(self, first: Size, second: Size) -> Size:
        """Returns the simpler of the two."""
        first, second = self.simplify(normalize(first)), self.simplify(normalize(second))
        if first == second:
            return first
        gap = normalize(first - second)
        if self.decide(gap) is False or self.decide(-gap) is False:
            raise SizeError(f"the sizes {first} and {second} do not fit together")
        if not self.require_unclipped(gap):
            self.add(self.is_equal(first, second), self.describe_equality(first, second))
            self.learn_alias(gap)
        candidates = self.simplify(first), self.simplify(second)
        return min(candidates, key=lambda size: (not is_static(size), sympy.count_ops(size)))

    def describe_equality(self, first: Size, second: Size) -> str:
        sides = [
            "axis {1} of '{0}'".format(*self.axes[size]) if size in self.axes else str(size)
            for size in sorted((first, second), key=is_static)
        ]
        return f"{self.subject} needs {sides[0]} to equal {sides[1]}"

    def require_unclipped(self, gap: Any) -> bool:
        """`min(n, 512) == n`, as a slice of a table of positions gives, means `n <= 512`."""
        for term in gap.atoms(Least):
            for small, large in (term.args, term.args[::-1]):
                if normalize(gap - term + small) == 0 or normalize(gap + term - small) == 0:
                    self.require_at_most(small, large)
                    return True
        return False

    def learn_alias(self, gap: Any) -> None:
        """Solves `gap == 0` for the last free size in which it is linear."""
        for size in reversed(self.axes):
            factor = gap.coeff(size)
            if not (factor.is_Integer and factor and self.follows_from_inputs(gap)):
                continue
            value = sympy.expand(size - gap / factor)
            if value.is_integer and not value.has(size):
                low, high = self.bounds[size]
                self.aliases = {a: b.xreplace({size: value}) for a, b in self.aliases.items()}
                self.aliases[size] = value
                if value in self.axes:
                    self.bounds[value] = (
                        max(low, self.bounds[value][0]),
                        min(high, self.bounds[value][1]),
                    )
                return
