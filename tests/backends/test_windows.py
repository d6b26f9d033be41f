"""Convolutions and pools whose shapes have a method of their own."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, random, step_kinds


def check_node(node, shape, is_symbolic=False, **weights):
    sizes = [*shape[:-1], "n" if is_symbolic else shape[-1]]
    text = f"g (float[{','.join(map(str, sizes))}] x) => (y) {{ y = {node} }}"
    return check(model_from(text, **weights), {"x": random(*shape)}, oracle=onnx_runtime)


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("size", "kernel", "more"),
    [
        ((9, 14), (7, 7), "pads=[3,3,3,3]"),
        ((7, 7), (5, 5), "pads=[2,2,2,2]"),
        ((11, 37), (5, 5), "pads=[2,1,0,2], strides=[2,2]"),
        ((8, 33), (5, 5), "pads=[4,4,4,4], dilations=[2,2]"),
        ((53,), (31,), "pads=[15,15]"),
        ((4, 5, 19), (3, 3, 3), "pads=[1,1,1,1,1,1]"),
    ],
)
def test_large_depthwise_windows(size, kernel, more, is_symbolic):
    node = f"Conv<group=21, {more}>(x, w)"
    check_node(node, (2, 21, *size), is_symbolic, w=random(21, 1, *kernel))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_large_pools(op):
    check_node(f"{op}<kernel_shape=[9,9], pads=[4,4,4,4]>(x)", (1, 20, 13, 20))


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((6, 5, 4, 4), "strides=[2,2], pads=[1,1,1,1]"),
        ((6, 5, 4, 6), "strides=[2,3], pads=[3,0,0,5], output_padding=[1,2]"),
        ((6, 5, 3, 3), "pads=[1,2,0,1]"),
        ((6, 2, 4, 2), "strides=[2,2], group=3"),
        ((6, 5, 16), "strides=[8], pads=[4,4]"),
        ((6, 1, 4, 3), "strides=[2,2], pads=[1,1,1,1], group=6"),
        ((6, 1, 3, 3), "strides=[2,3], dilations=[2,1], group=6"),
    ],
)
def test_transposed_convolutions(weights, attributes, is_symbolic):
    shape = (2, 6, 5, 7)[: len(weights)]
    check_node(f"ConvTranspose<{attributes}>(x, w)", shape, is_symbolic, w=random(*weights))


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((1, 32, 7), "pads=[3,3]"),
        ((1, 16, 9, 9), "pads=[4,3,4,5]"),
        ((1, 20, 3, 5), "pads=[0,6,2,1], dilations=[2,1]"),
    ],
)
def test_one_filter_has_its_taps_as_columns(weights, attributes):
    shape = (2, weights[1], 21, 40)[: len(weights)]
    model = check_node(f"Conv<{attributes}>(x, w)", shape, w=random(*weights))
    assert "taps_as_columns" in model.report()["fusions"]


@pytest.mark.parametrize("filters", [1, 32])
@pytest.mark.parametrize("is_constant", [False, True])
def test_an_infinite_weight_meets_the_padding_too(filters, is_constant):
    w = random(filters, 16, 3, 3)
    w[0, 0, 0, 0] = np.inf
    node = "y = Conv<pads=[6,6,6,6], dilations=[6,6]>(x, w)"
    ports = "float[1,16,12,16] x" + ("" if is_constant else f", float[{filters},16,3,3] w")
    model = model_from(f"g ({ports}) => (y) {{ {node} }}", **({"w": w} if is_constant else {}))
    inputs = {"x": random(1, 16, 12, 16)} | ({} if is_constant else {"w": w})
    y = tenon.compile(model).run(inputs)["y"]
    assert np.isnan(y[0, 0, :6]).all()
    assert_close(y, tenon.compile(model, opt_level=0).run(inputs)["y"])


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_transposed_convolution_has_no_padding_for_an_infinite_weight_to_meet(is_constant):
    w = random(6, 5, 4, 4)
    w[0, 0, 0, 0] = np.inf
    node = "y = ConvTranspose<strides=[2,2]>(x, w)"
    ports = "float[1,6,9,9] x" + ("" if is_constant else ", float[6,5,4,4] w")
    model = model_from(f"g ({ports}) => (y) {{ {node} }}", **({"w": w} if is_constant else {}))
    inputs = {"x": random(1, 6, 9, 9)} | ({} if is_constant else {"w": w})
    check(model, inputs, oracle=onnx_runtime)


@pytest.mark.parametrize("scale", [2, 3, 2.5])
@pytest.mark.parametrize(
    ("mapping", "rounding"),
    [
        ("asymmetric", "floor"),
        ("asymmetric", "round_prefer_ceil"),
        ("half_pixel", "round_prefer_floor"),
        ("half_pixel", "floor"),
    ],
)
def test_nearest_pixels(scale, mapping, rounding):
    method = f'coordinate_transformation_mode="{mapping}", nearest_mode="{rounding}"'
    scales = np.float32([1, 1, scale, scale])
    check_node(f'Resize<{method}>(x, "", scales)', (2, 3, 6, 38), scales=scales)


def test_an_output_is_reordered_before_it_is_enlarged():
    model = model_from(
        """g (float[1,8,4,4] x) => (y) { c = Conv(x, w) y = Resize<mode="linear">(c, "", s) }""",
        w=random(21, 8, 1, 1),
        s=np.float32([1, 1, 8, 8]),
    )
    compiled = check(model, {"x": random(1, 8, 4, 4)}, oracle=onnx_runtime)
    assert step_kinds(compiled)[-1] == "elementwise"


@pytest.mark.parametrize("multiplier", [2, 3, 20])
def test_depthwise_filters_that_share_a_channel(multiplier):
    node = "Conv<group=19, pads=[2,2,2,2], strides=[2,2]>(x, w)"
    check_node(node, (2, 19, 9, 17), w=random(19 * multiplier, 1, 5, 5))


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_softmax_over_a_few_classes(classes, is_symbolic):
    check_node("Softmax<axis=1>(x)", (37, classes))
    node = "Softmax<axis=1>(c)"
    model = model_from(
        f"g (float[2,5,7,{'n' if is_symbolic else 11}] x) => (y) {{ c = Conv(x, w) y = {node} }}",
        w=random(classes, 5, 1, 1),
    )
    check(model, {"x": random(2, 5, 7, 11)}, oracle=onnx_runtime)
