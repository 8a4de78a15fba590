"""The loops that all other ops are made of: maps, reductions and sequential loops."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from ..._error import Error
from ...execution.arrays import Array
from .builder import Tensor, get_builder, get_constraints
from .scalars import (
    MAX_SYMBOLIC_SIZE,
    Operand,
    Scalar,
    UnknownError,
    emit,
    from_index,
    get_name,
    make_known,
    number,
    to_index,
)
from .sizes import Shape, Size, is_static, normalize
from .types import F32, HALVES, I64, DType, spell_element, widen

#: How an op reads a tensor: for each axis, an affine expression of the loops `d0`, `d1`, ...
Access: TypeAlias = tuple[Tensor, Sequence[str]]
Body: TypeAlias = Callable[..., Scalar]

# Known results are computed at once if they are no larger than this, or than an operand.
MAX_FOLDED_SIZE = 4096
# Weights of f16 or bf16 with this many elements are widened only when they are used.
MIN_NARROW_SIZE = 1 << 16


def constant(values: Any, dtype: Any = None) -> Tensor:
    """A tensor of numbers, or of sizes."""
    array = np.asarray(values)
    dtype = widen(dtype or (I64 if array.dtype == object else array.dtype))
    return Tensor(array.shape, dtype, known=make_known(array, dtype))


def keep_narrow(array: Array) -> Tensor:
    """As `constant`, but a large array of f16 or bf16 is held as it is."""
    if array.dtype in HALVES and array.size >= MIN_NARROW_SIZE:
        return Tensor(array.shape, F32, known=array)
    return constant(array)


def name_loops(count: int, first: int = 0) -> list[str]:
    return [f"d{index}" for index in range(first, first + count)]


def empty(shape: Sequence[Size], dtype: DType) -> Tensor:
    builder = get_builder()
    shape = list(map(normalize, shape))
    if any(is_static(size) and size < 0 for size in shape):
        raise Error(f"it gives the shape {shape}")
    dynamic = ", ".join(builder.index(size) for size in shape if not is_static(size))
    return builder.emit(f"tensor.empty({dynamic}) :", shape, dtype)


def fill(shape: Sequence[Size], value: Any, dtype: DType) -> Tensor:
    """Always an op, as the initial value of a reduction has to be."""
    builder, result = get_builder(), empty(shape, dtype)
    operands = f"ins({builder.scalar(value, dtype)} : {spell_element(dtype)})"
    text = f"linalg.fill {operands} outs({builder.list_operands([result])}) ->"
    return builder.emit(text, shape, dtype)


def can_fold(shape: Sequence[Size], operands: Sequence[Tensor] = ()) -> bool:
    if not is_static(*shape) or any(x.known is None for x in operands):
        return False
    return math.prod(shape) <= max([MAX_FOLDED_SIZE, *(math.prod(x.shape) for x in operands)])


def full(shape: Sequence[Size], value: Any, dtype: DType) -> Tensor:
    shape = list(map(normalize, shape))
    known = make_known(value, dtype)
    is_small = can_fold(shape) and min(shape, default=0) >= 0
    folded = try_folding(tuple(shape), lambda: Scalar(dtype, known=known)) if is_small else None
    return folded or fill(shape, known.item(), dtype)


def get_position(loop: int) -> Scalar:
    """The counter of a loop of the op whose body is being written."""
    return from_index(emit(f"linalg.index {loop} : index", I64).name)


def write_generic(
    inputs: Sequence[Access],
    outputs: Sequence[Access] | Shape,
    num_loops: int,
    body: Callable[..., Scalar | Sequence[Scalar]],
) -> list[Tensor]:
    """Writes a `linalg.generic`. The loops that the outputs leave out are reductions.

    `body` takes an element of each input and output. If `outputs` is only a shape, `body`
    takes those of the inputs alone, and what it returns gives the results their types.
    """
    builder = get_builder()
    accesses: list[Any] = [output for output in outputs if isinstance(output, tuple)]
    arguments = [Scalar(x.dtype, builder.make_name()) for x, _ in (*inputs, *accesses)]
    with builder.region() as lines:
        yielded = body(*arguments)
        values = [yielded] if isinstance(yielded, Scalar) else list(yielded)
        names = ", ".join(map(get_name, values))
    if not accesses:
        accesses = [(empty(outputs, x.dtype), name_loops(num_loops)) for x in values]
        arguments += [Scalar(x.dtype, builder.make_name()) for x in values]
    results = [tensor for tensor, _ in accesses]
    # A loop of no steps leaves the outputs as they are.
    if any(0 in tensor.shape for tensor, _ in (*inputs, *accesses)):
        return results

    loops = name_loops(num_loops)
    maps = ", ".join(
        f"affine_map<({', '.join(loops)}) -> ({', '.join(indices)})>"
        for _, indices in (*inputs, *accesses)
    )
    kinds = ", ".join('"parallel"' if loop in accesses[0][1] else '"reduction"' for loop in loops)
    operands = f"ins({builder.list_operands([x for x, _ in inputs])}) " if inputs else ""
    operands += f"outs({builder.list_operands(results)})"
    name = builder.make_name()
    builder.lines += [
        f"{name}:{len(results)} = linalg.generic "
        f"{{indexing_maps = [{maps}], iterator_types = [{kinds}]}} {operands} {{",
        f"^bb0({', '.join(f'{x.name}: {spell_element(x.dtype)}' for x in arguments)}):",
        *lines,
        f"linalg.yield {names} : {', '.join(spell_element(x.dtype) for x in results)}",
        f"}} -> ({', '.join(x.type for x in results)}) loc({builder.location})",
    ]
    return [Tensor(x.shape, x.dtype, f"{name}#{index}") for index, x in enumerate(results)]


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """Only a size that is 1 for all inputs of the model is stretched."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1:
                result[axis] = get_constraints().require_equal(result[axis], size)
    return tuple(result)


def access_broadcast(x: Tensor, shape: Shape) -> Access:
    pairs = zip(x.shape, shape[len(shape) - x.rank :], strict=True)
    loops = name_loops(x.rank, len(shape) - x.rank)
    indices = [
        "0" if own == 1 and size != 1 else loop
        for (own, size), loop in zip(pairs, loops, strict=True)
    ]
    if x.known is None or 1 not in x.shape or x.shape == shape:
        return x, indices
    # The passes know a bias, or a factor for each channel, by its having no other axes.
    kept = [index for index, size in zip(indices, x.shape, strict=True) if size != 1]
    return constant(x.known.squeeze(), x.dtype), kept


def try_folding(shape: Shape, compute: Callable[[], Scalar]) -> Tensor | None:
    with get_builder().region(), suppress(UnknownError):
        result = compute()
        is_symbolic = result.known is not None and result.known.dtype == object
        if result.known is not None and not (is_symbolic and math.prod(shape) > MAX_SYMBOLIC_SIZE):
            return constant(np.broadcast_to(result.known, shape), result.dtype)
    return None


def generate(shape: Sequence[Size], body: Body, *inputs: Tensor, uses_index: bool = True) -> Tensor:
    """A tensor whose element at `index` is `body(index, *elements)`. The inputs are broadcast."""
    shape = tuple(map(normalize, shape))
    broadcast_shapes(shape, *(x.shape for x in inputs))
    if can_fold(shape, inputs):
        grid = np.indices(shape, I64, sparse=True) if uses_index else ()
        index = [Scalar(I64, known=positions) for positions in grid]
        elements = [Scalar(x.dtype, known=make_known(x.known, x.dtype)) for x in inputs]
        if folded := try_folding(shape, lambda: body(index, *elements)):
            return folded
    # An input of one known element becomes a constant of the body.
    varying = [x for x in inputs if x.known is None or x.known.size != 1]

    def compute(*arguments: Scalar) -> Scalar:
        given = iter(arguments)
        elements = [
            next(given)
            if x.known is None or x in varying
            else Scalar(x.dtype, known=x.known.reshape(()))
            for x in inputs
        ]
        return body(list(map(get_position, range(len(shape) * uses_index))), *elements)

    accesses = [access_broadcast(x, shape) for x in varying]
    return write_generic(accesses, shape, len(shape), compute)[0]


def each(body: Body, *inputs: Tensor) -> Tensor:
    """Applies `body` to the elements of `inputs`, which broadcast as in NumPy."""
    shape = broadcast_shapes(*(x.shape for x in inputs))
    return generate(shape, lambda _, *elements: body(*elements), *inputs, uses_index=False)


def update(body: Callable[..., Any], targets: Sequence[Tensor], *inputs: Tensor) -> list[Tensor]:
    """Overwrites `targets`, which in a loop saves their copies. All tensors have one shape.

    `body` takes an element of each input and then of each target.
    """
    loops = name_loops(targets[0].rank)
    return write_generic(
        [(x, loops) for x in inputs], [(x, loops) for x in targets], len(loops), body
    )


def write_loop(
    count: Size, carried: Sequence[Any], step: Callable[[str, list[Any]], Sequence[Any]]
) -> list[Any]:
    """Writes an `scf.for` that carries tensors and scalars. `step` gets the counter's name."""
    builder = get_builder()
    counter, name = f"%i{next(builder.counter)}", builder.make_name()
    types = ", ".join(x.type if isinstance(x, Tensor) else spell_element(x.dtype) for x in carried)

    def rename(x: Tensor | Scalar, new: str) -> Tensor | Scalar:
        return Tensor(x.shape, x.dtype, new) if isinstance(x, Tensor) else Scalar(x.dtype, new)

    def use(x: Any, like: Tensor | Scalar) -> str:
        return builder.use(conform(x, like.shape)) if isinstance(like, Tensor) else get_name(x)

    current = [rename(x, builder.make_name()) for x in carried]
    pairs = ", ".join(f"{a.name} = {use(b, b)}" for a, b in zip(current, carried, strict=True))
    with builder.region() as lines:
        following = [use(*pair) for pair in zip(step(counter, current), carried, strict=True)]
    builder.lines += [
        f"{name}:{len(carried)} = scf.for {counter} = {builder.index(0)} to {builder.index(count)} "
        f"step {builder.index(1)} iter_args({pairs}) -> ({types}) {{",
        *lines,
        f"scf.yield {', '.join(following)} : {types}",
        f"}} loc({builder.location})",
    ]
    return [rename(x, f"{name}#{index}") for index, x in enumerate(carried)]


def repeat(
    count: Size, carried: Sequence[Tensor], step: Callable[[Size, list[Tensor]], Sequence[Tensor]]
) -> list[Tensor]:
    """Runs `step` on its own results `count` times. They have to keep their shapes."""

    def write_step(counter: str, current: list[Tensor]) -> Sequence[Tensor]:
        return step(get_builder().name_size(counter, count - 1), current)

    return write_loop(count, carried, write_step) if count != 0 else list(carried)


def visit(
    target: Tensor, shape: Sequence[Size], step: Callable[[Tensor, list[Scalar]], Tensor]
) -> Tensor:
    """Passes `target` through `step` once for each index of `shape`, in row-major order."""
    if 0 in shape:
        return target
    if not shape:
        return step(target, [])

    def write_step(counter: str, current: list[Tensor]) -> list[Tensor]:
        first = from_index(counter)
        return [visit(current[0], shape[1:], lambda x, rest: step(x, [first, *rest]))]

    result: Tensor = write_loop(shape[0], [target], write_step)[0]
    return result


def write(target: Tensor, positions: Sequence[Operand], value: Scalar) -> Tensor:
    """`target`, with one element changed."""
    builder, indices = get_builder(), ", ".join(map(to_index, positions))
    text = f"tensor.insert {get_name(number(value, target.dtype))} into {builder.use(target)}"
    return builder.emit(f"{text}[{indices}] :", target.shape, target.dtype)


def conform(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Requires `x` to have `shape`, and gives it the type that goes with that."""
    shape = tuple(map(normalize, shape))
    if x.rank != len(shape):
        raise Error(f"expected a tensor of rank {len(shape)}, but got the shape {list(x.shape)}")
    if shape == x.shape:
        return x
    for own, size in zip(x.shape, shape, strict=True):
        get_constraints().require_equal(own, size)
    result = Tensor(shape, x.dtype, get_builder().use(x), unshaped=x.unshaped)
    if result.type == x.type:
        return result
    return get_builder().emit(f"tensor.cast {result.name} : {x.type} to", shape, x.dtype)


def refine(x: Tensor) -> Tensor:
    """`x`, with its sizes simplified by what the inputs have been required to satisfy since."""
    simplify = get_constraints().simplify
    if x.known is not None and x.known.dtype == object:
        return constant(np.asarray(np.frompyfunc(simplify, 1, 1)(x.known), object), x.dtype)
    return x if is_static(*x.shape) else conform(x, [simplify(size) for size in x.shape])
