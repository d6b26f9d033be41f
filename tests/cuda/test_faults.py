"""Each fault gives an error that names its cause, and leaves the process usable."""

from ctypes import byref, c_void_p
from pathlib import Path

import numpy as np
import pytest

import tenon
from foreign_arrays import ForeignArray, new_stream
from helpers import assert_close, model_from, python, random

TABLE = random(10, 4)
LOOKUP = model_from("g (int64[n] i) => (y) { rows = Gather(t, i) y = Softmax(rows) }", t=TABLE)
LOAD_BOTH = """
    import sys, numpy as np, tenon
    try:
        tenon.load(sys.argv[1])
    except tenon.Error as error:
        print(error)
    model = tenon.load(sys.argv[2])
    print(model.gpu, model.run({"i": np.int64([1])})["y"].shape)
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """One for a GPU alone, and one for the CPU too."""
    folder = tmp_path_factory.mktemp("files")
    tenon.compile(LOOKUP, target="sm_80").save(folder / "gpu.tenon")
    tenon.compile(LOOKUP, target=["native", "sm_80"]).save(folder / "both.tenon")
    return folder / "gpu.tenon", folder / "both.tenon"


def test_a_gpu_comes_before_the_cpu(files):
    assert tenon.load(files[1]).report()["target"] == "sm_80"


@pytest.mark.parametrize(("capability", "target"), [("89", "sm_80"), ("100", "sm_90")])
@pytest.mark.usefixtures("simulator")
def test_the_newest_target_that_runs_is_chosen(capability, target, tmp_path, monkeypatch):
    tenon.compile(LOOKUP, target=["sm_80", "sm_90"]).save(tmp_path / "m.tenon")
    monkeypatch.setenv("TENON_SIMULATOR_CAPABILITY", capability)
    script = "import sys, tenon; print(tenon.load(sys.argv[1]).report()['target'])"
    assert python(script, tmp_path / "m.tenon").strip() == target


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("DRIVER_VERSION", "11080", "driver is for CUDA 11.8, and Tenon needs 12.0"),
        ("DEVICES", "0", "finds no GPU"),
        ("CAPABILITY", "75", "is too old: it is sm_75"),
    ],
)
@pytest.mark.usefixtures("simulator")
def test_a_machine_that_cannot_run_the_gpus_code(files, setting, value, cause, monkeypatch):
    monkeypatch.setenv(f"TENON_SIMULATOR_{setting}", value)
    message, fallback = python(LOAD_BOTH, *files).splitlines()
    assert "compiled for sm_80" in message
    assert cause in message
    assert fallback == "None (1, 4)"


def test_no_driver(files, tmp_path, monkeypatch):
    (tmp_path / "libcuda.so.1").touch()  # it hides any that the machine has
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    message, fallback = python(LOAD_BOTH, *files).splitlines()
    assert "NVIDIA's driver cannot be loaded" in message
    assert fallback == "None (1, 4)"


@pytest.mark.parametrize("place", [np.asarray, ForeignArray])
def test_an_index_out_of_range_fails_that_run_alone(files, place):
    session = tenon.load(files[0]).session()
    expected = tenon.compile(LOOKUP).run({"i": np.int64([9, -10])})["y"]
    for wrong in (10, -11, 2**40):
        with pytest.raises(tenon.Error, match=r"Gather.*out of range"):
            session.run({"i": place(np.int64([0, wrong]))})
        assert_close(np.asarray(session.run({"i": place(np.int64([9, -10]))})["y"]), expected)


def test_a_failed_run_leaves_a_cache_as_it_was():
    text = """g (int64[n] i, float[m,4] past) => (y, present) {
        rows = Gather(t, i) present = Concat<axis=0>(past, rows) y = Neg(present) }"""
    model = tenon.compile(model_from(text, t=TABLE), target="cuda", state={"present": "past"})
    session = model.session()
    session.run({"i": np.int64([2])})
    with pytest.raises(tenon.Error, match="out of range"):
        session.run({"i": np.int64([1, 99])})
    assert_close(session.run({"i": np.int64([5])})["y"], -TABLE[[2, 5]])


@pytest.mark.parametrize("place", [np.asarray, ForeignArray])
def test_an_output_larger_than_any_gpu(place):
    source = model_from("g (float[n,1] a, float[1,n] b) => (y) { y = Add(a, b) }")
    session, ones = tenon.compile(source, target="cuda").session(), np.ones((2**19, 1), np.float32)
    with pytest.raises(tenon.Error, match="out of GPU memory"):
        session.run({"a": place(ones), "b": ones.T})
    y = session.run({"a": place(ones[:2]), "b": ones[:2].T})["y"]
    assert_close(np.asarray(y), np.full((2, 2), 2, np.float32))


def test_no_room_for_the_weights_until_some_is_freed(files, simulator):
    model = tenon.load(files[0])
    size = simulator.resize_memory(0)
    try:
        with pytest.raises(tenon.Error, match="weights: out of GPU memory"):
            model.session()
    finally:
        simulator.resize_memory(size)
    assert model.session().run({"i": np.int64([1])})["y"].shape == (1, 4)


def test_a_stream_that_is_being_captured(files, driver):
    model, stream, relaxed = tenon.load(files[0]), new_stream(), 2
    session, i = model.session(), ForeignArray(np.int64([1]), stream=stream)
    driver.call("cuStreamBeginCapture_v2", stream, relaxed)
    with pytest.raises(tenon.Error, match="being captured"):
        session.run({"i": i}, stream=stream)
    driver.call("cuStreamEndCapture", stream, byref(c_void_p()))
    assert session.run({"i": i}, stream=stream)["y"].shape == (1, 4)


def test_use_after_fork(files):
    script = """
        import os, sys, numpy as np, tenon
        model, inputs = tenon.load(sys.argv[1]), {"i": np.int64([1])}
        session = model.session()
        session.run(inputs)
        if os.fork() == 0:
            uses = lambda: session.run(inputs), model.session, lambda: tenon.load(sys.argv[1])
            for use in uses:
                try:
                    use()
                except tenon.Error as error:
                    print("after fork" in str(error))
            del session, model
            print(tenon.load(sys.argv[2]).run(inputs)["y"].shape)
            sys.exit()
        print(os.wait()[1], session.run(inputs)["y"].shape)
    """
    assert python(script, *files).splitlines() == ["True"] * 3 + ["(1, 4)", "0 (1, 4)"]


@pytest.mark.usefixtures("simulator")
def test_objects_that_outlive_the_driver(files):
    script = """
        import ctypes, sys, numpy as np, tenon
        sys.path.append(sys.argv[2])
        from foreign_arrays import ForeignArray
        session, inputs = tenon.load(sys.argv[1]).session(), {"i": np.int64([1])}
        kept = [session.run({"i": ForeignArray(inputs["i"])}) for _ in range(3)]
        ctypes.CDLL("libcuda.so.1").simulator_shut_down()
        try:
            session.run(inputs)
        except tenon.Error as error:
            print(error)
        del session, kept
    """
    assert "driver shutting down" in python(script, files[0], Path(__file__).parents[1])
