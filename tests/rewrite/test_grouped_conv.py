"""Convolutions whose groups are narrower than a vector."""

import numpy as np
import pytest

from helpers import check, model_from, onnx_runtime, random


def grouped(channels, filters, groups, window):
    node = f"Conv<group={groups}, {window}>(x, w)"
    return model_from(
        f"m (float[n,{channels * groups},h,v] x) => (y) {{ y = {node} }}",
        w=random(filters * groups, channels, 3, 2),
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


def test_a_nan_stays_in_its_group_where_they_are_shuffled():
    x = random(1, 32, 5, 5)
    x[0, 5, 2, 2] = np.nan
    check(grouped(4, 4, 8, "pads=[1,1,1,1]"), {"x": x}, oracle=onnx_runtime)
