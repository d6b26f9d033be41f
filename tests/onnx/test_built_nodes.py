"""ONNX's node tests, built with `Graph.op` and `Graph.call`: each value has the expected type."""

import numpy as np
import onnx
import pytest

import node_suite
import tenon

NEWEST_CHANGE = 18  # `op` reads ONNX's current operators, and older ones took other operands


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def by_call(graph, model, inputs):
    return list(graph.call(model, inputs).values())


def by_op(graph, model, inputs):
    versions = [entry.version for entry in model.opset_import if not entry.domain]
    node, *others = model.graph.node
    if others or min(versions, default=NEWEST_CHANGE) < NEWEST_CHANGE:
        return None
    attributes = {a.name: as_array(onnx.helper.get_attribute_value(a)) for a in node.attribute}
    if any(isinstance(value, onnx.GraphProto) for value in attributes.values()):
        return None
    name = f"{node.domain}.{node.op_type}".lstrip(".")
    results = graph.op(name, *map(inputs.get, node.input), outputs=len(node.output), **attributes)
    return [result for result, name in zip(results, node.output, strict=True) if name]


@pytest.mark.parametrize("build", [by_call, by_op])
def test_values_have_the_types_of_the_expected_outputs(build):
    skipped = node_suite.expected_failures()
    checked = 0
    for name, case in node_suite.cases().items():
        given, expected = (list(map(as_array, values)) for values in case.data_sets[0])
        is_plain = all(isinstance(x, np.ndarray | np.generic) for x in given + expected)
        if name in skipped or "expanded" in name or not is_plain:
            continue
        graph = tenon.Graph()
        inputs = {
            info.name: graph.constant(x)
            if x.dtype == np.int64
            else graph.input(info.name, x.dtype, x.shape)
            for info, x in zip(case.model.graph.input, given, strict=True)
        }
        values = build(graph, case.model, inputs)
        for value, output in zip(values or [], expected, strict=False):
            assert value.dtype == output.dtype or output.dtype.kind in "SU", name
            sizes = zip(value.shape, output.shape, strict=True)
            assert all(isinstance(ours, str) or ours == size for ours, size in sizes), name
            checked += 1
    assert checked > 500
