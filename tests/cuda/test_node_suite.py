"""The node tests of ONNX that the CPU passes. Without --long, every eighth of them."""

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


def test_node(name, record_property):
    def prepare(source):
        prepared = tenon.backend.Prepared(tenon.compile(source, target="sm_80"))
        record_property("node tests that ran", where_it_runs(prepared.model))
        return prepared.run

    node_suite.check(node_suite.cases()[name], prepare)
