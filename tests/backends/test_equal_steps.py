"""Equal steps share one emitted kernel. These look alike, and must not."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, random

PAIRS = {
    "a scalar": ("Mul(a, two)", "Mul(b, three)"),
    "an attribute": ("LeakyRelu<alpha=0.1>(a)", "LeakyRelu<alpha=0.2>(b)"),
    "a repeated operand": ("Mul(a, a)", "Mul(a, b)"),
    "a stride": ("Sub(a, b)", "Sub(a, turned)"),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_steps_that_differ_in_one_thing(pair):
    model = model_from(
        """g (float[8,8] a, float[8,8] b) => (y, z) {{
            turned = Transpose(b)
            y = {}
            z = {} }}""".format(*PAIRS[pair]),
        two=np.float32(2),
        three=np.float32(3),
    )
    check(model, {"a": random(8, 8), "b": random(8, 8, seed=1)})


def test_fused_steps_that_differ_in_their_wiring():
    model = model_from(
        """g (float[n] a, float[n] b) => (y, z) {
            p = Add(a, b)
            y = Mul(p, a)
            q = Add(b, y)
            z = Mul(q, y) }"""
    )
    feed = {"a": random(9), "b": random(9, seed=1)}
    results = tenon.compile(model).run(feed).values()
    for got, expected in zip(results, onnx_runtime(model, feed), strict=True):
        assert_close(got, expected)


def test_each_step_keeps_its_own_error():
    model = model_from(
        """g (float[5] x, int64[2] i, int64[2] j) => (y, z) {
            y = Gather(x, i)
            z = Gather(x, j) }"""
    )
    model.graph.node[0].name, model.graph.node[1].name = "first", "second"
    compiled = tenon.compile(model)
    good, bad = np.array([0, 1]), np.array([0, 5])
    for name, (i, j) in {"first": (bad, good), "second": (good, bad)}.items():
        with pytest.raises(tenon.Error, match=name):
            compiled.run({"x": random(5), "i": i, "j": j})
