"""Plans with transfers and several streams, on the device and from the command line."""

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, check, command, model_from, onnx_runtime, random

AXIS = np.int64(0)
HOST_STEPS = {
    "a view of a host result": """
        t = CumSum(x, axis)  turned = Transpose(t)  y = Neg(turned)""",
    "host results that are joined": """
        a = CumSum(x, axis)  b = CumSum<reverse = 1>(x, axis)  c = Neg(x)
        all = Concat<axis = 1>(a, b, c)  y = CumSum(all, axis)""",
    "sizes that depend on data": """
        positive = Greater(x, zero)  at = NonZero(positive)  rows = Transpose(at)
        found = GatherND(x, rows)  twice = Concat<axis = 0>(found, found)  y = Neg(twice)""",
    "a branch's result": """
        total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)
        chosen = If(positive) <
            then_branch = a () => (float[] r) { r = CumSum(x, axis) },
            else_branch = b () => (float[] s) { s = Concat<axis = 0>(x, x) }>
        y = CumSum(chosen, axis)""",
    "a value that grows in a loop": """
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[?,5] v) => (bool on, float[] w) {
            on = Identity(go)  t = CumSum(v, axis)  w = Concat<axis = 0>(v, t) }>""",
}


@pytest.mark.parametrize("name", HOST_STEPS)
def test_steps_on_the_host(name):
    text = f"g (float[n,5] x) => (float[] y) {{ {HOST_STEPS[name]} }}"
    source = model_from(text, axis=AXIS, zero=np.float32(0), trips=np.int64(3))
    feeds = [{"x": x} for x in (np.abs(random(3, 5)), random(700, 5) - 1, -np.abs(random(2, 5)))]
    model = check(source, *feeds * 2, oracle=onnx_runtime, target="cuda")
    assert model.report()["placement"]["transfers"] >= 2


def test_state_passes_through_the_host():
    source = model_from(
        """g (float[4] x, float[4] old) => (float[4] y, float[4] new) {
            sum = Add(old, x)  new = CumSum(sum, axis)  y = Neg(new) }""",
        axis=AXIS,
    )
    session = tenon.compile(source, target="cuda", state={"new": "old"}).session()
    state = np.zeros(4, np.float32)
    for seed in range(4):
        state = np.cumsum(state + random(4, seed=seed))
        assert_close(session.run({"x": random(4, seed=seed)})["y"], -state)


def branching_blocks(blocks, branches):
    """Each block has branches of different lengths, so their buffers die at different times."""
    lines = []
    for block in range(blocks):
        for branch in range(branches):
            lines.append(f"v{block}_{branch}_0 = Add(x{block}, bias{branch})")
            for depth in range(branch + 1):
                name = f"v{block}_{branch}"
                lines.append(f"{name}_{depth + 1} = Softmax<axis = {depth % 2}>({name}_{depth})")
        ends = ", ".join(f"v{block}_{branch}_{branch + 1}" for branch in range(branches))
        lines.append(f"all{block} = Concat<axis = 1>({ends})  x{block + 1} = MatMul(all{block}, w)")
    weights = {f"bias{branch}": random(8, seed=branch) for branch in range(branches)}
    text = f"g (float[n,8] x0) => (float[n,8] x{blocks}) {{ {'  '.join(lines)} }}"
    return model_from(text, w=random(8 * branches, 8), **weights)


def test_streams_give_the_bits_of_one_stream():
    source = branching_blocks(3, 5)
    model = tenon.compile(source, target="cuda")
    serial = tenon.compile(source, target="cuda", disable=["assign_streams"])
    assert model.report()["placement"]["streams"] == 4
    for rows in (1, 9, 9, 9, 40, 40, 40):
        feed = {"x0": random(rows, 8)}
        assert_close(model.run(feed)["x3"], onnx_runtime(source, feed)[0], 1e-4)
        np.testing.assert_array_equal(model.run(feed)["x3"], serial.run(feed)["x3"])


def test_the_commands_take_a_gpu_target(tmp_path):
    source, x = branching_blocks(1, 2), random(3, 8)
    onnx.save(source, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    arguments = [tmp_path / "m.onnx", "--target=cuda", "--no-cache", f"--input=x0={tmp_path}/x.npy"]
    command("run", *arguments, "-o", tmp_path)
    assert_close(np.load(tmp_path / "x1.npy"), onnx_runtime(source, {"x0": x})[0])
    assert "agrees with -O0" in command("verify", *arguments)
    timed = command("bench", *arguments, "--seconds=0", "--profile")
    assert "matmul" in timed
    assert "%" not in timed  # of a CPU's peaks
    assert timed.endswith("runs on the GPU\n")
