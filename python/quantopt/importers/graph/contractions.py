"""Products of matrices, in the form in which the passes recognise a layer."""

import operator
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

from ..._error import Error
from .builder import Tensor, get_builder, get_constraints
from .functions import absolute, clamp
from .loops import Access, conform, each, fill, full, generate, name_loops, write_generic
from .movement import insert, narrow, reshape, select, transpose, unsqueeze
from .reductions import find_extreme, total
from .scalars import Scalar, read, to_index, where
from .sizes import Size
from .types import I32, I64, DType

#: A tensor, with a label for each axis.
Labelled: TypeAlias = tuple[Tensor, Sequence[Hashable]]


def contract(x: Access, w: Access, shape: Sequence[Size], num_loops: int, dtype: DType) -> Tensor:
    """Sums products in `dtype`. The first loops are those of the result."""

    def add_product(a: Scalar, b: Scalar, sums: Scalar) -> Scalar:
        return sums + a.to(dtype) * b.to(dtype)

    output = fill(shape, 0, dtype), name_loops(len(shape))
    return write_generic([x, w], [output], num_loops, add_product)[0]


def get_sum_type(x: Tensor, w: Tensor, widens: bool) -> DType:
    if x.dtype != w.dtype and not widens:
        raise Error(f"its operands have the different types {x.dtype} and {w.dtype}")
    return I32 if widens else x.dtype


def add_bias(x: Tensor, bias: Tensor | None, axis: int) -> Tensor:
    """Adds a bias along the axes from `axis` on. In this form it joins the layer's sums."""
    if bias is None:
        return x
    loops = name_loops(x.rank)
    bias = conform(bias, x.shape[axis : axis + bias.rank])
    accesses = [(x, loops), (bias, loops[axis : axis + bias.rank])]
    return write_generic(accesses, x.shape, x.rank, operator.add)[0]


def multiply_labelled(
    first: Labelled, second: Labelled, result: Sequence[Hashable], widens: bool = False
) -> Tensor:
    """Sums over the labels that `result` lacks. With `widens`, bytes are summed in 32 bits."""
    sizes: dict[Hashable, Size] = {}
    for x, labels in (first, second):
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.get(label, 1)
            fits = known == 1 or size == 1
            sizes[label] = known * size if fits else get_constraints().require_equal(known, size)
    order = [*result, *(label for label in sizes if label not in result)]

    def access(x: Tensor, labels: Sequence[Hashable]) -> Access:
        # An axis that is broadcast is dropped.
        pairs = list(zip(labels, x.shape, strict=True))
        pairs = [(label, size) for label, size in pairs if size != 1 or sizes[label] == 1]
        x = conform(reshape(x, [size for _, size in pairs]), [sizes[label] for label, _ in pairs])
        return x, [f"d{order.index(label)}" for label, _ in pairs]

    shape, dtype = [sizes[label] for label in result], get_sum_type(first[0], second[0], widens)
    return contract(access(*first), access(*second), shape, len(order), dtype)


def matmul(
    x: Tensor, w: Tensor, transposes: tuple[bool, bool] = (False, False), widens: bool = False
) -> Tensor:
    """As in NumPy. `transposes` swaps the last two axes of either operand."""
    if not (x.rank and w.rank):
        raise Error("it cannot multiply a scalar as a matrix")

    def label(operand: Tensor, matrix: str, is_transposed: bool) -> Labelled:
        matrix = "k" if operand.rank == 1 else matrix[:: -1 if is_transposed else 1]
        return operand, [*range(2 - operand.rank, 0), *matrix]

    first, second = label(x, "mk", transposes[0]), label(w, "kn", transposes[1])
    get_constraints().require_equal(x.shape[first[1].index("k")], w.shape[second[1].index("k")])
    result = [*range(2 - max(x.rank, w.rank), 0), *"m" * (x.rank > 1), *"n" * (w.rank > 1)]
    return multiply_labelled(first, second, result, widens)


def linear(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    """`w` has a row for each output."""
    y = matmul(x, w, (False, True))
    if bias and (bias.rank != 1 or bias.shape != y.shape[-1:]):
        return each(operator.add, y, bias)
    return add_bias(y, bias, y.rank - 1)


def multiply_in_groups(
    x: Tensor, weights: Tensor, ends: Tensor, locate: Callable[[int], AbstractContextManager[None]]
) -> Tensor:
    """Multiplies the rows from `ends[i - 1]` to `ends[i]` by `weights[i]`. Others give zeros.

    Each group is a layer of its own, written within `locate(i)`. So it is quantized like any
    other, and its weights are not read while it has no rows.
    """
    start: Size = 0
    result = fill((x.shape[0], weights.shape[2]), 0, x.dtype)
    for group in range(int(weights.shape[0])):
        position = clamp(read(ends, group).to(I64), start, x.shape[0])
        end = get_builder().name_size(to_index(position), x.shape[0])
        rows = narrow(x, 0, start, end - start)
        with locate(group):
            product = matmul(rows, select(weights, 0, group))
        result, start = insert(result, product, (start, 0)), end
    return result


def determinant(x: Tensor) -> Tensor:
    """Of the last two axes, by Gaussian elimination on the largest pivots."""
    result = full(x.shape[:-2], 1, x.dtype)
    for _ in range(get_constraints().settle(get_constraints().require_equal(*x.shape[-2:]))):
        x, factor = eliminate(x)
        result = each(operator.mul, result, factor)
    return result


def eliminate(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns matrices of one row and column less, and the factor by which that changes theirs."""
    pivots = find_extreme(each(absolute, select(x, x.rank - 1, 0)), -1, is_largest=True)

    def subtract(index: list[Scalar], pivot: Scalar) -> Scalar:
        *batch, row, column = index
        row, peak = where((row + 1).equals(pivot), 0, row + 1), read(x, *batch, pivot, 0)
        share = where(peak.equals(0), 0, read(x, *batch, row, 0) / peak)
        return read(x, *batch, row, column + 1) - share * read(x, *batch, pivot, column + 1)

    def get_factor(batch: list[Scalar], pivot: Scalar) -> Scalar:
        peak = read(x, *batch, pivot, 0)
        return where(pivot.equals(0), peak, -peak)

    shape = (*x.shape[:-2], x.shape[-1] - 1, x.shape[-1] - 1)
    rest = generate(shape, subtract, unsqueeze(pivots, -2, -1))
    return rest, generate(pivots.shape, get_factor, pivots)


def take_diagonals(x: Tensor, labels: Sequence[Hashable]) -> Labelled:
    unique = list(dict.fromkeys(labels))
    if len(unique) == len(labels):
        return x, labels
    shape = [x.shape[labels.index(label)] for label in unique]
    x = conform(x, [shape[unique.index(label)] for label in labels])
    return generate(shape, lambda at: read(x, *(at[unique.index(a)] for a in labels))), unique


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """As in NumPy, from left to right."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")

    def parse(term: str, count: int) -> list[Hashable]:
        """The `count` axes of an ellipsis are numbered from the end."""
        parts = re.findall(r"\.\.\.|.", term)
        return [a for part in parts for a in (range(-count, 0) if part == "..." else [part])]

    terms = list(zip(operands, inputs.split(","), strict=True))
    counts = [x.rank - len(term.replace("...", "")) for x, term in terms]
    labelled = [take_diagonals(x, parse(t, n)) for (x, t), n in zip(terms, counts, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(a for a in inputs if a.isalpha() and inputs.count(a) == 1))
    result = parse(output, max(counts))

    def sum_own(x: Tensor, labels: Sequence[Hashable], needed: Sequence[Hashable]) -> Labelled:
        axes = [axis for axis, label in enumerate(labels) if label not in needed]
        return total(x, axes, keep=False), [label for label in labels if label in needed]

    x, labels = labelled[0]
    for position, other in enumerate(labelled[1:], 2):
        later = [*result, *(label for _, own in labelled[position:] for label in own)]
        pair = sum_own(x, labels, [*later, *other[1]]), sum_own(*other, [*later, *labels])
        labels = [label for label in dict.fromkeys(later) if label in (*labels, *other[1])]
        x = multiply_labelled(*pair, labels)
    x, labels = sum_own(x, labels, result)
    return transpose(x, [labels.index(label) for label in result])
