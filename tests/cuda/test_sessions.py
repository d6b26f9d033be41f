"""State, control flow, steps on the host and the caller's memory, on the GPU."""

import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p
from pathlib import Path

import numpy as np
import pytest

import tenon
from foreign_arrays import ForeignArray, new_stream
from helpers import assert_close, model_from, onnx_runtime, random

STORED_MODEL = runpy.run_path(Path(__file__).parents[1] / "format/stored_model.py")
CACHE = model_from("""g (float[2,n,3] x, float[2,m,3] past) => (y, present) {
    present = Concat<axis=1>(past, x) y = Neg(present) }""")


@pytest.fixture(scope="module")
def negate():
    return tenon.compile(model_from("g (float[n,m] x) => (y) { y = Neg(x) }"), target="cuda")


def test_the_stored_file_of_version_2_runs():
    model = tenon.load(STORED_MODEL["STORED"][2])
    assert model.report()["target"] == "sm_80"
    session, past = model.session(), np.zeros((0, 24), np.float32)
    for x in [np.abs(random(5, 24)), -np.abs(random(5, 24, seed=1)).round(), random(3, 24)]:
        *expected, past = onnx_runtime(STORED_MODEL["source"](), {"x": x, "past": past})
        assert_close(list(session.run({"x": x}).values()), expected)


def test_a_cache_grows_and_is_cut_assigned_and_reset():
    session = tenon.compile(CACHE, target="cuda", state={"present": "past"}).session()
    past = np.zeros((2, 0, 3), np.float32)

    def append(length):
        x = random(2, length, 3)
        present = np.concatenate([past, x], 1)
        assert_close(np.asarray(session.run({"x": ForeignArray(x)})["y"]), -present)
        assert_close(session.state["past"], present)
        return present

    for length in (1, 20, 30, 1):
        past = append(length)
    session.truncate(7)
    past = past[:, :7]
    past = append(2)
    session.state["past"] = past = random(3, 5, 2).T
    past = append(40)
    session.reset()
    past = past[:, :0]
    append(3)


def test_state_that_swaps_its_buffers_starts_from_zeros_after_each_reset():
    text = """g (float[4,4] x, float[4,4] s) => (y, next) {
        p = MatMul(s, x) next = Add(p, x) y = Neg(s) }"""
    session = tenon.compile(model_from(text), target="cuda", state={"next": "s"}).session()
    x = random(4, 4) / 2
    for _ in range(2):
        state = np.zeros_like(x)
        for _ in range(5):
            assert_close(session.run({"x": x})["y"], -state)
            state = state @ x + x
        session.reset()


def test_a_run_whose_outputs_are_lost_is_undone(monkeypatch):
    session = tenon.compile(CACHE, target="cuda", state={"present": "past"}).session()
    x = random(2, 1, 3)
    session.run({"x": x})

    def lose(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tenon._model, "StepTime", lose)
    with pytest.raises(KeyboardInterrupt):
        session.profile({"x": -x})
    assert_close(session.state["past"], x)


@pytest.mark.parametrize("trips", [0, 1, 40])
def test_a_loop_swaps_and_grows_its_values(trips):
    source = model_from("""g (int64 trips, float[2,1] x, float[2,2] m) => (last, all) {
        last, all = Loop(trips, "", x, x) <body = b (int64 i, bool go, float[2,1] v, float[2,k] h)
            => (bool on, next, longer) {
            on = Identity(go) next = MatMul(m, v) longer = Concat<axis=1>(h, next) }> }""")
    x, m = random(2, 1), np.float32([[0.6, 0.8], [-0.8, 0.6]])
    columns = [np.linalg.matrix_power(m, i) @ x for i in range(trips + 1)]
    got = tenon.compile(source, target="cuda").run({"trips": np.int64(trips), "x": x, "m": m})
    assert_close(list(got.values()), [columns[-1], np.hstack(columns)])


def test_strings_go_in_and_out_beside_device_arrays():
    source = model_from("""g (string[n] s, int64[k] i) => (y, z) {
        picked = Gather(s, i) y = StringConcat(picked, picked) z = Neg(i) }""")
    inputs = {"s": np.array(["a", "bé", "c"], object), "i": ForeignArray(np.int64([1, 0]))}
    got = tenon.compile(source, target="cuda").run(inputs)
    assert got["y"].tolist() == ["bébé", "aa"]
    assert isinstance(got["z"], tenon.DeviceArray)
    assert_close(np.asarray(got["z"]), np.int64([-1, 0]))


@pytest.mark.parametrize("place", [np.asarray, ForeignArray])
def test_sequences_go_in_and_out(place):
    source = model_from("""g (seq(float[n]) s, float[m] x) => (seq(float[k]) y) {
        minus = Neg(x) y = SequenceInsert(s, minus) }""")
    items = [random(3), random(0), random(5)]
    inputs = {"s": [place(items[0]), items[1]], "x": place(items[2])}
    got = tenon.compile(source, target="cuda").run(inputs)["y"]
    assert {isinstance(item, np.ndarray) for item in got} == {place is np.asarray}
    assert_close([np.asarray(item) for item in got], [*items[:2], -items[2]])


def test_host_arrays_larger_than_the_staging_buffers(negate):
    x = random(3, 200_001)
    assert_close(negate.run({"x": x})["y"], -x)


@pytest.mark.parametrize("is_on_gpu", [False, True])
@pytest.mark.parametrize(
    "part", [lambda a: a[::-2, 1:6], lambda a: a[:5, :3].T, lambda a: a.ravel()[1:16].reshape(3, 5)]
)
def test_out_with_strides_or_an_odd_address(negate, part, is_on_gpu):
    x, base, expected = random(3, 5), random(6, 8), random(6, 8)
    part(expected)[:] = -x
    out = ForeignArray(base, part(base)) if is_on_gpu else part(base)
    negate.run({"x": x}, out={"y": out})
    assert_close(out.read_base() if is_on_gpu else base, expected)


@pytest.mark.parametrize("part", [lambda a: a, lambda a: a[::2, 1:]])
def test_an_alias_in_the_hosts_memory_is_written_back(part):
    source = model_from("g (float[n,m] x) => (float[n,m] y) { y = Neg(x) }")
    base, expected = random(6, 8), random(6, 8)
    part(expected)[:] *= -1
    tenon.compile(source, target="cuda", alias={"y": "x"}).run({"x": part(base)})
    assert_close(base, expected)


def test_a_session_moves_between_streams_with_work_in_flight(driver):
    text = "g (float[4] x, float[4] s) => (y, next) { d = Add(s, s) next = Add(d, x) y = Neg(x) }"
    session = tenon.compile(model_from(text), target="cuda", state={"next": "s"}).session()
    per_thread, state = 2, np.zeros(4, np.float32)
    arrays = [ForeignArray(random(4, seed=seed)) for seed in range(15)]
    for x, kind in zip(arrays, [0, "new", per_thread, "host", "new"] * 3, strict=True):
        stream = new_stream() if kind == "new" else 0 if kind == "host" else kind
        session.run({"x": x.base if kind == "host" else x}, stream=stream)
        if kind == "new":
            driver.call("cuStreamDestroy_v2", stream)
        state = 2 * state + x.base
    assert_close(session.state["s"], state)


def test_threads_run_one_model_and_keep_their_own_contexts(negate, driver):
    all_have_started = threading.Barrier(4)

    def work(seed):
        all_have_started.wait()
        for length in range(1, 20):
            x = random(length, 50, seed=seed)
            assert_close(negate.run({"x": x})["y"], -x)
        context = c_void_p()
        driver.call("cuCtxGetCurrent", byref(context))
        return context.value

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [None] * 4
