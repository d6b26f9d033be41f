"""The node tests of ONNX that the CPU passes. Without --long, every eighth of them."""

import pytest

import node_suite
import tenon.backend


def pytest_generate_tests(metafunc):
    names = sorted(node_suite.cases().keys() - node_suite.expected_failures().keys())
    metafunc.parametrize("name", names[:: 1 if metafunc.config.option.long else 8])


def where_it_runs(model):
    steps = model.report()["steps"]
    places = {step["runs_on"] for step in steps if step["kind"] != "copy"}
    if not places:
        return "as copies alone"
    if "host" not in places:
        return "on the device"
    return "partly on the host" if "device" in places else "on the host"


def passes_on_the_cpu(case):
    try:
        node_suite.check(case, lambda source: tenon.backend.prepare(source).run)
    except AssertionError:
        return False
    return True


def test_node(name, record_property):
    def prepare(source):
        prepared = tenon.backend.Prepared(tenon.compile(source, target="sm_80"))
        record_property("node tests that ran", where_it_runs(prepared.model))
        return prepared.run

    case = node_suite.cases()[name]
    try:
        node_suite.check(case, prepare)
    except AssertionError:
        # The list of expected failures is for one release of ONNX, and this may be another.
        if not passes_on_the_cpu(case):
            pytest.xfail("the CPU gives another answer than this release of ONNX too")
        raise
