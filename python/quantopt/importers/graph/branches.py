"""Branches on a condition that is only known at run time."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..._error import Error
from .builder import Tensor, get_builder
from .constraints import SizeError
from .loops import conform, each
from .scalars import Scalar, get_name, require_true, where
from .size_code import SizeCode
from .sizes import Size, is_static, normalize
from .types import BOOL

# The ops that refuse some data: checks, accesses by index, and integer division.
CAN_FAIL = re.compile(r"cf\.assert|tensor\.(extract|insert) |arith\.\w*(div|rem)[su]i")


class Branch:
    """One side, written apart. What it needs of the sizes holds for it alone."""

    def __init__(self, write: Callable[[], Sequence[Any]]) -> None:
        builder = get_builder()
        self.constraints = builder.constraints.copy()
        self.size_code = SizeCode(f"s{next(builder.counter)}_", builder.symbols, [])
        self.lines: list[str] = []
        #: Set if no size of the inputs fits it.
        self.error: Error | None = None
        try:
            with self.enter():
                self.results = list(write())
        except Error as error:
            if not is_about_sizes(error):
                raise
            self.error = error
        defers = self.constraints.num_deferred > builder.constraints.num_deferred
        self.can_fail = defers or any(map(CAN_FAIL.search, self.lines))
        known = builder.constraints.conditions
        self.needs = {c: why for c, why in self.constraints.conditions.items() if not known.get(c)}

    @contextmanager
    def enter(self) -> Iterator[None]:
        builder = get_builder()
        outer = builder.constraints, builder.size_code, builder.lines
        builder.constraints, builder.size_code = self.constraints, self.size_code
        builder.lines = self.lines
        try:
            yield
        finally:
            # A nested branch, or a second attempt, may have replaced them.
            self.constraints = builder.constraints
            builder.constraints, builder.size_code, builder.lines = outer

    def inline(self) -> None:
        builder = get_builder()
        builder.constraints = self.constraints
        builder.lines += [*self.size_code.lines, *self.lines]

    def finish_region(self, shapes: Sequence[Sequence[Size]]) -> list[str]:
        builder = get_builder()
        with self.enter():
            results = builder.list_operands(list(map(conform, self.results, shapes)))
        checks = builder.check_sizes(self.needs, f"r{next(builder.counter)}_")
        return [*checks, *self.size_code.lines, *self.lines, f"scf.yield {results}"]


def is_about_sizes(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, SizeError) or is_about_sizes(error.__cause__))


def find_common_shapes(sides: Sequence[Branch]) -> list[list[Size]]:
    """A side may know that a size is 8, say, where the other has it free."""

    def choose_size(*own: Size) -> Size:
        for size in own:
            facts = (side.constraints for side in sides)
            if all(f.simplify(size) == f.simplify(n) for f, n in zip(facts, own, strict=True)):
                return size
        raise Error("the shapes of its results depend on the data")

    shapes = []
    for a, b in zip(*(side.results for side in sides), strict=True):
        is_pair = isinstance(a, Tensor) and isinstance(b, Tensor)
        if not is_pair or (a.rank, a.dtype) != (b.rank, b.dtype):
            raise Error("the shapes of its results depend on the data")
        shapes.append(list(map(choose_size, a.shape, b.shape)))
    return shapes


def read_condition(condition: Tensor) -> Scalar:
    builder = get_builder()
    name, operand = builder.make_name(), builder.use(condition)
    builder.lines.append(f"{name} = tensor.extract {operand}[] : {condition.type}")
    return Scalar(BOOL, name)


def write_if(
    condition: Tensor, sides: Sequence[Branch], shapes: Sequence[Sequence[Size]]
) -> list[Tensor]:
    builder = get_builder()
    holds, name = get_name(read_condition(condition)), builder.make_name()
    results = [
        Tensor(tuple(shape), x.dtype, f"{name}#{index}")
        for index, (x, shape) in enumerate(zip(sides[0].results, shapes, strict=True))
    ]
    otherwise, then = (side.finish_region(shapes) for side in sides)
    header = f"{name}:{len(results)} = scf.if {holds} -> ({', '.join(x.type for x in results)}) {{"
    builder.lines += [header, *then, "} else {", *otherwise, f"}} loc({builder.location})"]
    # The import is checked at sizes that suit whichever side they may take.
    on_sizes = None if condition.known is None else normalize(condition.known.item())
    chances = (1, 1) if on_sizes is None else (1 - on_sizes, on_sizes)
    for side, may_run in zip(sides, chances, strict=True):
        for need in side.needs:
            builder.constraints.prefer(normalize(1 - may_run * (1 - need)))
    return list(map(restate_sizes, results))


def restate_sizes(x: Tensor) -> Tensor:
    """The back end has to know a result's sizes without running the branches."""
    if is_static(*x.shape):
        return x
    builder = get_builder()
    bounds = map(builder.mixed, ([0] * x.rank, x.shape, [1] * x.rank))
    text = f"tensor.extract_slice {x.name}{' '.join(bounds)} : {x.type} to"
    return builder.emit(text, x.shape, x.dtype)


def choose(
    condition: Tensor, otherwise: Callable[[], Sequence[Any]], then: Callable[[], Sequence[Any]]
) -> list[Tensor]:
    """The results of one of two functions, by a `condition` of rank 0.

    Both are computed where the side that is not taken can do no harm, so that calibration sees
    the layers of both.
    """
    sides = [Branch(otherwise), Branch(then)]
    for holds, (side, other) in enumerate([sides, sides[::-1]]):
        if other.error:
            if side.error:
                raise side.error
            is_true = read_condition(condition)
            require_true(
                is_true if holds else ~is_true,
                f"a condition that is {bool(holds)}, as else {other.error}",
            )
            side.inline()
            return side.results
    shapes = find_common_shapes(sides)
    if any(side.can_fail for side in sides) or sides[0].needs.keys() != sides[1].needs.keys():
        return write_if(condition, sides, shapes)
    for side in sides:
        side.inline()
    pairs = zip(sides[0].results, sides[1].results, strict=True)
    return [each(where, condition, b, a) for a, b in pairs]
