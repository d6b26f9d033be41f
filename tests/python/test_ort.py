"""tenon.ort against the module that it stands in for."""

import inspect
import os

import numpy as np
import onnxruntime
import pytest

import onnx
import tenon
import tenon.ort
from helpers import assert_close, model_from, python, random


@pytest.fixture
def path(tmp_path):
    text = """g (float[batch,3] x, int64[2] at) => (float[batch,4] y, bool[batch,2] signs) {
        y = MatMul(x, w) picked = Gather<axis=1>(y, at) signs = Less(picked, zero) }"""
    model = model_from(text, w=random(3, 4), zero=np.float32(0))
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_session_describes_and_runs_as_the_real_one_does(path):
    ours, theirs = (module.InferenceSession(path) for module in (tenon.ort, onnxruntime))
    for ports in ("get_inputs", "get_outputs"):
        got, expected = (
            [(x.name, x.type, x.shape) for x in getattr(s, ports)()] for s in (ours, theirs)
        )
        assert got == expected
    assert ours.get_modelmeta().custom_metadata_map == theirs.get_modelmeta().custom_metadata_map
    feed = {"x": random(5, 3), "at": [3, 0]}
    for names in (None, [], ["signs"], ["signs", "y"]):
        for got, expected in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            assert_close(got, expected)
    with pytest.raises(tenon.Error, match='no output "z"'):
        ours.run(["z"], feed)


def test_it_has_the_real_enums_and_options():
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        ours, theirs = (getattr(module, name).__members__ for module in (tenon.ort, onnxruntime))
        assert ours == {key: int(value) for key, value in theirs.items()}
    properties = inspect.getmembers(onnxruntime.SessionOptions, inspect.isdatadescriptor)
    assert {name for name, _ in properties if name[0] != "_"} <= set(
        dir(tenon.ort.SessionOptions())
    )


def test_threads_sizes_and_providers(path):
    options = tenon.ort.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_free_dimension_override_by_name("batch", 7)
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    session = tenon.ort.InferenceSession(path.read_bytes(), options, providers)
    assert session._model.threads == 3
    assert session.get_inputs()[0].shape == [7, 3]
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(tenon.Error, match="CUDAExecutionProvider"):
        tenon.ort.InferenceSession(path, providers=providers[:1])


def test_install(path):
    script = """
        import importlib.util, sys, tenon.ort
        tenon.ort.install()
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert importlib.util.find_spec("onnxruntime")
        print(type(InferenceSession(sys.argv[1])).__module__)
    """
    assert python(script, os.fspath(path)) == "tenon.ort\n"
