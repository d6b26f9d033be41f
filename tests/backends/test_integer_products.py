"""Quantised products against the same graph in floats."""

import itertools
import platform

import numpy as np
import pytest

import tenon
from helpers import check, model_from, random, reference

# The plainest x86 widens its bytes, and this CPU may not need to. AArch64 stays in floats.
HAS_INTEGER_PRODUCTS = platform.machine() == "x86_64"
each_target = pytest.mark.parametrize(
    "target", ["native", "x86-64-v3"] if HAS_INTEGER_PRODUCTS else ["native"]
)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def dequantised(product, x_type, x_shape, w, axis, w_zero):
    text = f"""g ({x_type}[{x_shape}] q) => (float[] y) {{
        x = DequantizeLinear(q, x_scale, x_zero)
        w = DequantizeLinear<axis={axis}>(w_codes, w_scale, w_zero)
        y = {product}(x, w)
    }}"""
    return model_from(
        text,
        x_scale=np.float32(0.02),
        x_zero=np.dtype(x_type).type(37),
        w_codes=w,
        w_scale=random(w.shape[axis]),
        w_zero=codes(w.dtype, w.shape[axis]) * w.dtype.type(w_zero),
    )


def integer_products(model):
    return model.report()["fusions"].get("integer_product", 0)


@pytest.mark.parametrize(("x_type", "w_type"), list(itertools.product(["uint8", "int8"], repeat=2)))
@pytest.mark.parametrize(("depth", "w_zero"), [(68, 0), (68, 1), (67, 1), (66, 0), (4101, 0)])
@each_target
def test_matmul(x_type, w_type, depth, w_zero, target):
    source = dequantised("MatMul", x_type, f"n,{depth}", codes(w_type, depth, 71), 1, w_zero)
    model = check(source, *({"q": codes(x_type, rows, depth)} for rows in (1, 13)), target=target)
    assert integer_products(model) == HAS_INTEGER_PRODUCTS


@pytest.mark.parametrize("x_type", ["uint8", "int8"])
@pytest.mark.parametrize("channels", [1, 3, 6, 8])
@each_target
def test_the_padding_of_a_convolution_is_the_zero_point(x_type, channels, target):
    conv = "Conv<pads=[2,1,1,3], strides=[2,1]>"
    source = dequantised(
        conv, x_type, f"1,{channels},9,11", codes("int8", 67, channels, 5, 5), 0, 0
    )
    model = check(source, {"q": codes(x_type, 1, channels, 9, 11)}, target=target)
    assert integer_products(model) == HAS_INTEGER_PRODUCTS


@pytest.mark.parametrize(("w_type", "w_zero"), [("uint8", 0), ("uint8", 1), ("int8", 1)])
@pytest.mark.parametrize("channels", [3, 8])
@each_target
def test_filters_with_a_zero_point(w_type, w_zero, channels, target):
    filters = codes(w_type, 35, channels, 3, 3)
    source = dequantised("Conv<pads=[2,1,0,1]>", "uint8", f"2,{channels},7,9", filters, 0, w_zero)
    model = check(source, {"q": codes("uint8", 2, channels, 7, 9)}, target=target)
    assert integer_products(model) == HAS_INTEGER_PRODUCTS


@each_target
@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_codes_do_not_saturate(weight, target):
    text = "g (uint8[7,64] a) => (int32[] y) { y = MatMulInteger(a, b) }"
    model = tenon.compile(model_from(text, b=np.full((64, 33), weight, np.int8)), target=target)
    assert (model.run({"a": np.full((7, 64), 255, np.uint8)})["y"] == 64 * 255 * weight).all()


@each_target
def test_wide_integers_times_bytes_wrap_as_in_numpy(target):
    a, b = codes("int16", 7, 4099), codes("int8", 4099, 33)
    a[0], b[:, 0] = -32768, -128
    text = """g (int16[7,4099] a, int8[4099,33] b) => (int32[] y) {
        x = Cast<to=6>(a)  w = Cast<to=6>(b)  y = MatMul(x, w)
    }"""
    got = tenon.compile(model_from(text), target=target).run({"a": a, "b": b})["y"]
    np.testing.assert_array_equal(got, a.astype(np.int32) @ b.astype(np.int32))


def test_a_scale_that_varies_along_the_sum_stays_in_floats():
    source = dequantised("MatMul", "uint8", "5,72", codes("int8", 72, 72), 0, 0)
    assert integer_products(check(source, {"q": codes("uint8", 5, 72)})) == 0


@pytest.mark.parametrize(
    ("product", "shape"), [("MatMul", (263, 71)), ("Conv<pads=[1,1,1,1]>", (67, 19, 3, 3))]
)
def test_weights_that_stay_small_are_decoded_inside_the_kernel(product, shape):
    x = random(13, 263) if product == "MatMul" else random(1, 19, 5, 5)
    text = f"""g (float{list(x.shape)} x) => (float[] y) {{
        w = DequantizeLinear<axis=0>(w_codes, w_scale)
        y = {product}(x, w)
    }}"""
    report = check(
        model_from(text, w_codes=codes("int8", *shape), w_scale=random(shape[0])), {"x": x}
    ).report()
    assert [step["kind"] for step in report["steps"] if step["kind"] != "copy"] == [
        product.split("<")[0].lower()
    ]
    assert all("packed" not in copy["reason"] for copy in report["copies"])
    assert report["memory"]["weight_bytes"] < 1.2 * np.prod(shape)


@pytest.mark.parametrize("bias", ["", ", bias"])
def test_the_scale_of_the_result_joins_that_of_the_product(bias):
    text = f"""g (uint8[1,8,9,11] q) => (uint8[] y) {{
        x = DequantizeLinear(q, x_scale, x_zero)
        w = DequantizeLinear<axis=0>(w_codes, w_scale)
        p = Conv(x, w{bias})
        y = QuantizeLinear(p, y_scale, x_zero)
    }}"""
    scales = {"x_scale": np.float32(0.02), "w_scale": random(67) / 50, "y_scale": np.float32(0.37)}
    weights = {"w_codes": codes("int8", 67, 8, 3, 3), "bias": random(67, seed=1)}
    source = model_from(text, x_zero=np.uint8(37), **scales, **weights)
    inputs = {"q": codes("uint8", 1, 8, 9, 11)}
    model = tenon.compile(source)
    steps_off = np.abs(model.run(inputs)["y"].astype(int) - reference(source, inputs)[0])
    # A sum that rounds differently moves a result that was within a rounding of a tie.
    assert steps_off.max() <= 1
    assert steps_off.mean() < 1e-3
    assert model.report()["fusions"].get("requantise", 0) == HAS_INTEGER_PRODUCTS


@pytest.mark.parametrize(("scale", "fires"), [(0.3, True), (-0.3, False)])
@pytest.mark.parametrize("x_type", ["uint8", "int8"])
def test_a_maximum_is_taken_among_the_codes_where_that_keeps_their_order(x_type, scale, fires):
    text = f"""g ({x_type}[1,9,11,19] q) => (float[] y) {{
        planes = Transpose<perm=[0,3,1,2]>(q)
        x = DequantizeLinear(planes, scale, zero)
        y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)
    }}"""
    source = model_from(text, scale=np.float32(scale), zero=np.dtype(x_type).type(37))
    model = check(source, {"q": codes(x_type, 1, 9, 11, 19)}, tolerance=0)
    assert ("pool_codes" in model.report()["fusions"]) == fires


@each_target
@pytest.mark.parametrize(
    ("x_type", "offset"), [("uint8", -1), ("uint8", -255), ("int8", 128), ("int8", -200)]
)
def test_the_padding_is_zero_where_no_code_stands_for_it(x_type, offset, target):
    text = f"""g ({x_type}[1,16,8,8] q) => (float[] y) {{
        wide = Cast<to=1>(q)  x = Sub(wide, offset)  w = DequantizeLinear(w_codes, scale)
        y = Conv<pads=[1,1,1,1]>(x, w) }}"""
    weights = {"w_codes": codes("int8", 16, 16, 3, 3), "scale": np.float32(0.01)}
    source = model_from(text, offset=np.float32(offset), **weights)
    check(source, {"q": codes(x_type, 1, 16, 8, 8)}, target=target)


@each_target
@pytest.mark.parametrize(("depth", "fits"), [(33_024, True), (33_028, False), (70_000, False)])
def test_a_sum_that_could_overflow_stays_in_floats(depth, fits, target):
    text = f"""g (uint8[3,{depth}] q) => (float[] y) {{
        x = DequantizeLinear(q, one, zero)  w = DequantizeLinear(w_codes, one, zero)
        y = MatMul(x, w) }}"""
    weights = np.zeros((depth, 5), np.uint8)
    source = model_from(text, one=np.float32(1), zero=np.uint8(255), w_codes=weights)
    model = tenon.compile(source, target=target)
    y = model.run({"q": np.zeros((3, depth), np.uint8)})["y"]
    np.testing.assert_allclose(y, depth * 255.0**2, rtol=2e-5)
    assert integer_products(model) == (fits and HAS_INTEGER_PRODUCTS)


@each_target
@pytest.mark.parametrize(("a_type", "b_type"), list(itertools.product(["uint8", "int8"], repeat=2)))
@pytest.mark.parametrize("batch", [(), (2,)])
def test_exact_products_of_two_inputs_with_a_zero_point_for_each_row(a_type, b_type, batch, target):
    a, b = codes(a_type, 2, 7, 68), codes(b_type, *batch, 68, 33)
    a_zero, b_zero = codes(a_type, 7), codes(b_type, 33)
    text = f"""g ({a_type}{list(a.shape)} a, {b_type}{list(b.shape)} b) => (int32[] y) {{
        y = MatMulInteger(a, b, a_zero, b_zero) }}"""
    model = tenon.compile(model_from(text, a_zero=a_zero, b_zero=b_zero), target=target)
    expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    np.testing.assert_array_equal(model.run({"a": a, "b": b})["y"], expected)
    assert integer_products(model) == 1


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_codes_that_only_elementwise_work_reads_are_never_made(dtype):
    text = """g (float[n] x) => (float[] y) {
        q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)  y = Neg(d) }"""
    source = model_from(text, scale=np.float32(0.5), zero=np.dtype(dtype).type(37))
    ties, limits = np.arange(-700, 700) / 4, [np.nan, np.inf, -np.inf, 1e30, -1e30, 32750.3]
    feed = {"x": np.concatenate([ties, limits]).astype(np.float32)}
    model, plain = tenon.compile(source), tenon.compile(source, opt_level=0)
    assert model.report()["fusions"] == {"skip_codes": 1}
    np.testing.assert_array_equal(model.run(feed)["y"], plain.run(feed)["y"])
