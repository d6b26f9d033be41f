"""Max-pooling, and windows whose settings are symbolic."""

import math

import pytest
import torch
from torch.nn import functional as F  # noqa: N812

from torch_helpers import (
    assert_close,
    assert_exported_like_eager,
    assert_gradients_like_eager,
    strictly,
)


def with_ties(*shape):
    return torch.randint(4, shape).float()


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_of_max_pools(dynamic):
    def function(x):
        return [
            F.max_pool1d(x[0, 0], 3, 2, 1),
            F.max_pool2d(x[0], 2, 1, dilation=2),
            F.max_pool3d(x, (2, 3, 3), 2, 1, ceil_mode=True),
            F.adaptive_max_pool1d(x[0, 0], 3),
            F.adaptive_max_pool2d(x[0], (9, 1)),
            F.adaptive_max_pool3d(x[0], (2, 3, 4)),
        ]

    assert_gradients_like_eager(function, with_ties(2, 3, 5, 7, 8), dynamic=dynamic)


def test_adaptive_max_pools_of_any_size():
    poisoned = with_ties(1, 2, 9, 4)
    poisoned.view(-1)[::4] = math.nan
    runs = [with_ties(2, 3, 6, 8)], [poisoned], [torch.full([1, 1, 2, 1], -math.inf)]
    assert_exported_like_eager(lambda x: F.adaptive_max_pool2d(x, (3, 4), True), *runs)


def test_gradients_of_replicated_edges():
    def function(x, width):
        pads = (width, 1), (2, -1, -1, width), (0, 1, width, 0, 1, 2)
        return [F.pad(y, each, "replicate") for y, each in zip((x[0], x, x), pads, strict=True)]

    assert_gradients_like_eager(function, torch.randn(2, 3, 4, 5), 3, dynamic=True)


def convolutions(x, weight, stride, padding, dilation):
    groups = x.shape[1] // weight.shape[1]
    y = F.conv2d(x, weight, weight[:, 0, 0, 0], (stride, 1), padding, dilation, groups)
    return [y, F.conv_transpose2d(y, weight, None, stride, padding, stride - 1, groups, dilation)]


def settings():
    for channels, *numbers in ((4, 2, 3, 2), (6, 3, 2, 3), (2, 4, 1, 2)):
        yield torch.randn(2, channels, 11, 9), torch.randn(6, 2, 3, 2), *numbers


def test_training_with_settings_that_change():
    def function(x, weight, stride, *others):
        pooled = F.max_pool2d(x, stride + 1, stride).softmax(stride - 1)
        return [*convolutions(x, weight, stride, *others), pooled]

    compiled = strictly(function)
    for inputs in settings():
        leaves = [x.requires_grad_() for x in inputs[:2]]
        results = compiled(*inputs), function(*inputs)
        assert_close(*results)
        weights = [torch.randn_like(y) for y in results[0]]
        assert_close(*(torch.autograd.grad(ys, leaves, weights) for ys in results), 1e-3)


def test_a_stride_that_is_a_formula_of_sizes():
    def function(x, weight, parts):
        return [F.conv2d(x, weight, stride=x.shape[2] // parts // 2)]

    x, weight = torch.randn(2, 3, 12, 9), torch.randn(4, 3, 2, 2)
    assert_gradients_like_eager(function, x, weight, 2, dynamic=True)


def test_exported_settings_stay_symbolic():
    assert_exported_like_eager(convolutions, *settings())
