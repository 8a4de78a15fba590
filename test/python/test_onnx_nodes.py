"""ONNX's own node tests: none is wrong, and what is refused is named."""

import re

import onnx
import pytest
from onnx_node_tests import DOC, format_table, get_cases, run_case


@pytest.fixture(scope="module")
def outcomes():
    return list(map(run_case, get_cases()))


def test_node_tests(outcomes):
    assert not [outcome for outcome in outcomes if outcome.verdict == "wrong"]
    counted = [outcome.verdict for outcome in outcomes if outcome.counts]
    assert counted.count("passed") >= 0.91 * len(counted)
    assert sum(outcome.verdict == "passed" for outcome in outcomes) >= 0.86 * len(outcomes)
    for name, operator, _, verdict, detail in outcomes:
        if verdict == "refused":
            assert operator in detail, name
            assert not re.search("Quantize|QLinear|Integer", operator), name
    # Each release of ONNX has other tests.
    if f"onnx {onnx.__version__}" in DOC.read_text():
        assert format_table(outcomes) in DOC.read_text()
