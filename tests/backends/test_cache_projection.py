"""Keys and values that are projected straight into their cache."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, model_from, random, reference

WEIGHTS = {"w": random(96, 288) / 10, "bias": random(288), "rows": [-1, 96], "heads": [0, 0, 3, 32]}
JOINT = """
    flat = Reshape(x, rows)  product = Gemm(flat, w, bias)
    outer = Shape<end=2>(x)  last = Constant<value_ints=[288]>()  size = Concat<axis=0>(outer, last)
    joint = Reshape(product, size)  q, k, v = Split<axis=2, num_outputs=3>(joint)"""
SEPARATE = """
    wq, wk, wv = Split<axis=1, num_outputs=3>(w)  bq, bk, bv = Split<num_outputs=3>(bias)
    q = MatMul(x, wq)  k = MatMul(x, wk)  p = MatMul(x, wv)  v = Add(bv, p)"""


def decoder(batch, projection, more_outputs=""):
    past = f"float[{batch},3,t,32]"
    return model_from(
        f"""g (float[{batch},n,96] x, {past} past_k, {past} past_v)
            => (y, present_k, present_v {more_outputs}) {{ {projection}
            qh = Reshape(q, heads)  qt = Transpose<perm=[0,2,1,3]>(qh)
            kh = Reshape(k, heads)  kt = Transpose<perm=[0,2,1,3]>(kh)
            vh = Reshape(v, heads)  vt = Transpose<perm=[0,2,1,3]>(vh)
            present_k = Concat<axis=2>(past_k, kt)  present_v = Concat<axis=2>(past_v, vt)
            keys = Transpose<perm=[0,1,3,2]>(present_k)
            s = MatMul(qt, keys)  shares = Softmax(s)  y = MatMul(shares, present_v) }}""",
        **WEIGHTS,
    )


@pytest.mark.parametrize("projection", [JOINT, SEPARATE], ids=["joint", "separate"])
@pytest.mark.parametrize(("label", "batch"), [(1, 1), ("b", 2)])
def test_nothing_is_copied_or_stored_twice(projection, label, batch):
    model = decoder(label, projection)
    compiled = tenon.compile(model, state={"present_*": "past_*"})
    assert compiled.report()["copies"] == []
    assert compiled.report()["memory"]["weight_bytes"] < 1.05 * WEIGHTS["w"].nbytes

    session = compiled.session()
    keys = values = np.zeros((batch, 3, 0, 32), np.float32)
    for length in (9, 1, 20):
        x = random(batch, length, 96)
        y, keys, values = reference(model, {"x": x, "past_k": keys, "past_v": values})
        assert_close(session.run({"x": x})["y"], y)
    assert_close(session.state["past_v"], values)


def test_a_projection_that_is_also_read_whole_is_computed_once():
    past = random(1, 3, 2, 32)
    inputs = {"x": random(1, 5, 96), "past_k": past, "past_v": past}
    assert "cache_projection" not in check(decoder(1, JOINT, ", joint"), inputs).report()["fusions"]
