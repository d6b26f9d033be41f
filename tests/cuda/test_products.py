"""Matmul and convolution on a GPU, against NumPy and ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import tenon
from cuda_simulator import Simulator
from helpers import (
    assert_close,
    assert_follows_terms,
    check,
    model_from,
    onnx_runtime,
    random,
    rounded_to_bf16,
    step_kinds,
)

SHAPES = [(1, 72, 40), (2, 7, 5), (5, 3, 1), (17, 64, 33), (33, 203, 36), (130, 520, 70)]
TARGETS = ["sm_80", "sm_90"]


def product_of(element, rows, depth, weights):
    text = f"g({element}[{rows},{depth}] x) => ({element}[] y) {{ y = MatMul(x, w) }}"
    return model_from(text, w=weights)


@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
@pytest.mark.parametrize("precision", ["model", "bf16"])
def test_matmul_is_exact_to_rounding(rows, depth, columns, precision):
    x, w = random(rows, depth), random(depth, columns)
    model = product_of("float", rows, depth, w)
    got = tenon.compile(model, target="cuda", precision=precision).run({"x": x})["y"]
    if precision == "bf16":
        x, w = rounded_to_bf16(x), rounded_to_bf16(w)
    assert_follows_terms(got, x.astype(float) @ w, np.abs(x) @ np.abs(w), 1e-6)


@pytest.mark.parametrize("element", ["double", "float16", "int32", "int64", "uint32"])
def test_matmul_of_other_types(element):
    dtype = np.dtype(element)
    x, w = (np.abs(random(*shape) * 3).round().astype(dtype) for shape in [(19, 40), (40, 35)])
    got = tenon.compile(product_of(element, 19, 40, w), target="cuda").run({"x": x})["y"]
    assert_close(got, x @ w, 0)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["model", "bf16"])
def test_one_kernel_serves_any_number_of_rows(target, precision):
    w, bias = rounded_to_bf16(random(48, 136)), random(136)
    model = model_from(
        """g(float[n,48] x, float[n,136] skip) => (float[] y) {
             p = Gemm(x, w, bias)  s = Add(p, skip)  y = Relu(s) }""",
        w=w,
        bias=bias,
    )
    inputs = [
        {"x": rounded_to_bf16(random(n, 48)), "skip": random(n, 136)} for n in (1, 0, 2, 3, 70, 515)
    ]
    compiled = check(model, *inputs, target=target, precision=precision)
    assert step_kinds(compiled)[-1] == "matmul"


@pytest.mark.parametrize("transposed", ["", "transA=1", "transB=1", "transA=1,transB=1"])
def test_operands_of_any_layout_and_size(transposed):
    attributes = f"<{transposed}>" if transposed else ""
    model = model_from(
        f"g(float[p,q] a, float[r,s] b) => (float[] y) {{ y = Gemm{attributes}(a, b) }}"
    )
    inputs = []
    for rows, depth, columns in [(21, 37, 35), (1, 9, 3), (4, 0, 5)]:
        a, b = random(rows, depth), random(depth, columns)
        inputs.append({"a": a.T if "A" in transposed else a, "b": b.T if "B" in transposed else b})
    check(model, *inputs, target="cuda")


def test_batches_broadcast():
    model = model_from("g(float[2,1,9,12] a, float[3,12,20] b) => (float[] y) { y = MatMul(a, b) }")
    check(model, {"a": random(2, 1, 9, 12), "b": random(3, 12, 20)}, target="cuda")


@pytest.mark.parametrize("rows", [1, 3])
def test_a_long_sum_does_not_drift(rows):
    depth = 60_000
    x, w = np.full((rows, depth), 0.1, np.float32), np.full((depth, 3), 0.7, np.float32)
    got = tenon.compile(product_of("float", rows, depth, w), target="cuda").run({"x": x})["y"]
    assert_close(got, (x.astype(float) @ w).astype(np.float32), 5e-6)


@pytest.mark.parametrize("depth", [1000, 1544, 3072])
@pytest.mark.parametrize("precision", ["model", "bf16"])
def test_a_cluster_shares_the_depth_of_few_tiles(driver, depth, precision):
    x, w = rounded_to_bf16(random(21, depth)), rounded_to_bf16(random(depth, 44))
    compiled = tenon.compile(product_of("float", 21, depth, w), target="sm_90", precision=precision)
    if driver.is_simulated:
        Simulator(driver).reset_counters()
    got = compiled.run({"x": x})["y"]
    assert_follows_terms(got, x.astype(float) @ w, np.abs(x) @ np.abs(w), 1e-6)
    if driver.is_simulated:
        assert sum(k["cluster_launches"] for k in Simulator(driver).kernels().values()) == 1


@pytest.mark.parametrize("first", ["MatMul(x, w)", "LayerNormalization(x, gamma)", "Tanh(x)"])
def test_a_value_is_stored_wide_and_narrow_by_one_step(first):
    model = model_from(
        f"""g(float[n,48] x) => (float[] y, float[] h) {{
             h = {first}  p = MatMul(h, w)  y = Add(p, h) }}""",
        w=random(48, 48),
        gamma=random(48),
    )
    fused, apart = (
        tenon.compile(model, target="cuda", precision="bf16", disable=disabled)
        for disabled in ([], ["fuse_roundings"])
    )
    assert len(step_kinds(fused)) == len(step_kinds(apart)) - 1
    for rows in (1, 37):
        feed = {"x": random(rows, 48)}
        got, expected = fused.run(feed), apart.run(feed)
        assert all(got[name].tobytes() == expected[name].tobytes() for name in ("y", "h"))


def test_a_nan_reaches_only_its_own_row():
    x, w = random(19, 50), random(50, 35)
    x[-1, -1] = np.nan
    got = tenon.compile(product_of("float", 19, 50, w), target="cuda").run({"x": x})["y"]
    np.testing.assert_array_equal(np.isnan(got), np.isnan(x @ w))


@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize("rows", [1, 40])
def test_bytes_are_multiplied_exactly(left, rows):
    generator = np.random.default_rng(0)
    x = generator.integers(0, 256, (rows, 112)).astype(left)
    w = generator.integers(-128, 128, (112, 48)).astype(np.int8)
    model = model_from(
        f"g({left}[{rows},112] x) => (int32[] y) {{ y = MatMulInteger(x, w, zero) }}",
        w=w,
        zero=np.array(3, left),
    )
    check(model, {"x": x}, target="cuda")


@pytest.mark.parametrize("rows", [1, 20])
def test_four_bit_weights_are_decoded_in_the_kernel(rows):
    depth, columns, block = 256, 96, 32
    codes = np.random.default_rng(0).integers(0, 256, (columns, depth // block, block // 2))
    model = model_from(
        f"""g(float[n,{depth}] x) => (float[] y) {{
              y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits=4, block_size={block}>(
                x, codes, scales) }}""",
        codes=codes.astype(np.uint8),
        scales=random(columns * depth // block),
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    compiled = check(model, {"x": random(rows, depth)}, oracle=onnx_runtime, target="cuda")
    assert step_kinds(compiled) == ["matmul"]


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((1, 3, 21, 19), (10, 3, 7, 7), "strides=[2,2], pads=[3,3,3,3]"),
        ((2, 16, 9, 8), (40, 16, 3, 3), "pads=[1,0,1,2], dilations=[2,1]"),
        ((1, 24, 7, 7), (36, 24, 1, 1), "strides=[2,2]"),
        ((1, 12, 8, 8), (8, 3, 3, 3), "group=4, pads=[1,1,1,1]"),
        ((1, 16, 9, 9), (16, 1, 3, 3), "group=16, pads=[1,1,1,1]"),
        ((1, 8, 9, 9), (16, 1, 7, 7), "group=8, pads=[3,3,3,3]"),
        ((1, 5, 30), (7, 5, 4), "pads=[2,1]"),
        ((1, 8, 3, 3), (6, 8, 3, 3), "group=1"),
    ],
)
@pytest.mark.parametrize("precision", ["model", "bf16"])
def test_convolution(image, filters, attributes, precision):
    sizes = ",".join(map(str, image[1:]))
    model = model_from(
        f"g(float[n,{sizes}] x) => (float[] y) {{ c = Conv<{attributes}>(x, w, b)  y = Relu(c) }}",
        w=rounded_to_bf16(random(*filters)),
        b=random(filters[0]),
    )
    inputs = {"x": rounded_to_bf16(random(*image))}
    check(model, inputs, oracle=onnx_runtime, target="cuda", precision=precision)
