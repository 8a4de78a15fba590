"""From the items of a sample iterable to batches for a function."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._arrays import Array, Port, as_array, describe, get_kind, to_memory
from ._core import Error


def split(array: Array, port: Port) -> Array | None:
    """Views `array` with one batch for each index of a new first axis, if it fits `port`.

    A short last batch is filled by repeating its rows.
    """
    if get_kind(array) not in ("f" if port.dtype.kind == "f" else "iub"):
        return None
    if port.fits(array.shape):
        return array[np.newaxis]
    if array.ndim and port.fits(array.shape[1:]):
        return array
    if len(port.shape) > 1 and port.fits((port.shape[0] or 1, *array.shape)):
        return split(array[np.newaxis], port)
    rows = port.shape[0] if port.shape else None
    if not (array.ndim and rows and port.fits((rows, *array.shape[1:]))):
        return None
    if rest := len(array) % rows:
        filled = np.resize(array[-rest:], (rows, *array.shape[1:]))
        array = np.concatenate([array[:-rest], filled])
    return array.reshape(len(array) // rows, rows, *array.shape[1:])


def suggest_fix(array: Array, port: Port) -> str:
    if port.dtype.kind == "f" and array.dtype.kind in "iu":
        return "; convert the samples to floats, normalized as the model expects"
    if array.dtype.kind == "U":
        return "; for files, give the path of one, or of a folder of them"
    rank = len(port.shape) - 1
    for place, axes in {"first": (-1, -rank), "last": (-rank, -1)}.items():
        if 2 <= rank <= array.ndim and split(np.moveaxis(array, *axes), port) is not None:
            return f"; the model wants its channels {place}, so transpose the samples"
    return ""


def bind_mapping(item: Mapping[Any, Any], ports: Sequence[Port], where: str) -> list[Any]:
    """Binds by name, or else by being the only array that fits.

    Once a key names an input, the other keys are no inputs, unless one has no name of its own.
    """
    names = {port.name for port in ports}
    spare = [key for key in item if key not in names]
    for number, port in enumerate(ports):
        if len(spare) < len(item) and port.name not in (*item, f"arg{number}"):
            raise Error(f"{where} names some inputs, but no key is '{port.name}'")
    values = []
    for port in ports:
        keys = [port.name] if port.name in item else [key for key in spare if fits(item[key], port)]
        # A vector of labels can look like one sample without its batch axis.
        keys = [key for key in keys if np.ndim(item[key]) >= len(port.shape)] or keys
        if len(keys) != 1:
            found = f"{' and '.join(map(repr, keys))} all fit" if keys else "nothing fits"
            raise Error(f"in {where}, no key is '{port.name}' and {found} its {port}")
        if keys[0] in spare:
            spare.remove(keys[0])
        values.append(item[keys[0]])
    return values


def fits(value: Any, port: Port) -> bool:
    try:
        return split(as_array(value, port.name), port) is not None
    except Error:
        return False


def are_alike(first: Any, second: Any, port: Port) -> bool:
    """A vector of labels can look like one sample without its batch axis."""
    is_labels = np.ndim(second) < min(np.ndim(first), len(port.shape)) and len(first) > 1
    return fits(first, port) and fits(second, port) and not is_labels


def make_stacking_error(values: Sequence[Any], port: Port, where: str) -> Error:
    fix = "stack the samples into one, or name the right one"
    return Error(f"{where} holds {len(values)} arrays that fit input '{port.name}'; {fix}")


def bind(item: Any, ports: Sequence[Port], where: str) -> list[Any]:
    """One value for each port. Surplus ones, such as labels, are left out."""
    # `numpy.savez` numbers the arrays that it is given by position.
    if isinstance(item, Mapping) and list(item) == [f"arr_{i}" for i in range(len(item))]:
        item = list(item.values())
        # Unlike the second item of a tuple, the second array of a file need not be a target.
        if len(item) == 2 and len(ports) == 1 and are_alike(item[0], item[1], ports[0]):
            raise make_stacking_error(item, ports[0], where)
    if isinstance(item, Mapping):
        return bind_mapping(item, ports, where)
    values = list(item) if isinstance(item, tuple | list) else [item]
    if len(values) < len(ports):
        raise Error(f"{where} has nothing for input '{ports[len(values)].name}'")
    # Labels come once. Many arrays like the bound one are more samples.
    if len(ports) == 1 and len(values) > 2 and all(fits(value, ports[0]) for value in values):
        raise make_stacking_error(values, ports[0], where)
    return values[: len(ports)]


def check_values(array: Array, port: Port, where: str) -> None:
    if get_kind(array) == "f":
        if np.isnan(array).any():
            raise Error(f"input '{port.name}' is NaN in {where}")
    elif array.size and array.dtype != port.dtype:
        limits = np.iinfo(port.dtype) if port.dtype.kind != "b" else None
        low, high = (limits.min, limits.max) if limits else (0, 1)
        # MLIR's integers have no sign, unless the port gives them one.
        high = high - low if port.scale is None else high
        if int(array.min()) < low or int(array.max()) > high:
            raise Error(f"input '{port.name}' has values beyond {port.dtype.name} in {where}")


def batches(item: Any, ports: Sequence[Port], where: str) -> Iterator[list[Array]]:
    """The batches in one item. An input with a single batch is part of them all."""
    stacks = []
    # For each batch size, the rows of the inputs that are cut into such batches.
    rows: dict[int | None, int] = {}
    for port, value in zip(ports, bind(item, ports, where), strict=True):
        array = as_array(value, f"input '{port.name}' of {where}")
        stack = split(array, port)
        if stack is None:
            raise Error(
                f"input '{port.name}' expects {port}, or several such batches along the first "
                f"axis, but {where} is {describe(array.dtype, array.shape)}"
                + suggest_fix(array, port)
            )
        if array.ndim == len(port.shape) and not port.fits(array.shape):
            earlier = rows.setdefault(port.shape[0], len(array))
            if earlier != len(array):
                raise Error(f"the inputs in {where} hold {earlier} and {len(array)} rows")
        stacks.append(stack)
    counts = {len(stack) for stack in stacks} - {1}
    if len(counts) > 1:
        raise Error(f"the inputs in {where} hold different numbers of batches: {sorted(counts)}")
    for index in range(counts.pop() if counts else 1):
        batch = []
        for port, stack in zip(ports, stacks, strict=True):
            array = stack[index % len(stack), ...]
            check_values(array, port, where if len(stack) == 1 else f"batch {index} of {where}")
            batch.append(to_memory(array, port))
        yield batch
