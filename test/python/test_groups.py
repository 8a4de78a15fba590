"""Weights in groups: their casts and kernels against NumPy, and how they are chosen."""

import re

import ml_dtypes
import numpy as np
import pytest
from emulator import compile_for
from guarded import ARM_TARGETS, check_guarded
from paths import ROOT
from support import (
    CPU_TARGETS,
    VNNI_TARGETS,
    ZEN5,
    build_model,
    constant,
    each_target,
    function,
    linear,
    relative_error,
    signless,
    tensor,
    type_of,
    zeros,
)

import quantopt
from quantopt.importers import graph as g

F32 = np.float32
FLOATS = {
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
NF4 = np.array([-127, -88, -67, -50, -36, -23, -12, 0, 10, 20, 31, 43, 56, 71, 92, 127])
TENSOR_SCALE = F32(0.37)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, F32)


def cut(x, size, pad=0):
    """Splits the last axis into blocks."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % size)], constant_values=pad)
    return padded.reshape(*x.shape[:-1], -1, size)


def encode_by_the_book(x, size, element, rule):
    """OCP MX and NVFP4, with ml_dtypes' rounding. Returns codes, scales and their product."""
    blocks, top = cut(x, size), F32(ml_dtypes.finfo(FLOATS[element]).max)
    largest = np.abs(blocks).max(-1, keepdims=True)
    if rule.startswith("e4m3"):
        stored = np.clip(largest / (top * TENSOR_SCALE), 2**-6, 448).astype(FLOATS["e4m3"])
        scales, stored, nan = F32(stored) * TENSOR_SCALE, stored.view(np.uint8), 0x7F
    else:
        exponents = np.floor(np.log2(np.float64(largest))) - np.floor(np.log2(top))
        if rule == "e8m0_ceil":
            exponents = np.ceil(np.log2(np.float64(largest / top)))
        exponents = np.nan_to_num(exponents).clip(-127, 127)
        scales, stored, nan = F32(2**exponents), np.uint8(exponents + 127), 0xFF
    is_finite = np.isfinite(largest)
    codes = np.where(is_finite, blocks / scales, 0).clip(-top, top).astype(FLOATS[element])
    values = np.where(is_finite, F32(codes) * scales, np.nan)
    codes = np.where(is_finite, codes.view(np.uint8), 0 if element == "e2m1" else 0x7F)
    rows = [array.reshape(len(x), -1)[:, : x.shape[1]] for array in (codes, values)]
    return rows[0], np.where(is_finite, stored, nan)[..., 0], rows[1]


def round_trip(x, encoding, scale_type, target, has_zero_points=False):
    """Returns the results of `encode` and `decode`. The target `folder` folds the first."""
    size = int(re.search(r"block = \[1, (\d+)", encoding)[1])
    shape = x.shape if target == "folder" else (None, x.shape[1])
    blocks = shape[0], -(-shape[1] // size)
    types = [tensor(shape, np.int8), tensor(blocks, scale_type)]
    types += [tensor(blocks, np.int8)] * has_zero_points
    names, listed, floats = (
        ", ".join(["%a", "%b", "%c"][: len(types)]),
        ", ".join(types),
        tensor(shape),
    )
    model = quantopt.parse(f"""
        func.func @main(%given: {floats}) -> ({listed}, {floats}) {{
          %fixed = {constant(x)}
          {names} = quantopt.encode %{"fixed" if target == "folder" else "given"} {encoding}
              : {floats} to {listed}
          %y = quantopt.decode {names} {encoding} : {listed} to {floats}
          return {names}, %y : {listed}, {floats}
        }}""")
    if target == "folder":
        model, target = model.transform("quantopt-simplify"), "generic"
        assert "quantopt.encode" not in str(model)
    return compile_for(model, target)(x)


def make_extreme_rows():
    sizes = np.repeat(F32([0, 1e-44, 1e-38, 1e-20, 1e-3, 1, 7, 1e4, 1e20, 5e37]), 3)
    x = normal(len(sizes), 75) * sizes[:, None]
    # Ties, the largest float, and values that are not finite.
    x[15, :32] = np.arange(-16, 16) * 0.25
    x[16, 3], x[17, 40], x[18, 74], x[19, 0] = np.finfo(F32).max, np.nan, -np.inf, -0.0
    return x


@pytest.mark.parametrize("target", ["folder", *CPU_TARGETS, "sm_90"])
@pytest.mark.parametrize(
    ("element", "size", "rule"),
    [
        ("e2m1", 32, "e8m0_floor"),
        ("e2m1", 32, "e8m0_ceil"),
        ("e4m3", 32, "e8m0_floor"),
        ("e5m2", 32, "e8m0_ceil"),
        ("e2m1", 16, f"e4m3 * {float(TENSOR_SCALE)!r}"),
    ],
)
def test_mx_and_nvfp4_casts_are_exact(element, size, rule, target):
    x = make_extreme_rows()
    encoding = f"<{element}, axes = [0, 1], block = [1, {size}], scale = {rule}>"
    codes, scales, values = round_trip(x, encoding, np.int8, target)
    with np.errstate(all="ignore"):
        expected = encode_by_the_book(x, size, element, rule)
    np.testing.assert_array_equal(scales.view(np.uint8), expected[1])
    np.testing.assert_array_equal(codes.view(np.uint8), expected[0])
    np.testing.assert_array_equal(values, expected[2])


@pytest.mark.parametrize(
    ("element", "scale", "most"),
    [("u3", "f32", 1 / 7), ("u8", "bf16", 1 / 250), ("i5", "bf16", 1 / 29), ("nf4", "f32", 0.16)],
)
def test_other_casts_agree_with_their_folder(element, scale, most):
    x = make_extreme_rows()
    encoding = f"<{element}, axes = [0, 1], block = [1, 20], scale = {scale}>"
    arguments = x, encoding, F32 if scale == "f32" else np.int16
    folded = round_trip(*arguments, "folder", element[0] == "u")
    for target in ("reference", "host"):
        for actual, expected in zip(
            round_trip(*arguments, target, element[0] == "u"), folded, strict=True
        ):
            np.testing.assert_array_equal(actual, expected)
    usual = slice(12, 16)
    errors = np.abs(cut(folded[-1][usual] - x[usual], 20)).max(-1)
    assert (errors <= most * np.abs(cut(x[usual], 20)).max(-1)).all()


def make_grouped_layer(element, depth, columns, size, rows, by_group, top=127):
    """Returns a layer with random codes, and a NumPy function that says what it computes."""
    rng = np.random.default_rng(size)
    groups, bits = (
        -(-depth // size),
        4 if element in ("nf4", "e2m1") else 8 if element == "e4m3" else int(element[1]),
    )
    codes = rng.integers(0, 2**bits, (depth, columns)).astype(np.uint8)
    # The extremes, which come nearest to overflowing.
    codes[:, 0], codes[:, 1] = (
        2**bits - 1,
        2 ** (bits - 1) - (element != "e4m3") - 2 * (element == "e4m3"),
    )
    unit, zero_points = 1, np.zeros((groups, columns), np.uint8)
    if element in FLOATS:
        codes[codes & 0x7F == 0x7F] -= 1
        unit = F32(ml_dtypes.finfo(FLOATS[element]).smallest_subnormal)
        levels = np.int64(F32(codes.view(FLOATS[element])) / unit)
    elif element == "nf4":
        levels = NF4[codes]
    elif element[0] == "i":
        levels = codes = (codes << 8 - bits).view(np.int8) >> 8 - bits
    else:
        levels, zero_points = codes, rng.integers(0, 2**bits, zero_points.shape).astype(np.uint8)
    scales, bias = rng.uniform(-1, 1, (groups, columns)).astype(F32), normal(columns)

    x, w, y = tensor((rows, depth)), tensor((depth, columns)), tensor((rows, columns))
    tables = {"%codes": signless(codes), "%scales": scales}
    tables |= {"%points": signless(zero_points)} if element[0] == "u" else {}
    blocks = f"axes = [0, 1], block = [1, {size}]" if by_group else "axes = [0]"
    encoding = f"<i8 in [-{top}, {top}], {blocks}, scale = f32>"
    encoded = f"{tensor((rows, depth), np.int8)}, {tensor((rows, groups if by_group else 1))}"
    body = "\n".join(f"{name} = {constant(array)}" for name, array in tables.items())
    body += f"""
        %w = quantopt.decode {", ".join(tables)}
            <{element}, axes = [0, 1], block = [{size}, 1], scale = f32>
            : {", ".join(map(type_of, tables.values()))} to {w}
        %q, %s = quantopt.encode %x {encoding} : {x} to {encoded}
        %r = quantopt.decode %q, %s {encoding} : {encoded} to {x}
        %c0 = arith.constant 0 : index
        %rows = tensor.dim %x, %c0 : {x}
        %b = {constant(bias)}
        {zeros("zeros", (rows, columns), sizes="%rows" if rows is None else "")}
        %init = linalg.broadcast ins(%b : {type_of(bias)}) outs(%zeros : {y}) dimensions = [0]
        %y = linalg.matmul ins(%r, %w : {x}, {w}) outs(%init : {y}) -> {y}"""
    model = quantopt.parse(function({"x": x}, y, body)).transform("quantopt-to-integer")
    assert "quantopt.matmul" in str(model) and "quantopt.decode" not in str(model)

    def compute(x):
        parts = cut(x, size if by_group else depth)
        largest = np.maximum(np.abs(parts).max(-1), F32(1e-8))
        q = np.rint(parts * (F32(top) / largest[..., None])).reshape(len(x), -1)[:, :depth]
        steps, total = largest / F32(top), np.zeros((len(x), columns), F32)
        for group in range(groups):
            own = slice(group * size, (group + 1) * size)
            sums = np.int64(q[:, own]) @ (np.int64(levels[own]) - zero_points[group])
            term = F32(sums) * (scales[group] * unit)
            total += term * steps[:, [group]] if by_group else term
        return (total if by_group else total * steps) + bias

    return model, compute


# The element, the depth, the columns, the group, the rows, and whether the input has groups.
LAYERS = [
    ("i4", 256, 70, 32, None, False),
    ("u4", 100, 16, 32, None, True),
    ("i2", 200, 5, 128, 7, False),
    ("u3", 77, 33, 10, None, True),
    ("i5", 192, 17, 64, 1, False),
    ("i6", 45, 130, 1000, None, False),
    ("u7", 64, 8, 16, 2, False),
    ("i8", 96, 24, 48, None, True),
    ("u8", 70, 9, 3, 5, False),
    ("nf4", 130, 20, 64, None, False),
    ("e2m1", 64, 40, 16, None, True),
    ("e4m3", 80, 19, 32, None, False),
]


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case[0])
@pytest.mark.parametrize("target", [*CPU_TARGETS, *VNNI_TARGETS, "sm_80"])
def test_layers_are_exact(case, target):
    model, compute = make_grouped_layer(*case)
    run = compile_for(model, target)
    many = [9] if target == "sm_80" else [16, 17, 33, 141]
    for rows in [case[4]] if case[4] else [1, 2, 3, *many]:
        x = normal(rows, case[1], seed=rows)
        x[0] = -1
        np.testing.assert_array_equal(run(x), compute(x))
    assert case[4] or run(x[:0]).shape == (0, case[2])


@pytest.mark.parametrize(
    "case",
    [
        ("i4", 608, 70, 32, None, False),
        ("u4", 416, 33, 128, None, True),
        ("i2", 200, 5, 128, 9, False),
        ("u3", 120, 17, 24, None, True),
        ("i5", 192, 17, 64, 1, False),
        ("i6", 616, 9, 1000, None, False),
        ("u7", 8, 8, 16, 70, False),
        ("i8", 96, 24, 48, 33, True),
        ("u8", 72, 9, 8, 5, False),
        ("nf4", 136, 20, 64, 17, False),
        ("e2m1", 304, 40, 16, 8, True),
    ],
    ids=lambda case: case[0],
)
def test_groups_on_the_tensor_cores_are_exact(case):
    model, compute = make_grouped_layer(*case)
    assert "mma.m16n8k32" in str(model.transform("quantopt-lower-to-gpu{target=sm_90 ptx=false}"))
    run = compile_for(model, "sm_90")
    for rows in [case[4]] if case[4] else [1, 8, 9, 64, 65]:
        x = normal(rows, case[1], seed=rows)
        x[0] = -1
        np.testing.assert_array_equal(run(x), compute(x))


@pytest.mark.parametrize(("packed_for", "target"), [("sm_90", "host"), ("avx512-vnni", "sm_80")])
def test_groups_packed_for_another_target_are_exact(packed_for, target):
    model, compute = make_grouped_layer("u5", 96, 70, 32, 3, True)
    packed, x = model.transform(f"quantopt-pack{{target={packed_for}}}"), normal(3, 96)
    np.testing.assert_array_equal(compile_for(packed, target)(x), compute(x))


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case[0])
@pytest.mark.parametrize("target", [*ARM_TARGETS[1:], "x86-64"])
def test_exported_layers_are_exact(case, target):
    model, compute = make_grouped_layer(*case)
    for rows in [case[4]] if case[4] else [1, 7, 35]:
        x = normal(rows, case[1], seed=rows)
        check_guarded(model, model.compile("reference").inputs, [x], compute(x), target)


@pytest.mark.parametrize(
    ("case", "is_paired"),
    [
        (("i4", 256, 130, 32, None, False, 120), True),
        (("i5", 160, 128, 64, None, True, 112), True),
        (("e2m1", 128, 150, 1000, 40, False, 112), True),
        (("i5", 128, 128, 32, None, False, 113), False),
        (("i4", 144, 128, 48, None, False, 112), False),
        (("u4", 128, 128, 32, None, False, 112), False),
    ],
)
def test_paired_groups_are_exact(case, is_paired):
    model, compute = make_grouped_layer(*case)
    assert ("paired = true" in str(model.transform("quantopt-pack{target=zen5}"))) == is_paired
    x = normal(case[4] or 141, case[1])
    x[:20] = np.sign(x[:20])
    np.testing.assert_array_equal(model.compile("reference")(x), compute(x))
    check_guarded(model, model.compile("generic").inputs, [x], compute(x), ZEN5)


@pytest.mark.parametrize(
    "pipeline",
    [
        "quantopt-pack{target=generic}",
        "quantopt-pack{target=avx512-vnni}",
        "quantopt-lower-to-linalg",
    ],
)
def test_other_forms_of_a_layer_are_exact(pipeline):
    model, compute = make_grouped_layer(*LAYERS[3])
    x, changed = normal(9, 77), quantopt.parse(str(model.transform(pipeline)))
    for target in ("reference", "host"):
        np.testing.assert_array_equal(changed.compile(target)(x), compute(x))


@each_target
def test_rotation_is_the_hadamard_transform(target):
    x, matrix = np.rint(100 * normal(3, 5, 128)), np.ones((1, 1), F32)
    while len(matrix) < 64:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    shape = tensor((None, 5, 128))
    model = quantopt.parse(
        function({"x": shape}, shape, f"%y = quantopt.rotate %x block 64 : {shape}")
    )
    np.testing.assert_array_equal(
        compile_for(model, target)(x), (cut(x, 64) @ matrix).reshape(x.shape)
    )


def correlated(rows, depth, seed):
    """Inputs with some structure, and a few channels that are far larger than the rest."""
    x = normal(rows, 16, seed=seed) @ normal(16, depth, seed=99) + normal(
        rows, depth, seed=seed + 1
    )
    x[:, ::37] *= 20
    return x


@pytest.mark.parametrize(
    ("options", "bits", "most"),
    [
        ({"weights": "i4", "group_size": 32}, 4.5, 0.03),
        ({"weights": "u3", "group_size": 100}, 3.28, 0.08),
        ({"weights": "i8", "group_size": 1000}, 8.06, 0.005),
        ({"weights": "nf4"}, 4.25, 0.03),
        ({"weights": "mxfp4"}, 4.25, 0.04),
        ({"weights": "mxfp8"}, 8.25, 0.01),
        ({"weights": "nvfp4"}, 4.5, 0.03),
        ({"overrides": {"matmul_0": "i5g64"}}, 5.25, 0.015),
        ({"overrides": {"matmul_0": ["dynamic", "i5g64"]}}, 5.25, 0.015),
    ],
    ids=str,
)
def test_named_formats(options, bits, most, tmp_path, capsys):
    w, x, new = normal(256, 1024), correlated(2000, 256, 1), correlated(50, 256, 5)
    model = quantopt.parse(linear(w, rows=None))
    quantized = model.quantize(x, **options)
    assert f"1 of 1 layers with weights of {bits:.2f} bits" in capsys.readouterr().err
    y = quantized.compile()(new)
    assert relative_error(y, new @ w) < most
    assert relative_error(quantized.to_fake_quant().compile()(new), y) < 1e-3

    quantized.save(path := tmp_path / "q.mlirbc")
    assert path.stat().st_size < w.size * bits / 8 + 8000
    np.testing.assert_array_equal(quantopt.load(path).compile("reference")(new), y)
    [layer] = quantopt.load(path).report(model, x[:20]).layers
    assert "rotation" in layer["repairs"] and "groups" in layer["kernel"]
    assert layer["own_sqnr"] > -20 * np.log10(most)


def test_bits_go_where_they_matter():
    loud, quiet = normal(128, 256, seed=1), normal(128, 256, seed=2)

    def write(x):
        first, second = (g.matmul(x, g.constant(w)) for w in (loud, quiet))
        return g.each(lambda a, b: a + b * 0.05, first, second)

    model, x = build_model(write, (None, 128)), normal(500, 128)
    quantized = model.quantize(x, bits=4.5)
    widths = [
        int(layer["precision"].split("x i")[1][0]) for layer in quantized.report(model, x).layers
    ]
    assert widths[0] >= 6 and widths[1] <= 3
    assert quantized.sqnr > model.quantize(x, weights="i4", group_size=32, min_sqnr=0).sqnr + 5


@pytest.mark.parametrize(
    "options", [{"bits": 5}, {"bits": 5, "scheme": "dynamic"}, {"scheme": "dynamic"}], ids=str
)
@pytest.mark.parametrize("is_tied", [True, False])
def test_tables_count_and_tied_ones_are_stored_once(options, is_tied, tmp_path):
    table = normal(4096, 128)
    head = table if is_tied else normal(4096, 128, seed=1)

    def write(tokens):
        return g.linear(g.gather(g.constant(table), [tokens]), g.constant(head))

    model, tokens = build_model(write, (None,), np.int64), np.arange(0, 4090, 7)
    quantized = model.quantize(None if "scheme" in options else tokens, **options)
    assert relative_error(quantized.compile()(tokens + 1), table[tokens + 1] @ head.T) < 0.12
    size = table.size * (1 if is_tied else 2) * options.get("bits", 8) / 8
    for name, form in {
        "plain": quantized,
        "packed": quantized.transform("quantopt-select-kernels"),
    }.items():
        form.save(path := tmp_path / f"{name}.mlirbc")
        assert path.stat().st_size < (1.03 if name == "plain" and "bits" in options else 1.5) * size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 1.5}, r"bits=1.50? cannot be met, as this model needs 2\.\d+ at least"),
        ({"bits": -4}, "to be positive"),
        ({"bits": 4, "weights": "nf4"}, "either that or 'weights'"),
        ({"weights": "mxfp4", "group_size": 16}, "has groups of 32"),
        ({"weights": "i12", "group_size": 32}, "but got 'i12'"),
        ({"weights": "nf4", "scheme": "tflite"}, "do not go with scheme=tflite"),
        ({"weights": "nf4", "activations": "i16"}, "takes no other type"),
    ],
    ids=str,
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(quantopt.Error, match=message):
        quantopt.parse(linear(normal(128, 64), rows=None)).quantize(normal(40, 128), **options)


def test_convolutions_keep_int8():
    model = quantopt.load(ROOT / "examples/fashion_mnist/model.mlir")
    x = list(np.random.default_rng(0).random((16, 1, 1, 28, 28), F32))
    quantized = model.quantize(x, weights="nf4", min_sqnr=0)
    layers = quantized.report(model, x).layers
    assert layers[0]["precision"].endswith("x i8") and layers[-1]["precision"].endswith("x nf4")
    with pytest.raises(quantopt.Error, match="groups need a linear layer"):
        model.quantize(x, overrides={layers[0]["name"]: "nf4"})
