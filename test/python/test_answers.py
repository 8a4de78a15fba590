"""With default options, a model keeps its answers on data that calibration has not seen."""

import os
import re
import warnings

import numpy as np
import pytest
from small_nets import Net, compare, get_columns
from support import save_onnx

import quantopt

LOWEST = np.finfo(np.float32).min
# Age, income and a flag.
RAW_UNITS = np.array([15, 3e4, 0.5])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(model, x):
    function = model.compile(threads=1)
    batch = function.inputs[0].shape[0] or len(x)
    return np.concatenate([function(part) for part in np.split(x, len(x) // batch)])


def check(model, samples, unseen, agreement=0.95):
    quantized = model.quantize(samples)
    sqnr, agreed = compare(run(model, unseen), run(quantized, unseen))
    assert sqnr >= 20 and agreed >= agreement
    return quantized


def count_int8(quantized, model, x):
    return sum(layer["int8"] for layer in quantized.report(model, x).layers)


@pytest.mark.parametrize(
    ("options", "count", "wild"),
    [
        ({}, 500, [-9999]),
        ({}, 500, [1e6, -9999, 300, 65535, -1e30]),
        ({}, 5000, [-9999]),
        ({}, 12, [-9999]),
        ({"activation": "Tanh"}, 500, [-9999]),
        ({"batch": 500}, 500, [-9999]),
        ({"batch": 10}, 500, [-9999]),
        ({"sizes": (32, 10)}, 500, [-9999]),
        ({"sizes": (4, 16, 10), "length": 32}, 500, [-9999]),
    ],
)
def test_a_few_wild_values_cost_the_rest_nothing(rng, tmp_path, options, count, wild):
    net = Net(rng, **options)
    model, samples = net.load(tmp_path), net.draw(count)
    samples.flat[rng.choice(samples.size, len(wild), replace=False)] = wild
    quantized = check(model, samples, net.draw(2000))
    assert count_int8(quantized, model, samples) == len(net.sizes) - 1


@pytest.mark.parametrize("options", [{}, {"sizes": (4, 16, 10), "length": 32}])
def test_statistics_alone_survive_a_wild_value(rng, tmp_path, options):
    net = Net(rng, **options)
    model, samples, unseen = net.load(tmp_path), net.draw(500), net.draw(2000)
    samples[7, 0] = -9999
    quantized = model.quantize(stats=model.calibrate(samples))
    sqnr, agreed = compare(run(model, unseen), run(quantized, unseen))
    assert sqnr >= 20 and agreed >= 0.95


def test_a_wild_value_is_not_reported_as_harmless(rng, tmp_path):
    net = Net(rng)
    model, samples = net.load(tmp_path), net.draw(500)
    for row in range(4):
        samples[row - 1, 0], samples[row, 0] = 0, -9999
        with pytest.warns(UserWarning, match="misses min-sqnr"):
            assert model.quantize(samples, repair=False).sqnr < 6


def mask(fill, rule):
    """Options that fill in the third logit, or those that are below the first."""
    endings = {
        "one": "y = Where(third, fill, scores)",
        "added": "extra = Where(third, fill, zero) y = Add(scores, extra)",
        "most": "first = Gather <axis = 1> (scores, index) low = Less(scores, first) "
        "y = Where(low, fill, scores)",
    }
    constants = {"third": np.arange(10) == 2, "index": np.array([0])}
    constants |= {"fill": np.float32(fill), "zero": np.float32(0)}
    return {"ending": endings[rule], "constants": constants}


@pytest.mark.parametrize(
    ("fill", "rule"), [(LOWEST, "one"), (-np.inf, "one"), (-1e9, "added"), (-1e4, "added")]
)
def test_a_mask_hides_nothing(rng, tmp_path, fill, rule):
    net = Net(rng, (3, 64, 10), units=RAW_UNITS, **mask(fill, rule))
    model = net.load(tmp_path)
    samples, unseen = (
        np.float32([rng.uniform(18, 90, n), rng.lognormal(10.5, 0.7, n), rng.integers(2, size=n)]).T
        for n in (500, 2000)
    )
    check(model, samples, unseen)
    with pytest.warns(UserWarning, match="misses min-sqnr"):
        assert model.quantize(samples, repair=False).sqnr < 10


@pytest.mark.parametrize(
    ("options", "count", "memory"),
    [
        ({}, 256, 0.999),
        ({}, 64, 0.999),
        ({}, 1000, 0.9999),
        ({"sizes": (8, 32, 32, 4), "activation": "Tanh"}, 256, 0.999),
        ({"sizes": (4, 16, 10), "length": 16}, 256, 0.999),
    ],
)
def test_samples_that_are_alike_leave_room(rng, tmp_path, options, count, memory):
    net = Net(rng, **options)
    model, samples = net.load(tmp_path), net.drift(count, memory)
    quantized = check(model, samples, net.draw(2000))
    assert str(model.quantize(rng.permutation(samples))) == str(quantized)


@pytest.mark.parametrize(
    ("boxes", "scores", "length"), [(4, 1, 0), (4, 60, 0), (60, 1, 0), (4, 3, 20)]
)
def test_each_part_of_a_result_counts(rng, tmp_path, boxes, scores, length):
    is_box = np.arange(boxes + scores) < boxes
    net = Net(
        rng,
        (*[32] * 13, len(is_box)),
        "Tanh",
        length,
        gain=2.2,
        result_units=np.where(is_box, 20, 1),
        offsets=np.where(is_box, 320, 0),
        ending="p = Sigmoid(scores) y = Where(is_box, scores, p)",
        constants={"is_box": is_box[:, None] if length else is_box},
    )
    model, samples = net.load(tmp_path), net.draw(500)
    with pytest.warns(UserWarning, match="misses min-sqnr"):
        model.quantize(samples, repair=False)
    check(model, samples, net.draw(2000), agreement=0.9)


def test_quiet_samples_count(rng, tmp_path):
    net = Net(rng, (4, 16), length=64)
    model = net.load(tmp_path)
    samples = net.draw(64) * np.float32(np.tile([1, 0.01], 32))[:, None, None]
    check(model, samples, 0.01 * net.draw(200))


def draw_problem(rng):
    """A net, its samples, new data, and whether that is drawn like the samples."""
    is_conv = rng.random() < 0.3
    depth = int(rng.choice([3, 8, 16] if is_conv else [3, 8, 32, 100]))
    hidden = map(int, rng.choice([16, 48], rng.integers(0, 4)))
    net = Net(rng, (depth, *hidden, 10), str(rng.choice(["Relu", "Tanh"])), 24 * is_conv)
    if rng.random() < 0.4:
        net.units = 10 ** rng.uniform(-2, 4, depth)
    if rng.random() < 0.3:
        net.result_units = 10 ** rng.uniform(-2, 2, 10)
        net.offsets = rng.uniform(-300, 300, 10)
    if not is_conv and rng.random() < 0.3:
        vars(net).update(mask(rng.choice([LOWEST, -1e9]), rng.choice(["one", "added"])))
    count = int(rng.choice([32, 128, 500]))
    kind = rng.choice(["plain", "outliers", "tails", "drift"])
    if kind == "drift":
        return net, net.drift(count, rng.choice([0.99, 0.999])), net.draw(2000), False
    x = net.draw(count + 2000)
    if kind == "tails":
        x = net.scale(rng.standard_t(4, x.shape))
    if kind == "outliers":
        x[:count].flat[rng.integers(x[:count].size, size=2)] *= 10 ** rng.uniform(1, 4, 2)
    return net, x[:count], x[count:], kind != "outliers"


FIRST_SEED = int(os.environ.get("QUANTOPT_SEED", "0"))
SEEDS = [
    pytest.param(seed, marks=[pytest.mark.large] if number >= 16 else [])
    for number, seed in enumerate(range(FIRST_SEED, FIRST_SEED + 200))
]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_default_is_no_worse_and_no_better_than_it_says(tmp_path, seed):
    net, samples, unseen, is_like_the_samples = draw_problem(np.random.default_rng(seed))
    model = net.load(tmp_path)
    default = model.quantize(samples)
    with warnings.catch_warnings(action="ignore"):
        plain = model.quantize(samples, repair=False)
    exact = run(model, unseen)
    (sqnr, _), (plain_sqnr, _) = (compare(exact, run(m, unseen)) for m in (default, plain))
    assert sqnr >= plain_sqnr - 1
    # Past 100 dB, both are the rounding of floats.
    assert not is_like_the_samples or min(default.sqnr, 100) <= sqnr + 3


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
@pytest.mark.parametrize("length", [0, 32])
def test_no_simpler_setting_beats_the_default(rng, tmp_path, activation, length):
    net = Net(rng, (16, 64, 64, 10), activation, length)
    model = net.load(tmp_path)
    samples, unseen = (net.scale(rng.standard_t(5, net.get_shape(n))) for n in (200, 2000))
    exact = run(model, unseen)
    settings = [{}, {"method": "l2"}, {"method": "minmax"}] + [{"scheme": "dynamic"}] * (not length)
    default, *others = (
        np.mean((run(model.quantize(samples, **options), unseen) - exact) ** 2)
        for options in settings
    )
    # Which of them a few extreme values of the new data favour is chance.
    assert 10 * np.log10(default / min(others)) < 1


def load_classifier(rng, folder, ending):
    """Each sample is near one of ten prototypes, which are the weights."""
    prototypes = np.float32(rng.standard_normal((32, 10)))
    graph = f"net (float[N, 32] x) => (float[N, 10] y) {{ scores = MatMul(x, w) {ending} }}"
    model = quantopt.load(save_onnx(folder / "net.onnx", graph, {"w": prototypes / 4}))
    return model, prototypes.T[rng.integers(10, size=1000)] + np.float32(
        rng.standard_normal((1000, 32))
    )


def test_the_summary_of_a_regression_has_no_choices(rng, tmp_path, capsys):
    net = Net(rng)
    model, x = net.load(tmp_path), net.draw(400)
    quantized = model.quantize(x, overrides={"fc1": "float"})
    layers, size, error = capsys.readouterr().err.splitlines()
    assert layers == "quantopt: 1 of 2 layers in int8, 1 in float by the options or the format"
    assert "from 10.8 kB of weights in f32" in size and "choice" not in error
    typical, worst = map(float, re.search(r"(\S+) dB typically, (\S+) at worst", error).groups())
    assert worst < quantized.sqnr < typical + 1


@pytest.mark.parametrize("ending", ["y = Identity(scores)", "y = Softmax(scores)"])
def test_the_summary_says_how_often_the_top_choice_changes(rng, tmp_path, capsys, ending):
    model, x = load_classifier(rng, tmp_path, ending)
    quantized = model.quantize(x, weights="i4", min_sqnr=0)
    pattern = r"the top choice changes (\S+)% of the time \(KL divergence (\S+)\)"
    changes, divergence = map(float, re.search(pattern, capsys.readouterr().err).groups())
    p, q = (get_columns(run(m, x)) for m in (model, quantized))
    if "Softmax" not in ending:
        p, q = (np.exp(y) / np.exp(y).sum(1, keepdims=True) for y in (p, q))
    assert changes == pytest.approx(100 * np.mean(p.argmax(1) != q.argmax(1)), abs=0.06)
    assert divergence == pytest.approx(np.mean((p * np.log(p / q)).sum(1)), rel=0.05)


def load_two_heads(rng, folder):
    """`fragile` is a small difference of large values, and `sturdy` is not."""
    near = rng.standard_normal((32, 1)) + 0.002 * rng.standard_normal((32, 2))
    weights = {"a": rng.standard_normal((32, 10)), "b": near, "c": [[1], [-1]]}
    graph = """heads (float[N, 32] x)
        => (float[N, 10] sturdy, float[N, 1] fragile, int64[N] label) {
        [a] sturdy = MatMul(x, a) [b] pair = MatMul(x, b) [c] fragile = MatMul(pair, c)
        label = ArgMax <axis = 1, keepdims = 0> (sturdy) }"""
    constants = {name: np.float32(array) for name, array in weights.items()}
    return quantopt.load(save_onnx(folder / "heads.onnx", graph, constants))


def list_int8(quantized, model, x):
    return {layer["name"] for layer in quantized.report(model, x).layers if layer["int8"]}


def test_outputs_choose_the_results_that_count(rng, tmp_path):
    model, x = load_two_heads(rng, tmp_path), rng.standard_normal((500, 32), np.float32)
    assert list_int8(model.quantize(x), model, x) == {"a"}
    for outputs in (["sturdy"], "sturdy"):
        quantized = model.quantize(x, outputs=outputs)
        assert list_int8(quantized, model, x) == {"a", "b", "c"}
        assert quantized.report(model, x).sqnr > 30
    with pytest.raises(quantopt.Error, match="'logits', but the results are: sturdy, fragile"):
        model.quantize(x, outputs=["logits"])
    with pytest.raises(quantopt.Error, match="'outputs' needs samples"):
        model.quantize(scheme="dynamic", outputs=["sturdy"])


def test_labels_are_the_same_or_wrong(rng, tmp_path):
    model, x = load_two_heads(rng, tmp_path), rng.standard_normal((500, 32), np.float32)
    with pytest.warns(UserWarning, match="of the labels change") as caught:
        quantized = model.quantize(x, outputs=["label"], weights="i3")
    changes = np.mean(quantized.compile()(x).label != model.compile()(x).label)
    assert f"{changes:.1%} of the labels" in str(caught[0].message)


def test_a_metric_promotes_layers_until_it_holds(rng, tmp_path, capfd):
    model, x = load_two_heads(rng, tmp_path), rng.standard_normal((500, 32), np.float32)
    exact = model.compile()(x).fragile

    def score(run):
        return -np.abs(run(x).fragile - exact).max() / exact.std()

    loose = model.quantize(x, metric=score, max_drop=1000, min_sqnr=-99)
    assert list_int8(loose, model, x) == {"a", "b", "c"}
    tight = model.quantize(iter([x]), metric=score, max_drop=0.2, min_sqnr=-99, verbose=True)
    # Each further round only promotes.
    log = capfd.readouterr().err
    assert log.count("all repairs") == 1 and "more precision" in log
    assert score(tight.compile()) >= -0.2
    assert list_int8(tight, model, x) == {"a"}


def test_a_metric_that_cannot_hold_is_reported(rng, tmp_path):
    model, x = load_two_heads(rng, tmp_path), rng.standard_normal((500, 32), np.float32)
    exact = model.compile()(x).sturdy

    def score(run):
        return -np.abs(run(x).sturdy - exact).max()

    assert list_int8(model.quantize(x, metric=score, max_drop=1e-4), model, x) == set()
    with pytest.warns(UserWarning, match=r"the metric is .* more than max_drop=0\.0001"):
        model.quantize(x, metric=score, max_drop=1e-4, overrides={"a": 8}, outputs=["fragile"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_drop": 0.1}, "go together"),
        ({"metric": lambda run: 1}, "go together"),
        ({"metric": lambda run: 1, "max_drop": -1}, "0 or more"),
        ({"metric": lambda run: np.nan, "max_drop": 0}, "finite number"),
        ({"metric": lambda run: None, "max_drop": 0}, "finite number"),
        ({"metric": lambda run: 1, "max_drop": 0, "repair": False}, "needs samples and repairs"),
    ],
)
def test_a_bad_metric_is_refused(rng, tmp_path, options, message):
    net = Net(rng)
    with pytest.raises(quantopt.Error, match=message):
        net.load(tmp_path).quantize(net.draw(8), **options)


def test_an_infinite_factor_after_a_layer_is_refused(rng, tmp_path):
    factors = np.float32(np.where(np.arange(10) == 2, np.inf, 1))
    net = Net(rng, ending="y = Mul(scores, factors)", constants={"factors": factors})
    model, x = net.load(tmp_path), net.draw(100)
    with pytest.raises(quantopt.Error, match=r"'fc1\.weights' holds NaN or infinity"):
        model.quantize(x)
