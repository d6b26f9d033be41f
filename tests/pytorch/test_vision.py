"""torchvision's operators, and others that vision models use."""

import math

import torch
from torch.nn import functional as F  # noqa: N812
from torchvision import ops

from torch_helpers import assert_both_ways_like_eager, assert_like_eager


def boxes(count, span):
    """On a grid, so that some overlaps equal a threshold. Some are empty or inside out."""
    corners = torch.randint(span, (count, 2))
    return torch.cat([corners, corners + torch.randint(-1, 6, (count, 2))], 1).float()


def candidates(count):
    return boxes(count, 6), torch.randint(5, (count,)).float(), torch.randint(3, (count,))


def test_suppression():
    def function(found, scores, classes):
        kept = [ops.nms(found, scores, threshold) for threshold in (0.0, 0.2, 0.5)]
        return [*kept, found[ops.batched_nms(found, scores, classes, 0.3)[:10]]]

    odd = candidates(9)
    odd[0][0, 1] = odd[1][4] = math.nan
    assert_both_ways_like_eager(function, candidates(80), candidates(1), odd)


def test_suppression_may_keep_one_box_or_none():
    def function(found, scores):
        return [ops.nms(found[scores > 0], scores[scores > 0], 0.5)]

    same = torch.tensor([[0.0, 0, 2, 2]]).repeat(3, 1)
    assert_both_ways_like_eager(function, (same, torch.ones(3)), (same, -torch.ones(3)))


def test_roi_align():
    def function(x, regions):
        return [
            ops.roi_align(x, regions, (2, 3), 0.5),
            ops.roi_align(x, regions, 2, sampling_ratio=2, aligned=True),
            ops.roi_align(x, regions, 3, 1.7, aligned=True),
        ]

    def inputs(shape, count):
        images = torch.randint(shape[0], (count, 1))
        return torch.randn(shape), torch.cat([images, boxes(count, 9) * 1.3 - 2], 1)

    runs = inputs((2, 3, 8, 9), 20), inputs((1, 4, 5, 6), 3), inputs((2, 3, 8, 9), 0)
    assert_both_ways_like_eager(function, *runs)
    assert_like_eager(
        lambda x, regions, n: ops.roi_align(x, regions, (n, 2)), *runs[0], 3, dynamic=True
    )


def test_deformed_convolution_antialiasing_and_sampling_a_volume():
    def function(x, weight, offsets, mask, grid):
        return [
            ops.deform_conv2d(x, offsets, weight, weight[:, 0, 0, 0], (2, 1), (1, 0), mask=mask),
            ops.deform_conv2d(x, offsets, weight, None, (2, 1), (2, 0), (2, 1)),
            F.interpolate(x, (3, 9), mode="bilinear", antialias=True),
            F.interpolate(x, (4, 3), mode="bicubic", antialias=True),
            F.grid_sample(x[None], grid, align_corners=False),
        ]

    shapes = (2, 4, 8, 7), (6, 2, 3, 2), (2, 24, 4, 6), (2, 12, 4, 6), (1, 2, 3, 4, 3)
    assert_like_eager(function, *map(torch.randn, shapes))
