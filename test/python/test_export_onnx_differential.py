"""Seeded graphs through the ONNX exporter, with its check off, and then through ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from differential import SEED
from onnx_graphs import STEPS, Graph, draw_window, is_large_enough, run_model, with_axes
from support import may_miss_budget

import quantopt

NUM_SAMPLES = 12
# Without repairs, a case compiles half as many models.
PLAIN = {"min_sqnr": -999, "repair": False}
OPTIONS = [
    *[PLAIN, {"min_sqnr": -999}] * 2,
    PLAIN | {"activations": "i8", "symmetric": True},
    PLAIN | {"weights": "u8", "granularity": "tensor"},
    PLAIN | {"headroom": "none", "method": "minmax"},
    PLAIN | {"weights": "i4", "group_size": 16},
    {"min_sqnr": 40},
    {},
]


def draw_weights(g, *shape, axis=0):
    """Some output channels are dead, or all but dead."""
    values = g.rng.standard_normal(shape) / np.sqrt(np.prod(shape) / shape[axis])
    gains = g.rng.choice([1] * 12 + [0, 1e-9, 4], shape[axis])
    return g.constant(np.moveaxis(np.moveaxis(values, axis, -1) * gains, -1, axis), np.float32)


def convolve(g):
    channels, window = g.shape[1], draw_window(g)
    groups = g.pick(1, 1, channels, np.gcd(channels, 2).item())
    width = groups * g.ints(1, 8 // groups + 1)
    w = draw_weights(g, width, channels // groups, *window["kernel_shape"])
    bias, kind = g.maybe(g.weights(width)), g.pick(*["Conv"] * 5, "com.microsoft.FusedConv")
    activation, parameters = g.pick(("Relu", None), ("Clip", [0.0, 2.0]), ("LeakyRelu", [0.2]))
    fused = {"activation": activation, "activation_params": parameters} if kind != "Conv" else {}
    return g.add(kind, g.x, w, bias, group=groups, **window, **fused)


def multiply(g):
    width = g.pick(1, 3, 8, 17)
    if g.rank == 2 and g.pick(0, 1):
        flip = g.pick(0, 1)
        w = draw_weights(g, *(g.shape[1], width)[:: 1 - 2 * flip], axis=1 - flip)
        bias = g.maybe(g.weights(*g.pick((width,), (1, width), ())))
        return g.add("Gemm", g.x, w, bias, transB=flip, alpha=g.maybe(0.5), beta=g.maybe(-2.0))
    y = g.add("MatMul", g.x, draw_weights(g, g.shape[-1], width, axis=1))
    return g.add("Add", y, g.weights(width)) if g.pick(0, 1) else y


def branch_and_join(g):
    channels = g.shape[1]
    y = g.add("Conv", g.x, draw_weights(g, channels, channels, *[1] * (g.rank - 2)))
    y = g.add(g.pick("Relu", "Sigmoid", "Identity"), y) if g.pick(0, 1) else y
    kind = g.pick("Add", "Add", "Mul", "Concat", "Sub", "Max")
    return g.add(kind, g.x, y, axis=g.axis() if kind == "Concat" else None)


def attend(g):
    flipped = g.add("Transpose", g.x, perm=[*range(g.rank - 2), g.rank - 1, g.rank - 2])
    return g.add("MatMul", g.add("Softmax", g.add("MatMul", g.x, flipped), axis=-1), g.x)


def clamp(g):
    bounds = [g.constant(n, np.float32) for n in g.pick((0, 6), (-1, 1), (0.5, 2), (-3, -0.2))]
    return g.add("Relu", g.x) if g.pick(0, 1) else g.add("Clip", g.x, *map(g.maybe, bounds))


def scale_or_shift(g):
    shape = g.pick((), (1,), (g.shape[1], *[1] * (g.rank - 2)), g.shape[-1:])
    return g.add(g.pick("Add", "Mul"), *g.rng.permutation([g.x, g.weights(*shape)]).tolist())


def normalize_rows(g):
    norm = g.add("Sqrt", with_axes(g, "ReduceSumSquare", 18, [-1]))
    return g.add("Div", g.x, g.add("Add", norm, g.constant(1e-12, np.float32)))


def average(g):
    window = draw_window(g, dilates=g.opset >= 19)
    options = {"ceil_mode": g.pick(0, 1), "count_include_pad": g.pick(0, 1)}
    # The importer refuses this form.
    if window["dilations"] and all(options.values()):
        return None
    if not is_large_enough(g, window) or not g.ints(0, 4):
        return g.add("GlobalAveragePool", g.x)
    return g.add("AveragePool", g.x, **window, **options)


def pad_image(g):
    sides = [[0, 0, *g.ints(0, 2, g.rank - 2)] for _ in range(2)]
    return g.add("Pad", g.x, sides[0] + sides[1])


def use_large_weights(g):
    kind = g.pick("MatMul", "Einsum", "ConvTranspose", "LSTM")
    if kind == "MatMul":
        return g.add(kind, draw_weights(g, 130, g.shape[-2]), g.x)
    if kind == "Einsum":
        return g.add(kind, g.x, draw_weights(g, g.shape[-1], 2, 70), equation="...d,dhk->...hk")
    if kind == "LSTM":
        (_, _, features), hidden = g.shape, 16
        w, r = (draw_weights(g, 1, 4 * hidden, size, axis=1) for size in (features, hidden))
        return g.add(kind, g.x, w, r, hidden_size=hidden)
    w = draw_weights(g, g.shape[1], 40, *[3] * (g.rank - 2), axis=1)
    return g.add(kind, g.x, w, strides=[2] * (g.rank - 2))


LAYERS = [convolve, convolve, convolve, multiply, branch_and_join]
#: Those of the importer's test.
SHARED = {step.__name__: step for step in (*STEPS.exact, *STEPS.rounding)}
OTHERS = [
    *[clamp, clamp, scale_or_shift, average, average, SHARED["max_pool"], SHARED["activation"]] * 2,
    *[attend, normalize_rows, pad_image, use_large_weights],
    *map(SHARED.get, ["normalize", "resize", "transpose", "reshape", "change_rank", "slice_"]),
    *map(SHARED.get, ["pad", "gather", "move_depth", "repeat", "reduce", "multiply", "convolve"]),
    lambda g: g.add(g.pick("Softmax", "LogSoftmax"), g.x, axis=g.maybe(g.axis())),
    lambda g: g.add(g.pick("Abs", "Neg", "Identity", "Sigmoid", "LeakyRelu"), g.x),
    lambda g: g.add("Split", g.x, outputs=2, axis=1, num_outputs=2 if g.opset >= 18 else None),
]


def make_model(rng):
    g = Graph(rng)
    g.inputs, g.ports = {}, []
    shape = [g.ints(1, 2), g.pick(3, 8, 9), *g.ints(5, 13, g.pick(0, 1, 2, 2, 2))]
    g.x = g.input(shape, "float32")
    g.ports[0].type.tensor_type.shape.dim[1].dim_value = shape[1]
    g.value, results = g.inputs[g.x], []
    for _ in range(g.ints(1, 3)):
        for choices in [LAYERS, *[OTHERS] * g.ints(0, 2)]:
            any(g.try_step(g.pick(*choices)) for _ in range(8))
        results += [g.x] * (g.ints(0, 5) == 0 and g.x not in g.inputs)
    if g.pick(0, 1):
        any(g.try_step(g.pick(*LAYERS)) for _ in range(8))
    return g, g.make_model(dict.fromkeys([g.x, *results]))


def compare(number, folder):
    """Returns whether the case was compared, and not refused."""
    rng = np.random.default_rng([SEED, number])
    g, model = make_model(rng)
    if not g.nodes:
        return False
    onnx.save(model, folder / "m.onnx")
    options = g.pick(*OPTIONS)
    print(number, onnx.printer.to_text(model.graph), g.opset, options)
    samples = [
        {name: rng.standard_normal(x.shape, np.float32) for name, x in g.inputs.items()}
        for _ in range(NUM_SAMPLES)
    ]
    try:
        source = quantopt.load(folder / "m.onnx", check=False)
    except quantopt.Error as error:
        print(error)
        return False
    try:
        quantized = source.quantize(samples, deploy="onnx", best_effort=True, **options)
    except quantopt.Error as error:
        print(error)
        assert "finds no layer" in str(error) or "the model has none" in str(error)
        return False
    quantized.export(folder / "q.onnx", check=False)
    session, planned = onnxruntime.InferenceSession(folder / "q.onnx"), quantized.compile(threads=1)

    def run_planned(inputs):
        results = planned(**inputs)
        return results if isinstance(results, tuple) else [results]

    runs = [lambda x: run_model(model, x), run_planned, lambda x: session.run(None, x)]
    zeros = {name: np.zeros_like(x) for name, x in g.inputs.items()}
    for results in zip(*(run(zeros) for run in runs), strict=True):
        exact, own, actual = (np.isfinite(y).all() for y in results)
        assert actual or not (exact and own)
    columns = [zip(*map(run, samples), strict=True) for run in runs]
    for exact, own, actual in (map(np.float64, ys) for ys in zip(*columns, strict=True)):
        assert actual.shape == exact.shape
        errors = [np.linalg.norm(np.nan_to_num(y - exact)) for y in (own, actual)]
        assert errors[1] <= 2**0.5 * errors[0] + 1e-3 * np.linalg.norm(np.nan_to_num(exact))
    return True


@may_miss_budget
@pytest.mark.parametrize(
    "numbers",
    [
        [*range(9), 80, 118, 123],
        *(pytest.param(range(n, n + 50), marks=pytest.mark.large) for n in range(12, 1000, 50)),
    ],
    ids=str,
)
def test_graphs(numbers, tmp_path):
    assert sum(compare(number, tmp_path) for number in numbers) >= 0.75 * len(numbers)
