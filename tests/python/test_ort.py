"""tenon.ort against the module that it stands in for, with the fallback off."""

import os
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon
import tenon.ort
from helpers import assert_close, python
from ort_programs import FEED, PICK, PROGRAMS, X, model, public_names, session

RUN_ALL = """
    import importlib.metadata, pickle, sys
    if sys.argv[2] == "absent":
        sys.modules["onnxruntime"] = None
        find = importlib.metadata.MetadataPathFinder._search_paths
        importlib.metadata.MetadataPathFinder._search_paths = lambda name, paths: (
            [] if name == "onnxruntime" else find(name, paths))
    import tenon.ort
    tenon.ort.install()
    import onnxruntime, traceback
    from ort_programs import PROGRAMS, public_names
    seen = {}
    for name, program in (PROGRAMS | {"names": public_names}).items():
        try:
            seen[name] = program(onnxruntime)
        except Exception:
            seen[name] = traceback.format_exc()
    with open(sys.argv[1], "wb") as file:
        pickle.dump(seen, file)
"""


@pytest.fixture(scope="module", params=["installed", "absent"])
def seen(request, tmp_path_factory):
    """What each program sees after `install`, by whether the real package is there."""
    path = tmp_path_factory.mktemp("ort") / "seen"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"), prepend=os.pathsep)
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        python(RUN_ALL, path, request.param)
    return pickle.loads(path.read_bytes())


def assert_same(got, expected):
    assert type(got) is type(expected), got
    if isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray) and expected.dtype != object:
        assert_close(got, expected)
    else:
        assert np.array_equal(got, expected), (got, expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_sees_what_it_does_on_the_real_package(seen, name):
    assert_same(seen[name], PROGRAMS[name](onnxruntime))


def test_every_public_name_is_there(seen):
    real = public_names(onnxruntime)
    real[""] -= {"contextlib", "import_capi_exception", "onnxruntime_validation"}
    real[""] -= {"backend", "datasets", "quantization", "tools"}  # if a test has imported them
    state = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    real["errors"] = {name for name, x in state.items() if Exception in getattr(x, "__mro__", ())}
    assert {key: names - seen["names"][key] for key, names in real.items()} == {
        key: set() for key in real
    }


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda s: s.run(["z"], FEED), 'no output "z"'),
        (lambda s: s.run(None, {"x": X}), 'input "at" is missing'),
        (lambda s: s.run(None, {"x": [[1], [2, 3]]}), '"x" is not an array of float32'),
        (lambda s: s.run(None, {"at": [2**70, 0]}), '"at" is not an array of int64'),
        (lambda s: s.run(None, [X]), "expected a dict"),
        (lambda s: s.get_session_options().get_session_config_entry("k"), 'no config entry "k"'),
        (lambda s: s.io_binding().bind_input("x", "cpu", 0, np.float32, [2], 0), "null"),
        (lambda s: s.io_binding().bind_input("x", "cpu", 0, np.float32, [-2], 8), "-2"),
        (lambda s: s.io_binding().bind_input("x", "cpu", 0, complex, [2], 8), "not supported"),
        (lambda s: s.io_binding().bind_output("y", "dml"), "not dml"),
        (lambda s: s.io_binding().bind_output("y", buffer_ptr=8), "needs an element_type"),
        (lambda s: s.get_input_memory_infos(), "needs ONNX Runtime's own session"),
        (lambda _: tenon.ort.OrtValue.from_dlpack(X.T), "dense"),
        (lambda _: tenon.ort.OrtValue.ortvalue_from_shape_and_type([2], 22), "int4.*switched off"),
    ],
)
def test_every_failure_is_a_tenon_error(action, cause):
    with pytest.raises(tenon.Error, match=cause) as caught:
        action(session(tenon.ort, PICK))
    assert type(pickle.loads(pickle.dumps(caught.value))) is caught.type


def test_the_thread_count_reaches_the_model():
    options = tenon.ort.SessionOptions()
    options.intra_op_num_threads = 3
    assert session(tenon.ort, PICK, options)._model.threads == 3


def test_bound_buffers_are_handed_to_the_model_unless_they_overlap(monkeypatch):
    text = "g (float[2,3] x) => (y, z) { y = Transpose(x) z = Neg(x) }"
    s, memory, outs = session(tenon.ort, text), np.zeros(18, np.float32), []
    run = s._model.run
    monkeypatch.setattr(s._model, "run", lambda x, out=None: outs.append(set(out)) or run(x, out))
    binding = s.io_binding()
    binding.bind_cpu_input("x", memory[:6].reshape(2, 3))
    binding.bind_output("z", "cpu", 0, np.float32, (2, 3), memory[12:].ctypes.data)
    for start in (6, 2):
        memory[:6] = X.ravel()
        binding.bind_output("y", "cpu", 0, np.float32, (3, 2), memory[start:].ctypes.data)
        s.run_with_iobinding(binding)
        assert_close([memory[start : start + 6], memory[12:]], [X.T.ravel(), -X.ravel()])
    assert outs == [{"y", "z"}, {"z"}]


def test_only_a_model_from_a_stored_file_goes_to_the_cache(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    onnx.save(model(PICK), path)
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))
    tenon.ort.InferenceSession(path.read_bytes())
    with os.fdopen(os.memfd_create("model"), "wb", buffering=0) as file:
        file.write(path.read_bytes())
        tenon.ort.InferenceSession(f"/proc/self/fd/{file.fileno()}")
    assert not list(tmp_path.glob("cache/*"))
    tenon.ort.InferenceSession(path)
    assert list(tmp_path.glob("cache/*"))


def test_without_a_gpu_only_the_cpu_is_available(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = """
        import tenon.ort
        tenon.ort.install(fallback=True)
        import onnxruntime as ort
        print(ort.InferenceSession.__module__, ort.get_available_providers(), ort.get_device())
    """
    assert python(script) == "tenon.ort ['CPUExecutionProvider'] CPU\n"


@pytest.mark.parametrize("absent", ["torch", "onnxruntime"])
def test_the_type_helper_needs_neither_package(absent):
    script = """
        import sys
        sys.modules[sys.argv[1]] = None
        import tenon.ort
        tenon.ort.install()
        from onnxruntime.transformers.io_binding_helper import TypeHelper as helper
        name = "tensor(double)"
        print(helper.ort_type_to_numpy_type(name).__name__, helper.ort_type_to_onnx_type(name))
    """
    assert python(script, absent) == f"float64 {onnx.TensorProto.DOUBLE}\n"
