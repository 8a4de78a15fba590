"""Inputs that do not fit a model are refused when it runs, before a kernel reads them."""

from pathlib import Path

import numpy as np
import pytest
from emulator import compile_for
from support import CPU_TARGETS, each_target, function

import quantopt

FUNCTIONS = Path(__file__).with_name("checks.mlir").read_text().split("\n\n")


@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize(
    ("name", "fitting", "unfitting"),
    [
        ("pad_to", [(100,)], [(200,)]),
        ("slice", [(7,)], [(3,)]),
        ("backwards", [(8,)], [(5,)]),
        ("insert", [(3, 4), (3, 8)], [(1, 4), (3, 8)]),
        ("reverse", [(4,), (4,)], [(4,), (9,)]),
        ("static_mismatch", None, [(1, 400), (1, 2)]),
        ("some_windows", [(8,), (6,)], [(8,), (3,)]),
        ("no_window", [(1, 5, 8)], [(1, 1, 8)]),
        ("packed_bias", [(2, 8), (8, 20), (20,)], [(2, 8), (8, 20), (3,)]),
        ("panels", [(2, 8), (1, 2, 8, 16, 1), (20,)], [(2, 8), (1, 1, 8, 16, 1), (900,)]),
        ("copy", [(4,)], [(900,)]),
    ],
)
def test_sizes(name, fitting, unfitting, target):
    if name == "some_windows" and target == "reference":
        pytest.skip("plain loops can compute some of the windows")
    run = quantopt.parse(next(text for text in FUNCTIONS if f"@{name}(" in text)).compile(target)
    if fitting:
        assert np.isfinite(run(*(np.ones(shape, np.float32) for shape in fitting))).all()
    with pytest.raises(quantopt.Error, match=r"do not fit|too small|number of windows"):
        run(*(np.ones(shape, np.float32) for shape in unfitting))


@each_target
@pytest.mark.parametrize("operands", [(1, 0), (-(2**31), -1)])
def test_a_division_without_a_result(target, operands):
    t = "tensor<4xi32>"
    text = function({"a": t, "b": t}, t, f"%y = arith.divsi %a, %b : {t}")
    run = compile_for(quantopt.parse(text), target)
    np.testing.assert_array_equal(
        run(np.int32([7, -7, 0, 9]), np.int32([2, 2, 5, -1])), [3, -3, 0, -9]
    )
    with pytest.raises(quantopt.Error, match="division has no result"):
        run(*(np.full(4, operand, np.int32) for operand in operands))
