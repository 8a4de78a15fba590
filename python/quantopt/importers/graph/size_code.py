"""Writes the ops that compute sizes."""

from functools import reduce
from typing import Any

import numpy as np
import sympy

from ..._error import Error
from .sizes import Floor, Least, NotNegative, Quotient, Single, Size


class SizeCode:
    """A run of ops on `index` and `f64`, each of which is written once."""

    def __init__(self, prefix: str, names: dict[Any, str], lines: list[str]) -> None:
        self.prefix = prefix
        #: The values of the symbols.
        self.names = names
        self.lines = lines
        self.written: dict[str, str] = {}
        self.integers: dict[Any, str] = {}

    def emit(self, text: str) -> str:
        if text not in self.written:
            self.written[text] = f"%{self.prefix}{len(self.written)}"
            self.lines.append(f"{self.written[text]} = {text}")
        return self.written[text]

    def combine(self, op: str, operands: Any, type_: str) -> str:
        result: str = reduce(lambda a, b: self.emit(f"{op} {a}, {b} : {type_}"), operands)
        return result

    def integer(self, size: Size) -> str:
        """An `index` value."""
        if size not in self.integers:
            self.integers[size] = self.names.get(size) or self.compute(sympy.sympify(size))
        return self.integers[size]

    def test(self, predicate: str, size: Size) -> str:
        """An `i1` value that compares `size` with 0."""
        return self.emit(f"arith.cmpi {predicate}, {self.integer(size)}, {self.integer(0)} : index")

    def compute(self, size: Any) -> str:
        if size.is_Integer:
            return self.emit(f"arith.constant {size} : index")
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            return self.combine("arith.muli", [self.integer(size.base)] * int(size.exp), "index")
        if isinstance(size, NotNegative):
            holds = self.test("sge", size.args[0])
            return self.emit(f"arith.select {holds}, {self.integer(1)}, {self.integer(0)} : index")
        if isinstance(size, Floor):
            whole = self.emit(f"math.floor {self.real(size.args[0])} : f64")
            whole = self.emit(f"arith.fptosi {whole} : f64 to i64")
            return self.emit(f"arith.index_cast {whole} : i64 to index")
        ops = {sympy.Add: "addi", sympy.Mul: "muli", Quotient: "floordivsi", Least: "minsi"}
        if size.func not in ops:
            raise Error(f"cannot compute the size {size}")
        return self.combine(f"arith.{ops[size.func]}", map(self.integer, size.args), "index")

    def real(self, value: Any) -> str:
        """An `f64` value."""
        if value.is_number:
            return self.emit(f"arith.constant 0x{np.float64(value).view(np.uint64):016X} : f64")
        if value.is_integer:
            whole = self.emit(f"arith.index_cast {self.integer(value)} : index to i64")
            return self.emit(f"arith.sitofp {whole} : i64 to f64")
        if isinstance(value, Single):
            narrow = self.emit(f"arith.truncf {self.real(value.args[0])} : f64 to f32")
            return self.emit(f"arith.extf {narrow} : f32 to f64")
        numerator, divisor = sympy.fraction(value)
        if not divisor.is_number:
            return self.combine("arith.divf", map(self.real, (numerator, divisor)), "f64")
        ops = {sympy.Add: "arith.addf", sympy.Mul: "arith.mulf", sympy.Pow: "math.powf"}
        if value.func not in ops:
            raise Error(f"cannot compute {value} from the sizes")
        return self.combine(ops[value.func], map(self.real, value.args), "f64")
