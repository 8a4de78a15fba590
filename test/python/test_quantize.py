"""From float modules to integer ones."""

import numpy as np
import pytest
from support import (
    VECTOR_TARGETS,
    constant,
    convolve,
    count_layers,
    function,
    linear,
    may_miss_budget,
    relative_error,
    tensor,
    type_of,
    zeros,
)

import quantopt

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def check(text, inputs, expected, layers=1, tolerance=0.03, **options):
    """Checks float, the fake-quantized simulation and the integer module."""
    model = quantopt.parse(text)
    quantized = model.quantize([tuple(inputs)], **options)
    assert count_layers(quantized) == layers
    exact = quantized.compile("reference")(*inputs)
    assert relative_error(exact, expected) < tolerance
    for target in VECTOR_TARGETS:
        assert relative_error(model.compile(target)(*inputs), expected) < 1e-5
        np.testing.assert_array_equal(quantized.compile(target)(*inputs), exact)
    return quantized


# The axes of the input, the weights and the result, from channels-last order.
LAYOUTS = {
    "nhwc_hwcf": [(0, 1, 2, 3), (0, 1, 2, 3), (0, 1, 2, 3)],
    "nhwc_fhwc": [(0, 1, 2, 3), (3, 0, 1, 2), (0, 1, 2, 3)],
    "nchw_fchw": [(0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("strides", "dilations", "low", "high"),
    [((1, 1), (1, 1), (0, 0), (0, 0)), ((2, 3), (2, 1), (1, 0), (2, 1))],
)
def test_conv(layout, strides, dilations, low, high):
    x, w, bias = normal(2, 11, 12, 5) + 1, normal(3, 2, 5, 20), normal(20)
    y = np.float32(convolve(x, w, strides, dilations, low, high) + bias)
    padded = np.pad(x, [(0, 0), *zip(low, high, strict=True), (0, 0)])
    order = LAYOUTS[layout][0]
    x, w, y = (a.transpose(axes) for a, axes in zip((x, w, y), LAYOUTS[layout], strict=True))
    image = type_of(padded.transpose(order))
    before, after = ([(0, *side, 0)[axis] for axis in order] for side in (low, high))
    body = f"""
        %w = {constant(w)}
        %b = {constant(bias)}
        %zero = arith.constant 0.0 : f32
        %image = tensor.pad %x low{before} high{after} {{
        ^bb0(%i: index, %j: index, %k: index, %l: index):
          tensor.yield %zero : f32
        }} : {type_of(x)} to {image}
        %empty = tensor.empty() : {type_of(y)}
        %init = linalg.broadcast ins(%b : tensor<20xf32>) outs(%empty : {type_of(y)})
            dimensions = {[i for i, axis in enumerate(order) if axis != 3]}
        %y = linalg.conv_2d_{layout} {{strides = dense<{list(strides)}> : vector<2xi64>,
                                      dilations = dense<{list(dilations)}> : vector<2xi64>}}
            ins(%image, %w : {image}, {type_of(w)}) outs(%init : {type_of(y)}) -> {type_of(y)}"""
    quantized = check(function({"x": type_of(x)}, type_of(y), body), [x], y)
    assert "tensor.pad" not in str(quantized)
    # The bias and the scales are in the epilogue.
    assert "linalg.generic" not in str(quantized)


@pytest.mark.parametrize(
    ("op", "spec", "shapes", "constant_side"),
    [
        ("batch_matmul", "bmk,bkn->bmn", [(3, 7, 33), (3, 33, 18)], None),
        ("batch_matmul", "bmk,bkn->bmn", [(3, 7, 33), (3, 33, 18)], 1),
        ("matmul", "mk,kn->mn", [(20, 33), (33, 7)], 0),
        ("matvec", "mk,k->m", [(20, 33), (33,)], 0),
        ("vecmat", "k,kn->n", [(33,), (33, 20)], 1),
        ("contract", "kam,nk->nam", [(33, 2, 5), (18, 33)], 1),
        ("contract", "mkl,nlk->mn", [(5, 4, 6), (18, 6, 4)], 1),
    ],
)
def test_contractions(op, spec, shapes, constant_side):
    operands = {"a": normal(*shapes[0]), "b": normal(*shapes[1])}
    y = np.einsum(spec, *operands.values())
    loops = ", ".join(sorted(set(spec) - set(",->")))
    maps = ", ".join(
        f"affine_map<({loops}) -> ({', '.join(axes)})>"
        for axes in spec.replace("->", ",").split(",")
    )
    body = f"""
        {zeros("init", y.shape)}
        %y = linalg.{op} {f"indexing_maps = [{maps}]" if op == "contract" else ""}
            ins(%a, %b : {", ".join(map(type_of, operands.values()))})
            outs(%init : {type_of(y)}) -> {type_of(y)}"""
    if constant_side is not None:
        name = "ab"[constant_side]
        body = f"%{name} = {constant(operands.pop(name))}" + body
    arguments = {name: type_of(array) for name, array in operands.items()}
    check(function(arguments, type_of(y), body), list(operands.values()), y)


@pytest.mark.parametrize(
    ("options", "spelled", "tolerance"),
    [
        ({"method": "minmax", "repair": False}, "<u8,", 0.02),
        ({"granularity": "tensor"}, "<i8 in [-127, 127], scale", 0.02),
        ({"weights": "u8"}, "<u8, axes = [1]", 0.02),
        (
            {"weights": "u8", "granularity": "tensor"},
            "weight_params = #quantopt.encoding<u8, s",
            0.02,
        ),
        ({"symmetric": True, "repair": False}, "zero_point = 128>", 0.02),
        ({"activations": "i8", "repair": False}, "input_params = #quantopt.encoding<i8,", 0.02),
        ({"activations": "i16", "weights": "i16"}, "^bb0(%arg1: i64)", 1e-4),
        ({"activations": "u4", "weights": "i4"}, "<i4 in [-7, 7]", 0.25),
    ],
)
@may_miss_budget
def test_options(options, spelled, tolerance):
    x, w, bias = normal(50, 40), normal(40, 24), normal(24)
    text = linear(w, bias, rows=None, relu=True)
    quantized = check(text, [x], np.maximum(x @ w + bias, 0), tolerance=tolerance, **options)
    assert spelled in str(quantized)


def test_sums_past_32_bits_stay_exact():
    depth = 70000
    x = np.ones((1, depth), np.float32)
    quantized = check(
        linear(np.ones((depth, 2))), [x], [[depth, depth]], tolerance=1e-6, repair=False
    )
    assert "^bb0(%arg1: i64)" in str(quantized)


def test_fake_quant_simulates_the_integer_module(tmp_path):
    x, w = normal(30, 40), normal(40, 24)
    np.save(tmp_path / "x.npy", x)
    fake = quantopt.parse(linear(w, rows=None)).transform(
        "quantopt-prepare,quantopt-annotate,"
        f"quantopt-calibrate{{data={tmp_path / 'x.npy'}}},quantopt-fold-qparams"
    )
    assert str(fake).count("quantopt.fake_quant") == 2
    integer = quantopt.parse(str(fake)).transform("quantopt-to-integer").compile()(x)
    for target in ["reference", *VECTOR_TARGETS]:
        assert relative_error(fake.compile(target)(x), integer) < 1e-6


def test_tosa():
    x, w, bias = normal(1, 8, 8, 3), normal(3, 3, 3, 8), normal(8)
    y = np.clip(convolve(x, w, (1, 1), (1, 1), (1, 1), (1, 1)) + bias, 0, 6)

    def tosa_constant(array):
        values = constant(array).removeprefix("arith.constant ")
        return f'"tosa.const"() <{{values = {values}}}> : () -> {type_of(array)}'

    t = tensor(y.shape)
    body = f"""
        %w = {tosa_constant(w.transpose(3, 0, 1, 2))}
        %b = {tosa_constant(bias)}
        %z = {tosa_constant(np.zeros(1, np.float32))}
        %0 = tosa.conv2d %x, %w, %b, %z, %z {{acc_type = f32, pad = array<i64: 1, 1, 1, 1>,
            stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>}} : ({type_of(x)},
            tensor<8x3x3x3xf32>, tensor<8xf32>, tensor<1xf32>, tensor<1xf32>) -> {t}
        %y = tosa.clamp %0 {{min_val = 0.0 : f32, max_val = 6.0 : f32}} : ({t}) -> {t}"""
    check(function({"x": type_of(x)}, t, body), [x], y)


def test_upstream_quantized_types_keep_their_parameters():
    x, w = normal(4, 6), normal(6, 2)
    activations = "tensor<4x6x!quant.uniform<u8:f32, 0.03125:128>>"
    weights = "tensor<6x2x!quant.uniform<i8:f32:1, {0.03125, 0.0625}>>"
    body = f"""
        %w = {constant(w)}
        %0 = quant.qcast %x : tensor<4x6xf32> to {activations}
        %1 = quant.dcast %0 : {activations} to tensor<4x6xf32>
        %2 = quant.qcast %w : tensor<6x2xf32> to {weights}
        %3 = quant.dcast %2 : {weights} to tensor<6x2xf32>
        {zeros("init", (4, 2))}
        %y = linalg.matmul ins(%1, %3 : tensor<4x6xf32>, tensor<6x2xf32>)
            outs(%init : tensor<4x2xf32>) -> tensor<4x2xf32>"""
    quantized = quantopt.parse(function({"x": type_of(x)}, "tensor<4x2xf32>", body)).quantize()
    assert count_layers(quantized) == 1
    expected = (np.rint(x * 32) / 32) @ (np.rint(w * [32, 16]) / [32, 16])
    np.testing.assert_array_equal(quantized.compile()(x), expected)


def apply_twice(x, w):
    t, square = type_of(x), type_of(w)
    body = f"""
        %w = {constant(w)}
        {zeros("init", x.shape)}
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%state = %x) -> {t} {{
          %next = linalg.matmul ins(%state, %w : {t}, {square}) outs(%init : {t}) -> {t}
          scf.yield %next : {t}
        }}"""
    return function({"x": t}, t, body)


def test_a_layer_in_a_loop():
    x, w = normal(4, 4), normal(4, 4)
    check(apply_twice(x, w), [x], x @ w @ w)


@pytest.mark.filterwarnings("ignore:nothing has been quantized")
def test_a_layer_in_a_loop_meets_budgets_of_error_and_of_bits():
    x, w = normal(64, 256), normal(256, 256) / 16
    model = quantopt.parse(apply_twice(x[:4], w))
    for options, error in [({"min_sqnr": 50}, 0.004), ({"bits": 5.5}, 0.1)]:
        quantized = model.quantize(x, **options)
        assert 'layer_plan<name = "matmul_0"' in str(quantized)
        assert relative_error(quantized.compile()(x[:4]), x[:4] @ w @ w) < error
    assert quantized.report(model, x).layers[0]["precision"].endswith(("i5g32", "i5g64"))


def test_only_avx2_makes_the_weights_leave_headroom():
    w, x, unseen = np.split(np.random.default_rng(1).standard_normal((640, 256), "f"), [64, 576])
    model = quantopt.parse(linear(w.T, rows=64))
    texts = {
        name: str(model.quantize(x, headroom=name))
        for name in ("auto", "none", "avx512-vnni,avx2", "avx512-vnni,generic", "sm_90")
    }
    assert texts["auto"] == texts["avx512-vnni,avx2"] != texts["none"]
    assert texts["none"] == texts["avx512-vnni,generic"] == texts["sm_90"]
    plain, wide = (model.quantize(x, bits=4.7, headroom=name) for name in ("avx2", "avx512-vnni"))
    assert "nf4" not in str(plain)
    assert "nf4" in str(wide)
    errors = [relative_error(each.compile()(unseen), unseen @ w.T) for each in (wide, plain)]
    assert errors[0] < errors[1]


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_spare_accuracy_goes_into_paired_products(scheme):
    rng = np.random.default_rng(0)
    w, x = rng.standard_normal((256, 128)), rng.standard_normal((320, 256), np.float32)

    def is_paired(rows=None, most_error=0.04, **options):
        quantized = quantopt.parse(linear(w, rows=rows)).quantize(x, scheme=scheme, **options)
        assert relative_error(quantized.compile()(x[:rows]), x[:rows] @ w) < most_error
        return "paired = true" in str(quantized.transform("quantopt-pack{target=zen5}"))

    assert is_paired() and is_paired(headroom="zen5") and is_paired(bits=4.8, most_error=0.15)
    assert not is_paired(headroom="avx2") and not is_paired(rows=1)
    # Near its budget, a model has no accuracy to spend.
    assert not is_paired(min_sqnr=27) and not is_paired(repair=False)
