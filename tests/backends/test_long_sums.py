"""The error of a sum of products must not grow with its length. Equal terms drift the most."""

import numpy as np
import pytest

import tenon
from helpers import model_from, random, step_kinds

LONG = 300_007
TOLERANCE = 2e-5  # one running total in f32 is off by 1e-3 and more


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


def assert_steady(text, inputs, expected, **weights):
    source = model_from(text, opset=23, **weights)
    shapes = {name: array.shape for name, array in inputs.items()}
    for options in ({"opt_level": 0}, {"shapes": shapes}, {"target": "x86-64-v3"}, {}):
        model = tenon.compile(source, **options)
        np.testing.assert_allclose(model.run(inputs)["y"], expected, rtol=TOLERANCE)
    return model


@pytest.mark.parametrize("rows", [1, 9])
def test_a_product_of_two_inputs(rows):
    text = "g (float[m,k] a, float[k,5] b) => (y) { y = MatMul(a, b) }"
    assert_steady(text, {"a": tenths(rows, LONG), "b": tenths(LONG, 5)}, LONG / 100)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("depth", [LONG, 320_000])
def test_weights_that_are_decoded(rows, depth):
    text = f"""g (float[m,{depth}] a) => (y) {{
        w = DequantizeLinear(codes, scale)  y = MatMul(a, w) }}"""
    weights = {"codes": np.ones((depth, 3), np.int8), "scale": np.float32(0.1)}
    assert_steady(text, {"a": tenths(rows, depth)}, depth / 100, **weights)


@pytest.mark.parametrize("kernel", [(LONG, 1, 1), (50_021, 3, 2), (5, 300, 200)])
def test_a_convolution(kernel):
    text = f"g (float[n,{kernel[0]},h,v] x, float{[2, *kernel]} w) => (y) {{ y = Conv(x, w) }}"
    x = tenths(1, kernel[0], kernel[1] + 1, kernel[2] + 1)
    assert_steady(text, {"x": x, "w": tenths(2, *kernel)}, np.prod(kernel) / 100)


@pytest.mark.parametrize("depth", [1024, 1025, 2048, 4097, 9001])
def test_a_row_gives_the_same_bits_alone_in_a_batch_and_on_two_threads(depth):
    source = model_from("g (float[m,k] a, float[k,70] b) => (y) { y = MatMul(a, b) }")
    one, two = (tenon.compile(source, threads=threads) for threads in (1, 2))
    a, b = random(61, depth), random(depth, 70)
    whole = one.run({"a": a, "b": b})["y"]
    np.testing.assert_allclose(whole, a.astype(float) @ b, atol=1e-3)
    np.testing.assert_array_equal(two.run({"a": a, "b": b})["y"], whole)
    np.testing.assert_array_equal(one.run({"a": a[:1], "b": b})["y"], whole[:1])


ATTENTION = """g (float[1,1,s,d] q, float[1,1,t,d] k, float[1,1,t,3] v) => (y) {
    y = Attention<scale = 1.0>(q, k, v) }"""


@pytest.mark.parametrize("queries", [1, 9])
def test_attention_to_many_keys(queries):
    k = np.zeros((1, 1, 10 * LONG, 1), np.float32)
    k[..., 0, :] = 1  # the other weights are then equal, and not 1
    inputs = {"q": tenths(1, 1, queries, 1), "k": k, "v": tenths(1, 1, 10 * LONG, 3)}
    assert step_kinds(assert_steady(ATTENTION, inputs, 0.1)) == ["attention"]


@pytest.mark.parametrize("queries", [1, 9])
def test_attention_with_deep_keys(queries):
    depth = 10 * LONG
    k = tenths(1, 1, 2, depth) * np.float32([[10 / depth], [0]])
    v = np.float32([[[[1, 1, 1], [0, 0, 0]]]])
    inputs = {"q": np.ones((1, 1, queries, depth), np.float32), "k": k, "v": v}
    assert_steady(ATTENTION, inputs, 1 / (1 + np.exp(-1)))


def test_a_sum_equals_itself_wherever_it_is_read():
    text = """g (float[2,n,1] x) => (y) { t = Transpose<perm=[1,0,2]>(x)
        s = ReduceSum(t, first) largest = ReduceMax(s, second) y = Equal(s, largest) }"""
    model = tenon.compile(model_from(text, first=np.array([0]), second=np.array([1])))
    for length in range(50, 70):
        assert model.run({"x": random(2, length, 1)})["y"].sum() == 1
