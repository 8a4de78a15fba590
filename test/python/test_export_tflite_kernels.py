"""Within the limits that the exporter keeps, each kernel gives what its float form does."""

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert", reason="needs quantopt[tflite]")

from tflite_graphs import Subgraph, run_model
from tflite_runtimes import RUNTIMES

from quantopt.exporters.plan import Grid
from quantopt.exporters.tflite import kernels

SHAPE = (1, 6, 6, 8)
#: The constant operands of an operator, the name of its options, and those.
FORMS = {
    "ADD": ([], "Add", {"potScaleInt16": False}),
    "SUB": ([], "Sub", {"potScaleInt16": False}),
    "MUL": ([], "Mul", {"fusedActivationFunction": 3}),
    "BATCH_MATMUL": ([], "BatchMatMul", {"adjY": True}),
    "GELU": ([], "Gelu", {}),
    "L2_NORMALIZATION": ([], "L2Norm", {}),
    "LEAKY_RELU": ([], "LeakyRelu", {"alpha": -0.5}),
    "MEAN": ([[1, 2]], "Reducer", {"keepDims": True}),
    "SUM": ([[3]], "Reducer", {}),
    "SOFTMAX": ([], "Softmax", {"beta": 0.5}),
}
BINARY = {"ADD", "BATCH_MATMUL", "MUL", "PRELU", "SQUARED_DIFFERENCE", "SUB"}
FIXED_GRIDS = {
    ("probability", "int8"): (2**-8, -128),
    ("unit", "int8"): (2**-7, 0),
    ("log_probability", "int8"): (2**-4, 127),
}


def build(kind, grids, shape):
    """The last of `grids` is the result's. Each is None for floats."""
    constants, name, options = FORMS.get(kind, ([], "", {}))
    types = [(own.dtype, (own.scale, own.zero_point)) if own else ("float32",) for own in grids]
    graph = Subgraph()
    ports = [graph.port(SHAPE, *own) for own in types[:-1]]
    result = graph.operate(kind, [*ports, *constants], types[-1:], name, **options)
    graph.record.tensors[result].shape = list(shape)
    return graph


def list_result_grids(kind, first, exact):
    if kind in kernels.FIXED:
        fixed = FIXED_GRIDS.get((kernels.FIXED[kind], first.dtype.name), (2**-15, 0))
        return [Grid(*fixed, first.dtype)]
    if kind in kernels.SHARING:
        return [first]
    fit = (float(np.abs(exact).max()) or 1) / np.iinfo(first.dtype).max
    powers = -30, -12, 0, 4, 6, 8, 12, 14, 16, 20
    return [Grid(float(np.float32(fit / 2**own)), first.zero_point, first.dtype) for own in powers]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        (kind, np.dtype(dtype))
        for kind in sorted({*kernels.FREE, *kernels.FIXED, "RELU6"})
        for dtype in ("int8", "int16")
        if dtype == "int8" or kind not in {*kernels.ONLY_BYTES, "GELU", "LOGISTIC", "TANH"}
    ],
    ids=str,
)
def test_kernel(kind, dtype, tmp_path):
    rng, top, count, compared = (
        np.random.default_rng(0),
        np.iinfo(dtype).max,
        1 + (kind in BINARY),
        0,
    )
    # A table of 512 pieces stands for the exponential of 16 bits.
    slack = 160 if (dtype, kind) == ("int16", "SOFTMAX") else 2
    for power in (-30, -20, -15, -4, 0, 3, 7, 12, 15, 20):
        scale, zero_point = 1.125 * 2**power / (top + 1), 5 * (dtype == "int8")
        grids = [Grid(scale, zero_point, dtype), Grid(0.75 * scale, -zero_point, dtype)][:count]
        gains = top * rng.choice([1, 0.3, 0.03], (count, 1, 6, 1, 1))
        codes = np.rint(rng.uniform(-1, 1, (count, *SHAPE)) * gains).astype(dtype)
        reals = [
            (np.float32(x) - g.zero_point) * g.scale for x, g in zip(codes, grids, strict=True)
        ]
        [exact] = run_model(build(kind, [None] * (count + 1), [1]).serialize(), np.float32(reals))
        for result in list_result_grids(kind, grids[0], exact):
            graph = build(kind, [*grids, result], exact.shape)
            operands = [kernels.Codes(grid, SHAPE) for grid in grids]
            options = graph.record.operators[0].builtinOptions
            call = kernels.Call(kind, options, operands, kernels.Codes(result, exact.shape))
            if call.overflows() or call.is_coarse():
                continue
            (path := tmp_path / "m.tflite").write_bytes(graph.serialize())
            compared += 1
            for name, run in RUNTIMES.items():
                if (name, kind) != ("TFLite Micro", "GELU"):
                    [[actual]] = run(path, [list(codes)])
                    gap = np.abs(np.int32(actual) - result.quantize(np.float64(exact))).max()
                    assert gap <= slack, (name, grids, result)
    assert compared >= 5
