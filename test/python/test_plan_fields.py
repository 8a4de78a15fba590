"""A plan as the C API shows it, against the same plan in the module's text."""

import re

import numpy as np
import pytest
from paths import ROOT
from support import linear

import quantopt
from quantopt.exporters.plan import read_fields


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def read_only_layer(model):
    [fields] = read_fields(model._module.plan(""), of_layers=True).values()
    return fields


def test_rotation_and_flags(rng):
    w = np.float32(rng.standard_normal((128, 8)))
    model = quantopt.parse(linear(w, rows=4)).quantize(scheme="dynamic", group_size=32)
    fields = read_only_layer(model)
    assert f"rotation = {fields['rotation'].item()}," in str(model)
    assert not (fields["tied"].item() or fields["promoted"].item())
    assert fields["weights.block"].tolist() == [32, 1]


def test_promotion_and_the_error(rng):
    w, x = (np.float32(rng.standard_normal(shape)) for shape in ((16, 8), (32, 4, 16)))
    source = quantopt.parse(linear(w, rows=4))
    assert read_only_layer(source.quantize(list(x), min_sqnr=90))["promoted"].item() == 1
    model = source.quantize(list(x))
    own = {name: data for _, owner, name, _, _, data in model._module.plan("") if not owner}
    assert np.frombuffer(own["error.sqnr"]).item() == model.sqnr


def test_least_fill(rng):
    images = list(rng.random((8, 1, 1, 28, 28), np.float32))
    model = quantopt.load(ROOT / "examples/fashion_mnist/model.mlir").quantize(images)
    layers = read_fields(model._module.plan(""), of_layers=True).values()
    given = [fields["least_fill"].item() for fields in layers if "least_fill" in fields]
    printed = re.findall(r"least_fill = (\S+) : f32", str(model))
    assert given and sorted(given) == pytest.approx(sorted(map(float, printed)))


def test_fp8(rng):
    w = np.float32(rng.standard_normal((200, 130)) + 9 * rng.standard_normal((200, 1)))
    fields = read_only_layer(quantopt.parse(linear(w, rows=4)).quantize(scheme="fp8"))
    np.testing.assert_allclose(fields["row_means"], w.mean(1), atol=1e-5)
    codes, scales = quantopt.fp8.quantize(w - fields["row_means"][:, None], (128, 128))
    np.testing.assert_array_equal(fields["codes"], codes)
    np.testing.assert_array_equal(fields["weights.scale"], scales)
