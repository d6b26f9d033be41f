"""Inputs that are maps."""

import pytest

import tenon
from helpers import check, model_from, onnx_runtime

WORDS = 'DictVectorizer<string_vocabulary=["depth", "grain", "width"]>'


def reading(kind, node):
    return model_from(f"g (map({kind}) x) => (y) {{ y = ai.onnx.ml.{node}(x) }}")


@pytest.mark.parametrize(
    ("kind", "node", "maps"),
    [
        ("string, float", WORDS, [{"width": 2.0, "depth": 0.5}, {"other": 1.0, "grain": 3.0}]),
        ("int64, float", "DictVectorizer<int64_vocabulary=[9, 4, 9]>", [{9: 0.1, -1: 2.5}]),
        ("int64, float", "CastMap", [{7: 1.5, -2: 2.5, 3: 0.0}, {1: 4.0}]),
        ("int64, float", 'CastMap<cast_to="TO_INT64">', [{7: 15.5, 3: -2.5}]),
        ("int64, float", 'CastMap<map_form="SPARSE", max_map=4>', [{2: 1.5, 0: 2.5, 9: 1.0}]),
    ],
)
def test_against_onnx_runtime(kind, node, maps):
    check(reading(kind, node), *({"x": entries} for entries in maps), oracle=onnx_runtime)


@pytest.mark.parametrize(
    ("kind", "node", "entries", "row"),
    [
        ("string, int64", WORDS, {"width": 2, "depth": -7}, [-7, 0, 2]),
        ("int64, string", "DictVectorizer<int64_vocabulary=[9, 4]>", {9: "a", 5: "b"}, ["a", ""]),
        ("int64, double", "DictVectorizer<int64_vocabulary=[-1, 4]>", {4: 0.1}, [0, 0.1]),
        ("int64, string", 'CastMap<cast_to="TO_INT64">', {7: "15", 3: "-2"}, [-2, 15]),
    ],
)
def test_values_that_onnx_runtimes_python_cannot_pass(kind, node, entries, row):
    assert tenon.compile(reading(kind, node)).run({"x": entries})["y"].tolist() == [row]


def test_a_saved_model_takes_dicts(tmp_path):
    tenon.compile(reading("string, float", WORDS)).save(tmp_path / "m.tenon")
    model = tenon.load(tmp_path / "m.tenon")
    assert [(port.name, port.kind) for port in model.inputs] == [("x", "map")]
    assert model.run({"x": {}})["y"].tolist() == [[0, 0, 0]]
    assert model.run({"x": [{"grain": 2}]})["y"].tolist() == [[0, 2, 0]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1.0, 2.0], "expected a dict, not list"),
        ({3: 1.0}, r"expected map\(string, f32\)"),
        ({"depth": "deep"}, "not a real number"),
        ({"depth": [1.0, 2.0]}, r"the values f32\[1,2\]"),
    ],
)
def test_bad_maps(value, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(reading("string, float", WORDS)).run({"x": value})


def test_only_those_operators_read_a_map():
    with pytest.raises(tenon.Error, match="map"):
        tenon.compile(model_from("g (map(int64, float) x) => (y) { y = Relu(x) }"))
