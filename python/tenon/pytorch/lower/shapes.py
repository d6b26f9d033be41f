"""Views, their inverses, which write a part of a tensor, and joining and padding."""

import math
from collections.abc import Sequence

import sympy
import torch
from torch.utils._sympy.functions import Max, Min

from tenon.pytorch.builder import Builder, Operand, Value
from tenon.pytorch.data_sizes import data_symbols
from tenon.pytorch.lower.indexing import never_wrapping
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import Shape, Size, UnsupportedError, formula

lowers = Table()

_TO_THE_END = 2**63 - 1

lowers("alias detach lift_fresh")(lambda g, x: x)
lowers("view unsqueeze squeeze squeeze.dim squeeze.dims")(lambda g, x: x.reshape(g.result.shape))
lowers("expand")(lambda g, x: x.expand(g.result.shape))
lowers("permute")(lambda g, x, order: x.permute([axis % x.rank for axis in order]))


@lowers("prims::broadcast_in_dim")
def broadcast_in_dim(g: Builder, x: Value, shape: Shape, axes: list[int]) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]).expand(shape)


@lowers("view.dtype")
def reinterpret(g: Builder, x: Value) -> Value:
    dtype = g.result.dtype
    if dtype.itemsize != x.dtype.itemsize or torch.bool in (dtype, x.dtype):
        raise UnsupportedError("a change of width")
    return x.bits_as(dtype)


@lowers("slice.Tensor")
def slice_axis(g: Builder, x: Value, axis: int, start: Size, end: Size, step: Size) -> Value:
    if g.result.shape == x.shape:
        return x
    part = x.op("Slice", [start or 0], [_TO_THE_END if end is None else end], [axis], [step])
    return g.fitted(part, g.result.shape) if data_symbols([g.result.shape[axis]]) else part


@lowers("select.int")
def select(g: Builder, x: Value, axis: int, index: Size) -> Value:
    return x.op("Gather", g.value(index, torch.int64), axis=axis)


@lowers("split_with_sizes")
def split(g: Builder, x: Value, sizes: Shape, axis: int) -> list[Value]:
    return g.multiple("Split", [x, sizes], [x.dtype] * len(sizes), axis=axis)


@lowers("flip prims::rev")
def flip(g: Builder, x: Value, axes: list[int]) -> Value:
    count = len(axes) if x.rank else 0
    return x.op("Slice", [-1] * count, [-_TO_THE_END] * count, axes, [-1] * count) if count else x


@lowers("cat")
def cat(g: Builder, parts: list[Value], axis: int) -> Value:
    filled = [part.to(g.result.dtype) for part in parts if 0 not in part.shape]
    if not filled:
        return g.value(0, g.result.dtype).expand(g.result.shape)
    return g.op("Concat", *filled, axis=axis)


@lowers("repeat")
def repeat(g: Builder, x: Value, counts: Shape) -> Value:
    return x.reshape([1] * (len(counts) - x.rank) + x.shape).op("Tile", counts) if counts else x


@lowers("constant_pad_nd")
def pad(g: Builder, x: Value, pads: Shape, fill: Operand) -> Value:
    unpadded = [0] * (x.rank - len(pads) // 2)
    return x.op("Pad", unpadded + pads[-2::-2] + unpadded + pads[::-2], fill) if pads else x


def scatter_along(x: Value, part: Value, axis: int, positions: Value, shape: Shape) -> Value:
    """Writes `part`, of `shape`, at `positions` along an axis."""
    column = positions.reshape([shape[axis]] + [1] * (x.rank - 1 - axis % x.rank))
    return x.op("ScatterElements", column.expand(shape), part.to(x.dtype), axis=axis)


def start_of_slice(start: Size, size: Size) -> Size:
    """A negative one counts from the end. The sign of a formula may not be known."""
    start = sympy.sympify(start or 0)
    is_negative = -Max(Min(start, 0), -1) if start.is_negative is None else int(start.is_negative)
    return formula(Max(start + size * is_negative, 0))


@lowers("slice_scatter")
def slice_scatter(
    g: Builder, x: Value, part: Value, axis: int, start: Size, _end: Size, step: Size
) -> Value:
    if part.shape == x.shape:
        return part
    first = start_of_slice(start, x.shape[axis])
    return scatter_along(x, part, axis, g.positions(part.shape[axis]) * step + first, part.shape)


@lowers("select_scatter")
def select_scatter(g: Builder, x: Value, part: Value, axis: int, index: Size) -> Value:
    shape = x.shape
    shape[axis] = 1
    return scatter_along(x, part.reshape(shape), axis, g.value(index, torch.int64), shape)


# The other views pick elements by their numbers in the flattened input.


def dense_strides(shape: Shape) -> Shape:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def addresses(g: Builder, shape: Shape, strides: Sequence[Size], offset: Size) -> Value:
    total = g.value(offset, torch.int64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        total = total + g.positions(size, len(shape) - 1 - axis) * stride
    return total


def picked(x: Value, places: Value) -> Value:
    return x.reshape([-1]).op("Gather", places)


def replaced(x: Value, shape: Shape, places: Value, part: Value) -> Value:
    flat = (value.reshape([-1]) for value in (x, places, part.to(x.dtype)))
    return x.graph.op("ScatterElements", *flat).reshape(shape)


def diagonal_places(x: Value, shape: Shape, offset: int, rows: int, columns: int) -> Value:
    strides = dense_strides(x.shape)
    others = [s for axis, s in enumerate(strides) if axis not in (rows % x.rank, columns % x.rank)]
    start = offset * strides[columns] if offset >= 0 else -offset * strides[rows]
    return addresses(x.graph, shape, [*others, strides[rows] + strides[columns]], start)


@lowers("diagonal")
def diagonal(g: Builder, x: Value, offset: int, rows: int, columns: int) -> Value:
    return picked(x, diagonal_places(x, g.result.shape, offset, rows, columns))


@lowers("diagonal_scatter")
def diagonal_scatter(
    g: Builder, x: Value, part: Value, offset: int, rows: int, columns: int
) -> Value:
    return replaced(x, x.shape, diagonal_places(x, part.shape, offset, rows, columns), part)


@lowers("unfold")
def unfold(g: Builder, x: Value, axis: int, size: Size, step: Size) -> Value:
    if x.rank == 0:
        return x.expand(g.result.shape)
    axis %= x.rank
    windows = x.op("Gather", addresses(g, [g.result.shape[axis], size], [step, 1], 0), axis=axis)
    return windows.permute([*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


@lowers("unfold_backward")
def overlap_add(g: Builder, windows: Value, shape: Shape, axis: int, size: int, step: int) -> Value:
    if not shape:
        return windows.reshape([])
    axis %= len(shape)
    others = [i for i in range(len(shape)) if i != axis]
    lines = [windows.shape[i] for i in others]  # in istft, a batch of 1 stands for all
    patches = windows.wide().permute([*others, len(shape), axis])
    patches = patches.reshape([math.prod(lines), size, windows.shape[axis]])
    sums = patches.op("Col2Im", [shape[axis]], [size], strides=[step])
    return sums.reshape([*lines, shape[axis]]).unpermute([*others, axis]).expand(shape)


def storage_places(x: Value, shape: Shape, strides: Shape, offset: Size) -> tuple[list[int], Value]:
    """The order in which `x` lies in memory, and the places in it of a view of that memory."""
    assert x.traced is not None
    order = x.traced.memory_order()
    dense = dict(zip(order, dense_strides([x.shape[axis] for axis in order]), strict=True))
    start = 0 if offset is None else offset - x.traced.offset
    last = start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    has_gaps = any(x.shape[axis] != 1 and x.traced.strides[axis] != dense[axis] for axis in order)
    margins = (sympy.sympify(margin) for margin in (start, math.prod(x.shape) - 1 - last))
    if has_gaps or any(margin.is_negative for margin in margins):
        raise UnsupportedError("a view that reaches outside its operand")
    places = addresses(x.graph, shape, strides, start)
    is_inside = sympy.sympify(start).is_nonnegative
    return order, places if is_inside else never_wrapping(places, math.prod(x.shape))


@lowers("as_strided")
def as_strided(g: Builder, x: Value, shape: Shape, strides: Shape, offset: Size) -> Value:
    order, places = storage_places(x, shape, strides, offset)
    return picked(x.permute(order), places)


@lowers("as_strided_scatter")
def as_strided_scatter(
    g: Builder, x: Value, part: Value, shape: Shape, strides: Shape, offset: Size
) -> Value:
    order, places = storage_places(x, shape, strides, offset)
    stored_shape = [x.shape[axis] for axis in order]
    return replaced(x.permute(order), stored_shape, places, part).unpermute(order)
