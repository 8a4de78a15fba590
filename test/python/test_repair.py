"""Measuring, repairing and reporting the error."""

import json
import re
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from small_nets import compare
from support import build_model, count_layers, linear, relative_error

import quantopt
from quantopt.importers import graph as g
from quantopt.importers.source import layer as source_layer


def chain(*matrices, names=()):
    """Linear layers, for batches of 8 rows."""

    def write(x):
        for number, matrix in enumerate(matrices):
            with source_layer(names[number] if names else f"fc{number}", "MatMul"):
                x = g.matmul(x, g.constant(matrix, g.F32))
        return x

    return build_model(write, (8, len(matrices[0])))


def measure_gain(w, x, **options):
    """How many times less error the repairs leave, on rows that they have not seen."""
    model, (seen, unseen) = quantopt.parse(linear(w, rows=None)), np.split(np.float32(x), 2)
    plain, repaired = (
        model.quantize(seen, repair=repair, min_sqnr=-999, **options) for repair in (False, True)
    )
    errors = [np.linalg.norm(m.compile()(unseen) - unseen @ w) for m in (plain, repaired)]
    return errors[0] / errors[1], repaired


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_bias_takes_up_the_mean_error(rng):
    gain, _ = measure_gain(
        rng.standard_normal((64, 32)),
        rng.uniform(3, 4, (2000, 64)),
        weights="i4",
        power_of_two=True,
    )
    assert gain > 5


def test_weights_cancel_their_errors_within_the_headroom(rng, capsys):
    x = rng.standard_normal((2000, 10)) @ rng.standard_normal((10, 128))
    gain, _ = measure_gain(rng.standard_normal((128, 32)), x, weights="i4", power_of_two=True)
    assert gain > 3
    gain, model = measure_gain(rng.standard_normal((128, 32)), x)
    assert gain > 1.2
    model.transform("quantopt-pack{target=avx2 remarks}")
    assert "runs of 4, as no input can overflow" in capsys.readouterr().err


def test_outlier_channels_are_scaled(rng):
    sizes = np.where(np.arange(64) % 20 == 0, 100, 1)
    gain, _ = measure_gain(
        rng.standard_normal((64, 32)) / sizes[:, None], rng.standard_normal((2000, 64)) * sizes
    )
    assert gain > 10


def test_outlier_tokens_get_ranges_of_their_own(rng):
    x = rng.standard_normal((2000, 64)) * np.where(rng.random((2000, 1)) < 0.03, 50, 1)
    gain, _ = measure_gain(rng.standard_normal((64, 32)), x, headroom="none")
    assert gain > 2


def make_fragile(rng):
    """The second layer reads a small difference of large inputs."""
    first = rng.standard_normal((32, 1)) + 0.01 * rng.standard_normal((32, 2))
    return first, np.array([[1.0, -1], [-1, 1]]) * [1, 2], rng.standard_normal((2, 32))


def test_the_most_harmful_layers_get_more_precision(rng):
    matrices = rng.standard_normal((32, 32)), *make_fragile(rng)
    model, x = chain(*matrices), rng.standard_normal((400, 32), np.float32)
    with pytest.warns(UserWarning, match=r"misses min-sqnr=20\.0"):
        model.quantize(x, repair=False)
    repaired = model.quantize(x)
    assert relative_error(repaired.compile()(x[:8]), np.linalg.multi_dot([x[:8], *matrices])) < 0.1
    is_int8 = {layer["name"]: layer["int8"] for layer in repaired.report(model, x).layers}
    assert is_int8["fc0"] and is_int8["fc3"] and not is_int8["fc2"]


def test_a_pinned_layer_stays_and_the_loss_is_reported(rng):
    model, x = chain(*make_fragile(rng)), rng.standard_normal((400, 32), np.float32)
    with pytest.warns(UserWarning, match="misses min-sqnr"):
        pinned = model.quantize(x, overrides={"fc1": 8, "fc2": "float"})
    precisions = [layer["precision"] for layer in pinned.report(model, x).layers]
    assert precisions[1:] == ["u8 x i8", "float"]


def test_an_offset_does_not_hide_the_error(rng):
    model = quantopt.parse(linear(rng.standard_normal((16, 16)), np.full(16, 1e4), rows=None))
    with pytest.warns(UserWarning, match="misses min-sqnr"):
        model.quantize(rng.standard_normal((99, 16), np.float32), weights="i2")


def test_the_samples_stay_out_of_the_model(rng, capsys):
    model = quantopt.parse(linear(rng.standard_normal((16, 4)), rows=None))
    x = rng.standard_normal((3000, 16), np.float32)
    text = str(model.quantize(iter(np.split(x, 30))))
    assert re.fullmatch(
        r"quantopt: planned on 1024 of 3000 samples, as at most 1024 or 40 MB are kept\n"
        r"quantopt: 1 of 1 layers in int8\n"
        r"quantopt: 0\.\d kB of constants, from 0\.3 kB of weights in f32: .*\n"
        r"quantopt: output SQNR \d\d\.\d dB from 1024 samples \(held out: .*\)\n",
        capsys.readouterr().err,
    )
    assert len(text) < 4000
    # Which of them are kept depends on neither their order nor their batching.
    assert str(model.quantize(np.split(x[::-1], 4))) == text


def get_sqnr(model):
    return float(re.search(r"<sqnr = (\S+)", str(model))[1])


def measure_sqnr(model, quantized, batches):
    exact, actual = (np.concatenate(list(map(m.compile(), batches))) for m in (model, quantized))
    return compare(exact, actual)[0]


def test_a_sequence_is_not_cut_into_samples(rng):
    """The result is the step from each row to the next, so one row alone has none."""
    t = "tensor<?x4xf32>"
    steps = f"""
        %c1 = arith.constant 1 : index
        %n = arith.subi %rows, %c1 : index
        %early = tensor.extract_slice %y[0, 0] [%n, 4] [1, 1] : {t} to {t}
        %late = tensor.extract_slice %y[1, 0] [%n, 4] [1, 1] : {t} to {t}
        %steps = arith.subf %late, %early : {t}
        return %steps"""
    text = linear(rng.standard_normal((16, 4)), rows=None).replace("return %y", steps)
    model = quantopt.parse(text)
    walks = list(np.float32(rng.standard_normal((40, 200, 16)).cumsum(1)))
    quantized = model.quantize(walks, min_sqnr=0)
    assert get_sqnr(quantized) == pytest.approx(measure_sqnr(model, quantized, walks), abs=3)


@pytest.mark.parametrize("mean", [1, 1 / 16], ids=["L2 normalization", "RMSNorm"])
def test_fixed_ranges_are_checked_and_measured(rng, mean):
    def write(x):
        with source_layer("norm", "Norm"):
            sums = g.total(g.each(lambda a: a * a * mean, x), [1])
            return g.each(lambda a, b: a / g.sqrt(b), x, sums)

    model = build_model(write, (8, 16))
    samples = rng.standard_normal((40, 8, 16), np.float32)
    quantized = model.quantize(samples, scheme="tflite")
    assert ("scale = 7.8125" in str(quantized)) == (mean == 1)
    assert get_sqnr(quantized) == pytest.approx(measure_sqnr(model, quantized, samples), abs=1)
    assert get_sqnr(quantized) > 35


def test_few_samples_are_pointed_out(rng, capsys):
    chain(rng.standard_normal((16, 4))).quantize(np.zeros((80, 16), np.float32))
    assert "only 1 distinct sample" in capsys.readouterr().err


def test_quantizing_again_keeps_the_measured_error(rng):
    x = rng.standard_normal((80, 16), np.float32)
    once = chain(rng.standard_normal((16, 4))).quantize(x)
    assert get_sqnr(once.quantize(x)) == get_sqnr(once) < 60


def test_an_infinite_sample_does_not_undo_quantization(rng):
    x = rng.standard_normal((80, 16), np.float32)
    x[::8, 0] = np.inf
    assert count_layers(chain(rng.standard_normal((16, 4))).quantize(x)) == 1


def test_overrides_take_any_name(rng):
    model = chain(*rng.standard_normal((2, 16, 16)), names=["a, b:c", "d"])
    x = rng.standard_normal((80, 16), np.float32)
    assert count_layers(model.quantize(x, overrides={"a, b:c": "float"})) == 1
    assert count_layers(model.quantize(x, overrides=["d:minmax", "d:float"])) == 1


def test_a_report_on_fp8_and_on_swapped_models(rng):
    model, x = chain(rng.standard_normal((16, 4))), rng.standard_normal((80, 16), np.float32)
    quantized = model.quantize(scheme="fp8")
    report = quantized.report(model, x)
    assert report.layers[0]["precision"] == "e4m3 x e4m3"
    assert 20 < report.sqnr < 40
    with pytest.raises(quantopt.Error, match="give the float one"):
        model.report(quantized, x)


def test_the_dynamic_scheme_needs_no_samples(rng, capsys):
    w, x = (
        rng.standard_normal((70, 9)),
        np.float32(rng.standard_normal((5, 70)) * [[1e-3], [1], [0], [9], [1e4]]),
    )
    model = quantopt.parse(linear(w, np.zeros(9), rows=None)).quantize(scheme="dynamic")
    assert "not measured" in capsys.readouterr().err
    assert count_layers(model) == 1
    y = model.compile()(x)
    np.testing.assert_array_equal(y, model.compile("reference")(x))
    assert all(relative_error(y[row], x[row] @ w) < 0.03 for row in (0, 1, 3, 4))
    assert not y[2].any()


def test_embedding_tables_shrink(rng):
    table = np.float32(rng.standard_normal((500, 64)) * rng.uniform(0.01, 10, (500, 1)))
    model = build_model(lambda ids: g.take(g.constant(table), ids, 0), (7,), np.int64)
    rows = rng.integers(500, size=7)
    quantized = model.quantize([rows])
    assert "500x64xi8" in str(quantized) and quantized.report(model, [rows])._data["bytes"] < 35000
    assert max(map(relative_error, quantized.compile()(rows), table[rows])) < 0.02
    assert "500x64xi8" not in str(model.quantize([rows], tables=False))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report(rng, tmp_path):
    names = ["<script>alert(1)</script>", "\x1b[31m{{ 7 * 7 }}"]
    matrices = rng.standard_normal((32, 16)) / 6, rng.standard_normal((16, 8)) / 4
    model, x = chain(*matrices, names=names), rng.standard_normal((64, 32), np.float32)
    model.save(tmp_path / "m.mlir")
    quantized = model.quantize(
        x, overrides={names[0] + ".input": "percentile"}, percentile=90, repair=False, min_sqnr=0
    )
    report = quantized.report(model, iter([x]))
    first, second = report.layers
    assert [first["name"], second["name"]] == names
    assert (first["multiply_adds"], sum(first["histogram"]["counts"])) == (8 * 32 * 16, x.size)
    assert first["clipped"] == pytest.approx(0.1, abs=0.01)
    # The first layer's clipping is nearly all of the error.
    exact = np.linalg.multi_dot([x, *matrices])
    actual = np.concatenate([quantized.compile()(batch) for batch in np.split(x, 8)])
    assert report.sqnr == pytest.approx(compare(exact, actual)[0], abs=0.5)
    assert first["output_sqnr"] == pytest.approx(report.sqnr, abs=0.5)
    clipped = x.clip(*first["range"]) @ matrices[0]
    assert first["own_sqnr"] == pytest.approx(
        -20 * np.log10(relative_error(clipped, x @ matrices[0])), abs=0.3
    )
    assert second["own_sqnr"] > 30
    assert names[0] in str(report) and "\x1b" not in str(report)

    report.save(tmp_path / "r.html")
    for page in map(Page, ((tmp_path / "r.html").read_text(), report._repr_html_())):
        assert set(names) <= set(page.texts)
        assert "script" not in dict(page.tags)
        assert [a["src"][:5] for _, a in page.tags if "src" in a or "href" in a] == ["data:"] * 2
    with pytest.raises(quantopt.Error, match=r"expected \.html or \.json"):
        report.save(tmp_path / "r.txt")
    with pytest.raises(quantopt.Error, match="differ in their signatures"):
        quantized.report(chain(matrices[0]), x)


def test_the_command_line_reports_on_saved_files(rng, tmp_path):
    sizes = np.where(np.arange(64) % 20 == 0, 100, 1)
    (tmp_path / "m.mlir").write_text(
        linear(rng.standard_normal((64, 9)) / sizes[:, None], rows=None)
    )
    np.save(tmp_path / "x.npy", rng.standard_normal((200, 64)) * sizes)
    for command in (
        "quantopt quantize m.mlir --data x.npy -o q.mlir --report first.json",
        "quantopt report m.mlir q.mlir --data x.npy -o second.json",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    first, second = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("first", "second")
    )
    assert first == second
    (layer,) = first["layers"]
    assert "scale" in layer["repairs"]
    # With one layer, its simulation is the whole model's.
    assert layer["output_sqnr"] == pytest.approx(first["sqnr"], abs=0.5)
