"""Writing small modules, and NumPy versions of QuantOpt's arithmetic."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import quantopt
from quantopt.importers import graph as g
from quantopt.importers.source import assemble

CPU_FLAGS = Path("/proc/cpuinfo").read_text().split()
HAS_AVX2 = "avx2" in CPU_FLAGS
VNNI_TARGETS = [
    target if target.replace("-", "_") in CPU_FLAGS else f"{target}-emulated"
    for target in ("avx-vnni", "avx512-vnni")
]
ZEN5 = "zen5" if {"avx_vnni", "avx512_vp2intersect"} <= {*CPU_FLAGS} else "zen5-emulated"
needs_avx2 = pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")
VECTOR_TARGETS = ["generic", "avx2"] if HAS_AVX2 else ["generic"]
CPU_TARGETS = ["reference", "generic", pytest.param("avx2", marks=needs_avx2)]
each_target = pytest.mark.parametrize("target", [*CPU_TARGETS, "sm_80", "sm_90"])
# Any other test fails if a model misses its budget.
may_miss_budget = pytest.mark.filterwarnings("ignore:.*misses min-sqnr")


def element(dtype):
    dtype = np.dtype(dtype)
    if dtype.name == "bfloat16":
        return "bf16"
    return f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def tensor(shape, dtype=np.float32):
    sizes = "".join(f"{'?' if size is None else size}x" for size in shape)
    return f"tensor<{sizes}{element(dtype)}>"


def type_of(array):
    return tensor(array.shape, array.dtype)


def constant(array):
    return f'arith.constant dense<"0x{array.tobytes().hex()}"> : {type_of(array)}'


def signless(array):
    return array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array


def zeros(name, shape, dtype=np.float32, sizes=""):
    """Defines `%name` as a tensor of zeros."""
    scalar, result = element(dtype), tensor(shape, dtype)
    return f"""
        %{name}_0 = arith.constant {"0.0" if scalar[0] == "f" else "0"} : {scalar}
        %{name}_1 = tensor.empty({sizes}) : {result}
        %{name} = linalg.fill ins(%{name}_0 : {scalar}) outs(%{name}_1 : {result}) -> {result}"""


def function(arguments, result, body):
    """A function that returns `%y`."""
    listed = ", ".join(f"%{name}: {type_}" for name, type_ in arguments.items())
    return f"func.func @main({listed}) -> {result} {{\n{body}\nreturn %y : {result}\n}}"


def linear(weights, bias=None, rows=1, relu=False):
    """A float module for `x @ weights + bias`. With `rows=None`, the batch is dynamic."""
    k, n = weights.shape
    x, y = tensor((rows, k)), tensor((rows, n))
    bias = np.zeros(n) if bias is None else bias
    body = f"""
        %c0 = arith.constant 0 : index
        %rows = tensor.dim %x, %c0 : {x}
        %w = {constant(np.float32(weights))}
        %b = {constant(np.float32(bias))}
        {zeros("zeros", (rows, n), sizes="%rows" if rows is None else "")}
        %init = linalg.broadcast ins(%b : {tensor((n,))}) outs(%zeros : {y}) dimensions = [0]
        %{"sum" if relu else "y"} = linalg.matmul ins(%x, %w : {x}, {tensor((k, n))})
            outs(%init : {y}) -> {y}"""
    if relu:
        body += f"\n%y = arith.maximumf %sum, %zeros : {y}"
    return function({"x": x}, y, body)


def build_model(write, shape, dtype=np.float32):
    """A model of one input, from which `write` computes the result with the importers' library."""
    with g.Builder().activate() as builder:
        builder.add_result("", write(builder.add_input("", shape, np.dtype(dtype))))
        return quantopt.Model(assemble([builder.finish("main")], builder.constants))


def count_layers(model):
    return len(re.findall(r"quantopt\.(?:matmul|conv) ", str(model)))


def save_onnx(path, graph, weights=(), opset=17, **options):
    """`graph` is in ONNX's text format."""
    onnx = pytest.importorskip("onnx", reason="needs quantopt[onnx]")
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} {graph}")
    for name, array in dict(weights).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path, **options)
    return path


def run_onnx(path, *inputs):
    """Runs ONNX Runtime without graph optimisations, which would change QDQ arithmetic."""
    runtime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(path, options)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def read_peak_memory():
    """In bytes."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def reset_peak_memory():
    Path("/proc/self/clear_refs").write_text("5")
    return read_peak_memory()


def relative_error(actual, expected):
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))


@dataclass
class Params:
    """Per tensor, or with arrays, along the last axis."""

    dtype: type
    scale: object = 1.0
    zero_point: object = 0

    def __format__(self, rank):
        dtype = np.dtype(self.dtype)
        axes = f"axes = [{int(rank) - 1}], " if np.ndim(self.scale) else ""
        scales = ", ".join(f"{scale:.17e}" for scale in np.atleast_1d(self.scale))
        zero_points = ", ".join(map(str, np.atleast_1d(self.zero_point)))
        code = f"{dtype.kind}{8 * dtype.itemsize}"
        return f"<{code}, {axes}scale = [{scales}], zero_point = [{zero_points}]>"

    def round(self, steps):
        limits = np.iinfo(self.dtype)
        codes = np.rint(np.nan_to_num(np.float64(steps), nan=0)) + self.zero_point
        return np.clip(codes, limits.min, limits.max).astype(self.dtype)

    def quantize(self, values):
        with np.errstate(over="ignore"):
            return self.round(values / np.float32(self.scale))

    def dequantize(self, codes):
        return np.float32(np.int64(codes) - self.zero_point) * np.float32(self.scale)

    def requantize(self, sums, source_scale):
        return self.round(np.float32(sums) * np.float32(np.float64(source_scale) / self.scale))


def convolve(image, weights, strides, dilations, low, high, groups=1):
    """Takes [N, S..., C] and [K..., C / groups, F], and pads with zeros."""
    image = np.pad(image, [(0, 0), *zip(low, high, strict=True), (0, 0)])
    taps = weights.shape[:-2]
    spans = (np.array(taps) - 1) * dilations + 1
    sizes = (np.array(image.shape[1:-1]) - spans) // strides + 1
    result = 0
    for tap in itertools.product(*map(range, taps)):
        starts = np.multiply(tap, dilations)
        window = image[:, *map(slice, starts, starts + (sizes - 1) * strides + 1, strides)]
        parts = zip(np.split(window, groups, -1), np.split(weights[tap], groups, -1), strict=True)
        result = result + np.concatenate([x @ w for x, w in parts], -1)
    return result
