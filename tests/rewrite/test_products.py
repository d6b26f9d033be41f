"""Products that are joined, or that need no panels."""

import numpy as np
import pytest

from helpers import check, model_from, onnx_runtime, random, step_kinds


def heads(name, has_bias=True):
    biased = f"Add(b{name}, m{name})" if has_bias else f"Identity(m{name})"
    return f"""t{name} = Transpose(w{name}) m{name} = MatMul(x, t{name}) a{name} = {biased}
        r{name} = Reshape(a{name}, split) {name} = Transpose<perm=[0,2,1,3]>(r{name})"""


@pytest.mark.parametrize(("has_key_bias", "products"), [(True, 1), (False, 2)])
def test_queries_keys_and_values_are_one_product(has_key_bias, products):
    weights = {}
    for seed, (name, columns) in enumerate({"q": 32, "k": 16, "v": 16}.items()):
        weights |= {
            f"w{name}": random(columns, 24, seed=seed) / 5,
            f"b{name}": random(columns, seed=seed),
        }
    model = model_from(
        f"""g (float[2,n,24] x) => (y) {{
            {heads("q")} {heads("k", has_key_bias)} {heads("v")} y = Attention(q, k, v) }}""",
        opset=23,
        split=np.array([0, 0, -1, 8]),
        **weights,
    )
    compiled = check(model, {"x": random(2, 9, 24)}, oracle=onnx_runtime)
    assert step_kinds(compiled).count("matmul") == products


@pytest.mark.parametrize(
    ("left", "right"), [((7, 1, 50), (7, 50, 1)), ((1, 300), (300, 41)), ((2, 9, 33), (33, 1))]
)
def test_a_product_with_a_vector_packs_nothing(left, right):
    model = model_from(
        f"g (float{list(left)} a, float{list(right)} b) => (y) {{ y = MatMul(a, b) }}"
    )
    compiled = check(model, {"a": random(*left), "b": random(*right)}, oracle=onnx_runtime)
    assert step_kinds(compiled) == ["reduction"]
