"""Writes linalg on static tensors as text, for the front ends that QuantOpt has of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# How an op reads an operand: one expression of the loops `d0`, `d1`, ... for each axis.
Access = tuple["Tensor", Sequence[str]]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    element: str = "f32"

    @property
    def type(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.element}>"

    @property
    def rank(self) -> int:
        return len(self.shape)


def quote(text: str) -> str:
    """An MLIR string that holds any text."""
    plain = [byte for byte in range(32, 127) if chr(byte) not in '"\\']
    return '"' + "".join(chr(b) if b in plain else f"\\{b:02X}" for b in text.encode()) + '"'


def get_element(dtype: Any) -> str:
    dtype = np.dtype(dtype)
    return "i1" if dtype.kind == "b" else f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def loops(count: int, first: int = 0) -> list[str]:
    return [f"d{index}" for index in range(first, first + count)]


def literal(value: float, element: str) -> str:
    if element == "f32":
        return f"0x{np.float32(value).view(np.uint32):08X} : f32"
    return f"{int(value)} : {element}"


class Builder:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        #: That of the ops to come.
        self.location = "unknown"

    def emit(self, text: str, shape: Sequence[int], element: str = "f32") -> Tensor:
        """`text` is an op up to its result's type."""
        result = Tensor(f"%{len(self.lines)}", tuple(map(int, shape)), element)
        self.lines.append(f"{result.name} = {text} {result.type} loc({self.location})")
        return result

    def finish(self, arguments: str, results: Sequence[Tensor], ports: str = "") -> str:
        """Returns the function. `ports` may give its results' types attributes."""
        names, types = ", ".join(r.name for r in results), ", ".join(r.type for r in results)
        header = f"func.func @main({arguments}) -> ({ports or types}) {{"
        return "\n".join([header, *self.lines, f"return {names} : {types}", "}"])

    def constant(self, array: NDArray[Any]) -> Tensor:
        data = f'"0x{array.tobytes().hex()}"' if array.size else ""
        if array.dtype.kind == "b":
            data = str(array.tolist()).lower()
        return self.emit(f"arith.constant dense<{data}> :", array.shape, get_element(array.dtype))

    def scalar(self, value: float, element: str = "f32") -> str:
        self.lines.append(f"%{len(self.lines)} = arith.constant {literal(value, element)}")
        return f"%{len(self.lines) - 1}"

    def fill(self, shape: Sequence[int], value: float | None, element: str = "f32") -> Tensor:
        empty = self.emit("tensor.empty() :", shape, element)
        if value is None:
            return empty
        operands = (
            f"ins({self.scalar(value, element)} : {element}) outs({empty.name} : {empty.type})"
        )
        return self.emit(f"linalg.fill {operands} ->", shape, element)

    def generic(
        self, inputs: Sequence[Access], outputs: Sequence[Access], num_loops: int, body: str
    ) -> Tensor:
        """The body turns `%a`, `%b`, ... into `%y`, and `%z` for a second output.

        Returns the last result. The loops that the outputs leave out are reductions.
        """
        operands = [*inputs, *outputs]
        maps = ", ".join(
            f"affine_map<({', '.join(loops(num_loops))}) -> ({', '.join(indices)})>"
            for _, indices in operands
        )
        kinds = ", ".join(
            '"parallel"' if loop in outputs[0][1] else '"reduction"' for loop in loops(num_loops)
        )

        def listed(accesses: Sequence[Access]) -> str:
            names = ", ".join(tensor.name for tensor, _ in accesses)
            return f"{names} : {', '.join(tensor.type for tensor, _ in accesses)}"

        arguments = ", ".join(
            f"%{letter}: {tensor.element}"
            for letter, (tensor, _) in zip("abcdef", operands, strict=False)
        )
        results = [tensor for tensor, _ in outputs]
        name = f"%{len(self.lines)}"
        self.lines.append(
            f"{name}:{len(results)} = linalg.generic "
            f"{{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            f"ins({listed(inputs)}) outs({listed(outputs)}) {{\n^bb0({arguments}):\n{body}\n"
            f"linalg.yield {', '.join(['%y', '%z'][: len(results)])} "
            f": {', '.join(tensor.element for tensor in results)}\n"
            f"}} -> ({', '.join(tensor.type for tensor in results)}) loc({self.location})"
        )
        return Tensor(f"{name}#{len(results) - 1}", results[-1].shape, results[-1].element)

    def map(self, body: str, *inputs: Tensor, element: str = "") -> Tensor:
        """An elementwise op, which broadcasts as NumPy does."""
        shape = np.broadcast_shapes(*(tensor.shape for tensor in inputs))
        indices = loops(len(shape))
        accesses: list[Access] = []
        for tensor in inputs:
            own = zip(tensor.shape[::-1], shape[::-1], indices[::-1], strict=False)
            accesses.append((tensor, [index if a == b else "0" for a, b, index in own][::-1]))
        result = self.fill(shape, None, element or inputs[0].element)
        return self.generic(accesses, [(result, indices)], len(shape), body)

    def reduce(self, x: Tensor, axes: Sequence[int], op: str, start: float) -> Tensor:
        """Keeps the reduced axes, with a size of 1."""
        kept = [axis for axis in range(x.rank) if axis not in axes]
        init = self.fill([x.shape[axis] for axis in kept], start, x.element)
        result = self.generic(
            [(x, loops(x.rank))],
            [(init, [f"d{axis}" for axis in kept])],
            x.rank,
            f"%y = arith.{op} %a, %b : {x.element}",
        )
        return self.reshape(result, [1 if a in axes else n for a, n in enumerate(x.shape)])

    def contract(self, x: Access, w: Access, shape: Sequence[int], num_loops: int) -> Tensor:
        """The first loops are those of the result."""
        body = "%product = arith.mulf %a, %b : f32\n%y = arith.addf %c, %product : f32"
        return self.generic([x, w], [(self.fill(shape, 0), loops(len(shape)))], num_loops, body)

    def expand(self, x: Tensor, parts: Sequence[Sequence[int]]) -> Tensor:
        """Splits each axis into the given sizes."""
        shape = [int(size) for part in parts for size in part]
        ends = np.cumsum([len(part) for part in parts]).tolist()
        groups = [list(range(end - len(part), end)) for part, end in zip(parts, ends, strict=True)]
        if len(shape) == x.rank:
            return x
        text = f"tensor.expand_shape {x.name} {groups} output_shape {shape} : {x.type} into"
        return self.emit(text, shape, x.element)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(map(int, shape))
        if math.prod(shape) != math.prod(x.shape):
            raise ValueError(f"cannot reshape {x.shape} to {shape}")
        if shape == x.shape:
            return x
        # Upstream composes the two steps where it can.
        if x.rank > min(1, len(shape)):
            groups, flat = ([list(range(x.rank))], [math.prod(shape)]) if shape else ([], [])
            text = f"tensor.collapse_shape {x.name} {groups} : {x.type} into"
            x = self.emit(text, flat, x.element)
        if x.rank == 0 and shape:
            text = f"tensor.expand_shape {x.name} [] output_shape {list(shape)} : {x.type} into"
            return self.emit(text, shape, x.element)
        return self.expand(x, [shape]) if shape else x

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        result = self.fill([x.shape[axis] for axis in order], None, x.element)
        access = (x, [f"d{list(order).index(axis)}" for axis in range(x.rank)])
        body = f"%y = arith.bitcast %a : {x.element} to {x.element}"
        return self.generic([access], [(result, loops(x.rank))], x.rank, body)

    def pad(self, x: Tensor, amounts: Sequence[Sequence[int]], value: float = 0) -> Tensor:
        """`amounts` has the low and the high one for each axis."""
        low, high = ([int(pair[side]) for pair in amounts] for side in (0, 1))
        if not any(low + high):
            return x
        if min(low + high) < 0:
            raise ValueError("its padding is negative")
        indices = ", ".join(f"%{index}: index" for index in loops(x.rank))
        region = f"^bb0({indices}):\ntensor.yield {self.scalar(value, x.element)} : {x.element}"
        text = f"tensor.pad {x.name} low{low} high{high} {{\n{region}\n}} : {x.type} to"
        return self.emit(text, np.sum([x.shape, low, high], axis=0), x.element)

    def slice(self, x: Tensor, ranges: Sequence[range]) -> Tensor:
        for axis, positions in enumerate(ranges):
            if positions.step < 0:
                x = self.take(x, self.constant(np.array(positions, np.int32)), axis)
        ranges = [range(len(r)) if r.step < 0 else r for r in ranges]
        starts, sizes, steps = (
            [f(r) for r in ranges] for f in (lambda r: r.start, len, lambda r: r.step)
        )
        text = f"tensor.extract_slice {x.name}{starts} {sizes} {steps} : {x.type} to"
        return self.emit(text, sizes, x.element)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        names, types = ", ".join(p.name for p in parts), ", ".join(p.type for p in parts)
        return self.emit(
            f"tensor.concat dim({axis}) {names} : ({types}) ->", shape, parts[0].element
        )

    def take(self, x: Tensor, indices: Tensor, axis: int, batch_rank: int = 0) -> Tensor:
        """As `numpy.take`. The first `batch_rank` axes of both tensors are the same."""
        inner = indices.rank - batch_rank
        shape = (*x.shape[:axis], *indices.shape[batch_rank:], *x.shape[axis + 1 :])
        names = loops(len(shape))
        position = [f"%{name}" for name in names]
        position[axis : axis + inner] = ["%position"]
        body = "".join(f"%{name} = linalg.index {name[1:]} : index\n" for name in names)
        body += f"%position = arith.index_cast %a : {indices.element} to index\n"
        body += f"%y = tensor.extract {x.name}[{', '.join(position)}] : {x.type}"
        access = (indices, names[:batch_rank] + names[axis : axis + inner])
        return self.generic(
            [access], [(self.fill(shape, None, x.element), names)], len(shape), body
        )
