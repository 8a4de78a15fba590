"""Arithmetic on the elements of tensors.

One Python function of `Scalar`s serves twice. Given the arguments of a region, it writes the
region's ops. Given whole arrays of known elements, it computes the result at once.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy

from ..._error import Error
from ...execution.arrays import Array
from . import sizes
from .builder import Tensor, get_builder, get_constraints
from .types import BOOL, F32, I32, I64, DType, is_float, quote, spell_element

# Expressions of sizes are slow, and each element becomes ops of its own. Shapes need only a few.
MAX_SYMBOLIC_SIZE = 64


class UnknownError(Exception):
    """An array cannot be computed before run time."""


@dataclass(frozen=True, eq=False)
class Scalar:
    dtype: DType
    name: str = ""
    known: Array | None = None
    #: The `index` value that it was cast from.
    index: str = ""

    def __bool__(self) -> bool:
        raise TypeError("a Scalar has no truth value; use `where`")

    def __add__(self, other: "Operand") -> "Scalar":
        return apply("add", self, other)

    def __radd__(self, other: "Operand") -> "Scalar":
        return apply("add", other, self)

    def __sub__(self, other: "Operand") -> "Scalar":
        return apply("subtract", self, other)

    def __rsub__(self, other: "Operand") -> "Scalar":
        return apply("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Scalar":
        return apply("multiply", self, other)

    def __rmul__(self, other: "Operand") -> "Scalar":
        return apply("multiply", other, self)

    def __truediv__(self, other: "Operand") -> "Scalar":
        """On integers, it rounds toward zero."""
        return apply("divide", self, other)

    def __rtruediv__(self, other: "Operand") -> "Scalar":
        return apply("divide", other, self)

    def __neg__(self) -> "Scalar":
        return apply("negative", self) if is_float(self.dtype) else 0 - self

    def __and__(self, other: "Operand") -> "Scalar":
        return apply("and", self, other)

    def __or__(self, other: "Operand") -> "Scalar":
        return apply("or", self, other)

    def __xor__(self, other: "Operand") -> "Scalar":
        return apply("xor", self, other)

    def __invert__(self) -> "Scalar":
        return self ^ Scalar(self.dtype, known=~np.zeros((), self.dtype))

    def __lt__(self, other: "Operand") -> "Scalar":
        return apply("less", self, other)

    def __le__(self, other: "Operand") -> "Scalar":
        return apply("less_equal", self, other)

    def __gt__(self, other: "Operand") -> "Scalar":
        return apply("less", other, self)

    def __ge__(self, other: "Operand") -> "Scalar":
        return apply("less_equal", other, self)

    def equals(self, other: "Operand") -> "Scalar":
        return apply("equal", self, other)

    def to(self, dtype: DType) -> "Scalar":
        return convert(self, dtype)


Operand: TypeAlias = Scalar | sizes.Size | float


class Primitive(NamedTuple):
    """An operation on arrays, on floats, signed and unsigned integers in the IR, and on sizes."""

    on_arrays: Callable[..., Any]
    on_floats: str
    on_signed: str = ""
    on_unsigned: str = ""
    on_sizes: Callable[..., Any] | None = None


def divide_arrays(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise UnknownError
    return (a - np.fmod(a, b)) // b


def divide_sizes(a: Any, b: Any) -> Any:
    """Rounds toward zero."""
    facts = get_constraints()
    if not facts.decide(b):
        raise UnknownError
    keeps_sign = facts.is_at_most(0, a)
    return keeps_sign * sizes.divide(a, b) - (1 - keeps_sign) * sizes.divide(-a, b)


def on_conditions(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(a: Any, b: Any) -> Any:
        if not all(get_constraints().decide(n) for n in (a, 1 - a, b, 1 - b)):
            raise UnknownError
        return function(a, b)

    return checked


# fmt: off
PRIMITIVES = {
    "add": Primitive(np.add, "arith.addf", "arith.addi", "", operator.add),
    "subtract": Primitive(np.subtract, "arith.subf", "arith.subi", "", operator.sub),
    "multiply": Primitive(np.multiply, "arith.mulf", "arith.muli", "", operator.mul),
    "divide": Primitive(divide_arrays, "arith.divf", "arith.divsi", "arith.divui", divide_sizes),
    "fmod": Primitive(np.fmod, "arith.remf", "arith.remsi", "arith.remui",
                      lambda a, b: a - b * divide_sizes(a, b)),
    "negative": Primitive(np.negative, "arith.negf", on_sizes=operator.neg),
    "minimum": Primitive(np.minimum, "arith.minimumf", "arith.minsi", "arith.minui",
                         lambda a, b: get_constraints().least(a, b)),
    "maximum": Primitive(np.maximum, "arith.maximumf", "arith.maxsi", "arith.maxui",
                         lambda a, b: a + b - get_constraints().least(a, b)),
    "and": Primitive(np.bitwise_and, "", "arith.andi", "", on_conditions(operator.mul)),
    "or": Primitive(np.bitwise_or, "", "arith.ori", "", on_conditions(lambda a, b: a + b - a * b)),
    "xor": Primitive(np.bitwise_xor, "", "arith.xori", "",
                     on_conditions(lambda a, b: a + b - 2 * a * b)),
    "left_shift": Primitive(np.left_shift, "", "arith.shli"),
    "right_shift": Primitive(np.right_shift, "", "arith.shrsi", "arith.shrui"),
    "equal": Primitive(np.equal, "arith.cmpf oeq,", "arith.cmpi eq,", "",
                       lambda a, b: get_constraints().is_equal(a, b)),
    "less": Primitive(np.less, "arith.cmpf olt,", "arith.cmpi slt,", "arith.cmpi ult,",
                      lambda a, b: get_constraints().is_at_most(a + 1, b)),
    "less_equal": Primitive(np.less_equal, "arith.cmpf ole,", "arith.cmpi sle,", "arith.cmpi ule,",
                            lambda a, b: get_constraints().is_at_most(a, b)),
    "floor": Primitive(np.floor, "math.floor", on_sizes=sizes.Floor),
    "ceil": Primitive(np.ceil, "math.ceil", on_sizes=lambda a: -sizes.Floor(-a)),
    "round": Primitive(np.rint, "math.roundeven"),
    "trunc": Primitive(np.trunc, "math.trunc"),
    "abs": Primitive(np.abs, "math.absf"),
    "power": Primitive(np.power, "math.powf"),
    "rsqrt": Primitive(lambda a: 1 / np.sqrt(a), "math.rsqrt"),
    "erf": Primitive(np.vectorize(math.erf, otypes=[float]), "math.erf"),
    "erfc": Primitive(np.vectorize(math.erfc, otypes=[float]), "math.erfc"),
    **{name: Primitive(getattr(np, name), f"math.{name}")
       for name in ("copysign", "cos", "cosh", "exp", "exp2", "expm1", "log", "log10", "log1p",
                    "log2", "sin", "sinh", "sqrt", "tan", "tanh")},
    **{f"a{name}": Primitive(getattr(np, f"arc{name}"), f"math.a{name}")
       for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
}
# fmt: on
COMPARISONS = ("equal", "less", "less_equal")
# What real numbers that depend on sizes can go through, and stay known.
ON_REAL_SIZES = {
    **{name: PRIMITIVES[name].on_sizes for name in ("add", "subtract", "multiply", "negative")},
    **{name: PRIMITIVES[name].on_sizes for name in ("floor", "ceil")},
    "divide": operator.truediv,
}


def make_known(values: Any, dtype: DType) -> Array:
    """An array of `dtype`, or of objects if an element depends on sizes."""
    array = np.asarray(values)
    if array.dtype == object:
        if not all(sympy.sympify(value).is_number for value in array.flat):
            return np.asarray(np.frompyfunc(sizes.to_exact, 1, 1)(array), object)
        array = np.asarray(np.frompyfunc(float if is_float(dtype) else int, 1, 1)(array))
        array = np.array(array.tolist()).reshape(array.shape)
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)


def number(value: Operand, dtype: DType) -> Scalar:
    """Numbers and sizes take the type of what they are combined with."""
    if not isinstance(value, Scalar):
        value = sizes.Single(value) if isinstance(value, sympy.Expr) and dtype == F32 else value
        return Scalar(dtype, known=make_known(value, dtype))
    if value.dtype != dtype:
        raise Error(f"its operands have the different types {dtype} and {value.dtype}")
    return value


def get_name(x: Scalar) -> str:
    if x.known is None:
        return x.name
    if x.known.ndim:
        raise UnknownError
    return get_builder().scalar(x.known.item(), x.dtype)


def emit(text: str, dtype: DType) -> Scalar:
    builder = get_builder()
    result = Scalar(dtype, builder.make_name())
    builder.lines.append(f"{result.name} = {text} loc({builder.location})")
    return result


def fold_sizes(function: Callable[..., Any] | None, arrays: list[Any], dtype: DType) -> Scalar:
    """Applies `function` to each element, as an exact expression."""
    if function is None or not all(a.dtype == object or np.isfinite(a).all() for a in arrays):
        raise UnknownError
    if np.broadcast(*arrays).size > MAX_SYMBOLIC_SIZE:
        raise UnknownError

    def compute(*values: Any) -> Any:
        result = sympy.expand(function(*map(sizes.to_exact, values)))
        return sizes.Single(result) if dtype == F32 else result

    results = np.frompyfunc(compute, len(arrays), 1)(*arrays)
    return Scalar(dtype, known=make_known(np.asarray(results, object), dtype))


def compute_or_emit(
    operands: list[Scalar],
    dtype: DType,
    on_arrays: Callable[..., Any],
    on_sizes: Callable[..., Any] | None,
    spell: Callable[[str], str],
) -> Scalar:
    """`spell` makes an op of the operands' names."""
    arrays = [x.known for x in operands if x.known is not None]
    if len(arrays) == len(operands):
        try:
            if any(array.dtype == object for array in arrays):
                return fold_sizes(on_sizes, arrays, dtype)
            with np.errstate(all="ignore"):
                return Scalar(dtype, known=np.asarray(on_arrays(*arrays), dtype))
        except UnknownError:
            pass
    return emit(spell(", ".join(map(get_name, operands))), dtype)


def apply(name: str, *operands: Operand) -> Scalar:
    dtype = next(x.dtype for x in operands if isinstance(x, Scalar))
    primitive = PRIMITIVES[name]
    op = (dtype.kind != "i" and primitive.on_unsigned) or primitive.on_signed
    on_sizes = primitive.on_sizes
    if is_float(dtype):
        op, on_sizes = primitive.on_floats, ON_REAL_SIZES.get(name)
    elif dtype not in (BOOL, I32, I64):
        # Expressions of sizes do not wrap around.
        on_sizes = None
    if not op:
        raise Error(f"there is no '{name}' on {dtype}")
    return compute_or_emit(
        [number(x, dtype) for x in operands],
        BOOL if name in COMPARISONS else dtype,
        primitive.on_arrays,
        on_sizes,
        lambda names: f"{op} {names} : {spell_element(dtype)}",
    )


def where(condition: Scalar, first: Operand, second: Operand) -> Scalar:
    dtype = next(x.dtype for x in (first, second) if isinstance(x, Scalar))
    operands = [number(condition, BOOL), number(first, dtype), number(second, dtype)]
    known = condition.known
    if known is not None and known.shape == () and known.dtype == BOOL:
        return operands[1 if known else 2]
    return compute_or_emit(
        operands,
        dtype,
        np.where,
        lambda holds, a, b: holds * a + (1 - holds) * b,
        lambda names: f"arith.select {names} : {spell_element(dtype)}",
    )


def convert(x: Scalar, dtype: DType) -> Scalar:
    """As C does, except that floats wrap around in narrow integers, as they do in PyTorch."""
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return ~x.equals(0)
    is_signed, grows = x.dtype.kind == "i", dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL
    on_sizes: Callable[[Any], Any] | None = sympy.sympify
    if is_float(x.dtype) and is_float(dtype):
        op = "extf" if grows else "truncf"
    elif is_float(dtype):
        op = "sitofp" if is_signed else "uitofp"
    elif is_float(x.dtype):
        if dtype not in (I32, I64, np.uint64):
            return x.to(I32 if dtype.itemsize < 4 else I64).to(dtype)
        op, on_sizes = "fptosi" if dtype.kind == "i" else "fptoui", truncate_size
    else:
        op = ("extsi" if is_signed else "extui") if grows else "trunci"
        op = op if grows or dtype.itemsize < x.dtype.itemsize else "bitcast"
    return compute_or_emit(
        [x],
        dtype,
        lambda array: array.astype(dtype),
        on_sizes if dtype.itemsize >= 4 else None,
        lambda name: f"arith.{op} {name} : {spell_element(x.dtype)} to {spell_element(dtype)}",
    )


def truncate_size(value: Any) -> Any:
    if not (value.is_integer or get_constraints().decide(value)):
        raise UnknownError
    return sizes.Floor(value)


def reinterpret(x: Scalar, dtype: DType) -> Scalar:
    """The same bits, as another type of the same width."""
    types = f"{spell_element(x.dtype)} to {spell_element(dtype)}"
    return compute_or_emit(
        [x], dtype, lambda array: array.view(dtype), None, lambda a: f"arith.bitcast {a} : {types}"
    )


def require_true(condition: Scalar, message: str) -> None:
    """Checks at run time what depends on the data."""
    text = f"{get_constraints().subject} needs: {message}"
    get_builder().lines.append(f"cf.assert {get_name(condition)}, {quote(text)}")


def from_index(name: str) -> Scalar:
    return Scalar(I64, emit(f"arith.index_cast {name} : index to i64", I64).name, index=name)


def to_index(position: Operand) -> str:
    if not isinstance(position, Scalar):
        return get_builder().index(position)
    position = position if position.dtype.kind == "i" else position.to(I64)
    source = f"{get_name(position)} : {spell_element(position.dtype)}"
    return position.index or emit(f"arith.index_cast {source} to index", I64).name


def read(x: Tensor, *positions: Operand) -> Scalar:
    """An element of `x`. Compiled code checks that there is one."""
    arrays: list[Any] = [(p if isinstance(p, Scalar) else number(p, I64)).known for p in positions]
    if x.known is not None and all(a is not None and a.dtype != object for a in arrays):
        for array, size in zip(arrays, x.shape, strict=True):
            if ((array < 0) | (array >= size)).any():
                raise Error(f"an index is out of range for the size {size}")
        return Scalar(x.dtype, known=make_known(x.known[tuple(arrays)], x.dtype))
    indices = ", ".join(map(to_index, positions))
    return emit(f"tensor.extract {get_builder().use(x)}[{indices}] : {x.type}", x.dtype)
