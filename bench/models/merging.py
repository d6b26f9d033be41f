"""Joins two exports of a decoder under one If, in the form that Optimum publishes."""

import hashlib

import onnx


def merge_decoders(first: onnx.ModelProto, later: onnx.ModelProto) -> onnx.ModelProto:
    """`later` runs when the input `use_cache_branch` is true. Equal weights are stored once."""
    weights: dict[str, onnx.TensorProto] = {}

    def branch(graph: onnx.GraphProto, prefix: str) -> onnx.GraphProto:
        outer = {value.name: value.name for value in graph.input} | {"": ""}
        for tensor in graph.initializer:
            digest = hashlib.sha256(str(tensor.dims).encode() + tensor.raw_data).hexdigest()
            outer[tensor.name] = f"weight_{digest[:16]}"
            tensor.name = outer[tensor.name]
            weights[tensor.name] = tensor
        for node in graph.node:
            node.input[:] = [outer.get(name, prefix + name) for name in node.input]
            node.output[:] = [prefix + name for name in node.output]
        outputs = [onnx.helper.make_empty_tensor_value_info(prefix + y.name) for y in graph.output]
        return onnx.helper.make_graph(graph.node, prefix, [], outputs)

    choice = onnx.helper.make_node(
        "If",
        ["use_cache_branch"],
        [value.name for value in later.graph.output],
        then_branch=branch(later.graph, "later/"),
        else_branch=branch(first.graph, "first/"),
    )
    inputs = {value.name: value for model in (first, later) for value in model.graph.input}
    flag = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    outputs = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in choice.output
    ]
    graph = onnx.helper.make_graph(
        [choice], "merged", [*inputs.values(), flag], outputs, list(weights.values())
    )
    return onnx.helper.make_model(
        graph, opset_imports=later.opset_import, ir_version=later.ir_version
    )
