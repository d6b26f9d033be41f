"""A few random graphs. `make random-graphs` checks many more."""

import numpy as np
import pytest

from helpers import check, model_from, random, reference
from random_graphs.check import check_seed, difference
from random_graphs.graph import Graph


@pytest.mark.parametrize("seed", range(80))
def test_default_and_unoptimised_agree_with_the_reference(seed):
    report = check_seed(seed)
    assert report is None, report


def test_the_comparison_notices_small_faults():
    g = Graph(0)
    x = g.constant([1, 2, -0.0, np.nan], np.float32)
    rounded, exact = g.op("Exp", x), g.op("Neg", x)
    assert difference(np.nextafter(rounded.array, 9), rounded) is None
    assert difference(rounded.array * 1.0001, rounded)
    assert difference(np.float32([-1, -2, -0.0, np.nan]), exact)
    assert difference(np.float32([-1, -2, 0, 0]), exact)


def test_each_element_is_judged_by_its_own_terms():
    g = Graph(0)
    rows = g.constant([[1e6, -1e6, 1], [1, 1, 1], [0, 0, 0]], np.float32)
    sums = g.op("MatMul", rows, g.constant(np.ones(3), np.float32))
    assert difference(np.float32([1.5, 3, 0]), sums) is None
    assert difference(np.float32([1, 3.001, 0]), sums)
    assert difference(np.float32([1, 3, 1e-20]), sums)


@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_the_oracle_takes_no_square_root_for_a_power(shape):
    g = Graph(0)
    y = g.op("Pow", g.constant(np.full(shape, -np.inf), np.float32), 0.5)
    assert y.array.shape == shape and np.isposinf(y.array).all()
    check(g.model([y]), {}, oracle=lambda *_: [y.array])


def test_an_empty_slice_of_an_axis_of_one():
    text = "g (float[1,3] x) => (y) { t = Tanh(x) y = Slice(t, one, many, zero) }"
    check(model_from(text, zero=[0], one=[1], many=[99]), {"x": random(1, 3)})


def test_an_empty_input_joined_to_itself():
    text = """g (float[8,3,2,0] x) => (y) {
        t = Transpose<perm=[3,0,1,2]>(x) c = Concat<axis=1>(t, t)
        s = Slice(c, starts, ends, axes) y = Relu(s) }"""
    check(model_from(text, starts=[-2, 0], ends=[-1, 99], axes=[3, 1]), {"x": random(8, 3, 2, 0)})


def test_a_negative_scale_keeps_the_sign_of_a_zero_sum():
    text = "g (float[1,2,3,3] x) => (y) { c = Conv<pads=[1,1,1,1]>(x, w) y = Mul(c, scale) }"
    model = model_from(text, w=random(4, 2, 1, 1), scale=np.float32(-2))
    assert np.signbit(check(model).run({"x": random(1, 2, 3, 3)})["y"][0, :, 0]).all()


def test_a_scale_of_zero_keeps_the_sign_of_the_sum():
    text = "g (float[1,2,3,3] x) => (y) { c = Conv(x, w, b) y = Mul(c, scale) }"
    model = model_from(text, w=random(4, 2, 1, 1), b=random(4), scale=np.float32(0))
    inputs = {"x": random(1, 2, 3, 3)}
    got, expected = check(model).run(inputs)["y"], reference(model, inputs)[0]
    assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("scale", [np.inf, 1e38, 1e-38])
def test_an_extreme_scale_stays_out_of_the_weights(scale):
    text = "g (float[1,2,3,3] x) => (y) { c = Conv(x, w) y = Mul(c, scale) }"
    size = np.float32(1e-10 if scale < 1 else 1e10)
    model = model_from(text, w=random(4, 2, 1, 1) * size, scale=np.float32(scale))
    check(model, {"x": random(1, 2, 3, 3) / size**2})
