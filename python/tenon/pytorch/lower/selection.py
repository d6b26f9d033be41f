"""Operators whose result has a size that depends on data."""

import torch

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.lower.indexing import never_wrapping, true_positions
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import Size, broadcast_shape

lowers = Table()


def count_of(flags: Value) -> Value:
    return flags.to(torch.int64).op("ReduceSum", keepdims=0)


def segments(ends: Value, end_count: Size, length: Size) -> Value:
    """For each of `length` positions, how many of the `ends` lie at or before it."""
    g = ends.graph
    marks = g.filled(0, torch.int64, [length + 1]).op(
        "ScatterElements", ends, g.filled(1, torch.int64, [end_count]), reduction="add"
    )
    return marks.op("Slice", [0], [length]).op("CumSum", 0)


def coordinates(x: Value) -> Value:
    return x.op("NonZero", dtype=torch.int64).permute([1, 0])


lowers("nonzero")(lambda g, x: g.fitted(coordinates(x), g.result.shape))


@lowers("nonzero_static")
def nonzero_static(g: Builder, x: Value, count: Size, fill: int) -> Value:
    found = coordinates(x).op("Slice", [0], [count])
    return found.op("Pad", [0, 0, count - g.size_of(found), 0], fill)


@lowers("masked_select")
def masked_select(g: Builder, x: Value, mask: Value) -> Value:
    shape = broadcast_shape([x.shape, mask.shape])
    chosen = x.expand(shape).reshape([-1]).op("Gather", true_positions(mask.expand(shape)))
    return g.fitted(chosen, g.result.shape)


def distinct(
    x: Value, axis: int | None, is_consecutive: bool, has_inverse: bool, has_counts: bool
) -> list[Value]:
    """The results that are not asked for still have a shape."""
    g = x.graph
    settings = {"consecutive": is_consecutive} | ({} if axis is None else {"axis": axis})
    dtypes = [x.dtype, *[torch.int64] * 3]
    values, _, inverse, counts = g.multiple("ai.tenon.Distinct", [x], dtypes, **settings)
    results = [g.fitted(values, g.result.shape)]
    others = [inverse if has_inverse else None, counts if has_counts else None]
    for value, known in zip(others, g.results[1:], strict=False):
        results.append(
            value.reshape(known.shape) if value else g.filled(0, known.dtype, known.shape)
        )
    return results


lowers("_unique")(lambda g, x, _sorted, inverse: distinct(x, None, False, inverse, False))
lowers("_unique2")(lambda g, x, _sorted, inverse, counts: distinct(x, None, False, inverse, counts))
lowers("unique_dim")(
    lambda g, x, axis, _sorted, inverse, counts: distinct(x, axis, False, inverse, counts)
)
lowers("unique_consecutive")(
    lambda g, x, inverse, counts, axis: distinct(x, axis, True, inverse, counts)
)


@lowers("repeat_interleave.Tensor")
def repeat_interleave(g: Builder, repeats: Value) -> Value:
    message = f"{g.origin}: a count is negative"
    counts = repeats.to(torch.int64).unless(count_of(repeats < 0), message)
    total = g.as_size(counts.op("ReduceSum", keepdims=0))
    return g.fitted(segments(counts.op("CumSum", 0), repeats.shape[0], total), g.result.shape)


@lowers("bincount")
def bincount(g: Builder, x: Value, weights: Value | None, least: Size) -> Value:
    numbers = x.to(torch.int64)
    bins = g.as_size((numbers.op("ReduceMax", keepdims=0) + 1).op("Max", least))
    votes = g.value(weights or 1, g.result.dtype).expand(x.shape)
    totals = g.filled(0, votes.dtype, [bins]).op(
        "ScatterElements", never_wrapping(numbers, bins), votes, reduction="add"
    )
    return g.fitted(totals, g.result.shape)
