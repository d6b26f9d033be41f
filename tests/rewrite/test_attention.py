"""The spellings of attention, and look-alikes that must stay as they are."""

import itertools

import numpy as np
import pytest

from helpers import check, model_from, random, step_kinds

SCALES = {
    "none": "s = MatMul(q, kt)",
    "scores": "p = MatMul(q, kt)\n s = Div(p, three)",
    "both": "a = Mul(three, q)\n b = Div(kt, three)\n s = MatMul(a, b)",
    "capped": "p = MatMul(q, kt)\n a = Div(p, three)\n b = Tanh(a)\n s = Mul(b, three)",
}
MASKS = {
    "none": "m = Identity(s)",
    "added": "m = Add(bias, s)",
    "added twice": "f = Add(s, bias)\n g = Cast<to=1>(keep)\n m = Add(g, f)",
    "kept": "m = Where(keep, s, lowest)",
    "filled and added": "f = Where(keep, never, s)\n m = Add(f, bias)",
}
SOFTMAXES = {
    "plain": "w = Softmax(m)",
    "guarded": "e = Softmax(m)\n bad = IsNaN(e)\n w = Where(bad, zero, e)",
}
CONSTANTS = {"three": 3, "zero": 0, "never": -np.inf, "lowest": np.finfo(np.float32).min}


def attention(*lines, outputs="float[] y"):
    text = f"""g (float[b,2,s,8] q, float[b,2,t,8] k, float[b,2,t,8] v,
                  float[b,1,s,t] bias, bool[s,t] keep)
        => ({outputs}) {{
        kt = Transpose<perm=[0,1,3,2]>(k)
        {chr(10).join(lines)}
        y = MatMul(w, v)
    }}"""
    return model_from(text, **{name: np.float32(value) for name, value in CONSTANTS.items()})


def inputs(s=7, t=7):
    values = {name: random(2, 2, t, 8, seed=i) for i, name in enumerate("kv")}
    values |= {"q": random(2, 2, s, 8), "bias": random(2, 1, s, t), "keep": random(s, t) > 0}
    values["keep"][0] = False
    values["keep"][-1] = True
    values["bias"][1, 0, 0] = -np.inf
    values["k"][1, 1, 0, 0] = np.nan
    return values


@pytest.mark.parametrize("parts", list(itertools.product(SCALES, MASKS, SOFTMAXES)), ids="-".join)
def test_each_spelling_is_one_step(parts):
    scale, mask, softmax = parts
    model = check(
        attention(SCALES[scale], MASKS[mask], SOFTMAXES[softmax]), inputs(), inputs(1, 19)
    )
    assert model.report()["fusions"]["attention"] == 1
    assert step_kinds(model).count("attention") == 1 and "matmul" not in step_kinds(model)


@pytest.mark.parametrize(
    ("softmax", "outputs", "reason"),
    [
        ("w = Softmax<axis=2>(s)", "float[] y", "the softmax is not over the keys alone"),
        ("w = Softmax(s)", "float[] y, float[] w", "an inner value is used elsewhere"),
    ],
)
def test_look_alikes(softmax, outputs, reason):
    report = check(attention(SCALES["none"], softmax, outputs=outputs), inputs()).report()
    assert "attention" not in report["fusions"]
    assert reason in [miss["reason"] for miss in report["near_misses"]]


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("oddity", [None, "k", "v", "q", "bias"])
def test_skipping_hidden_keys_changes_nothing(hidden, oddity):
    values = inputs(20, 200) | {"k": random(2, 2, 200, 8)}
    seen = np.array([[np.tri(20, 200, 30)], [np.tri(20, 200, 150)]])
    values["bias"] = np.where(seen, random(2, 1, 20, 200), np.float32(hidden))
    if oddity == "bias":
        values["bias"][0, 0, 7] = hidden
    elif oddity:
        values[oddity][0, 1, -1, 3] = np.inf
    check(attention(SCALES["scores"], MASKS["added"], SOFTMAXES["plain"]), values)


def test_grouped_heads_are_not_copied():
    model = model_from(
        """g (float[1,6,s,8] q, float[1,2,1,t,8] k, float[1,2,1,t,8] v, float[s,t] bias)
            => (float[] y) {
            wide_k = Expand(k, repeats)
            wide_v = Expand(v, repeats)
            all_k = Reshape(wide_k, heads)
            all_v = Reshape(wide_v, heads)
            kt = Transpose<perm=[0,1,3,2]>(all_k)
            s = MatMul(q, kt)
            m = Add(s, bias)
            w = Softmax(m)
            y = MatMul(w, all_v)
        }""",
        repeats=[1, 1, 3, 1, 1],
        heads=[1, 6, -1, 8],
    )
    keys = {name: random(1, 2, 1, 21, 8, seed=i) for i, name in enumerate("kv")}
    runs = [keys | {"q": random(1, 6, s, 8), "bias": random(s, 21)} for s in (1, 9)]
    assert step_kinds(check(model, *runs)) == ["attention"]


def test_a_mask_may_turn_out_to_widen_the_scores():
    model = model_from(
        """g (float[2,s,8] q, float[2,8,t] k, float[2,u,8] v, float[r,u] bias) => (float[] y) {
            p = MatMul(q, k)  m = Add(p, bias)  w = Softmax(m)  y = MatMul(w, v)
        }"""
    )
    runs = [
        {"q": random(2, s, 8), "k": random(2, 8, t), "v": random(2, 19, 8), "bias": random(r, 19)}
        for s, t, r in ((7, 19, 7), (1, 19, 7), (7, 1, 1), (1, 1, 2))
    ]
    assert step_kinds(check(model, *runs)) == ["attention"]


def test_the_standard_operator_is_one_step_with_a_softcap():
    model = model_from(
        """g (float[1,2,s,8] q, float[1,2,t,8] k, float[1,2,t,8] v) => (float[] y) {
            y = Attention<softcap = 1.5, is_causal = 1>(q, k, v)
        }""",
        opset=23,
    )
    values = {name: random(1, 2, 9, 8, seed=i) for i, name in enumerate("qkv")}
    assert step_kinds(check(model, values)) == ["attention"]


@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("outputs", ["y", 'y, "", "", scores'], ids=["fused", "in stages"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_only_a_wholly_masked_row_gives_zeros(value, outputs, dtype, queries):
    real = dtype.removesuffix("32")
    model = model_from(
        f"""g ({real}[2,1,s,8] q, {real}[2,1,t,8] k, {real}[2,1,t,8] v, bool[2,1,s,t] mask)
            => ({outputs.replace('"", ', "")}) {{ {outputs} = Attention(q, k, v, mask) }}""",
        opset=23,
    )
    values = {name: random(2, 1, 21, 8, dtype=dtype, seed=i) for i, name in enumerate("kv")}
    values |= {"q": np.ones((2, 1, queries, 8), dtype), "mask": np.ones((2, 1, queries, 21), bool)}
    values["k"][:, 0, 20, 3] = value
    values["mask"][1, 0, 0] = False
    y = check(model, values, tolerance=2e-3).run(values)["y"]
    assert np.isnan(y[0]).all() and np.isnan(y[1, 0, 1:]).all() and not y[1, 0, 0].any()


@pytest.mark.parametrize("queries", [1, 9])
def test_the_mean_of_large_values_does_not_overflow(queries):
    values = inputs(queries, 19) | {"k": random(2, 2, 19, 8) / 10}
    values["v"][0, 1, :, 5] = 3e38
    check(attention(SCALES["none"], MASKS["none"], SOFTMAXES["plain"]), values)
