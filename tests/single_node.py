"""Models of one node, for tests that go through many attributes and types."""

import numpy as np
import pytest
from onnx import helper

import tenon
from helpers import check, onnx_runtime


def feeds(*arrays):
    return {f"x{i}": x for i, x in enumerate(arrays)}


def node_model(operator, *arrays, outputs=1, ml_opset=3, **attributes):
    """`operator` has its domain in front. The first axis of the first input is symbolic."""
    domain, _, name = operator.rpartition(".")
    inputs = feeds(*arrays)
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(name, list(inputs), results, domain=domain, **attributes)
    shapes = {name: x.shape for name, x in inputs.items()}
    shapes["x0"] = ("n", *shapes["x0"][1:]) if shapes["x0"] else ()
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shapes[name])
        for name, x in inputs.items()
    ]
    graph = helper.make_graph(
        [node], "g", ports, [*map(helper.make_empty_tensor_value_info, results)]
    )
    versions = {"": 20, "ai.onnx.ml": ml_opset, "com.microsoft": 1}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def check_node(operator, *arrays, oracle=onnx_runtime, tolerance=1e-5, **attributes):
    model = node_model(operator, *arrays, **attributes)
    return check(model, feeds(*arrays), oracle=oracle, tolerance=tolerance)


def assert_refused(cause, operator, *arrays, **attributes):
    with pytest.raises(tenon.Error, match=cause):
        tenon.compile(node_model(operator, *arrays, **attributes)).run(feeds(*arrays))


def giving(*results):
    """An oracle whose answers are known."""
    return lambda *_: [np.asarray(result) for result in results]
