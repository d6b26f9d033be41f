"""Reading and writing at positions that a tensor gives."""

import math
from dataclasses import dataclass, replace

import torch

from tenon.pytorch.builder import Builder, Operand, Value
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import Shape, Size, UnsupportedError, broadcast_shape

lowers = Table()

_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def never_wrapping(index: Value, size: Size) -> Value:
    """Tenon counts a negative index from the end, where these operators refuse it."""
    return index.graph.where(index < 0, size, index)


def with_an_axis(x: Value) -> tuple[Value, Shape]:
    return (x, x.shape) if x.rank else (x.reshape([1]), [1])


def true_positions(mask: Value) -> Value:
    """In row-major order."""
    return mask.reshape([-1]).op("NonZero", dtype=torch.int64).reshape([-1])


@lowers("embedding")
def embedding(g: Builder, table: Value, index: Value) -> Value:
    return table.op("Gather", never_wrapping(index, table.shape[0]))


@lowers("index_select")
def index_select(g: Builder, x: Value, axis: int, index: Value) -> Value:
    x, shape = with_an_axis(x)
    return x.op("Gather", never_wrapping(index, shape[axis]), axis=axis).reshape(g.result.shape)


@lowers("take")
def take(g: Builder, x: Value, index: Value) -> Value:
    return x.reshape([-1]).op("Gather", index)


@lowers("gather")
def gather(g: Builder, x: Value, axis: int, index: Value) -> Value:
    x, shape = with_an_axis(x)
    if 0 in index.shape:
        return g.value(0, x.dtype).expand(index.shape)
    places = never_wrapping(with_an_axis(index)[0], shape[axis])
    return x.op("GatherElements", places, axis=axis).reshape(index.shape)


def scattered(x: Value, axis: int, index: Value, source: Operand, reduction: str) -> Value:
    if 0 in index.shape:
        return x
    data, shape = with_an_axis(x.wide())
    places, count = with_an_axis(index)
    if isinstance(source, Value) and source.rank:
        updates = source.wide()
        if source.shape != count:
            updates = updates.op("Slice", [0] * len(count), count)
    else:
        updates = x.graph.value(source, data.dtype).expand(count)
    places = never_wrapping(places, shape[axis])
    result = data.op("ScatterElements", places, updates, axis=axis, reduction=reduction)
    return result.reshape(x.shape)


lowers("scatter.src scatter.value")(lambda g, x, axis, at, y: scattered(x, axis, at, y, "none"))
lowers("scatter_add")(lambda g, x, axis, at, y: scattered(x, axis, at, y, "add"))
lowers("scatter.reduce scatter.value_reduce")(
    lambda g, x, axis, at, y, reduce: scattered(x, axis, at, y, _REDUCTIONS[reduce])
)


@lowers("scatter_reduce.two")
def scatter_reduce(
    g: Builder, x: Value, axis: int, index: Value, source: Value, reduce: str, keeps_own: bool
) -> Value:
    if reduce == "mean" and not x.dtype.is_floating_point:
        raise UnsupportedError("a mean of integers")
    if not keeps_own:
        # Any one of the values that arrive is neutral to their minimum and maximum.
        neutral = {"sum": 0, "mean": 0, "prod": 1}.get(reduce, source)
        x = scattered(x, axis, index, neutral, "none").typed(g.result)
    total = scattered(x, axis, index, source, _REDUCTIONS.get(reduce, "add"))
    if reduce != "mean":
        return total
    own = g.value(int(keeps_own), total.dtype).expand(x.shape).typed(g.result)
    return total / scattered(own, axis, index, 1, "add").op("Max", 1)


@lowers("masked_scatter")
def masked_scatter(g: Builder, x: Value, mask: Value, source: Value) -> Value:
    is_chosen = mask.expand(g.result.shape).reshape([-1])
    before = is_chosen.to(torch.int64).op("CumSum", 0, exclusive=1)
    # The others read a spare element in front, since the source may be empty.
    taken = source.reshape([-1]).op("Pad", [1, 0]).op("Gather", g.where(is_chosen, before + 1, 0))
    return g.where(mask, taken.reshape(g.result.shape), x)


def is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def without_masks(x: Value, indices: list[Value | None]) -> tuple[Value, list[Value | None]]:
    """A mask becomes the positions at which it is true, along one axis that merges its own."""
    assert x.traced is not None
    g, shape, plain = x.graph, x.shape, list(indices)
    for axis, mask in enumerate(indices):
        if mask is not None and is_mask(mask):
            covered = shape[axis : axis + mask.rank]
            shape[axis : axis + mask.rank] = [math.prod(covered)]
            places = true_positions(mask.reshape(covered))
            plain[axis] = places.typed(replace(x.traced, shape=[g.size_of(places)]))
    return x.reshape(shape).typed(replace(x.traced, shape=shape)), plain


@dataclass
class Selection:
    """NumPy's advanced indexing, as one index into one axis that merges the indexed ones."""

    order: list[int]  # of the axes, with the indexed ones side by side
    axis: int
    merged_shape: Shape
    index: Value
    index_shape: Shape

    @staticmethod
    def of(x: Value, indices: list[Value | None]) -> "Selection":
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        axes = list(given)
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        others = [axis for axis in range(x.rank) if axis not in given]
        shape = [x.shape[axis] for axis in others]
        shape.insert(first, math.prod(x.shape[axis] for axis in axes))

        merged = given[axes[0]].to(torch.int64)
        if len(axes) > 1:
            # Reading a range wraps each index and checks it against its own axis.
            merged, *rest = (x.graph.positions(x.shape[a]).op("Gather", given[a]) for a in axes)
            for axis, index in zip(axes[1:], rest, strict=True):
                merged = merged * x.shape[axis] + index
        picks = broadcast_shape([index.shape for index in given.values()])
        return Selection(others[:first] + axes + others[first:], first, shape, merged, picks)

    def merge(self, x: Value) -> Value:
        return x.permute(self.order).reshape(self.merged_shape)


@lowers("index.Tensor _unsafe_index.Tensor")
def index(g: Builder, x: Value, indices: list[Value | None]) -> Value:
    if any(map(is_mask, indices)):
        return g.fitted(index(g, *without_masks(x, indices)), g.result.shape)
    selection = Selection.of(x, indices)
    return selection.merge(x).op("Gather", selection.index, axis=selection.axis)


def masked_put(x: Value, indices: list[Value | None], value: Value, adds: bool) -> Value | None:
    """`x[mask] = value`, where the value does not depend on how many elements the mask picks."""
    *skipped, mask = indices
    if mask is None or mask.dtype != torch.bool or any(index is not None for index in skipped):
        return None
    after = x.rank - len(skipped) - mask.rank
    if any(size != 1 for size in value.shape[: max(value.rank - after, 0)]):
        return None
    fill = value.reshape(value.shape[max(value.rank - after, 0) :]).to(x.dtype).wide()
    chosen = mask.reshape(mask.shape + [1] * after)
    return x.graph.where(chosen, x.wide() + fill if adds else fill, x)


@lowers("index_put _unsafe_index_put")
def index_put(g: Builder, x: Value, indices: list[Value | None], value: Value, adds: bool) -> Value:
    if (result := masked_put(x, indices, value, adds)) is not None:
        return result
    if any(map(is_mask, indices)):
        return index_put(g, *without_masks(x, indices), value, adds).reshape(x.shape)
    selection = Selection.of(x, indices)
    axis = selection.axis
    before, after = selection.merged_shape[:axis], selection.merged_shape[axis + 1 :]
    picks = selection.index_shape
    shape = [*before, math.prod(picks), *after]
    places = selection.index.reshape([math.prod(picks)] + [1] * len(after)).expand(shape)
    data = selection.merge(x.wide() if adds else x)
    updates = value.to(data.dtype).expand([*before, *picks, *after]).reshape(shape)
    reduction = "add" if adds else "none"
    result = data.op("ScatterElements", places, updates, axis=axis, reduction=reduction)
    return result.reshape([x.shape[i] for i in selection.order]).unpermute(selection.order)
