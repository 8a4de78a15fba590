"""Integer layers: every target and thread count must equal NumPy bit for bit."""

import re
import subprocess

import numpy as np
import pytest
from emulator import compile_for
from guarded import ARM_TARGETS, check_guarded
from support import (
    VECTOR_TARGETS,
    VNNI_TARGETS,
    Params,
    constant,
    convolve,
    function,
    needs_avx2,
    signless,
    tensor,
    type_of,
    zeros,
)

import quantopt

SIZES = [1, 1, 2, 3, 5, 6, 7, 15, 16, 17, 31, 33, 64, 100, 257]


def check(text, inputs, expected):
    model = quantopt.parse(text)
    inputs = list(map(signless, inputs))
    runs = [model.compile("reference"), model.transform("quantopt-pack").compile("reference")]
    runs += [model.compile(target, threads) for target in VECTOR_TARGETS for threads in (1, 2)]
    runs += [model.compile(target) for target in VNNI_TARGETS]
    for run in runs:
        np.testing.assert_array_equal(run(*inputs), signless(expected), strict=True)
    for target in ["x86-64", *ARM_TARGETS]:
        check_guarded(model, runs[0].inputs, inputs, expected, target)
    # sm_89 differs from sm_80 only in FP8.
    for target in ("sm_80", "sm_90"):
        actual = compile_for(model, target)(*inputs)
        np.testing.assert_array_equal(actual, signless(expected), strict=True)


def random_codes(rng, shape, dtype):
    """A third are the extreme codes, where saturating kernels go wrong."""
    limits = np.iinfo(dtype)
    codes = rng.integers(limits.min, limits.max, shape, endpoint=True)
    extremes = rng.choice([limits.min, limits.max], shape)
    return np.where(rng.random(shape) < 1 / 3, extremes, codes).astype(dtype)


class Layer:
    """Random operands, parameters and epilogue for a matmul or a convolution."""

    def __init__(self, rng, input_shape, weight_shape, dtypes=(np.uint8, np.int8)):
        self.rng = rng
        columns = weight_shape[-1]
        input_type, weight_type = (dtypes[i] for i in rng.integers(len(dtypes), size=2))
        self.x = random_codes(rng, input_shape, input_type)
        self.w = random_codes(rng, weight_shape, weight_type)
        self.input = Params(input_type, 1.0, int(random_codes(rng, (), input_type)))
        self.weights = [
            Params(weight_type),
            Params(weight_type, 1.0, int(random_codes(rng, (), weight_type))),
            Params(weight_type, np.ones(columns), random_codes(rng, columns, weight_type)),
        ][rng.integers(3)]
        self.sum_type = np.int32 if self.x.itemsize == self.w.itemsize == 1 else np.int64
        self.bias = rng.integers(-(10**5), 10**5, columns).astype(self.sum_type)

    def centered(self):
        return np.int64(self.x) - self.input.zero_point, np.int64(self.w) - self.weights.zero_point

    def make_epilogue(self, sums):
        rank, sum_type = sums.ndim, f"i{8 * self.bias.itemsize}"
        scales = self.rng.uniform(0.5, 2, sums.shape[-1]) * 100 / (np.abs(sums).max() + 1)
        source = Params(self.sum_type, scales)
        target = Params(np.uint8, 0.75, int(self.rng.integers(256)))
        dequantize = f"quantopt.dequantize %sum {source:{rank}} : {sum_type} to f32"
        requantize = f"quantopt.requantize half_even %sum {source:{rank}} to {target}"
        body, expected = [
            (f"quantopt.yield %sum : {sum_type}", sums.astype(self.sum_type)),
            (f"%0 = {dequantize}\nquantopt.yield %0 : f32", source.dequantize(sums)),
            (
                f"%0 = {requantize} : {sum_type} to i8\nquantopt.yield %0 : i8",
                target.requantize(sums, scales),
            ),
        ][self.rng.integers(3)]
        return f"^bb0(%sum: {sum_type}):\n{body}", expected

    def check(self, op, products, attributes=""):
        epilogue, expected = self.make_epilogue(products + self.bias)
        rows_are_dynamic, weights_are_input = self.rng.random(2) < 0.3

        def declared(array):
            first = None if rows_are_dynamic and array.ndim > 1 else array.shape[0]
            return tensor((first, *array.shape[1:]), array.dtype)

        arguments = {"x": declared(self.x)} | ({"w": type_of(self.w)} if weights_are_input else {})
        body = f"""
            {"" if weights_are_input else f"%w = {constant(self.w)}"}
            %b = {constant(self.bias)}
            %y = quantopt.{op} "layer" %x, %w bias(%b : {type_of(self.bias)}) {{{attributes}
                input_params = #quantopt.encoding{self.input},
                weight_params = #quantopt.encoding{self.weights:{self.w.ndim}}}}
                : {arguments["x"]}, {type_of(self.w)} -> {declared(expected)} {{ {epilogue} }}"""
        text = function(arguments, declared(expected), body)
        check(text, [self.x, self.w][: len(arguments)], expected)


@pytest.mark.parametrize("seed", range(40))
def test_matmul(seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.choice(SIZES, 3)
    batch, rows = [((), (m,)), ((), ()), ((), (2, m)), ((3,), (m,)), ((2, 2), (m,))][seed % 5]
    layer = Layer(rng, (*batch, *rows, k), (*batch, k, n))
    layer.check("matmul", np.matmul(*layer.centered()))


@pytest.mark.parametrize("seed", range(8))
def test_matmul_of_16_bit_codes(seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.choice(SIZES, 3)
    layer = Layer(rng, (m, k), (k, n), dtypes=(np.int16, np.uint16, np.int8))
    layer.check("matmul", np.matmul(*layer.centered()))


@pytest.mark.parametrize("shape", [(300, 700, 200), (2, 5000, 600), (2000, 8, 40)])
def test_matmul_of_many_tasks(shape):
    m, k, n = shape
    layer = Layer(np.random.default_rng(0), (m, k), (k, n))
    layer.check("matmul", np.matmul(*layer.centered()))


@pytest.mark.parametrize("seed", range(40))
def test_conv(seed):
    rng = np.random.default_rng(seed)
    rank = [2, 2, 2, 1, 3][seed % 5]
    taps, strides, dilations = rng.integers(1, 4, (3, rank))
    low, high = rng.integers(0, 3, (2, rank))
    sizes = np.maximum(1, (taps - 1) * dilations + 1 - low - high) + rng.integers(0, 9, rank)
    groups = rng.choice([1, 1, 1, 2, 19])
    channels, columns = rng.choice([1, 1, 2, 3, 16, 21], 2)
    image = (rng.integers(1, 3), *sizes, groups * channels)
    layer = Layer(rng, image, (*taps, channels, groups * columns))
    window = {"strides": strides, "dilations": dilations, "pad_low": low, "pad_high": high}
    attributes = "".join(
        f"{name} = array<i64: {', '.join(map(str, values))}>, " for name, values in window.items()
    )
    products = convolve(*layer.centered(), *window.values(), groups)
    layer.check("conv", products, f"{attributes} groups = {groups},")


def quantized_matmul(x, w, zero_points):
    y = tensor((len(x), w.shape[1]), np.int32)
    body = f"""
        %w = {constant(w)}
        %zx = arith.constant {zero_points[0]} : i32
        %zw = arith.constant {zero_points[1]} : i32
        {zeros("init", (len(x), w.shape[1]), np.int32)}
        %y = linalg.quantized_matmul ins(%x, %w, %zx, %zw : {type_of(x)}, {type_of(w)}, i32, i32)
            outs(%init : {y}) -> {y}"""
    return function({"x": type_of(x)}, y, body)


@pytest.mark.parametrize("zero_points", [(0, 0), (-128, 0), (5, -7), (127, 127), (300, 1)])
def test_linalg_quantized_matmul(zero_points):
    rng = np.random.default_rng(0)
    x, w = random_codes(rng, (13, 71), np.int8), random_codes(rng, (71, 35), np.int8)
    expected = (np.int32(x) - zero_points[0]) @ (np.int32(w) - zero_points[1])
    check(quantized_matmul(x, w, zero_points), [x], expected)


@needs_avx2
def test_linalg_quantized_matmul_takes_the_avx2_kernel(tmp_path):
    codes = random_codes(np.random.default_rng(0), (32, 32), np.int8)
    quantopt.parse(quantized_matmul(codes, codes, (3, 0))).export(tmp_path / "m.s", "avx2")
    assembly = (tmp_path / "m.s").read_text()
    assert re.search(r"vpmaddwd.*ymm", assembly)
    # The assembly stands on its own too.
    subprocess.run(["clang-22", "-c", "m.s"], cwd=tmp_path, check=True)
