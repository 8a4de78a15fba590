"""PyTorch's own samples for its operators, against eager PyTorch. Each is right or refused."""

import collections
import re
import zlib

import numpy as np
import pytest
import torch
from differential import (
    EDGE_VALUES,
    NOT_FINITE,
    SEED,
    assert_floors,
    assert_same,
    is_refusal,
    with_edges,
)
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core
from torch.utils import _pytree as pytree

import quantopt

# Their results are unspecified, depend on the layout in memory, or are not made of real tensors.
# Those under `torch.ops` are private, and PyTorch's own decompositions give other results.
LEFT_OUT = re.compile(
    r"^torch\.ops|empty|resize|as_strided|jiterator|sparse|^fft|^c(double|float|half)$|complex"
)
# These may order equal elements in any way.
FOR_DISTINCT_VALUES = re.compile(r"topk|sort|kthvalue|median|mode")
OTHER_TYPES = [
    torch.uint8,
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.bool,
    torch.float64,
]
OPS = {op.full_name: op for op in op_db if not LEFT_OUT.search(op.full_name)}
NUM_PARTS = 4
QUICK = [
    *("add", "argmax", "cat", "clamp", "cumsum", "div.floor_rounding", "fmod", "gather"),
    *("index_put", "log1p", "matmul", "nn.functional.avg_pool2d", "nn.functional.conv_transpose2d"),
    *("nn.functional.interpolate.bilinear", "nn.functional.pad.reflect", "pow", "sort", "sum"),
]


class Call(torch.nn.Module):
    def __init__(self, op, sample):
        super().__init__()
        self.op = op.op
        self.leaves, self.structure = pytree.tree_flatten(
            (sample.input, sample.args, sample.kwargs)
        )

    def list_tensors(self):
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def forward(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return self.op(first, *args, **kwargs)


def run_eagerly(module, arrays):
    """None if PyTorch does not take the inputs."""
    try:
        results = module([torch.from_numpy(array.copy()) for array in arrays])
        return [leaf.detach().numpy() for leaf in pytree.tree_leaves(results)]
    except Exception:
        return None


def resize(rng, arrays, ports):
    """Each free size becomes another, and equal ones stay equal."""
    sizes = collections.defaultdict(lambda: int(rng.integers(1, 12)))
    return [
        np.asarray(
            rng.choice(
                x.ravel(), [fixed or sizes[n] for n, fixed in zip(x.shape, port.shape, strict=True)]
            )
        )
        if x.size
        else x
        for x, port in zip(arrays, ports, strict=True)
    ]


def try_sample(op, dtype, is_dynamic, rng):
    """Yields a name for each comparison."""
    torch.manual_seed(rng.integers(1 << 30))
    samples = list(op.sample_inputs("cpu", dtype))
    if not samples:
        return
    module = Call(op, samples[rng.integers(len(samples))])
    try:
        arrays = [tensor.detach().numpy().copy() for tensor in module.list_tensors()]
    except (RuntimeError, TypeError):
        return
    if dtype == torch.uint8 and not op.name.startswith(("nn.", "index", "scatter", "masked")):
        arrays = [x * np.uint8(29) if x.dtype == np.uint8 else x for x in arrays]
    if isinstance(op, core.UnaryUfuncInfo | core.BinaryUfuncInfo) and dtype.is_floating_point:
        edges = EDGE_VALUES + NOT_FINITE
        arrays = [with_edges(rng, x, edges) if x.dtype.kind == "f" else x for x in arrays]
    arrays = list(map(np.asarray, arrays))
    if (expected := run_eagerly(module, arrays)) is None:
        return
    # PyTorch interpolates bytes in fixed point.
    steps = 2 * bool(re.search("interpolate|upsample", op.name))
    free = (
        [[dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in arrays]] if arrays else None
    )
    try:
        example = (list(map(torch.from_numpy, arrays)),)
        model = quantopt.from_torch(
            module, example, dynamic_shapes=free if is_dynamic else None, check=False
        )
        function = model.compile(threads=1)
        assert_same(function(*arrays), expected, steps)
    except quantopt.Error as error:
        assert is_refusal(error)
        print(op.full_name, error)
        return
    yield "own_sizes"
    # Values that are drawn again would repeat, offsets and boundaries would be out of order,
    # and unpooling would write two values to one place.
    fixed = f"{FOR_DISTINCT_VALUES.pattern}|bucketize|embedding_bag|unpool"
    can_resize = not re.search(fixed, op.name)
    for _ in range(3 * is_dynamic * can_resize):
        others = resize(rng, arrays, function.inputs)
        if (expected := run_eagerly(module, others)) is not None:
            try:
                assert_same(function(*others), expected, steps)
                yield "other_sizes"
            except quantopt.Error as error:
                assert "do not fit" in str(error) or "index" in str(error)


def try_operator(name):
    op, rng = OPS[name], np.random.default_rng([SEED, zlib.crc32(name.encode())])
    supported = op.supported_dtypes("cpu")
    others = [dtype for dtype in OTHER_TYPES if dtype in supported]
    others = [] if FOR_DISTINCT_VALUES.search(name) else others
    first = torch.float32 if torch.float32 in supported else torch.int64
    second = others[rng.integers(len(others))] if others else first
    is_dynamic = bool(rng.integers(2))
    names = [*try_sample(op, first, is_dynamic, rng), *try_sample(op, second, not is_dynamic, rng)]
    return names + ["operators"] * bool(names)


def test_common_operators():
    assert_floors(try_operator, QUICK, operators=1, own_sizes=1.7, other_sizes=1.5)


@pytest.mark.large
@pytest.mark.parametrize("part", range(NUM_PARTS))
def test_all_operators(part):
    assert_floors(
        try_operator, list(OPS)[part::NUM_PARTS], operators=0.68, own_sizes=1.3, other_sizes=1.6
    )
