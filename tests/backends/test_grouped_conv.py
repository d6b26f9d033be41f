"""Convolutions whose groups are narrower than a vector."""

import numpy as np
import pytest

from helpers import check, model_from, onnx_runtime, random


def grouped(channels, filters, groups, window, kernel=(3, 2)):
    node = f"Conv<group={groups}, {window}>(x, w)"
    return model_from(
        f"m (float[n,{channels * groups},h,v] x) => (y) {{ y = {node} }}",
        w=random(filters * groups, channels, *kernel),
    )


@pytest.mark.parametrize("target", ["native", "x86-64-v3"])
@pytest.mark.parametrize("window", ["pads=[1,1,1,2]", "strides=[2,3], dilations=[1,2]"])
@pytest.mark.parametrize(
    ("channels", "filters", "groups", "rule"),
    [
        (2, 2, 8, "shuffle_groups"),
        (4, 4, 12, "shuffle_groups"),
        (3, 3, 10, "join_groups"),
        (4, 2, 8, "join_groups"),
    ],
)
def test_groups_share_a_vector(channels, filters, groups, rule, window, target):
    images = [{"x": random(2, channels * groups, *size)} for size in ((3, 3), (7, 29))]
    source = grouped(channels, filters, groups, window)
    assert rule in check(source, *images, oracle=onnx_runtime, target=target).report()["fusions"]


@pytest.mark.parametrize("target", ["native", "x86-64-v3"])
@pytest.mark.parametrize("kernel", [(1, 1), (3, 2)])
@pytest.mark.parametrize(
    ("channels", "filters", "groups"),
    [(4, 4, 8), (4, 1, 16), (3, 3, 10), (2, 3, 2), (7, 2, 4), (9, 4, 4), (37, 2, 6)],
)
def test_a_nan_or_an_infinity_stays_in_its_group(channels, filters, groups, kernel, target):
    x = random(1, channels * groups, 5, 5)
    x[0, channels + 1, 2, 2], x[0, -1, 0, 4] = np.nan, np.inf
    source = grouped(channels, filters, groups, "pads=[0,1,0,0]", kernel)
    fusions = check(source, {"x": x}, oracle=onnx_runtime, target=target).report()["fusions"]
    assert {"shuffle_groups", "join_groups"} & set(fusions)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("float64", 1e-12)])
def test_groups_of_other_types_and_a_symbolic_width(dtype, tolerance):
    name = dtype.replace("float64", "double")
    text = f"m ({name}[1,c,5,5] x) => (y) {{ y = Conv<group=8, pads=[1,1,1,1]>(x, w) }}"
    x = random(1, 24, 5, 5, dtype=dtype)
    x[0, 4, 2, 2] = np.nan
    model = check(
        model_from(text, w=random(16, 3, 3, 3, dtype=dtype)), {"x": x}, tolerance=tolerance
    )
    assert "join_groups" in model.report()["fusions"]
