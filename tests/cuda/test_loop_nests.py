"""Elementwise chains, reductions, gathers and scatters on a GPU, against ONNX's reference."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, model_from, random, step_kinds


def declared(shape):
    return ",".join(map(str, shape))


@pytest.mark.parametrize("element", ["float", "double", "float16", "int8", "int64"])
@pytest.mark.parametrize("shape", [(3, 1000), (5, 7), ("n", "m")])
def test_elementwise_with_a_broadcast(element, shape):
    model = model_from(
        f"""g({element}[{declared(shape)}] x, {element}[{shape[1]}] b) => ({element}[] y) {{
              m = Max(x, b)  y = Sub(m, b) }}"""
    )
    sizes = [size if isinstance(size, int) else 35 for size in shape]
    dtype = np.float32 if element == "float" else element
    x, b = ((random(*own) * 9).round().astype(dtype) for own in (sizes, sizes[1:]))
    check(model, {"x": x, "b": b}, tolerance=0, target="cuda")


def test_a_view_that_starts_between_chunks():
    model = model_from(
        "g(float[4,67] x) => (float[] y) { s = Slice(x, a, b, axes)  y = Exp(s) }",
        a=[3],
        b=[67],
        axes=[1],
    )
    check(model, {"x": random(4, 67)}, target="cuda")


@pytest.mark.parametrize("shape", [(2, 37, 44), (1, 3, 50), (1, 50, 3)])
def test_a_transposed_operand_is_added_in_place(shape):
    turned = (shape[0], shape[2], shape[1])
    model = model_from(
        f"""g(float[{declared(shape)}] a, float[{declared(turned)}] b) => (float[] y) {{
              t = Transpose<perm=[0,2,1]>(b)  y = Add(a, t) }}"""
    )
    a, b = random(*shape), random(*turned)
    compiled = tenon.compile(model, target="cuda", donate=["a"])
    assert_close(compiled.run({"a": a.copy(), "b": b})["y"], a + b.transpose(0, 2, 1), 0)


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMax", "ReduceMean"])
@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [0, 1, 2]])
@pytest.mark.parametrize("sizes", ["19,50,36", "a,b,c"])
def test_reductions_along_any_axes(operator, axes, sizes):
    model = model_from(
        f"g(float[{sizes}] x) => (float[] y) {{ y = {operator}(x, axes) }}", axes=axes
    )
    check(model, {"x": random(19, 50, 36) + 1}, target="cuda")


@pytest.mark.parametrize("element", ["double", "int64", "int8", "bool"])
def test_reductions_of_other_types(element):
    model = model_from(f"g({element}[3,700] x) => ({element}[] y) {{ y = ReduceMax(x, a) }}", a=[1])
    x = np.maximum(random(3, 700) * 20 - 55, 0).astype(element)
    got = tenon.compile(model, target="cuda").run({"x": x})["y"]
    assert_close(got, x.max(1, keepdims=True), 0)


@pytest.mark.parametrize("width", [10, 768, "m"])
@pytest.mark.parametrize("formula", ["LayerNormalization(x, s, s)", "Softmax(x)", "LogSoftmax(x)"])
def test_a_normalisation_is_one_kernel(width, formula):
    model = model_from(
        f"g(float[n,{width}] x, float[{width}] s) => (float[] y) {{ y = {formula} }}"
    )
    length = 1301 if width == "m" else width
    inputs = [{"x": random(rows, length), "s": random(length)} for rows in (1, 21)]
    assert step_kinds(check(model, *inputs, target="cuda")) == ["reduction"]


def test_a_normalisation_down_columns():
    model = model_from("g(float[n,36] x) => (float[] y) { y = Softmax<axis=0>(x) }")
    check(model, {"x": random(301, 36)}, target="cuda")


def test_gather_wraps_negative_indices():
    model = model_from("g(int64[n] i) => (float[] y) { y = Gather(t, i) }", t=random(50, 24))
    check(model, {"i": np.array([0, -1, 49, -50, 7])}, tolerance=0, target="cuda")


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_updates_of_one_element_come_in_order(reduction):
    model = model_from(
        f"""g(float[4,300] x, int64[90,300] i, float[90,300] u) => (float[] y) {{
              y = ScatterElements<reduction="{reduction}">(x, i, u) }}"""
    )
    indices = np.random.default_rng(0).integers(0, 4, (90, 300))
    check(
        model, {"x": random(4, 300), "i": indices, "u": random(90, 300)}, tolerance=0, target="cuda"
    )
