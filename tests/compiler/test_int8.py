"""`precision="int8"`, against ONNX Runtime's f32."""

import numpy as np
import onnx
import pytest

import tenon
from helpers import command, formats_in, model_from, onnx_runtime, random, reference, rms_error

TARGETS = ["native", "x86-64-v3"]
# Rounding both operands of a product of normal numbers to 8 bits costs a little over 1%.
ROUNDING = 0.02


def linear(w, element="float"):
    return model_from(f"g ({element}[n,{len(w)}] x) => (y) {{ y = MatMul(x, w) }}", w=w)


def conv(w, attributes=""):
    text = f"g (float[n,{w.shape[1]},h,v] x) => (y) {{ y = Conv<{attributes}>(x, w) }}"
    return model_from(text.replace("<>", ""), w=w)


def lowered(source, **options):
    model = tenon.compile(source, precision="int8", **options)
    assert formats_in(model) == {"int8"}
    return lambda x: model.run({"x": x})["y"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("depth", "columns"), [(64, 32), (100, 37), (777, 130)])
def test_a_matmul_keeps_its_answer(depth, columns, target):
    source = linear(random(depth, columns))
    run = lowered(source, target=target)
    for rows in (1, 7, 40):
        x = random(rows, depth, seed=rows)
        assert rms_error(run(x), onnx_runtime(source, {"x": x})[0]) < ROUNDING
    assert run(random(0, depth)).shape == (0, columns)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [(3, "pads=[1,1,1,1]"), (3, "strides=[2,2]"), (1, "strides=[2,2]"), (1, "pads=[1,0,0,1]")],
)
def test_a_convolution_keeps_its_answer(kernel, attributes, target):
    source, x = conv(random(40, 70, kernel, kernel), attributes), random(2, 70, 9, 12, seed=1)
    assert (
        rms_error(lowered(source, target=target)(x), onnx_runtime(source, {"x": x})[0]) < ROUNDING
    )


def test_half_precision_is_lowered_too():
    w, x = random(128, 48).astype(np.float16), random(5, 128, seed=1).astype(np.float16)
    y = lowered(linear(w, "float16"))(x)
    assert y.dtype == np.float16
    assert rms_error(y, x.astype(float) @ w) < ROUNDING


@pytest.mark.parametrize(("cell", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_recurrent_layer_is_lowered_inside_its_loop_too(cell, gates):
    text = f"g (float[t,n,96] x) => (y) {{ y = {cell}<hidden_size=128>(x, w, r) }}"
    source = model_from(text, w=random(1, 128 * gates, 96) / 10, r=random(1, 128 * gates, 128) / 20)
    x = random(30, 2, 96, seed=1)
    assert rms_error(lowered(source)(x), onnx_runtime(source, {"x": x})[0]) < ROUNDING


@pytest.mark.parametrize("target", TARGETS)
def test_the_largest_bytes_do_not_saturate(target):
    w, x = np.ones((32, 16, 3, 3), np.float32), np.ones((1, 16, 3, 3), np.float32)
    source = model_from("g (float[1,16,3,3] x) => (y) { r = Relu(x) y = Conv(r, w) }", w=w)
    np.testing.assert_allclose(lowered(source, target=target)(x), 144, rtol=0.01)


@pytest.mark.parametrize(("keys", "depth", "features"), [(16, 64, 64), (45, 24, 40), (301, 80, 6)])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_may_multiply_in_bf16(keys, depth, features, causal):
    text = f"""g (float[2,4,n,{depth}] q, float[2,2,m,{depth}] k, float[2,2,m,{features}] v)
        => (y) {{ y = Attention<is_causal={causal}>(q, k, v) }}"""
    source = model_from(text, opset=23)
    model = tenon.compile(source, precision="int8")
    assert formats_in(model) == {"bf16" if "bf16" in model.report()["target"] else "f32"}
    for queries in (1, keys):
        q, k, v = (
            random(2, 4, queries, depth),
            random(2, 2, keys, depth),
            random(2, 2, keys, features, seed=1),
        )
        inputs = {"q": q, "k": k, "v": v}
        assert rms_error(model.run(inputs)["y"], reference(source, inputs)[0]) < 0.005
    q[1, 2, 5, 0] = np.nan
    assert np.argwhere(np.isnan(model.run(inputs)["y"]).any(-1)).tolist() == [[1, 2, 5]]


def test_an_outlying_channel_leaves_the_others_their_steps():
    w, x = random(256, 64), random(9, 256, seed=1)
    x[:, 5], w[5] = 60, 0
    # With no rotation, the others would have steps of 60 / 127 and be 14% off.
    assert rms_error(lowered(linear(w))(x), x @ w) < 0.09


def test_each_row_and_column_has_a_scale_of_its_own():
    rows, columns = np.float32([1e-20, 1, 1e20])[:, None], np.logspace(-9, 9, 64, dtype=np.float32)
    w, x = random(128, 64), random(3, 128, seed=1)
    assert rms_error(lowered(linear(w * columns))(x * rows) / rows / columns, x @ w) < ROUNDING


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("odd", [0, 1e9, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("is_conv", [False, True])
def test_nothing_depends_on_the_rest_of_the_batch(is_conv, odd, target):
    source = conv(random(32, 16, 3, 3)) if is_conv else linear(random(100, 40))
    x = random(3, 16, 5, 5, seed=1) if is_conv else random(3, 100, seed=1)
    run = lowered(source, target=target)
    alone = run(x[:1])
    x[1].flat[17] = odd
    x[2] = 0
    y = run(x)
    np.testing.assert_array_equal(y[:1], alone)
    assert np.isfinite(y[1]).all() if np.isfinite(odd) else np.isnan(y[1]).all()
    assert not y[2].any()


def test_weights_and_large_tables_take_a_quarter_of_the_room():
    table, w = random(9000, 128), random(128, 512, seed=1)
    text = "g (int64[n] x) => (y) { e = Gather(table, x) y = MatMul(e, w) }"
    model = tenon.compile(model_from(text, table=table, w=w), precision="int8")
    x = np.int64([0, 8999, -1, 77])
    assert rms_error(model.run({"x": x})["y"], table[x] @ w) < ROUNDING
    assert model.report()["memory"]["weight_bytes"] < 0.28 * (table.nbytes + w.nbytes)


def test_the_report_says_why_a_product_stays_wide(tmp_path):
    text = """g (float[n,64] x, float[64,64] v) => (a, b, c, d) {
        a = MatMul(x, w) b = MatMul(x, v) c = MatMul(a, thin) d = MatMul(b, w) }"""
    source = model_from(text, w=random(64, 64), thin=random(64, 2))
    for node in source.graph.node:
        node.name = node.output[0]
    model = tenon.compile(source, precision="int8", keep_dtype=["d"])
    products = sorted(model.report()["precision"]["products"], key=lambda product: product["node"])
    assert [(product["format"], product["reason"]) for product in products] == [
        ("int8", "the option precision asks for it"),
        ("f32", "its right operand is not one constant matrix"),
        ("f32", "it is too small to gain"),
        ("f32", "keep_dtype names it"),
    ]
    model.save(tmp_path / "m.tenon")
    assert 'int8  node "a"' in command("inspect", tmp_path / "m.tenon")


def test_verify_judges_by_the_rms_error(tmp_path):
    onnx.save(linear(random(128, 64)), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", random(20, 128, seed=1))
    verify = ("verify", tmp_path / "m.onnx", f"--input=x={tmp_path}/x.npy", "--precision=int8")
    assert "0.1 of the RMS" in command(*verify)
    assert "0.001 of the RMS" in command(*verify, "--tolerance=0.001", status=1)


def test_a_gpu_refuses_it():
    with pytest.raises(tenon.Error, match=r"int8.*GPU|GPU.*int8"):
        tenon.compile(linear(random(64, 64)), target="sm_80", precision="int8")
