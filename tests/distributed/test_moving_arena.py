"""Collectives of each binding in a caller's arena, which moves and holds garbage."""

import sys

import pytest

import tenon
from helpers import model_from
from ranks import collectives_of, launch

GRAPH = """g (float[SIZE] x) => (y) {
    a = Abs(x)
    s = ai.tenon.AllReduce(a)
    y = Add(s, x) }"""
SCRIPT = """
import sys, numpy as np, tenon
model = tenon.load(sys.argv[1])
session, arenas, seen = model.session(), [], {}
for run in range(3):
    x = np.arange(100, dtype=np.float32) + run
    arenas.append(np.full(model.memory_needed({"x": x.shape})["arena_bytes"], 0xFF, np.uint8))
    note = lambda result: seen.update({result.name: result.value})
    np.testing.assert_array_equal(session.run({"x": x}, arena=arenas[-1])["y"], 3 * x)
    session.run({"x": x}, observer=note)
    np.testing.assert_array_equal(seen["s"], 2 * x)
"""


@pytest.mark.parametrize(
    ("size", "refresh", "binding"),
    [("100", False, "persistent"), ("100", True, "refreshed"), ("n", False, "plain")],
)
def test_only_a_persistent_request_stays_out_of_the_arena(size, refresh, binding, tmp_path):
    source = model_from(GRAPH.replace("SIZE", size))
    model = tenon.compile(source, shards=2, refresh_addresses=refresh)
    assert collectives_of(model, "binding") == [binding]
    assert collectives_of(model, "uses_callers_arena") == [binding != "persistent"]
    assert (model.memory_needed({"x": (100,)})["pinned_bytes"] > 0) == (binding == "persistent")
    model.save(tmp_path / "m.tenon")
    job = launch(*[(sys.executable, "-c", SCRIPT, tmp_path / "m.tenon")] * 2)
    assert job.returncode == 0, job.stderr
