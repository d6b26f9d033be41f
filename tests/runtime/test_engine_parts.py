"""The parts of the graph engine, used together."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, random

W, NEW_W, X = random(3, 4), random(3, 4, seed=1), random(5, 3)


def accumulating():
    """One graph adds the rows of `x @ w` to a variable, and one reads it."""
    graphs = {"add": tenon.Graph(), "read": tenon.Graph()}
    add, read = graphs.values()
    totals = [graph.variable("total", np.zeros(4, np.float32)) for graph in graphs.values()]
    rows = add.input("x", np.float32, ["n", 3]) @ add.constant(W, name="w")
    add.assign(totals[0], totals[0] + add.op("ReduceSum", rows, [0], keepdims=0))
    read.output("y", totals[1] * 2)
    return tenon.compile(graphs, replaceable=["w"])


def test_built_graphs_with_new_weights_in_one_arena(tmp_path):
    first = accumulating().session()
    first.run({"x": X})
    first.save_state(tmp_path / "state")

    accumulating().with_weights({"w": NEW_W}).save(tmp_path / "m.tenon")
    model = tenon.load(tmp_path / "m.tenon")
    session = model.session()
    session.restore_state(tmp_path / "state")
    arena = bytearray(b"\xff" * model.memory_needed({"x": X.shape})["arena_bytes"])
    session.run({"x": X}, arena=arena)
    y = session.run({}, graph="read", arena=arena)["y"]
    assert_close(y, 2 * (X @ (W + NEW_W)).sum(0))


def test_a_variant_that_is_added_later_has_the_new_weights_and_the_limit():
    source = model_from("g (float[] x) => (y) { p = MatMul(x, w) y = Softmax(p) }", w=W)
    model = tenon.compile(source, replaceable=["w"]).with_weights({"w": NEW_W})
    needed = model.memory_needed({"x": (3,)})
    session = model.session(memory_limit=needed["total_bytes"] + 100_000)
    for x in (X[0], X.reshape(5, 1, 1, 1, 3)):
        expected = np.exp(x @ NEW_W)
        assert_close(session.run({"x": x})["y"], expected / expected.sum(-1, keepdims=True))
    with pytest.raises(tenon.Error, match="limit"):
        session.run({"x": random(100_000, 1, 1, 1, 3)})
