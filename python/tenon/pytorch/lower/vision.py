"""torchvision's operators."""

from typing import Any

import numpy as np
import torch

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.lower.table import Table
from tenon.pytorch.lower.windows import window
from tenon.pytorch.tensor_types import Size, UnsupportedError

lowers = Table()


def columns(x: Value, start: int, end: int) -> Value:
    return x.op("Slice", [start], [end], [1])


@lowers("torchvision::nms")
def nms(g: Builder, boxes: Value, scores: Value, threshold: float) -> Value:
    if boxes.dtype == torch.float64 or threshold < 0:
        raise UnsupportedError("a negative threshold" if threshold < 0 else str(boxes.dtype))
    # Eager mode compares an f32 overlap with the f64 threshold, which so counts as rounded down.
    limit = np.float32(threshold)
    limit = np.nextafter(limit, np.float32(0)) if float(limit) > threshold else limit
    # A box whose corners are swapped overlaps nothing, where ONNX would put them in order.
    is_ordered = columns(boxes, 0, 2) < columns(boxes, 2, 4)
    corners = g.where(columns(is_ordered, 0, 1) & columns(is_ordered, 1, 2), boxes.wide(), 0)
    count = boxes.shape[0]
    kept = corners.reshape([1, count, 4]).op(
        "NonMaxSuppression",
        scores.to(torch.float32).reshape([1, 1, count]),
        [count],
        float(limit),
        dtype=torch.int64,
    )
    return g.fitted(kept.op("Gather", 2, axis=1), g.result.shape)


@lowers("torchvision::roi_align")
def roi_align(
    g: Builder,
    x: Value,
    regions: Value,
    scale: float,
    height: Size,
    width: Size,
    ratio: int,
    is_aligned: bool,
) -> Value:
    return x.op(
        "RoiAlign",
        columns(regions, 1, 5),
        columns(regions, 0, 1).to(torch.int64).reshape([-1]),
        spatial_scale=float(scale),
        output_height=height,
        output_width=width,
        sampling_ratio=max(ratio, 0),
        coordinate_transformation_mode="half_pixel" if is_aligned else "output_half_pixel",
    )


@lowers("torchvision::deform_conv2d")
def deform_conv(
    g: Builder, x: Value, weight: Value, offsets: Value, mask: Value, bias: Value, *settings: Any
) -> Value:
    """The settings are the stride, padding and dilation of each axis, and then three others."""
    *steps, groups, offset_groups, has_mask = settings
    return x.op(
        "DeformConv",
        *(weight, offsets, bias, mask if has_mask else None),
        **window(2, steps[:2], steps[2:4], steps[4:]),
        group=groups,
        offset_group=offset_groups,
    )
