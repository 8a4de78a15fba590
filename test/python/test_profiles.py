"""Models keep to the user's own `#quantopt.profile`, by a reading of their text alone."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from image_graphs import Graph
from support import linear, may_miss_budget

import quantopt


@dataclass
class Hardware:
    text: str
    kinds: set
    types: set
    weight_type: str = "i8"
    has_zero_points: bool = True
    has_channel_scales: bool = True
    has_powers_of_two: bool = False
    accumulator: int = 64
    shares_add_scales: bool = False


HARDWARE = {
    "shifts": Hardware(
        """operators = linear|conv|depthwise|add|concat|pool|other, shared_scales = add|concat|pool,
        activations = ["i8", "u8"], weights = ["i8"], zero_points = false, granularity = tensor,
        power_of_two = true""",
        {"linear", "conv", "depthwise"},
        {"i8", "u8"},
        has_zero_points=False,
        has_channel_scales=False,
        has_powers_of_two=True,
        shares_add_scales=True,
    ),
    "narrow": Hardware(
        """operators = conv|add, activations = ["u8"], weights = ["i7"], accumulator = 18""",
        {"conv"},
        {"u8"},
        weight_type="i7",
        accumulator=18,
    ),
    "offload": Hardware(
        """operators = linear|conv, features = float_results|input_scaling,
        activations = ["i8", "i16"], wide_input = "i16", zero_points = false, accumulator = 27""",
        {"linear", "conv"},
        {"i8", "i16"},
        has_zero_points=False,
        accumulator=27,
    ),
}
ENCODING = r"<([iu]\d+)[^<>]*? scale = (\[[^\]]*\]|[^,>]*)(?:, zero_point = (\[[^\]]*\]|-?\d+))?>"


def on(profile, text):
    return f"module attributes {{quantopt.profile = #quantopt.profile<{profile}>}} {{{text}}}"


def read_numbers(text):
    return np.array(re.findall(r"[-+.\deE]+", text or "0"), float)


def read_codes(text, name):
    value, shape = re.search(rf"{name} = arith.constant (.*) : tensor<(.*)xi8>", text).groups()
    if key := re.fullmatch(r"dense_resource<(.*)>", value):
        value = re.search(rf'{re.escape(key[1])}: "0x.{{8}}(\w+)"', text)[1]
    elif not (value := value.removeprefix("dense<")).startswith('"'):
        return read_numbers(value).reshape(*map(int, shape.split("x")))
    codes = np.frombuffer(bytes.fromhex(value.removeprefix('"0x').rstrip('">')), np.int8)
    return np.int64(codes).reshape(*map(int, shape.split("x")))


def check(hardware, text):
    """Returns the number of integer layers."""
    body = text[text.index("func.func") :]
    body = body[body.index("\n") :]
    layers = re.findall(r'quantopt\.(conv|matmul) "[^"]*" %[\w#]+, (%\w+)(.*)', body)
    for op, name, rest in layers:
        codes = read_codes(text, name)
        (input_type, *_), (weight_type, scales, _) = re.findall(ENCODING, rest)
        is_depthwise = "groups" in rest and codes.shape[-2] == 1
        kind = "linear" if op == "matmul" else "depthwise" if is_depthwise else "conv"
        assert kind in hardware.kinds
        assert input_type in hardware.types
        assert weight_type == hardware.weight_type
        assert hardware.has_channel_scales or len(set(read_numbers(scales))) == 1
        columns = codes.reshape(-1, codes.shape[-1])
        largest = max(columns.clip(0).sum(0).max(), -columns.clip(None, 0).sum(0).min())
        assert largest * (2 ** int(input_type[1:]) - 1) < 2 ** (hardware.accumulator - 1)
    for code, scales, zero_points in re.findall(ENCODING, body):
        assert code in {*hardware.types, hardware.weight_type, "i32", "i64"}
        assert hardware.has_zero_points or not read_numbers(zero_points).any()
        assert not hardware.has_powers_of_two or (np.frexp(read_numbers(scales))[0] == 0.5).all()
    assert not re.search(r"quantopt\.(fit|encode|rotate)", body)

    grids = {}
    for line in body.splitlines():
        if cast := re.search(r"(%\w+) = quantopt.dequantize \S+ <[iu]8[^<>]*?(scale.*)> :", line):
            grids[cast[1]] = cast[2]
        elif (
            terms := re.search(r"arith.addf (%\w+), (%\w+)", line)
        ) and hardware.shares_add_scales:
            assert grids[terms[1]] == grids[terms[2]]
        elif terms := re.search(r"ins\((%\w+), (%\w+) :", line):
            grids["%in"], grids["second"] = map(grids.get, terms.groups())
        elif second := re.search(r"\^bb0\(%in: f32, (%in_\d+)", line):
            grids[second[1]] = grids.get("second")
    return len(layers)


@may_miss_budget
@pytest.mark.parametrize("name", HARDWARE)
@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_keep_to_the_profile(name, seed):
    graph = Graph(np.random.default_rng(seed))
    graph.add("conv")
    text, samples = graph.grow(3).write(), graph.draw_samples(96)
    # The high budget makes the last profile promote.
    options = {"min_sqnr": 40, "best_effort": True} if name == "offload" else {}
    quantized = quantopt.parse(on(HARDWARE[name].text, text)).quantize(
        list(samples[:64]), **options
    )
    assert check(HARDWARE[name], str(quantized)) > 0

    exact, actual = (
        np.array([run(x) for x in samples[64:]])
        for run in (quantopt.parse(text).compile(), quantized.compile())
    )
    sqnr = 10 * np.log10(np.sum((exact - exact.mean(0)) ** 2) / np.sum((exact - actual) ** 2))
    assert sqnr > max(quantized.sqnr - 3, 15)


def make_layer():
    rng = np.random.default_rng(0)
    return linear(rng.standard_normal((8, 8)), rows=4), rng.random((64, 8), np.float32)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf// My NPU\r\n"])
def test_a_file_gives_the_profile_and_the_module_keeps_it(tmp_path, start):
    text, samples = make_layer()
    profile = 'operators = linear, activations = ["i8"], zero_points = false'
    (tmp_path / "my npu.mlir").write_bytes(start + f"#quantopt.profile<{profile}> // end".encode())
    quantized = quantopt.parse(text).quantize(samples, deploy=tmp_path / "my npu.mlir")
    assert str(quantized) == str(quantopt.parse(on(profile, text)).quantize(samples))
    # The samples are never negative, and still the zero point is 0.
    assert "zero_point =" not in str(quantized)


@pytest.mark.parametrize(
    ("profile", "options", "message"),
    [
        ("operators = linear, weights = [8]", {}, r"npu.mlir:2:\d+: .*but got 8"),
        ("operators = lineal", {}, "npu.mlir:2:.*lineal"),
        ('operators = linear, activations = ["i8"]', {"activations": "i16"}, "no codes of i16"),
        ('operators = linear, weights = ["i8"]', {"overrides": {"matmul_0": "i4"}}, "codes of i4"),
        ("operators = linear", {"bits": 4.5}, "no such groups"),
        ("operators = linear", {"scheme": "dynamic"}, "needs row_scales"),
        ('operators = linear, weights = ["i8"]', {"scheme": "fp8"}, "the profile .*e4m3"),
    ],
)
def test_what_the_profile_rules_out_is_refused(tmp_path, profile, options, message):
    text, samples = make_layer()
    (tmp_path / "npu.mlir").write_text(f"// My NPU\n#quantopt.profile<{profile}>")
    with pytest.raises(quantopt.Error, match=message):
        quantopt.parse(text).quantize(samples, deploy=tmp_path / "npu.mlir", **options)
