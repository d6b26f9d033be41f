"""A type that ONNX's schema does not allow is refused, in the words of that schema."""

import re

import onnx
import onnx.defs
import pytest
from onnx import helper

import tenon
from helpers import model_from

TYPES = {"float": "f32", "float16": "f16", "uint8": "u8", "int32": "i32", "bool": "bool"}


def error_for(schema, name):
    code = onnx.TensorProto.DataType.Value(name.upper())
    node = helper.make_node(schema.name, ["x"], ["y"], name="n")
    inputs = [helper.make_tensor_value_info("x", code, [2, 2])]
    graph = helper.make_graph([node], "g", inputs, [helper.make_empty_tensor_value_info("y")])
    opsets = [helper.make_opsetid("", max(schema.since_version, 7))]
    with pytest.raises(tenon.Error) as error:
        tenon.compile(helper.make_model(graph, opset_imports=opsets))
    return str(error.value)


def test_the_first_input_of_every_operator():
    history = [s for s in onnx.defs.get_all_schemas_with_history() if not s.domain and s.inputs]
    checked = set()
    for op in {schema.name for schema in history}:
        versions = sorted((s for s in history if s.name == op), key=lambda s: s.since_version)
        every_type = {t for schema in versions for formal in schema.inputs for t in formal.types}
        if not all(name.startswith("tensor") for name in every_type):
            continue
        allowed = {name for schema in versions for name in schema.inputs[0].types}
        for name, short in TYPES.items():
            if f"tensor({name})" in allowed:
                continue
            message = error_for(versions[-1], name)
            if message.startswith("unsupported operators"):
                continue
            first = versions[-1].inputs[0].name
            assert message.startswith(f'node "n" ({op}): input {first} of {op} has type {short}; ')
            assert short not in re.split("[:,] ", message.split("; ")[1])
            checked.add(op)
    assert {"LeakyRelu", "Conv", "Softmax", "Not", "Greater"} <= checked


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(x, h)", "input B of Add has type f16; allowed: f32, the type of A"),
        ("Greater(h, x)", "input B of Greater has type f32; allowed: f16, the type of A"),
        ("Sum(x, x, h)", "input data_0 of Sum has type f16; allowed: f32, the type of data_0"),
        (
            "LayerNormalization(x, h)",
            "input Scale of LayerNormalization has type f16; allowed: f32",
        ),
        ("Gather(x, h)", "input indices of Gather has type f16; allowed: i64, i32"),
    ],
)
def test_nothing_is_promoted(node, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(model_from(f"m (float[2] x, float16[2] h) => (y) {{ y = {node} }}"))
