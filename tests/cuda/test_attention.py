"""Fused attention on the GPU against NumPy in f64, by rows and by tiles."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx.helper import make_tensor_value_info, np_dtype_to_tensor_dtype

import tenon
from cuda_simulator.toolkit import needs, spills
from helpers import assert_close, command, model_from, random, step_kinds
from uneven_batches import check_uneven_batches

ONNX_NAMES = {
    np.float64: "double",
    np.float32: "float",
    np.float16: "float16",
    bfloat16: "bfloat16",
}
# The 16-bit floats round the weights and the result.
TOLERANCES = {np.float64: 1e-13, np.float32: 1e-5, np.float16: 1e-3, bfloat16: 8e-3}
# Of six heads. A GPU takes so few queries by rows, and so many by tiles.
FEW, MANY = 2, 37


def on_gpu(model, **options):
    compiled = tenon.compile(model, **{"target": "cuda"} | options)
    assert step_kinds(compiled).count("attention") == 1
    return compiled


def type_number(dtype):
    return np_dtype_to_tensor_dtype(np.dtype(dtype))


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


def wide(inputs):
    return [x if x.dtype == bool else x.astype(np.float64) for x in inputs.values()]


def operator(dtype=np.float32, depth=16, features=16, s="s", t="t", attributes=""):
    """ONNX's Attention, in which three heads of queries share each head of keys. As in a model from
    PyTorch, 16-bit floats are widened around it."""
    real = ONNX_NAMES[dtype]
    narrow, widest = map(type_number, (dtype, np.promote_types(dtype, np.float32)))
    casts = "\n".join(f"wide_{x} = Cast<to={widest}>({x})" for x in ("q", "k", "v", "mask"))
    return model_from(
        f"""g ({real}[b,6,{s},{depth}] q, {real}[b,2,{t},{depth}] k, {real}[b,2,{t},{features}] v,
               {real}[b,1,{s},{t}] mask) => ({real}[] y) {{
            {casts}
            wide_y = Attention<scale=0.25{attributes}>(wide_q, wide_k, wide_v, wide_mask)
            y = Cast<to={narrow}>(wide_y)
        }}""",
        opset=23,
    )


def operands(s, t, dtype=np.float32, depth=16, features=16, batch=1):
    shapes = {"q": (6, s, depth), "k": (2, t, depth), "v": (2, t, features), "mask": (1, s, t)}
    return {
        name: random(batch, *shape, dtype=dtype, seed=seed)
        for seed, (name, shape) in enumerate(shapes.items())
    }


@np.errstate(all="ignore")
def expected(inputs, is_causal=False, softcap=None):
    q, k, v, mask = wide(inputs)
    scores = q @ k.repeat(3, 1).swapaxes(2, 3) / 4
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    is_open = (np.tri(*scores.shape[2:], dtype=bool) | (not is_causal)) & (mask != -np.inf)
    scores = scores + mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    weights = np.where(is_open.any(-1, keepdims=True), softmax(scores), 0)
    return (weights @ v.repeat(3, 1)).astype(inputs["q"].dtype)


def check(model, inputs, **meaning):
    tolerance = TOLERANCES[inputs["q"].dtype.type]
    assert_close(model.run(inputs)["y"], expected(inputs, **meaning), tolerance)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("is_causal", [False, True])
def test_symbolic_lengths(dtype, is_causal):
    model = on_gpu(operator(dtype, attributes=f", is_causal={int(is_causal)}"))
    for s, t in [(0, 3), (1, 0), (1, 1), (FEW, 300), (MANY, 0), (MANY, 1), (32, 64), (MANY, 290)]:
        check(model, operands(s, t, dtype), is_causal=is_causal)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_tiles_grow_with_the_work(dtype):
    model = on_gpu(operator(dtype))
    for batch, s in [(8, 40), (10, 70), (24, 5)]:
        check(model, operands(s, 150 if batch < 24 else 9, dtype, batch=batch))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("depth", "features"), [(64, 64), (32, 32), (128, 128), (40, 88), (8, 4), (7, 3), (300, 258)]
)
def test_head_sizes(dtype, depth, features):
    model = on_gpu(operator(dtype, depth, features))
    for s, t in [(1, 135), (23, 135 if depth <= 128 else 5)]:
        check(model, operands(s, t, dtype, depth, features))


def test_queries_whose_heads_are_symbolic_and_shared_keys():
    """Its rows are divided by a constant, and the quotient by a symbol."""
    text = """g (float[21,1,21,26] q, float[1,1,t,d] k, float[1,h,t,26] v) => (y) {
        turned = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, turned) p = Softmax(s)
        y = MatMul(p, v) }"""
    q, k, v = random(21, 1, 21, 26), random(1, 1, 5, 26, seed=1), random(1, 1, 5, 26, seed=2)
    y = on_gpu(model_from(text)).run({"q": q, "k": k, "v": v})["y"]
    assert_close(y, softmax(q @ k.swapaxes(2, 3)) @ v)


def test_symbolic_head_sizes():
    model = on_gpu(operator(depth="d", features="f"))
    for depth, features in [(0, 2), (1, 1), (70, 67)]:
        check(model, operands(3, 37, depth=depth, features=features))


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize(("s", "t"), [(1, 1), (1, 64), (32, 7), (32, 32), (MANY, 130)])
def test_fixed_lengths(dtype, s, t):
    model = on_gpu(operator(dtype, s=s, t=t, attributes=", softcap=2.0"))
    check(model, operands(s, t, dtype, batch=2), softcap=2)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize("is_causal", [False, True])
def test_special_values(dtype, is_causal):
    model = on_gpu(operator(dtype, attributes=f", is_causal={int(is_causal)}"))
    for s in (FEW, MANY):
        inputs = operands(s, 150, dtype, batch=3)
        inputs["mask"][0, 0, 0] = -np.inf
        inputs["mask"][0, 0, 1, :140] = -np.inf
        inputs["mask"][1, 0, 1] = -3e38
        inputs["q"][0, 0, :, 0] = np.nan
        inputs["k"][1, 0, 1, 3] = np.nan
        inputs["mask"][2, 0, 0, 0] = np.inf
        inputs["v"][0, 1, 149, 2] = np.nan
        inputs["v"][2, 1, 0, 5] = -np.inf
        inputs["v"][2, 0, 70, 9] = np.inf
        # Beside such a mask, the product is lost in f32 but not in f64.
        inputs["q"][1, :, 1] = 0
        check(model, inputs, is_causal=is_causal)


def test_large_values_do_not_overflow_their_mean():
    model = on_gpu(operator())
    for s in (FEW, MANY):
        inputs = operands(s, 50)
        inputs["v"] = np.tanh(np.abs(inputs["v"])) * np.float32(3e38)
        check(model, inputs)


def spelled_out(
    keys="float[6,t,16] k", transposed="Transpose<perm=[0,2,1]>(k)", weights="w = Softmax(m)"
):
    return model_from(
        f"""g (float[6,s,16] q, {keys}, float[6,t,16] v, bool[s,t] keep, float[t] bias,
               float[s,96] residual) => (float[] y) {{
            kt = {transposed}
            p = MatMul(q, kt)
            kept = Where(keep, p, never)
            m = Add(kept, bias)
            {weights}
            o = MatMul(w, v)
            r = Relu(o)
            heads = Transpose<perm=[1,0,2]>(r)
            flat = Reshape(heads, shape)
            y = Add(flat, residual)
        }}""",
        never=np.float32(-np.inf),
        zero=np.float32(0),
        shape=np.array([-1, 96]),
    )


@pytest.mark.parametrize("has_transposed_keys", [False, True])
@pytest.mark.parametrize("is_guarded", [False, True])
@np.errstate(invalid="ignore")
def test_masks_guards_and_epilogue(has_transposed_keys, is_guarded):
    parts = {"keys": "float[6,16,t] k", "transposed": "Identity(k)"} if has_transposed_keys else {}
    if is_guarded:
        parts["weights"] = "e = Softmax(m)\n bad = IsNaN(e)\n w = Where(bad, zero, e)"
    model = on_gpu(spelled_out(**parts))
    for s in (FEW, MANY):
        inputs = {"q": random(6, s, 16), "k": random(6, 45, 16), "v": random(6, 45, 16, seed=1)}
        inputs |= {"keep": random(s, 45) > 0, "bias": random(45), "residual": random(s, 96)}
        inputs["keep"][0] = False
        inputs["k"][3, 7, 0] = np.nan
        q, k, v, keep, bias, residual = wide(inputs)
        weights = softmax(np.where(keep, q @ k.swapaxes(1, 2), -np.inf) + bias)
        heads = np.maximum((np.nan_to_num(weights) if is_guarded else weights) @ v, 0)
        if has_transposed_keys:
            inputs["k"] = inputs["k"].swapaxes(1, 2).copy()
        y = heads.swapaxes(0, 1).reshape(s, 96) + residual
        assert_close(model.run(inputs)["y"], y.astype(np.float32))


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"precision": "bf16"}], ids=str)
def test_operands_that_are_views_with_no_alignment(options):
    model = model_from(
        """g (float[1,6,s,67] x) => (float[] y) {
            q, both, v = Split<axis=3>(x, widths)
            k = Slice(both, start, end, axis, step)
            y = Attention<is_causal=1>(q, k, v)
        }""",
        opset=23,
        widths=[16, 35, 16],
        start=[1],
        end=[33],
        axis=[3],
        step=[2],
    )
    compiled = on_gpu(model, **options)
    tolerance = TOLERANCES[bfloat16 if "precision" in options else np.float32]
    for s in (FEW, MANY):
        x = random(1, 6, s, 67)
        scores = x[..., :16].astype(np.float64) @ x[..., 17:49:2].swapaxes(2, 3) / 4
        y = softmax(np.where(np.tri(s), scores, -np.inf)) @ x[..., 51:]
        assert_close(compiled.run({"x": x})["y"], y.astype(np.float32), tolerance)


def test_every_run_gives_the_same_bits():
    model = on_gpu(operator())
    for s in (FEW, MANY):
        inputs = operands(s, 200)
        assert len({model.run(inputs)["y"].tobytes() for _ in range(3)}) == 1


def kernel_text(model, folder):
    model.save(folder / "model.tenon")
    command("inspect", folder / "model.tenon", "--ptx", folder / "model.ptx")
    return (folder / "model.ptx").read_text()


def is_on_tensor_cores(model, folder):
    kernels = kernel_text(model, folder).split(".entry ")
    return any(text.startswith("attention") and "mma.sync" in text for text in kernels)


def test_only_a_rounded_result_allows_rounded_weights(tmp_path):
    model = operator(np.float16)
    assert is_on_tensor_cores(on_gpu(model), tmp_path)
    model.graph.output[0].CopyFrom(make_tensor_value_info("wide_y", type_number(np.float32), None))
    compiled, inputs = on_gpu(model), operands(MANY, 40, np.float16)
    assert not is_on_tensor_cores(compiled, tmp_path)
    widened = {name: x.astype(np.float32) for name, x in inputs.items()}
    assert_close(compiled.run(inputs)["wide_y"], expected(widened))


def test_an_operator_in_f16_runs_on_tensor_cores(tmp_path):
    model = model_from(
        """g (float16[1,s,96] q, float16[1,t,96] k, float16[1,t,96] v) => (float16[] y) {
            y = com.microsoft.MultiHeadAttention<num_heads=6>(q, k, v)
        }"""
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    compiled = on_gpu(model)
    assert is_on_tensor_cores(compiled, tmp_path)
    for s in (FEW, MANY):
        inputs = {
            name: random(1, s + (name != "q"), 96, dtype=np.float16, seed=i)
            for i, name in enumerate("qkv")
        }
        q, k, v = (x.reshape(-1, 6, 16).swapaxes(0, 1) for x in wide(inputs))
        y = (softmax(q @ k.swapaxes(1, 2) / 4) @ v).swapaxes(0, 1).reshape(1, s, 96)
        assert_close(compiled.run(inputs)["y"], y.astype(np.float16), TOLERANCES[np.float16])


def decoder_layer():
    return model_from(
        """g (float[1,6,s,16] x, float[1,2,s,16] new, float[1,2,p,16] past)
            => (float[] y, float[] present) {
            q = Relu(x)
            present = Concat<axis=2>(past, new)
            y = Attention<scale=0.25>(q, present, present)
        }""",
        opset=23,
    )


def test_bf16_rounds_queries_at_their_source_and_a_cache_as_it_is_read(tmp_path):
    model = on_gpu(decoder_layer(), precision="bf16", state={"present": "past"})
    assert is_on_tensor_cores(model, tmp_path)
    results = [step["result"] for step in model.report()["steps"]]
    assert [result for result in results if result.startswith("bf16")] == ["bf16[1,6,s,16]"]
    session, cache = model.session(), random(1, 2, 0, 16)
    for s in (MANY, 1, 1, 150):
        x, new = random(1, 6, s, 16), random(1, 2, s, 16, seed=cache.size)
        cache = np.concatenate([cache, new], 2)
        y = expected({"q": np.maximum(x, 0), "k": cache, "v": cache, "mask": np.zeros((1, 1))})
        assert_close(session.run({"x": x, "new": new})["y"], y, 2 * TOLERANCES[bfloat16])


def test_keep_dtype_keeps_attention_in_f32():
    check(on_gpu(operator(), precision="bf16", keep_dtype=["Attention"]), operands(MANY, 40))


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize("size", [32, 64])
def test_tiles_have_no_bank_conflicts(simulator, dtype, size):
    check(on_gpu(operator(dtype, size, size)), operands(32, 256, dtype, size, size))
    assert simulator.counters()["bank_conflicts"] == 0


@needs("ptxas")
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 64), (bfloat16, 64), (bfloat16, 128)])
def test_ptxas_spills_nothing(dtype, size, target, tmp_path):
    model = on_gpu(operator(dtype, size, size), target=target)
    assert spills(kernel_text(model, tmp_path), target, tmp_path) == {}


@pytest.mark.parametrize(("precision", "tolerance"), [("model", 1e-5), ("bf16", 1e-2)])
def test_each_batch_entry_has_a_length_of_its_own(precision, tolerance):
    check_uneven_batches(tolerance, target="cuda", precision=precision)
