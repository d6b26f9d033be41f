"""Convolutions of images with few channels, whose taps are read a line at a time."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, random, rounded_to_bf16

CASES = [
    ("pads=[3,3,3,3], strides=[2,2]", (64, 3, 7, 7)),
    ("pads=[0,4,1,0], strides=[1,3], dilations=[2,1]", (130, 4, 3, 2)),
    ("strides=[4,4]", (257, 2, 4, 4)),
    ("pads=[2,9], strides=[5]", (200, 1, 7)),
]


def conv(attributes, w, sizes=("h", "v")):
    shape = ",".join(map(str, ("n", w.shape[1], *sizes[4 - w.ndim :])))
    return model_from(f"m (float[{shape}] x) => (y) {{ y = Conv<{attributes}>(x, w) }}", w=w)


@pytest.mark.parametrize(("attributes", "shape"), CASES)
@pytest.mark.parametrize("sizes", [("h", "v"), (23, 5203)], ids=["symbolic", "fixed"])
def test_in_floats_and_in_bf16(attributes, shape, sizes):
    w, x = random(*shape), random(2, shape[1], *(23, 5203)[4 - len(shape) :])
    compiled = check(conv(attributes, w, sizes), {"x": x}, oracle=onnx_runtime)
    assert compiled.report()["fusions"]["join_taps"] == 1

    low = tenon.compile(conv(attributes, w, sizes), precision="bf16")
    [expected] = onnx_runtime(conv(attributes, rounded_to_bf16(w)), {"x": rounded_to_bf16(x)})
    assert_close(low.run({"x": x})["y"], expected)


@pytest.mark.parametrize("precision", ["model", "bf16"])
def test_an_infinity_reaches_only_the_windows_that_hold_it(precision):
    attributes, shape = CASES[0]
    x = random(1, 3, 20, 21)
    x[0, 0, 10, 10] = np.inf
    model = conv(attributes, random(*shape))
    y = tenon.compile(model, precision=precision).run({"x": x})["y"]
    np.testing.assert_array_equal(np.isfinite(y), np.isfinite(onnx_runtime(model, {"x": x})[0]))


def test_a_light_convolution_in_floats_reads_the_image_where_it_lies():
    model = conv("strides=[2,2]", random(16, 3, 3, 3))
    assert "join_taps" not in check(model, {"x": random(1, 3, 9, 9)}).report()["fusions"]
