"""Signals during a run, and threads that are still inside Tenon when Python ends."""

import onnx
import pytest

import tenon
from helpers import model_from, python, random

PRELUDE = """
        import signal, sys, threading, time, numpy as np, tenon
        signal.signal(signal.SIGALRM, signal.default_int_handler)
"""


def test_ctrl_c_stops_a_run_between_its_steps(tmp_path):
    steps = " ".join(f"a{i + 1} = MatMul(a{i}, w)" for i in range(300))
    text = f"""g (float[p,512] past, float[n,512] a0) => (float[?,512] next, float[n,512] a300) {{
        next = Concat<axis=0>(past, a0) {steps} }}"""
    model = tenon.compile(model_from(text, w=random(512, 512) / 23), state={"next": "past"})
    model.save(tmp_path / "m.tenon")
    script = """
        session = tenon.load(sys.argv[1], threads=1).session()
        x, y = np.ones((8192, 512), np.float32), np.zeros((8192, 512), np.float32)
        session.run({"a0": x[:2]})
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            session.run({"a0": x}, out={"a300": y})
        except KeyboardInterrupt:
            print(len(session.state["past"]), y.any())
    """
    assert python(PRELUDE + script, tmp_path / "m.tenon") == "2 False\n"


@pytest.mark.parametrize("method", ["run", "profile"])
@pytest.mark.parametrize(
    ("size", "update", "is_in_place"),
    [
        ("p", "next = Concat<axis=0>(past, one)", False),
        ("2", "s = Gather(past, turn) next = Add(s, one)", False),
        ("1", "next = Add(past, one)", True),
    ],
    ids=["appended", "swapped", "in place"],
)
def test_the_state_holds_exactly_the_runs_that_returned(
    tmp_path, method, size, update, is_in_place
):
    """These runs end long before a check is due, so each signal is handled as one returns."""
    text = f"""g (float[{size}] past, float[1] one, float[128,128] x) => (next, y) {{
        {update} y = MatMul(x, x) }}"""
    tenon.compile(model_from(text, turn=[1, 0]), state={"next": "past"}).save(tmp_path / "m.tenon")
    script = f"""
        session = tenon.load(sys.argv[1], threads=1).session()
        inputs = {{"one": np.ones(1, np.float32), "x": np.ones((128, 128), np.float32)}}
        returned, resets = [], 0
        for attempt in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + 1e-5 * attempt)
                while True:
                    returned.append(session.{method}(inputs))
            except KeyboardInterrupt:
                pass
            try:
                past = session.state["past"]
                assert past.sum() == len(returned) * {2 if size == "2" else 1}, past
            except tenon.Error as error:
                assert "call reset()" in str(error)
                session.reset()
                returned, resets = [], resets + 1
        print(resets > 0)
    """
    assert python(PRELUDE + script, tmp_path / "m.tenon") == f"{is_in_place}\n"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daemon")
    text = """g (float[n,64] x, int64 trips) => (y) { y = Loop(trips, "", x) <body =
        b (int64 i, bool go, float[n,64] v) => (bool on, float[n,64] u) {
            on = Identity(go) u = MatMul(v, w) }> }"""
    onnx.save(model_from(text, w=random(64, 64)), folder / "m.onnx")
    tenon.compile(folder / "m.onnx").save(folder / "m.tenon")
    return folder / "m.onnx", folder / "m.tenon"


@pytest.mark.parametrize(
    "work",
    [
        'model.run({"x": x, "trips": np.array(1)})',
        'model.run({"x": x, "trips": np.array(2**62)})',
        'model.run({"x": Slow(), "trips": 1})',
        'tenon.compile(sys.argv[1], dims={"n": rows})',
        "tenon.load(sys.argv[2])",
    ],
    ids=["short runs", "endless run", "converting", "compile", "load"],
)
def test_a_daemon_thread_does_not_change_how_the_process_ends(files, work):
    script = f"""
        import itertools, tenon._compiler
        model, x = tenon.load(sys.argv[2]), np.ones((64, 64), np.float32)
        class Slow:
            def __array__(self, dtype=None, copy=None):
                time.sleep(0.001)
                return x
        def serve():
            for rows in itertools.count(1):
                {work}
        for _ in range(2):
            threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.2)
    """
    python(PRELUDE + script, *files)
