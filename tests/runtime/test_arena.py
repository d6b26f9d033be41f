"""The memory that a run needs, a limit on it, and runs in the caller's arena."""

import subprocess

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, onnx_runtime, random
from memory_models import MLP, MODELS, RECURRENT, RECURRENT_STATE, input_for

NONZERO = model_from(
    """g (float[n] x) => (y, z) {
        at = NonZero(x)
        f = Cast<to=1>(at)
        t = Transpose(f)
        s = MatMul(t, f)
        y = ReduceSum<keepdims=0>(s, first)
        z = Neg(x) }""",
    first=[0],
)
CACHE = model_from(
    """g (float[t, 8] x, float[n, 8] past) => (y, all) {
        all = Concat<axis=0>(past, x)
        s = Softmax<axis=0>(all)
        y = Gemm<transB=1>(x, s) }"""
)


def garbage(count, start=0):
    return np.full(count + start, 0xFF, np.uint8)[start:]


@pytest.mark.parametrize("opt_level", [0, 1])
@pytest.mark.parametrize("name", MODELS)
def test_a_run_stays_in_an_arena_that_moves_and_holds_garbage(name, opt_level):
    model = tenon.compile(MODELS[name], opt_level=opt_level, threads=2)
    for start, n in enumerate([3, 40, 1, 40]):
        x = input_for(MODELS[name], n, seed=start)
        needed = model.memory_needed({"x": x.shape})
        assert not needed["depends_on_data"]
        assert needed["output_bytes"] == x.nbytes
        whole = garbage(needed["arena_bytes"] + 200)
        arena = whole[start + 1 :][: needed["arena_bytes"]]
        (y,) = model.run({"x": x}, arena=arena).values()
        assert (arena != 0xFF).any()
        arena[:] = 0xFF
        assert (whole == 0xFF).all()
        assert_close(y, onnx_runtime(MODELS[name], {"x": x})[0])
        np.testing.assert_array_equal(y, model.run({"x": x})["y"])


def test_one_arena_serves_several_models_in_turn():
    arena = bytearray(1 << 20)
    sessions = [(source, tenon.compile(source).session()) for source in MODELS.values()]
    for source, session in sessions * 2:
        x = {"x": input_for(source, 5)}
        assert_close(session.run(x, arena=arena)["y"], onnx_runtime(source, x)[0])


def test_a_bad_arena_is_refused():
    model = tenon.compile(MLP)
    count = model.memory_needed({"x": (4, 33)})["arena_bytes"]
    whole = np.zeros(count + 4 * 33 * 4, np.uint8)
    inside, x = whole[-4 * 33 * 4 :].view(np.float32).reshape(4, 33), random(4, 33)
    for inputs, out, arena, message in [
        (x, None, garbage(count - 1), f"too small: it has {count - 1} bytes, .* needs {count}"),
        (x, None, bytes(count), "read-only"),
        (x, None, garbage(2 * count)[::2], "contiguous"),
        (x, None, count, "contiguous bytes"),
        (inside, None, whole[: count + 1], 'overlaps input "x"'),
        (x, {"y": inside}, whole[: count + 1], 'overlaps out "y"'),
    ]:
        with pytest.raises(tenon.Error, match=message):
            model.run({"x": inputs}, out, arena=arena)
    model.run({"x": inside}, arena=whole[:count])


def test_bad_shapes_are_refused():
    model = tenon.compile(MLP)
    for shapes, message in [
        ({}, 'shape of input "x" is missing'),
        ({"x": (2, 5)}, r"expected f32\[n,33\]"),
        ({"x": (-1, 33)}, "must be a count"),
        ({"x": (2, 33), "q": ()}, 'no input or state "q"'),
    ]:
        with pytest.raises(tenon.Error, match=message):
            model.memory_needed(shapes)


def test_sizes_that_depend_on_data_are_left_out_and_still_limited():
    model = tenon.compile(NONZERO)
    needed = model.memory_needed({"x": (500,)})
    assert needed["depends_on_data"]
    assert needed["output_bytes"] == 2000
    few, many = {"x": np.float32(np.arange(500) < 3)}, {"x": np.ones(500, np.float32)}
    for spare in (0, 1 << 21):
        got = model.run(many, arena=garbage(needed["arena_bytes"] + spare))
        assert_close(list(got.values()), onnx_runtime(NONZERO, many))
    session = model.session(memory_limit=needed["total_bytes"] + 2000)
    with pytest.raises(tenon.Error, match="memory limit"):
        session.run(many)
    assert_close(list(session.run(few).values()), onnx_runtime(NONZERO, few))


def test_the_limit_is_exact_and_leaves_the_state():
    model = tenon.compile(CACHE, state={"all": "past"})
    first, large = random(3, 8), random(900, 8)
    needed = model.memory_needed({"x": large.shape, "past": first.shape})
    assert needed["state_bytes"] >= first.nbytes + large.nbytes
    enough, tight = (model.session(memory_limit=needed["total_bytes"] - less) for less in (0, 1))
    for session in (enough, tight):
        session.run({"x": first})
    with pytest.raises(tenon.Error, match=f"needs {needed['total_bytes']} bytes"):
        tight.run({"x": large})
    for session, x in ((enough, large), (tight, first)):
        assert_close(session.run({"x": x})["y"], onnx_runtime(CACHE, {"x": x, "past": first})[0])


def test_the_state_of_other_graphs_counts():
    model = tenon.compile({"step": RECURRENT, "other": MLP}, state=RECURRENT_STATE)
    needed = model.memory_needed({"x": (2, 33), "h": (5, 20), "total": (20,)}, graph="other")
    assert needed["state_bytes"] == 4 * (5 * 20 + 20)


def counted_runs(model, xs, tmp_path):
    """The outputs of runs from C, which must not allocate, lock or call the system."""
    model.save(tmp_path / "m.tenon")
    line = ["tenon_counted_runs", tmp_path / "m.tenon", str(len(xs[0])), str(len(xs))]
    done = subprocess.run(line, input=np.stack(xs).tobytes(), capture_output=True)
    assert done.returncode == 0, done.stderr
    in_runs, with_one_of_each = np.frombuffer(done.stdout[-48:], np.int64).reshape(2, 3)
    assert in_runs.tolist() == [0, 0, 0]
    assert with_one_of_each.all()
    return np.frombuffer(done.stdout[:-48], np.float32).reshape(len(xs), *xs[0].shape)


@pytest.mark.parametrize("name", MODELS)
def test_runs_from_c_ask_nothing_of_the_system(name, tmp_path):
    xs = [input_for(MODELS[name], 7, seed) for seed in range(4)]
    for x, y in zip(xs, counted_runs(tenon.compile(MODELS[name]), xs, tmp_path), strict=True):
        assert_close(y, onnx_runtime(MODELS[name], {"x": x})[0])


def test_nor_do_runs_with_state(tmp_path):
    xs = [random(1, 20, seed=seed) for seed in range(4)]
    ys = counted_runs(tenon.compile(RECURRENT, state=RECURRENT_STATE), xs, tmp_path)
    h, total = np.zeros((1, 20), np.float32), np.zeros(20, np.float32)
    for x, y in zip(xs, ys, strict=True):
        expected, h, total = onnx_runtime(RECURRENT, {"x": x, "h": h, "total": total})
        assert_close(y, expected)
