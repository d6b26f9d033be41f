"""Where values are rounded: casts, fused half-precision kernels, and the options for both."""

import itertools

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

import tenon
from helpers import (
    assert_close,
    model_from,
    onnx_runtime,
    random,
    reference,
    rounded_to_bf16,
    step_kinds,
)

TYPES = [
    np.dtype(t) for t in (bool, np.int8, np.int32, np.float16, bfloat16, np.float32, np.float64)
]
SAMPLES = [0, -0.0, 1, 0.3, -2.5, 127, 129, 257, -300, 2049, 65519, 2**24 + 1, 1e-7, 1e39, np.nan]
code_of = onnx.helper.np_dtype_to_tensor_dtype


def cast(x, dtype):
    """NumPy's cast. Where that is undefined, from a float to an integer, this saturates."""
    if dtype.kind == "i" and x.dtype.kind not in "bi":
        x = np.clip(np.nan_to_num(x.astype(np.float64)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(all="ignore"):
        return x.astype(dtype)


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_all_chains_of_up_to_four_types_agree_with_numpy(source):
    chains = [chain for length in (1, 2, 3) for chain in itertools.product(TYPES, repeat=length)]
    body = " ".join(
        f"c{i}_{k + 1} = Cast<to={code_of(dtype)}>({f'c{i}_{k}' if k else 'x'})"
        for i, chain in enumerate(chains)
        for k, dtype in enumerate(chain)
    )
    outputs = ", ".join(f"c{i}_{len(chain)}" for i, chain in enumerate(chains))
    name = onnx.TensorProto.DataType.Name(code_of(source)).lower()
    model = model_from(f"m ({name}[{len(SAMPLES)}] x) => ({outputs}) {{ {body} }}")
    x = cast(np.array(SAMPLES), source)
    # Merged, the chains would share their starts and so end early.
    results = tenon.compile(model, disable=["cse"]).run({"x": x})
    for chain, got in zip(chains, results.values(), strict=True):
        expected = x
        for dtype in chain:
            expected = cast(expected, dtype)
        assert got.dtype == expected.dtype
        np.testing.assert_array_equal(
            got.astype(np.float64), expected.astype(np.float64), str(chain)
        )


@pytest.mark.parametrize(
    ("source", "middle", "dtypes"),
    [("float", 10, (np.float32, np.float16)), ("double", 1, (np.float64, np.float32))],
)
def test_only_relax_casts_drops_a_rounding_and_keep_dtype_wins(source, middle, dtypes):
    model = model_from(
        f"""m ({source}[50] x) => (y) {{
            low = Cast<to={middle}>(x) high = CastLike(low, x) y = Neg(high) }}"""
    )
    x = random(50, dtype=dtypes[0])
    rounded = x.astype(dtypes[1]).astype(dtypes[0])
    for options, expected in [
        ({}, rounded),
        ({"relax_casts": True}, x),
        ({"relax_casts": True, "keep_dtype": ["Cast"]}, rounded),
    ]:
        np.testing.assert_array_equal(tenon.compile(model, **options).run({"x": x})["y"], -expected)


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("bfloat16", bfloat16)])
def test_a_fused_kernel_rounds_once_except_around_a_kept_node(name, dtype):
    model = model_from(
        f"""m ({name}[500] a, {name}[500] b) => (y) {{
            p = Mul(a, b) q = Mul(p, a) s = Add(q, b) y = Sub(s, a) }}"""
    )
    model.graph.node[0].name = "first"
    inputs = {"a": random(500, dtype=dtype), "b": random(500, dtype=dtype, seed=1)}
    a, b = (value.astype(np.float32) for value in inputs.values())

    def rounded(x):
        return x.astype(dtype).astype(np.float32)

    for kept, expected in [
        ([], a * b * a + b - a),
        (["first"], rounded(a * b) * a + b - a),
        (["Add"], rounded(rounded(a * b * a) + b) - a),
        (["Mul", "Add", "Sub"], reference(model, inputs)[0]),
    ]:
        compiled = tenon.compile(model, keep_dtype=kept)
        assert step_kinds(compiled) == ["elementwise"]
        got = compiled.run(inputs)["y"]
        np.testing.assert_array_equal(got.astype(np.float32), rounded(expected), str(kept))


def half_precision_errors():
    """The RMS error of an f16 feed-forward block against f64: fused, and rounded at each node."""
    text = """m (TYPE[64,256] x) => (y) {
        h = MatMul(x, up) u = Div(h, root2) t = Erf(u) g = Add(t, one) p = Mul(h, g)
        a = Mul(p, half) o = MatMul(a, down) r = Add(o, x)
        mean = ReduceMean<axes=[-1]>(r) d = Sub(r, mean)
        q = Mul(d, d) v = ReduceMean<axes=[-1]>(q) e = Add(v, eps) s = Sqrt(e) n = Div(d, s)
        scaled = Mul(n, gamma) y = Add(scaled, beta) }"""
    weights = {"up": random(256, 512) / 16, "down": random(512, 256) / 22}
    weights |= {
        "gamma": random(256),
        "beta": random(256, seed=1),
        "one": 1,
        "half": 0.5,
        "eps": 1e-3,
    }
    low = {name: np.asarray(value, np.float16) for name, value in weights.items()}
    high = {name: value.astype(np.float64) for name, value in low.items()}
    x = random(64, 256, dtype=np.float16)
    exact = reference(
        model_from(text.replace("TYPE", "double"), opset=14, root2=2**0.5, **high),
        {"x": x.astype(np.float64)},
    )[0]
    model = model_from(text.replace("TYPE", "float16"), opset=14, root2=np.float16(2**0.5), **low)
    results = (tenon.compile(model, opt_level=level).run({"x": x})["y"] for level in (1, 0))
    return [float(np.sqrt(np.mean((y - exact) ** 2))) for y in results]


def test_fusion_lowers_the_error_of_a_half_precision_model():
    fused, unfused = half_precision_errors()
    print(f"RMS error: {fused:.2e} fused, {unfused:.2e} unfused")
    assert fused < 0.75 * unfused


@pytest.mark.parametrize("depth", [1, 32, 33, 4099])
def test_precision_bf16_rounds_the_operands_of_a_product(depth):
    x, w = random(7, depth), random(depth, 70)
    x[1, 0] = np.nan  # which lies just after an odd row
    model = model_from(f"m (float[7,{depth}] x) => (y) {{ y = MatMul(x, w) }}", w=w)
    low = rounded_to_bf16(x) @ rounded_to_bf16(w)
    assert_close(tenon.compile(model, precision="bf16").run({"x": x})["y"], low)
    assert_close(tenon.compile(model).run({"x": x})["y"], x @ w)


@pytest.mark.parametrize("kept", ["first", "Gemm"])
def test_keep_dtype_exempts_a_product_from_precision_bf16(kept):
    x, w = random(5, 32), random(32, 24)
    model = model_from("m (float[5,32] x) => (y, z) { y = Gemm(x, w) z = MatMul(x, v) }", w=w, v=-w)
    model.graph.node[0].name = "first"
    results = tenon.compile(model, precision="bf16", keep_dtype=[kept]).run({"x": x})
    assert_close(results["y"], x @ w)
    assert_close(results["z"], rounded_to_bf16(x) @ rounded_to_bf16(-w))


def padded_conv(x, w):
    groups = x.shape[1] // w.shape[1]
    node = f"Conv<pads=[1,1,1,1], group={groups}>(x, w)"
    return model_from(f"m (float{list(x.shape)} x) => (y) {{ y = {node} }}", w=w)


@pytest.mark.parametrize(("channels", "filters"), [(64, (48, 64)), (7, (5, 7)), (37, (37, 1))])
def test_precision_bf16_rounds_the_operands_of_a_convolution(channels, filters):
    x, w = random(1, channels, 13, 13), random(*filters, 3, 3)
    model = tenon.compile(padded_conv(x, w), precision="bf16", disable=["winograd"])
    [expected] = onnx_runtime(padded_conv(x, rounded_to_bf16(w)), {"x": rounded_to_bf16(x)})
    assert_close(model.run({"x": x})["y"], expected)


@pytest.mark.parametrize(("channels", "side"), [(64, 56), (258, 13)])
def test_winograds_method_in_bf16_has_little_more_than_twice_the_error(channels, side):
    x, w = random(1, channels, side, side), random(channels + 5, channels, 3, 3)
    [exact] = onnx_runtime(padded_conv(x, w), {"x": x})
    fast, direct = (
        tenon.compile(padded_conv(x, w), precision="bf16", disable=off)
        for off in ([], ["winograd"])
    )
    errors = [np.linalg.norm(model.run({"x": x})["y"] - exact) for model in (fast, direct)]
    assert "winograd" in fast.report()["fusions"]
    assert errors[0] < 2.5 * errors[1]


def test_a_model_that_rounds_its_own_operands_gets_no_further_rounding():
    x, w = random(1, 256, 14, 14), random(256, 256, 3, 3)
    model = model_from(
        """m (float[1,256,14,14] x) => (y) { a = Cast<to=16>(x) b = Cast<to=1>(a)
            c = Cast<to=16>(w) d = Cast<to=1>(c) y = Conv<pads=[1,1,1,1]>(b, d) }""",
        w=w,
    )
    [expected] = onnx_runtime(padded_conv(x, rounded_to_bf16(w)), {"x": rounded_to_bf16(x)})
    assert_close(tenon.compile(model).run({"x": x})["y"], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_dtype": ["Ad"]}, 'keep_dtype: no node .* has the name or type "Ad"'),
        ({"precision": "int3"}, 'precision "int3" is not supported'),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(model_from("m (float[2] x) => (y) { y = Add(x, x) }"), **options)
