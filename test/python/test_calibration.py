"""Histograms, statistics files, shards and the range options."""

import json
import pickle
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import constant, function, linear, may_miss_budget, relative_error, tensor, zeros

import quantopt

rng = np.random.default_rng(0)
X = np.float32(rng.standard_t(4, (60, 16)))
WEIGHTS = rng.standard_normal((16, 16), np.float32)
METHODS = ["l2", "l1", "l2-approx", "minmax", "percentile", "kl"]


def two_layers(weights=WEIGHTS, activation="tanh"):
    t = tensor((None, 16))
    matmul = f"%w : {t}, tensor<16x16xf32>) outs(%x : {t}) -> {t}"
    body = f"""
        %w = {constant(weights)}
        %0 = linalg.matmul {{quantopt.name = "first:0"}} ins(%x, {matmul}
        %1 = math.{activation} %0 : {t}
        %y = linalg.matmul {{quantopt.name = "second"}} ins(%1, {matmul}"""
    return quantopt.parse(function({"x": t}, t, body))


@pytest.fixture(scope="module")
def model():
    return two_layers()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def squared_error(values, scale, zero_point, bits=8):
    codes = np.clip(np.rint(values / scale) + zero_point, 0, 2**bits - 1)
    return np.mean(((codes - zero_point) * scale - values) ** 2)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_l2_has_the_least_squared_error(bits):
    values = rng.laplace(0.5, 1, 100000)
    errors = {
        m: squared_error(values, *quantopt.choose_qparams(values, m, bits), bits) for m in METHODS
    }
    assert errors["l2"] < 1.001 * min(errors.values())
    assert errors["l2-approx"] < 1.1 * errors["l2"]


def test_qparams_per_channel():
    values = np.float32([[-1, 0], [254, 510]])
    scales, zero_points = quantopt.choose_qparams(values, "minmax", axis=1)
    assert (scales.tolist(), zero_points.tolist()) == ([1, 2], [1, 0])
    assert quantopt.choose_qparams(values[:, 0], "minmax", signed=True) == (1, -127)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "best"}, "method 'best'"),
        ({"bits": 17}, "2 to 16"),
        ({"percentile": 0.99}, "percentile"),
        ({"min_scale": -1}, "minimum scale"),
        ({"values": [1, np.nan]}, "NaN"),
    ],
)
def test_bad_search_options(options, cause):
    with pytest.raises(quantopt.Error, match=cause):
        quantopt.choose_qparams(**{"values": X} | options)


def test_histograms_merge_save_and_pickle():
    # Long arrays are counted by other code than short ones.
    values = np.float32(np.maximum(rng.standard_cauchy(100003), -2) * rng.integers(2, size=100003))
    values[:5] = [np.inf, -np.inf, np.nan, 1e-44, -1e-39]
    whole = quantopt.Histogram(values)
    assert (whole.count, whole.min, whole.max) == (100000, -2, values[3:].max())
    merged = quantopt.Histogram()
    for part in np.array_split(values[::-1], 50):
        quantopt.Histogram(part).save("part.json")
        merged.merge(quantopt.Histogram.load("part.json"))
    assert merged == whole == pickle.loads(pickle.dumps(whole))
    assert whole != quantopt.Histogram(values[6:])


def test_a_histogram_from_elsewhere():
    values = rng.standard_normal(100000, np.float32)
    counts, edges = np.histogram(values, 2048)
    foreign = quantopt.Histogram.from_counts(edges[0], edges[-1], counts)
    scale, zero_point = foreign.choose_qparams(bits=4)
    assert foreign.count == len(values)
    assert scale == pytest.approx(quantopt.choose_qparams(values, bits=4)[0], rel=0.005)

    body = f"""%y = quantopt.calibrate "x" %x {{histogram = #quantopt.histogram<
        min = {edges[0]:.9e} : f32, max = {edges[-1]:.9e} : f32,
        bins = dense<{counts.tolist()}> : tensor<2048xi64>>}} : tensor<4xf32>"""
    model = quantopt.parse(function({"x": "tensor<4xf32>"}, "tensor<4xf32>", body))
    text = str(model.transform("quantopt-fold-qparams{activations=u4}"))
    assert f"<u4, scale = {scale:.17g}, zero_point = {zero_point}>" in text


def test_any_order_batching_or_sharding_gives_one_file(model):
    model.calibrate(X).save("whole.json")
    model.calibrate(np.split(X[::-1], 20)).save("reversed.json")
    model.save("m.mlir")
    for index, shard in enumerate(np.split(X, [7, 30])):
        np.save(f"{index}.npy", shard)
    for command in (
        "quant-opt m.mlir --quantopt-quantize='data=0.npy stats=0.json' -o q.mlir",
        "quantopt calibrate m.mlir --data 1.npy -o 1.json",
        "quantopt quantize m.mlir --data 2.npy --stats 2.json -o q.mlir",
        "quantopt merge 2.json 0.json 1.json -o merged.json",
        "quant-opt m.mlir --quantopt-quantize='stats=0.json,1.json,2.json method=l1' -o q.mlir",
    ):
        subprocess.run(command, shell=True, check=True)
    assert len({Path(f"{n}.json").read_bytes() for n in ("whole", "reversed", "merged")}) == 1
    expected = model.quantize(stats=["0.json", "1.json", "2.json"], method="l1")
    assert str(quantopt.load("q.mlir")) == str(expected)
    # Without samples there are no repairs.
    unrepaired = model.quantize(X, method="l1", repair=False)
    np.testing.assert_array_equal(unrepaired.compile()(X), expected.compile()(X))


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_executors(model, pool):
    def reusing_its_buffer():
        buffer = np.empty((1, 16), np.float32)
        for buffer[0] in X:
            yield buffer

    with pool(2) as executor:
        assert model.calibrate(reusing_its_buffer(), executor=executor) == model.calibrate(X)


def test_a_dask_cluster(model):
    distributed = pytest.importorskip("distributed", reason="needs Dask's distributed")
    with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        quantized = model.quantize(np.split(X, 30), executor=client.get_executor())
    assert str(quantized) == str(model.quantize(X))


def test_bad_statistics_files_are_refused_by_name(model):
    model.calibrate(X).save("good.json")
    text = Path("good.json").read_text()
    Path("cut.json").write_text(text[:-9])
    Path("future.json").write_text(json.dumps(json.loads(text) | {"version": 2}))
    Path("damaged.json").write_text(text.replace('"keys":[', '"keys":[9999999,'))
    two_layers(weights=-WEIGHTS).calibrate(X).save("weights.json")
    two_layers(activation="sin").calibrate(X).save("activation.json")
    causes = {"cut": "truncated", "future": "version 2", "damaged": "damaged"}
    for name, cause in (causes | dict.fromkeys(["weights", "activation"], "another model")).items():
        with pytest.raises(quantopt.Error, match=f"'{name}.json' .*{cause}"):
            model.quantize(stats=f"{name}.json")


def test_files_of_format_version_1_keep_opening():
    saved = Path(__file__).parent / "saved"
    x = np.float32([[1, -2]])
    model = quantopt.parse(linear(np.array([[1, 2], [3, 4]]), [0.5, 0]))
    for quantized in (quantopt.load(saved / "v1.mlir"), model.quantize(stats=saved / "v1.json")):
        np.testing.assert_allclose(quantized.compile()(x), [[-4.5, -6]], atol=0.02)


def get_params(quantized, kind):
    return re.findall(rf"{kind}_params = #quantopt.encoding<(.*?)>", str(quantized))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options", [{}, {"power_of_two": True}, {"min_scale": 0.5, "symmetric": True}]
)
@may_miss_budget
def test_passes_choose_as_the_library_does(model, method, options):
    quantized = model.quantize(X, method=method, activations="u6", repair=False, **options)
    scale, zero_point = quantopt.choose_qparams(X, method, 6, **options)
    numbers = re.findall(r"= (\S+?)(?:,|$)", get_params(quantized, "input")[0])
    assert list(map(float, numbers)) == [scale, zero_point]


@pytest.mark.parametrize("weights", ["i3", "u3"])
@may_miss_budget
def test_l2_weights_beat_minmax(weights):
    w = rng.standard_normal((500, 8), np.float32)
    # A corrected bias would make up for a part of either range's error.
    x, options = np.eye(500, dtype=np.float32), {"weights": weights, "repair": False}
    model = quantopt.parse(linear(w, rows=None))
    errors = [
        relative_error(model.quantize(x, weight_method=method, **options).compile()(x), w)
        for method in ("l2", "minmax")
    ]
    assert errors[0] < 0.85 * errors[1]


def test_a_scale_per_convolution_group():
    w = np.float32([[127, 1], [254, 3]]).reshape(2, 2, 1, 1, 1)
    x, y = tensor((1, 2, 1, 1, 1)), tensor((1, 2, 2, 1, 1))
    body = f"""
        %w = {constant(w)}
        {zeros("init", (1, 2, 2, 1, 1))}
        %y = linalg.conv_2d_ngchw_gfchw ins(%x, %w : {x}, {tensor(w.shape)})
            outs(%init : {y}) -> {y}"""
    model = quantopt.parse(function({"x": x}, y, body))
    quantized = model.quantize(np.ones((1, 2, 1, 1, 1)), granularity="group")
    scales = re.search(r"scale = \[(.*)\]", get_params(quantized, "weight")[0])[1]
    assert list(map(float, scales.split(","))) == [1, 1, 2, 2]


@may_miss_budget
def test_overrides(model):
    overrides = {"first:0.input": {"method": "minmax", "bits": 4}, "second": "i12"}
    quantized = model.quantize(X, overrides=overrides, repair=False)
    scale, zero_point = quantopt.choose_qparams(X, "minmax", 4)
    first, second = get_params(quantized, "input")
    assert first == f"u4, scale = {scale:.17g}, zero_point = {zero_point}"
    assert second.startswith("i12")
    assert [params.split()[0] for params in get_params(quantized, "weight")] == ["i8", "i12"]
    for bad in ({"third": "u4"}, {"second": "best"}, {"second": 17}):
        with pytest.raises(quantopt.Error, match=next(iter(bad))):
            model.quantize(X, overrides=bad)
