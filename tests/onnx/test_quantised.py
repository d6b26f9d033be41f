"""Quantised operators beyond ONNX's own node tests, and the size of their weights."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import tenon
from helpers import check, model_from, onnx_runtime, random, step_kinds


def integers(dtype, *shape):
    info = ml_dtypes.iinfo(dtype)
    values = np.random.default_rng(shape).integers(info.min, info.max + 1, shape)
    return values.astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "bits"),
    [(np.int8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint4, 4), (ml_dtypes.int2, 2)],
)
def test_dequantised_weights_stay_small(dtype, bits):
    model = model_from(
        """g (float[n, 256] x) => (y) {
          wide = DequantizeLinear<axis = 0, block_size = 128>(w, scale, zero)
          y = MatMul(x, wide)
        }""",
        opset=25,
        w=integers(dtype, 256, 512),
        scale=random(2, 512),
        zero=integers(dtype, 2, 512),
    )
    compiled = check(model, {"x": random(3, 256)})
    assert compiled.report()["memory"]["weight_bytes"] <= 256 * 512 * bits / 8 + 10_000


@pytest.mark.parametrize(
    ("a", "b"), [((2, 5, 300), (300, 70)), ((300,), (300, 70)), ((2, 5, 300), (2, 300, 70))]
)
def test_integer_product_with_zero_points(a, b):
    dims = ",".join(map(str, a))
    weights = integers(np.int8, *b)
    model = model_from(
        f"g (uint8[{dims}] a, uint8 a_zero) => (y) {{ y = MatMulInteger(a, b, a_zero, b_zero) }}",
        b=weights,
        b_zero=integers(np.int8, 70),
    )
    compiled = check(model, {"a": integers(np.uint8, *a), "a_zero": np.array(131, np.uint8)})
    assert compiled.report()["memory"]["weight_bytes"] < 1.5 * weights.size


def test_small_f16_scales_do_not_underflow():
    text = "g (uint8[2,8] a) => (uint8[] y) { y = QLinearMatMul(a, s, z, b, s, z, s, z) }"
    model = model_from(text, 21, s=np.float16(1e-4), z=np.uint8(0), b=integers(np.uint8, 8, 3))
    check(model, {"a": integers(np.uint8, 2, 8)}, oracle=onnx_runtime)


def test_integer_convolution_pads_with_the_zero_point():
    model = model_from(
        """g (uint8[1, 6, h, 9] x) => (y) {
          y = ConvInteger<pads = [1, 2, 0, 1], strides = [2, 1], group = 2>(x, w, x_zero, w_zero)
        }""",
        w=integers(np.uint8, 8, 3, 3, 3),
        x_zero=np.uint8(77),
        w_zero=np.uint8(120),
    )
    check(model, {"x": integers(np.uint8, 1, 6, 7, 9)}, oracle=onnx_runtime)


def packed_model(name, shape):
    return model_from(
        f'g (uint8[n] x) => (y) {{ y = DequantizePacked<format = "{name}", shape = {shape}>(x) }}',
        opset=29,
    )


FORMATS = "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl mxfp4"


@pytest.mark.parametrize("name", FORMATS.split())
def test_gguf_blocks(name):
    values, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[f"gguf:{name}"]]
    check(packed_model(f"gguf:{name}", [3, 2 * values]), {"x": integers(np.uint8, 6 * size)})


def test_other_gguf_blocks_are_refused():
    with pytest.raises(tenon.Error, match=r"iq1_s.* is not supported"):
        tenon.compile(packed_model("gguf:iq1_s", [256]))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2])
def test_a_large_weight_of_an_odd_shape_stays_packed(dtype):
    weight = integers(dtype, 1025, 1027)
    model = model_from(
        "g (float[n, 1025] x) => (y) { wide = DequantizeLinear(w, scale) y = MatMul(x, wide) }",
        opset=25,
        w=weight,
        scale=random(1027),
    )
    compiled = check(model, {"x": random(3, 1025)})
    packed_bytes = weight.size * ml_dtypes.iinfo(dtype).bits / 8
    assert compiled.report()["memory"]["weight_bytes"] <= packed_bytes + 10_000


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [(ml_dtypes.int4, (4099, 128), 0), (ml_dtypes.uint4, (3, 301, 128), 1)],
)
def test_a_gathered_table_stays_packed(dtype, shape, axis):
    table = integers(dtype, *shape)
    model = model_from(
        f"""g (int64[2, 3] at) => (y) {{
          y = com.microsoft.GatherBlockQuantized<gather_axis = {axis}, quantize_axis = {axis + 1}>(
            table, at, scales)
        }}""",
        opset=21,
        table=table,
        scales=random(*shape[:-1], 1),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    middle = shape[axis] // 2
    at = np.array([[0, middle, middle + 1], [-1, -middle, 7]])
    compiled = check(model, {"at": at}, oracle=onnx_runtime)
    assert compiled.report()["memory"]["weight_bytes"] < 0.6 * table.size


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4])
@pytest.mark.parametrize(("depth", "columns"), [(640, 128), (72, 203), (75, 96)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_one_row_gives_the_bits_that_it_gives_among_others(dtype, depth, columns, is_transposed):
    model = model_from(
        f"""g (float[n, {depth}] x) => (y) {{
          wide = DequantizeLinear<axis = {int(not is_transposed)}>(w, scale, zero)
          y = Gemm<transB = {int(is_transposed)}>(x, wide, scale)
        }}""",
        opset=21,
        w=integers(dtype, columns, depth) if is_transposed else integers(dtype, depth, columns),
        scale=random(columns),
        zero=integers(dtype, columns),
    )
    x = random(9, depth)
    compiled = check(model, {"x": x})
    assert step_kinds(compiled) == ["matmul"]
    np.testing.assert_array_equal(compiled.run({"x": x[:1]})["y"], compiled.run({"x": x})["y"][:1])
