"""Convolutions whose settings only a run knows, which the tuned kernels need as constants. Each
group is a matrix product on patches, which are gathered, or in a transposed one scattered."""

import math
from dataclasses import dataclass

import torch
from torch.utils._sympy.functions import FloorDiv

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.tensor_types import Shape, Size


@dataclass(frozen=True)
class Window:
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    def pixels(self, g: Builder, image: Shape, windows: Shape) -> Value:
        """[tap, window]: a pixel's number in the flat image, or for padding one past the last."""
        rank, count = len(image), math.prod(image)
        pixel, is_inside = g.value(0, torch.int64), g.value(True, torch.bool)
        for axis, size in enumerate(image):
            taps = g.positions(self.kernel[axis], 2 * rank - 1 - axis) * self.dilation[axis]
            starts = g.positions(windows[axis], rank - 1 - axis) * self.stride[axis]
            position = taps + starts - self.padding[axis]
            pixel, is_inside = (
                pixel * size + position,
                is_inside & (position >= 0) & (position < size),
            )
        return g.where(is_inside, pixel, count).reshape(
            [math.prod(self.kernel), math.prod(windows)]
        )


def convolve(x: Value, weight: Value, window: Window, groups: Size) -> Value:
    g, (batch, channels, *image) = x.graph, x.shape
    windows, depth = g.result.shape[2:], math.prod(weight.shape[1:])
    padded = x.wide().reshape([batch, channels, math.prod(image)]).op("Pad", [0, 0, 0, 0, 0, 1])
    patches = padded.op("Gather", window.pixels(g, image, windows), axis=2)
    filters = weight.wide().reshape([groups, -1, depth])
    return filters.op("MatMul", patches.reshape([batch, groups, depth, math.prod(windows)]))


def convolve_transposed(x: Value, weight: Value, window: Window, groups: Size) -> Value:
    g, (batch, channels, *image) = x.graph, x.graph.result.shape
    windows, depth = math.prod(x.shape[2:]), FloorDiv(x.shape[1], groups)
    grouped = x.wide().reshape([batch, groups, depth, windows])
    filters = weight.wide().reshape([groups, depth, math.prod(weight.shape[1:])])
    shape = [batch, channels, math.prod(window.kernel) * windows]
    patches = (filters.permute([0, 2, 1]) @ grouped).reshape(shape)
    places = window.pixels(g, image, x.shape[2:]).reshape(shape[2:]).expand(shape)
    blank = g.filled(0, patches.dtype, [batch, channels, math.prod(image) + 1])
    sums = blank.op("ScatterElements", places, patches, axis=2, reduction="add")
    return sums.op("Slice", [0], [-1], [2])
