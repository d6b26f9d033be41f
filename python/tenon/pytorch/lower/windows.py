"""Convolution, pooling and sampling."""

import math
from typing import Any

import torch
from torch.utils._sympy.functions import FloorDiv

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.lower.patches import Window, convolve, convolve_transposed
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import Shape, Size, UnsupportedError, symbols_in

lowers = Table()


def per_axis(setting: Shape | int, rank: int) -> Shape:
    given = setting if isinstance(setting, list) else [setting]
    return given * rank if len(given) == 1 else given


def window(rank: int, stride: Shape, padding: Shape, dilation: Shape | int) -> dict[str, Any]:
    return {
        "strides": per_axis(stride, rank),
        "pads": per_axis(padding, rank) * 2,
        "dilations": per_axis(dilation, rank),
    }


def require_floats(x: Value) -> None:
    if not x.dtype.is_floating_point:
        raise UnsupportedError(str(x.dtype))


@lowers("convolution")
def convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    is_transposed: bool,
    output_padding: Shape,
    groups: int,
) -> Value:
    require_floats(x)
    if symbols_in([*stride, *padding, *dilation, *output_padding, groups]):
        steps = (per_axis(setting, x.rank - 2) for setting in (stride, padding, dilation))
        by_patches = convolve_transposed if is_transposed else convolve
        y = by_patches(x, weight, Window(weight.shape[2:], *steps), groups).reshape(g.result.shape)
        return y.op("Add", bias.wide().reshape([-1] + [1] * (x.rank - 2))) if bias else y
    settings = window(x.rank - 2, stride, padding, dilation) | {"group": groups}
    if not is_transposed:
        return x.op("Conv", weight, bias, **settings)
    settings["output_padding"] = per_axis(output_padding, x.rank - 2)
    return x.wide().op("ConvTranspose", weight.wide(), bias and bias.wide(), **settings)


@lowers("grid_sampler_2d grid_sampler_3d")
def grid_sample(
    g: Builder, x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool
) -> Value:
    """PyTorch's decomposition reads the first pixel for each tap outside, with a weight of 0."""
    return x.wide().op(
        "GridSample",
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=aligns_corners,
    )


def antialiased(x: Value, mode: str, aligns_corners: bool, factors: tuple[Any, ...]) -> Value:
    require_floats(x)
    sizes = x.graph.result.shape[2:]
    for old, new, factor in zip(x.shape[2:], sizes, factors, strict=True):
        if aligns_corners or (factor is not None and old * factor != new):
            raise UnsupportedError("align_corners, or a scale that gives no whole size")
    settings = {"mode": mode, "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    return x.wide().op("Resize", None, None, sizes, axes=[2, 3], **settings)


lowers("_upsample_bilinear2d_aa")(
    lambda g, x, _size, aligns, *scales: antialiased(x, "linear", aligns, scales)
)
lowers("_upsample_bicubic2d_aa")(
    lambda g, x, _size, aligns, *scales: antialiased(x, "cubic", aligns, scales)
)


def as_batch(x: Value, rank: int) -> Value:
    return x if x.rank == rank + 2 else x.reshape([1, *x.shape])


def adaptive_windows(g: Builder, size: Size, count: int) -> Value:
    """[window, tap]: the positions of each. A short window repeats its last."""
    numbers = g.positions(count, 1)
    is_even = count == 1 or (isinstance(size, int) and size % count == 0)
    taps = g.positions(FloorDiv(size + count - 1, count) + (0 if is_even else 1))
    return g.op("Min", numbers * size / count + taps, ((numbers + 1) * size - 1) / count)


def adaptive_max_pool(g: Builder, x: Value, rank: int) -> list[Value]:
    """An axis at a time, from the last. As in eager mode, the first of equal pixels wins, but the
    last NaN."""
    require_floats(x)
    values, shape = x.wide(), x.shape
    pixels = g.flat_positions(shape[-rank:]).expand(shape)
    for axis in reversed(range(x.rank - rank, x.rank)):
        taps = adaptive_windows(g, shape[axis], g.result.shape[axis])
        windows, places = (each.op("Gather", taps, axis=axis) for each in (values, pixels))
        largest = windows.op("ReduceMax", [axis + 1])
        others = g.where(windows.equals(largest), places, math.prod(shape[-rank:]))
        best = g.where(windows.equals(windows), others, -1 - places).op(
            "ReduceMin", [axis + 1], keepdims=0
        )
        values, pixels = largest.op("Squeeze", [axis + 1]), g.where(best < 0, -1 - best, best)
    return [values, pixels]


def pools(rank: int) -> None:
    lowers(f"adaptive_max_pool{rank}d")(lambda g, x: adaptive_max_pool(g, x, rank))

    @lowers(f"max_pool{rank}d_with_indices")
    def max_pool(
        g: Builder, x: Value, kernel: Shape, stride: Shape, pad: Shape, dilation: Shape, ceil: bool
    ) -> list[Value]:
        require_floats(x)
        settings = window(rank, stride or kernel, pad, dilation)
        settings |= {"kernel_shape": per_axis(kernel, rank), "ceil_mode": ceil}
        results = g.multiple("MaxPool", [as_batch(x, rank)], [x.dtype, torch.int64], **settings)
        results[1] %= math.prod(x.shape[-rank:])  # ONNX counts across images and channels
        return [result.reshape(g.result.shape) for result in results]

    @lowers(f"avg_pool{rank}d")
    def average_pool(
        g: Builder,
        x: Value,
        kernel: Shape,
        stride: Shape,
        pad: Shape,
        ceil: bool,
        counts_padding: bool,
        divisor: int | None,
    ) -> Value:
        require_floats(x)
        if divisor is not None and ceil:
            raise UnsupportedError("divisor_override with ceil_mode")
        mean = as_batch(x, rank).op(
            "AveragePool",
            kernel_shape=per_axis(kernel, rank),
            ceil_mode=ceil,
            count_include_pad=counts_padding or divisor is not None,
            **window(rank, stride or kernel, pad, 1),
        )
        if divisor is not None:
            mean = mean.wide() * (math.prod(per_axis(kernel, rank)) / divisor)
        return mean.reshape(g.result.shape)


pools(2)
pools(3)
