"""ONNX's own node tests, and the backend that runs them."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import node_suite
import operators_page
import tenon.backend
from helpers import model_from

EXPECTED_FAILURES = node_suite.expected_failures()


@pytest.mark.parametrize("name", node_suite.cases())
def test_node(name):
    """A case that is listed as failing must fail, and in the way that is listed."""
    case = node_suite.cases()[name]
    reason = EXPECTED_FAILURES.get(name)
    if reason is None:
        return node_suite.check(case)
    if reason.startswith(node_suite.RANDOM):
        tenon.backend.prepare(case.model)  # its numbers would now and then match by chance
    else:
        with pytest.raises(
            AssertionError if reason.startswith(node_suite.DIFFERS) else tenon.Error
        ):
            node_suite.check(case)
    pytest.xfail(reason)


def test_every_listed_failure_is_a_case():
    assert set(EXPECTED_FAILURES) <= set(node_suite.cases())


def test_the_operators_page_is_current():
    """ONNX Runtime's count is taken as it stands, since a few of its cases depend on the CPU."""
    page = operators_page.PATH.read_text()
    theirs = int(re.search(r"\| ONNX Runtime \S+ \| (\d+)", page)[1])
    total = len(node_suite.cases())
    current = operators_page.updated(total, total - len(EXPECTED_FAILURES), theirs)
    assert page == current, "run tests/node_suite.py --update"


def test_tenon_passes_more_cases_than_onnx_runtime():
    assert len(node_suite.cases()) - len(EXPECTED_FAILURES) > node_suite.onnx_runtime_passes()


def test_inputs_by_position_or_name_and_outputs_by_both():
    model = model_from("g (float[2] a, float[2] b) => (s, d) { s = Add(a, b) d = Sub(a, b) }")
    a, b = np.float32([5, 7]), np.float32([1, 2])
    prepared = tenon.backend.prepare(model)
    assert prepared.run([a, b])[1].tolist() == [4, 5]
    assert prepared.run({"b": b, "a": a})["s"].tolist() == [6, 9]
    with pytest.raises(tenon.Error, match="takes 2 inputs, not 1"):
        prepared.run(a)
    with pytest.raises(tenon.Error, match="CUDA"):
        tenon.backend.prepare(model, "CUDA")


def test_run_node():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    (y,) = tenon.backend.run_node(node, [np.float32([1, 5]), np.float32(3)])
    assert y.tolist() == [1, 3]


def test_the_package_does_not_need_onnx():
    program = "import sys, tenon; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
