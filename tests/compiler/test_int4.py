"""`precision="int4"`, and models whose weights have 4 bits already."""

import numpy as np
import onnx
import pytest
from ml_dtypes import int4, uint4

import tenon
from helpers import (
    assert_close,
    formats_in,
    model_from,
    onnx_runtime,
    random,
    rms_error,
    step_kinds,
)

TARGETS = ["native", "x86-64-v3"]
# Rounding a block of normal numbers to 8 bits.
ACTIVATION_ROUNDING = 0.008
# Scaling each block's largest weight to the lowest code leaves normal weights 8.6% off.
WEIGHT_ROUNDING = 0.083


def n_bits(depth, columns, block=32, zero=None, level=4, dtype=np.float32, bits=4):
    generator = np.random.default_rng(depth)
    blocks = -(-depth // block)
    weights = {
        "w": generator.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        "scales": random(columns * blocks, dtype=dtype),
    }
    if zero == "packed":
        weights["zero"] = generator.integers(0, 256, columns * -(-blocks * bits // 8), np.uint8)
    if zero == "float":
        weights["zero"] = 8 + random(columns * blocks, dtype=dtype, seed=1)
    element = "float16" if dtype == np.float16 else "float"
    attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
    text = f"""g ({element}[n,{depth}] x) => ({element}[n,{columns}] y) {{
        y = com.microsoft.MatMulNBits<{attributes}>(x, {", ".join(weights)}) }}"""
    model = model_from(text, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def linear(w):
    return model_from(f"g (float[n,{len(w)}] x) => (y) {{ y = MatMul(x, w) }}", w=w)


def in_blocks(source, **options):
    model = tenon.compile(source, **options)
    assert formats_in(model) == {"int4"}
    assert [step["kind"] for step in model.report()["steps"]][-2:] == ["quantise", "matmul"]
    return lambda x: model.run({"x": x})["y"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("depth", "columns", "block", "zero"),
    [
        (256, 128, 32, None),
        (333, 70, 16, "packed"),
        (700, 300, 128, "packed"),
        (1024, 9, 256, None),
        (160, 100, 32, "float"),
        (9000, 64, 64, None),
    ],
)
def test_accuracy_level_4_multiplies_in_integers(depth, columns, block, zero, target):
    run = in_blocks(n_bits(depth, columns, block, zero), target=target)
    x = random(23, depth)
    (exact,) = onnx_runtime(n_bits(depth, columns, block, zero, level=1), {"x": x})
    y = run(x)
    assert rms_error(y, exact) < ACTIVATION_ROUNDING
    for rows in (0, 1, 2, 9):
        np.testing.assert_array_equal(run(x[:rows]), y[:rows])


@pytest.mark.parametrize("target", TARGETS)
def test_the_largest_sums_are_exact(target):
    source = n_bits(512, 64, 128)
    source.graph.initializer[0].raw_data = b"\xff" * (256 * 64)
    x = np.float32([[127], [-127]]).repeat(512, 1)
    scales = onnx.numpy_helper.to_array(source.graph.initializer[1]).reshape(64, 4)
    assert_close(in_blocks(source, target=target)(x), x[:, :1] * 128 * 7 * scales.sum(1))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("zero", [None, "packed"])
@pytest.mark.parametrize(("bits", "depth", "block"), [(2, 512, 64), (4, 1005, 16), (8, 500, 32)])
def test_codes_keep_their_width(bits, depth, block, zero, target):
    model = tenon.compile(n_bits(depth, 640, block, zero, bits=bits), target=target)
    assert formats_in(model) == {f"int{bits}"}
    assert len(model.report()["steps"]) == 2
    assert model.report()["memory"]["weight_bytes"] < 1.05 * 640 * depth * (bits / 8 + 5 / block)
    x = random(7, depth)
    (exact,) = onnx_runtime(n_bits(depth, 640, block, zero, level=1, bits=bits), {"x": x})
    assert rms_error(model.run({"x": x})["y"], exact) < ACTIVATION_ROUNDING


def test_half_precision_takes_the_same_kernel():
    x = random(5, 256, dtype=np.float16)
    (exact,) = onnx_runtime(n_bits(256, 96, level=1, dtype=np.float16), {"x": x})
    y = in_blocks(n_bits(256, 96, dtype=np.float16))(x)
    assert y.dtype == np.float16
    assert rms_error(y, exact) < ACTIVATION_ROUNDING


@pytest.mark.parametrize("precision", ["model", "bf16"])
def test_activations_stay_whole_unless_the_model_or_the_option_allows_bytes(precision):
    source, x = n_bits(256, 128, level=0), random(3, 256)
    model = tenon.compile(source, precision=precision)
    assert_close(model.run({"x": x})["y"], onnx_runtime(source, {"x": x})[0])
    assert len(model.report()["steps"]) == 1


@pytest.mark.parametrize("dtype", [int4, uint4])
@pytest.mark.parametrize("transposed", [0, 1])
def test_the_option_keeps_the_codes_of_a_dequantise(dtype, transposed):
    generator = np.random.default_rng(0)
    codes, zero = (
        (generator.integers(0, 16, (rows, 80)) - 8 * (dtype == int4)) for rows in (256, 4)
    )
    scales, x = random(4, 80), random(7, 256)
    exact = x @ ((codes - zero.repeat(64, 0)) * scales.repeat(64, 0))
    stored = {"codes": codes.astype(dtype), "scales": scales, "zero": zero.astype(dtype)}
    text = f"""g (float[n,256] x) => (y) {{
        w = DequantizeLinear<axis={transposed}, block_size=64>(codes, scales, zero)
        y = Gemm<transB={transposed}>(x, w) }}"""
    weights = {name: w.T.copy() if transposed else w for name, w in stored.items()}
    run = in_blocks(model_from(text, opset=21, **weights), precision="int4")
    assert rms_error(run(x), exact) < ACTIVATION_ROUNDING


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("depth", "columns"), [(512, 256), (777, 130)])
def test_the_search_for_scales_beats_plain_rounding(depth, columns, target):
    w = random(depth, columns)
    sizes = np.logspace(-15, 15, columns, dtype=np.float32)
    run = in_blocks(linear(w * sizes), precision="int4", target=target)
    assert rms_error(run(np.eye(depth, dtype=np.float32)) / sizes, w) < WEIGHT_ROUNDING


@pytest.mark.parametrize("odd", [0, 1e9, np.nan, np.inf])
def test_nothing_depends_on_the_rest_of_the_batch(odd):
    w, x = random(100, 40), random(3, 100, seed=1)
    w[:, 3] = 0
    run = in_blocks(linear(w), precision="int4")
    alone = run(x[:1])
    x[1, 17] = odd
    x[2] = 0
    y = run(x)
    np.testing.assert_array_equal(y[:1], alone)
    assert np.isfinite(y[1]).all() if np.isfinite(odd) else np.isnan(y[1]).all()
    assert not y[2].any()
    assert y[0, 3] == 0


def test_a_gated_block_is_one_product():
    gate, up = random(128, 200) / 8, random(128, 200, seed=1)
    text = """g (float[n,128] x) => (y) {
        a = MatMul(x, gate) b = MatMul(x, up) s = Sigmoid(a) y = Mul(s, b) }"""
    source = model_from(text, gate=gate, up=up)
    run = in_blocks(source, precision="int4")
    for rows in (1, 12):
        x = random(rows, 128)
        assert rms_error(run(x), onnx_runtime(source, {"x": x})[0]) < 1.5 * WEIGHT_ROUNDING


@pytest.mark.parametrize("width", [128, 120])
def test_a_large_table_takes_4_bits_too(width):
    table = random(9000, width)
    source = model_from("g (int64[n] x) => (y) { y = Gather(table, x) }", table=table)
    model = tenon.compile(source, precision="int4")
    x = np.arange(-50, 50)
    assert rms_error(model.run({"x": x})["y"], table[x]) < WEIGHT_ROUNDING
    assert model.report()["memory"]["weight_bytes"] < 0.16 * table.nbytes


def test_a_convolution_gets_8_bits():
    text = "g (float[1,64,9,9] x) => (y) { y = Conv(x, w) }"
    source = model_from(text, w=random(32, 64, 3, 3))
    assert formats_in(tenon.compile(source, precision="int4")) == {"int8"}


def uneven_channels(depth):
    return np.exp(random(depth, 1, seed=5) * 0.6)


def test_small_weights_of_large_activations_are_rounded_as_finely_as_the_rest():
    sizes = uneven_channels(512)
    w, x = random(512, 256) * sizes, random(9, 512) / sizes.T
    assert rms_error(in_blocks(linear(w), precision="int4")(x), x @ w) < 1.1 * WEIGHT_ROUNDING


def test_a_few_large_weights_do_not_coarsen_their_blocks():
    w = np.random.default_rng(0).standard_t(3, (512, 256)).astype(np.float32)
    x = random(9, 512)
    assert rms_error(in_blocks(linear(w), precision="int4")(x), x @ w) < 1.05 * WEIGHT_ROUNDING


def test_products_of_one_operand_share_their_factors():
    sizes = uneven_channels(256)
    first, second = random(256, 64), random(640, 256, seed=1) * sizes.T
    text = """g (float[n,256] x) => (a, b) {
        a = MatMul(x, first) t = Transpose(second) b = MatMul(x, t) }"""
    model = tenon.compile(model_from(text, first=first, second=second), precision="int4")
    assert step_kinds(model).count("quantise") == 1
    x = random(9, 256) / sizes.T
    assert rms_error(model.run({"x": x})["b"], x @ second.T) < 1.2 * WEIGHT_ROUNDING


def test_an_odd_weight_harms_only_its_own_column():
    w, x = random(128, 64), random(3, 128)
    w[5, 0], w[9, 1], w[:, 2], w[40] = np.nan, np.inf, 0, 0
    y = in_blocks(linear(w), precision="int4")(x)
    assert rms_error(y[:, 2:], x @ w[:, 2:]) < 1.2 * WEIGHT_ROUNDING


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_logits_of_a_vocabulary_get_6_bits(is_tied):
    table = random(30_000, 64)
    text = f"""g (int64[n] tokens) => (x, y) {{
        x = Gather({"table" if is_tied else "other"}, tokens)
        t = Transpose(table) y = MatMul(x, t) }}"""
    model = tenon.compile(model_from(text, table=table, other=-table), precision="int4")
    x, y = model.run({"tokens": np.int64([7, 29_999])}).values()
    assert rms_error(y, x @ table.T) < WEIGHT_ROUNDING / 3.5
    bits = model.report()["memory"]["weight_bytes"] * 8 / table.size
    assert bits == pytest.approx(6.5 if is_tied else 11, abs=0.05)
    (product,) = model.report()["precision"]["products"]
    assert product["format"] == "int6"
    assert "logits" in product["reason"]
