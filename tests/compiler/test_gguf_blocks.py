"""Weights in the blocks of a GGUF file, against the `gguf` package."""

from pathlib import Path

import gguf
import numpy as np
import pytest

import tenon
from gguf_blocks import HALVES, layer, random_blocks
from helpers import assert_close, formats_in, model_from, random, rms_error, step_kinds

# The last is AVX-512 without VNNI, which only a CPU with AVX-512 can run.
TARGETS = ["native", "x86-64-v3", *["x86-64-v4"] * ("avx512f" in Path("/proc/cpuinfo").read_text())]
# Rounding a block of normal numbers to 8 bits.
ACTIVATION_ROUNDING = 0.008


@pytest.mark.parametrize("opt_level", [0, 1])
@pytest.mark.parametrize("kind", HALVES)
def test_blocks_have_their_values(kind, opt_level):
    stored, values = random_blocks(kind, 5, 512)
    text = f"""g (uint8[n,{stored.shape[1]}] x) => (y) {{
        y = ai.tenon.GgufBlocks<type="{kind}">(x) }}"""
    model = tenon.compile(model_from(text), opt_level=opt_level)
    assert_close(model.run({"x": stored})["y"], values, 1e-7)


@pytest.mark.parametrize(
    ("kind", "shape", "message"),
    [
        ("IQ2_S", "2,82", "IQ2_S.* not supported"),
        ("Q9", "2,18", "Q9.* not supported"),
        ("Q4_0", "2,19", "not whole blocks of 18 bytes"),
        ("Q4_0", "18", "rank|axes|dimensions"),
    ],
)
def test_other_bytes_are_refused(kind, shape, message):
    text = f'g (uint8[{shape}] x) => (y) {{ y = ai.tenon.GgufBlocks<type="{kind}">(x) }}'
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(model_from(text))


def weight_bytes(model):
    return model.report()["memory"]["weight_bytes"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", HALVES)
def test_a_row_has_the_same_bits_in_any_batch(kind, target):
    stored, w = random_blocks(kind, 75, 768)
    model = tenon.compile(layer(kind, stored, 768), target=target, threads=2)
    assert step_kinds(model) == ["quantise", "matmul"]
    assert formats_in(model) == {f"int{kind.lstrip('IQ')[0]}"}
    x = random(300, 768)
    y = model.run({"x": x})["y"]
    assert rms_error(y, x @ w.T) < ACTIVATION_ROUNDING
    alone = tenon.compile(layer(kind, stored, 768), target=target, threads=1)
    for rows in (1, 2, 8, 13):
        np.testing.assert_array_equal(alone.run({"x": x[-rows:]})["y"], y[-rows:])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", HALVES)
def test_the_largest_sums_are_exact(kind, target):
    stored, _ = random_blocks(kind, 8, 256)
    blocks = stored.reshape(8, -1, gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][1])
    blocks[:4] = np.uint8([0xFF, 0x80, 0x7F, 0])[:, None, None]
    for start in HALVES[kind]:
        blocks[..., start : start + 2] = np.float16([0.5]).view(np.uint8)
    w = gguf.dequantize(stored, gguf.GGMLQuantizationType[kind])
    x = np.float32([[127], [-127]]).repeat(256, 1)
    y = tenon.compile(layer(kind, stored, 256), target=target).run({"x": x})["y"]
    assert_close(y, np.float32(x.astype(float) @ w.T), 1e-6)


def test_a_depth_of_several_slabs():
    stored, w = random_blocks("Q8_0", 40, 20000)
    model, x = tenon.compile(layer("Q8_0", stored, 20000)), random(13, 20000)
    y = model.run({"x": x})["y"]
    assert rms_error(y, x @ w.T) < ACTIVATION_ROUNDING
    np.testing.assert_array_equal(model.run({"x": x[7:8]})["y"], y[7:8])


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K"])
def test_a_slice_of_the_rows_keeps_its_blocks(kind):
    stored, w = random_blocks(kind, 96, 512)
    body = """from = Constant<value_ints=[32]>() to = Constant<value_ints=[80]>()
        part = Slice(w, from, to) t = Transpose(part) y = MatMul(x, t)"""
    model, x = tenon.compile(layer(kind, stored, 512, body)), random(3, 512)
    assert step_kinds(model) == ["quantise", "matmul"]
    assert rms_error(model.run({"x": x})["y"], x @ w[32:80].T) < ACTIVATION_ROUNDING


@pytest.mark.parametrize("target", ["native", "x86-64-v3"])
@pytest.mark.parametrize("kind", HALVES)
def test_a_tied_table_takes_the_room_of_its_blocks_once(kind, target):
    stored, w = random_blocks(kind, 1020, 512)
    body = "e = Gather(w, tokens) t = Transpose(w) y = MatMul(x, t)"
    source = layer(kind, stored, 512, body, ", int64[a,b] tokens", "y, e")
    model = tenon.compile(source, target=target)
    assert weight_bytes(model) < 1.05 * stored.nbytes
    x, tokens = random(2, 512), np.int64([[0, 1019, -3], [31, 32, 500]])
    results = model.run({"x": x, "tokens": tokens})
    assert_close(results["e"], w[tokens], 1e-7)
    assert rms_error(results["y"], x @ w.T) < ACTIVATION_ROUNDING
    with pytest.raises(tenon.Error, match="out of range for 1020 rows"):
        model.run({"x": x, "tokens": np.int64([[1020]])})


@pytest.mark.parametrize("options", [{"opt_level": 0}, {"disable": ["int4_product"]}])
@pytest.mark.parametrize("kind", ["Q5_1", "Q6_K"])
def test_without_the_rule_the_activations_stay_whole(kind, options):
    stored, w = random_blocks(kind, 40, 256)
    x = random(3, 256)
    assert_close(tenon.compile(layer(kind, stored, 256), **options).run({"x": x})["y"], x @ w.T)


def test_the_halves_of_a_gate_may_differ_in_type():
    (gate, g), (up, u) = random_blocks("IQ4_NL", 64, 256), random_blocks("Q4_0", 64, 256)
    text = """g (float[n,256] x) => (y) {
        g = ai.tenon.GgufBlocks<type="IQ4_NL">(gate) a = Gemm<transB=1>(x, g)
        u = ai.tenon.GgufBlocks<type="Q4_0">(up) b = Gemm<transB=1>(x, u) y = Mul(a, b) }"""
    x = random(7, 256)
    y = tenon.compile(model_from(text, gate=gate, up=up)).run({"x": x})["y"]
    assert rms_error(y, (x @ g.T) * (x @ u.T)) < 2 * ACTIVATION_ROUNDING


def test_experts_keep_their_blocks():
    matrices = [random_blocks("Q4_K", 256, 256, seed) for seed in range(9)]
    operands = ", ".join(f"w{i}" for i in range(9))

    def mixture(decoding, prefix, form):
        text = f"""g (float[n,256] x, float[n,3] router) => (y) {{ {decoding}
            y = ai.tenon.GatedExperts<k=2, activation="Silu">(x, router, {operands}) }}"""
        weights = {f"{prefix}{i}": matrix[form] for i, matrix in enumerate(matrices)}
        return tenon.compile(model_from(text, **weights))

    decoding = " ".join(f'w{i} = ai.tenon.GgufBlocks<type="Q4_K">(b{i})' for i in range(9))
    model, inputs = mixture(decoding, "b", 0), {"x": random(9, 256), "router": random(9, 3)}
    assert weight_bytes(model) < 1.05 * 9 * matrices[0][0].nbytes
    exact = mixture("", "w", 1).run(inputs)["y"]
    assert rms_error(model.run(inputs)["y"], exact) < 3 * ACTIVATION_ROUNDING
