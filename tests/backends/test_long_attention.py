"""Attention over more keys than stay in the cache, which it takes a chunk at a time."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, random

QUERIES, KEYS, DEPTH = 110, 2501, 128
FORMULA = """t = Transpose<perm=[0,2,1]>(k) p = MatMul(q, t) s = Add(p, mask) w = Softmax(s)
    y = MatMul(w, v)"""
ZEROING = FORMULA.replace("y = MatMul(w", "n = IsNaN(w) z = Where(n, zero, w) y = MatMul(z")


def operands():
    q, k, v = (random(2, n, DEPTH, seed=i) for i, n in enumerate((QUERIES, KEYS, KEYS)))
    return {"q": q / 4, "k": k, "v": v, "mask": np.zeros((QUERIES, KEYS), np.float32)}


def exact(q, k, v, mask, zeros_nan=False):
    with np.errstate(all="ignore"):
        scores = q.astype(float) @ k.transpose(0, 2, 1) + mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return (np.nan_to_num(weights) if zeros_nan else weights) @ v


def compiled(formula=FORMULA, keys=KEYS, **options):
    ports = f"""float[2,{QUERIES},{DEPTH}] q, float[2,{keys},{DEPTH}] k, float[2,{keys},{DEPTH}] v,
        float[{QUERIES},{keys}] mask"""
    model = model_from(f"g ({ports}) => (y) {{ {formula} }}", zero=np.float32(0))
    result = tenon.compile(model, **options)
    assert "attention" in result.report()["fusions"]
    return result


@pytest.mark.parametrize("keys", [KEYS, "n"])
@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min])
def test_each_query_sees_a_window_of_its_own(keys, fill):
    inputs = operands()
    distance = np.arange(KEYS) - 22 * np.arange(QUERIES)[:, None]
    inputs["mask"][(distance < -900) | (distance > 0)] = fill
    alone, shared = (compiled(keys=keys, threads=threads).run(inputs)["y"] for threads in (1, 3))
    assert_close(alone, exact(**inputs).astype(np.float32))
    np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize("formula", [FORMULA, ZEROING])
def test_a_nan_or_a_query_that_sees_nothing_stays_in_its_row(formula):
    inputs = operands()
    inputs["mask"][3] = -np.inf
    inputs["mask"][20, 5] = inputs["mask"][40, 2400] = np.nan
    inputs["mask"][60, 1200] = np.inf
    expected = exact(**inputs, zeros_nan=formula == ZEROING)
    assert_close(compiled(formula).run(inputs)["y"], expected.astype(np.float32))


def test_large_values_do_not_overflow():
    inputs = operands()
    inputs["v"] = np.full_like(inputs["v"], 3e38)
    assert_close(compiled().run(inputs)["y"], np.full((2, QUERIES, DEPTH), 3e38, np.float32))


def test_bf16_takes_chunks_too():
    inputs = operands()
    got = compiled(precision="bf16").run(inputs)["y"]
    assert_close(got, exact(**inputs).astype(np.float32), 3e-2)
