"""tenon.ort against the module that it stands in for."""

import inspect
import os

import numpy as np
import onnx
import onnxruntime
import pytest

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
    assert ours.end_profiling() == theirs.end_profiling()


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda s: s.run(["z"], {"x": random(1, 3), "at": [0, 0]}), 'no output "z"'),
        (lambda s: s.run(None, {"x": [[1], [2, 3]]}), '"x" is not an array of float32'),
        (lambda s: s.run(None, {"at": [2**70, 0]}), '"at" is not an array of int64'),
        (lambda s: s.run(None, [random(1, 3)]), "expected a dict"),
        (lambda s: s.get_session_options().get_session_config_entry("k"), 'no config entry "k"'),
    ],
)
def test_every_failure_is_a_tenon_error(path, action, cause):
    with pytest.raises(tenon.Error, match=cause):
        action(tenon.ort.InferenceSession(path))


@pytest.mark.parametrize("module", [tenon.ort, onnxruntime])
def test_it_forgives_what_the_real_one_forgives(path, module):
    options = module.SessionOptions()
    options.intra_op_num_threads = -1
    options.add_free_dimension_override_by_name("batch", 7)
    options.add_free_dimension_override_by_name("of_another_model", 2)
    sessions = {options: module.InferenceSession(path, options)}
    assert sessions[options].get_inputs()[0].shape == [7, 3]


@pytest.mark.parametrize("module", [tenon.ort, onnxruntime])
def test_ort_values(path, module):
    feed = {"x": random(5, 3), "at": np.array([3, 0])}
    values = {name: module.OrtValue.ortvalue_from_numpy(x) for name, x in feed.items()}
    (y,) = module.InferenceSession(path).run_with_ort_values(["y"], values)
    assert (y.is_tensor(), y.data_type(), y.shape()) == (True, "tensor(float)", [5, 4])
    assert_close(np.asarray(y), feed["x"] @ random(3, 4))


def test_it_has_the_real_enums_options_and_errors():
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        ours, theirs = (getattr(module, name).__members__ for module in (tenon.ort, onnxruntime))
        assert ours == {key: int(value) for key, value in theirs.items()}
    for kind in ("SessionOptions", "RunOptions"):
        properties = inspect.getmembers(getattr(onnxruntime, kind), inspect.isdatadescriptor)
        public = {name for name, _ in properties if not name.startswith("_")}
        assert public <= set(dir(getattr(tenon.ort, kind)()))
    for name, kind in vars(onnxruntime.capi.onnxruntime_pybind11_state).items():
        if isinstance(kind, type) and issubclass(kind, Exception):
            assert getattr(tenon.ort, name) is tenon.Error


def test_threads_sizes_and_providers(path):
    options = tenon.ort.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_free_dimension_override_by_name("batch", 7)
    providers = [("TensorrtExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    session = tenon.ort.InferenceSession(path.read_bytes(), options, providers)
    assert session._model.threads == 3
    assert session.get_inputs()[0].shape == [7, 3]
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(tenon.Error, match="TensorrtExecutionProvider"):
        tenon.ort.InferenceSession(path, providers=providers[:1])
    assert tenon.ort.InferenceSession(path, providers=providers[1]).get_providers() == providers[1:]


def test_a_name_is_not_among_the_inputs(path):
    for module in (tenon.ort, onnxruntime):
        assert "x" not in module.InferenceSession(path).get_inputs()


def test_only_a_model_from_a_stored_file_goes_to_the_cache(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))
    tenon.ort.InferenceSession(path.read_bytes())
    with os.fdopen(os.memfd_create("model"), "wb", buffering=0) as file:
        file.write(path.read_bytes())
        tenon.ort.InferenceSession(f"/proc/self/fd/{file.fileno()}")
    assert not list(tmp_path.glob("cache/*"))
    tenon.ort.InferenceSession(path)
    assert list(tmp_path.glob("cache/*"))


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


def test_without_a_gpu_only_the_cpu_is_available(path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = """
        import sys, pytest, tenon.ort as ort
        assert ort.get_available_providers() == ["CPUExecutionProvider"]
        assert ort.get_device() == "CPU"
        with pytest.warns(UserWarning, match="falling back"):
            session = ort.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider"])
        print(session.get_providers())
    """
    assert python(script, path) == "['CPUExecutionProvider']\n"
