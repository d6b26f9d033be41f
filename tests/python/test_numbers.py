"""Python's numbers and lists, which take the type of the input that they are given for."""

import functools
import math
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import tenon
from helpers import assert_close, model_from, random


@functools.cache
def identity(dtype, shape=("n",)):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, element, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "g", [x], [y])
    return tenon.compile(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (np.float32, [0.1, 2, True, -math.inf, math.nan, -0.0, 1e-60, 3.4028235e38, 2**100]),
        (np.float32, (np.float64(0.1), np.int8(3), ml_dtypes.bfloat16(2))),
        (np.float64, [1e308, 2**53 + 1, math.inf]),
        (np.float16, [0.1, 65519]),
        (ml_dtypes.bfloat16, [0.1, 257, 3e38]),
        (ml_dtypes.float8_e4m3fn, [0.3, 450, math.nan]),
        (np.int64, [2**63 - 1, -(2**63), 1.0]),
        (np.uint64, [2**64 - 1, 0]),
        (np.int32, range(3)),
        (np.int64, [True, False]),
        (np.uint8, [255, 0, 2.0]),
        (ml_dtypes.int4, [-8, 7]),
        (np.bool_, [1, 0, True, 1.0]),
        (np.int32, []),
        (object, []),
        (object, ["a", "b"]),
    ],
)
def test_a_list_becomes_what_numpy_makes_of_each_element(dtype, values):
    expected = np.array([np.dtype(dtype).type(value) for value in values], dtype)
    result = identity(dtype).run({"x": values})["y"]
    assert result.dtype == expected.dtype
    assert repr(result.tolist()) == repr(expected.tolist())


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (np.int64, 1.5),
        (np.int64, 2**63),
        (np.int64, 2.0**63),
        (np.int32, math.nan),
        (np.int32, math.inf),
        (np.uint8, 300),
        (np.uint64, -1),
        (np.uint64, 2**64),
        (ml_dtypes.int4, 8),
        (np.bool_, 2),
        (np.bool_, 0.5),
        (np.float32, 1e300),
        (np.float64, 10**400),
        (np.float16, 65520),
        (ml_dtypes.float8_e4m3fn, math.inf),
        (ml_dtypes.float4_e2m1fn, 100),
        (ml_dtypes.float4_e2m1fn, math.nan),
        (np.float32, None),
        (np.float32, "1"),
    ],
    ids=lambda given: str(given)[:40],
)
def test_a_value_that_would_change_is_named(dtype, value):
    with pytest.raises(tenon.Error, match=re.escape(f'"x" holds {value!r}')):
        identity(dtype).run({"x": [1, value]})


def test_scalars_and_nested_lists():
    assert identity(np.float32, ()).run({"x": 3})["y"] == 3
    assert identity(np.float32, ()).run({"x": 2**100})["y"] == 2.0**100
    assert identity(np.int8, ()).run({"x": True})["y"] == 1
    matrix = identity(np.float32, ("n", 3))
    assert_close(matrix.run({"x": random(2, 3).tolist()})["y"], random(2, 3), 0)
    assert matrix.run({"x": []})["y"].shape == (0, 3)
    with pytest.raises(tenon.Error, match=r'"x" holds 1e\+300 at \[1, 2\], which float32 cannot'):
        matrix.run({"x": [[0, 0, 0], [0, 0, 1e300]]})
    with pytest.raises(tenon.Error, match=r'"x" holds 2\.5, which int8 cannot'):
        identity(np.int8, ()).run({"x": 2.5})
    with pytest.raises(tenon.Error, match='"x" is not an array'):
        matrix.run({"x": [[1, 2, 3], [4]]})


def test_what_has_a_type_of_its_own_is_not_converted():
    for value in (np.float64(1), np.array(1.0)):
        with pytest.raises(tenon.Error, match=r"expected f32\[\], got f64\[\]"):
            identity(np.float32, ()).run({"x": value})


def test_the_items_of_a_sequence():
    text = "g (seq(int32[n]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }"
    model = tenon.compile(model_from(text))
    assert model.run({"s": [[1, 2], [], np.int32([3])]})["y"].tolist() == [1, 2, 3]
    with pytest.raises(tenon.Error, match=r'"s" holds 0\.5'):
        model.run({"s": [[1], [0.5]]})


SUM = "g (float[2] x, float[2] b) => (y, z) { y = Add(x, b) z = Neg(b) }"


def test_an_input_with_a_default():
    model = tenon.compile(model_from(SUM, b=np.float32([1, 1])))
    assert model.run({"x": [1, 2], "b": [10, 20]})["y"].tolist() == [11, 22]


def test_state():
    session = tenon.compile(model_from(SUM), state={"y": "b"}).session()
    session.state["b"] = [10, 20]
    session.run({"x": [1, 2]})
    assert session.state["b"].tolist() == [11, 22]


def test_a_result_cannot_be_left_in_a_list():
    with pytest.raises(tenon.Error, match=r'"x".*(read-only|writable)'):
        tenon.compile(model_from(SUM), alias={"y": "x"}).run({"x": [1, 2], "b": [1, 2]})


def test_constants(tmp_path):
    onnx.save(model_from(SUM), tmp_path / "sum.onnx")
    for source in (model_from(SUM), tmp_path / "sum.onnx"):
        model = tenon.compile(source, constants={"b": [10, 20]})
        assert model.run({"x": [1, 2]})["y"].tolist() == [11, 22]
        with pytest.raises(tenon.Error, match='constants: "b" holds 1e'):
            tenon.compile(source, constants={"b": [0, 1e300]})


def test_samples():
    source = model_from("g (float[1,4] x) => (y) { y = MatMul(x, w) }", w=random(4, 4))
    samples = [{"x": random(1, 4, seed=seed).tolist()} for seed in range(4)]
    model = tenon.compile(source, precision="auto", samples=samples)
    assert_close(model.run(samples[0])["y"], random(1, 4) @ random(4, 4), 0.05)
    with pytest.raises(tenon.Error, match='sample 4: "x" holds 1e'):
        tenon.compile(source, precision="auto", samples=[*samples, {"x": [[1e300] * 4]}])
