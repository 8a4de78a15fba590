"""TFLite's operators and its scheme, against the reference kernels of LiteRT."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_graphs import SUMS_CODES
from tflite_recipes import (
    RECIPES,
    Recipe,
    Tensor,
    format_table,
    list_types,
    make_operands,
    make_outputs,
    serialize,
)
from tflite_runtimes import run_micro

import quantopt

CASES = [
    pytest.param(recipe, dtype, id=f"{recipe.op}-{dtype}")
    for recipe in RECIPES
    for dtype in list_types(recipe)
]
# LiteRT has no kernel for the first. Its kernels for the others are themselves more than a step
# from the true result.
WITHOUT_ORACLE = {("BATCH_MATMUL", "uint8"), ("RESIZE_BILINEAR", "int16"), ("TANH", "int16")}
WITHOUT_ORACLE |= set() if SUMS_CODES else {("SUM", "int8"), ("SUM", "int16")}
BY_NAME = {recipe.op: recipe for recipe in RECIPES}
# SSE2 has no shift by a vector of counts, so LLVM makes powers of two with `cvttps2dq`.
FLOAT_INSTRUCTION = re.compile(
    r"^\s+v?(cvt(?!tps2dq)|fn?m|(add|sub|mul|div|max|min|sqrt|round)[ps][sd])", re.M
)


def run_litert(model, inputs):
    interpreter = Interpreter(
        model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    for port, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def get_inputs(operands):
    return [tensor.get_stored() for tensor in operands if not tensor.is_constant]


def build(recipe, dtype):
    """Returns the model, its operands and its outputs, which hold the float model's results."""
    floats = make_operands(recipe, "float32")
    real = get_inputs(floats)
    if "QUANTIZE" not in recipe.op:
        unknown = make_outputs(
            recipe, "float32", floats, [np.zeros(recipe.shape)] * recipe.num_outputs
        )
        real = run_litert(serialize(recipe, floats, unknown), real)
    operands = make_operands(recipe, dtype)
    outputs = make_outputs(recipe, dtype, operands, real)
    return serialize(recipe, operands, outputs), operands, outputs


def load(content, tmp_path, check=False):
    (tmp_path / "m.tflite").write_bytes(content)
    return quantopt.load(tmp_path / "m.tflite", check=check)


def run(model, inputs, target="host"):
    results = model.compile(target, 1)(*inputs)
    return results if isinstance(results, tuple) else (results,)


def dequantize(tensor, codes):
    if tensor.scales is None:
        return codes
    scales = np.reshape(tensor.scales, [-1] + [1] * (codes.ndim - tensor.axis - 1))
    return np.float32((np.int64(codes) - tensor.zero_point) * scales)


def compute_in_float(recipe, operands, outputs):
    """The float kernel on the dequantized operands, rounded in NumPy."""
    floats = [
        Tensor(
            dequantize(t, t.get_stored()),
            t.dtype if t.scales is None else np.float32,
            t.is_constant,
        )
        for t in operands
    ]
    results = run_litert(
        serialize(recipe, floats, [Tensor(t.data) for t in outputs]), get_inputs(floats)
    )
    return [
        dataclasses.replace(t, data=y).get_stored() for t, y in zip(outputs, results, strict=True)
    ]


def assert_close(actual, expected, steps):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
        else:
            assert np.abs(np.int64(got) - wanted).max() <= (
                steps if wanted.dtype.kind != "b" else 0
            )


@pytest.mark.parametrize(("recipe", "dtype"), CASES)
def test_operator(recipe, dtype, tmp_path):
    content, operands, outputs = build(recipe, dtype)
    inputs = get_inputs(operands)
    if (recipe.op, dtype) in WITHOUT_ORACLE:
        expected = compute_in_float(recipe, operands, outputs)
    else:
        expected = run_litert(content, inputs)
    model = load(content, tmp_path, check=(recipe.op, dtype) != ("BATCH_MATMUL", "uint8"))
    assert_close(run(model, inputs), expected, steps=recipe.exact != "always")
    if dtype == "float32":
        return

    integer = model.quantize()
    real = [dequantize(t, t.get_stored()) for t in operands if not t.is_constant]
    simulated = run(integer.to_fake_quant(), real)
    codes = [
        dataclasses.replace(t, data=y).get_stored() for t, y in zip(outputs, simulated, strict=True)
    ]
    assert_close(codes, expected, steps=recipe.exact != "always")

    if recipe.op == "DEQUANTIZE":
        return
    if not recipe.has_integer_only:
        with pytest.raises(
            quantopt.Error, match=f"integer-only: .*{recipe.op}.* needs floating point"
        ):
            model.quantize(integer_only=True)
        return
    integer = model.quantize(integer_only=True)
    assert_close(run(integer, inputs), expected, steps=recipe.exact == "never")
    integer.export(tmp_path / "m.s")
    assert not FLOAT_INSTRUCTION.search((tmp_path / "m.s").read_text())


@pytest.mark.parametrize("op", ["AVERAGE_POOL_2D", "FULLY_CONNECTED", "MEAN", "SOFTMAX"])
def test_integer_only_equals_tflite_micro(op, tmp_path):
    """It takes many inputs, since other arithmetic would differ only at rare ties."""
    content, operands, _ = build(BY_NAME[op], "int8")
    (x,) = get_inputs(operands)
    function = load(content, tmp_path).quantize(integer_only=True).compile(threads=1)
    rng = np.random.default_rng(0)
    samples = [[rng.integers(-128, 128, x.shape, np.int8) >> number % 6] for number in range(300)]
    for inputs, (expected,) in zip(samples, run_micro(tmp_path / "m.tflite", samples), strict=True):
        np.testing.assert_array_equal(function(*inputs), expected)


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [
        case
        for number, case in enumerate(c for c in CASES if c.values[1] != "float32")
        # Fixed ranges differ between the types. The other rules take turns.
        if "QUANTIZE" not in case.values[0].op
        and (isinstance(case.values[0].grid, tuple) or number % 2 == 0)
    ],
)
def test_scheme(recipe, dtype, tmp_path):
    content, operands, outputs = build(recipe, "float32")
    real = get_inputs(operands)
    activations = dtype[0] + dtype.partition("int")[2]
    function = (
        load(content, tmp_path)
        .quantize(
            [tuple(real)],
            scheme="tflite",
            activations=activations,
            method="minmax",
            integer_io=True,
        )
        .compile(threads=1)
    )
    if recipe.op == "SHAPE":
        return
    grids = [(port.scale, port.zero_point) for port in (*function.inputs, *function.results)]
    assert {port.dtype.name for port in function.inputs} == {dtype}
    assert dtype != "int16" or {zero_point for _, zero_point in grids} <= {0, None}
    if recipe.grid == "same":
        assert len(set(grids)) == 1
    elif isinstance(recipe.grid, tuple):
        (fixed,) = make_outputs(recipe, dtype, [], [np.zeros(1)])
        assert grids[-1] == (fixed.scales[0], fixed.zero_point)

    results = function(*(
        Tensor(x, dtype, scales=[port.scale], zero_point=port.zero_point).get_stored()
        for x, port in zip(real, function.inputs, strict=True)
    ))  # fmt: skip
    results = results if isinstance(results, tuple) else (results,)
    for codes, port, output in zip(results, function.results, outputs, strict=True):
        if port.scale:
            error = (np.int64(codes) - port.zero_point) * port.scale - output.data
            assert np.abs(error).max() < 0.04 * np.abs(output.data).max()
        else:
            assert np.mean(codes == output.data) > 0.95


def test_the_docs_list_the_recipes():
    assert format_table() in (Path(__file__).parents[2] / "docs/tflite.md").read_text()


def test_an_unknown_operator_is_named(tmp_path):
    x = Tensor(np.zeros(3))
    with pytest.raises(quantopt.Error, match="unsupported operator 'COS'"):
        load(serialize(Recipe("COS", []), [x], [x]), tmp_path)


def test_a_fake_quant_model_keeps_integer_constants_and_names(tmp_path):
    content, _, _ = build(BY_NAME["CONV_2D"], "int16")
    text = str(load(content, tmp_path).quantize().to_fake_quant())
    assert re.search(r"@main\(%arg0: tensor<2x7x6x4xf32> .*-> \(tensor<2x4x3x5xf32>", text)
    assert sorted(re.findall(r"quantopt\.dequantize %cst\S* <(\w+)", text)) == ["i64", "i8"]
    assert text.count("quantopt.fake_quant") == 2
    assert 'quantopt.name = "t3"' in text
    assert not re.search(r"quantopt\.(conv|quantize|requantize)", text)


@pytest.mark.parametrize("op", ["CONV_2D", "STRIDED_SLICE", "GATHER"])
def test_damaged_files(op, tmp_path):
    """Each is refused with an error, unless it still is a model, which must then compile."""
    content, _, _ = build(BY_NAME[op], "int8")
    for size in range(0, len(content) - 8, 5):
        with pytest.raises(quantopt.Error, match="could not import"):
            load(content[:size], tmp_path)
    rng = np.random.default_rng(0)
    refusals = 0
    for attempt in range(400):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(content), size=2)] = rng.choice([0, 1, 127, 255], 2)
        try:
            model = load(damaged.tobytes(), tmp_path)
            if attempt % 20 == 0:
                model.compile()
        except quantopt.Error:
            refusals += 1
    assert refusals > 50
