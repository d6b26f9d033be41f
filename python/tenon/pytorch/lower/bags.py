"""EmbeddingBag and its gradients. Each index scatters its row into its bag, so the time is linear.

The indices that belong to no bag, such as padding, go to a spare one after the last.
"""

import math

import torch
from torch.utils._sympy.functions import FloorDiv, Max

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.lower.indexing import never_wrapping
from tenon.pytorch.lower.selection import count_of, segments
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import Shape, Size, UnsupportedError, formula

lowers = Table()

_SUM, _MEAN, _MAX = range(3)


def column(x: Value) -> Value:
    return x.op("Unsqueeze", [1])


def combined(start: float, shape: Shape, places: Value, rows: Value, reduction: str) -> Value:
    """Row i joins the result's row `places[i]`."""
    blank = rows.graph.filled(start, rows.dtype, shape)
    return blank.op("ScatterND", column(places), rows, reduction=reduction)


def first_rows(x: Value, count: Size) -> Value:
    return x.op("Slice", [0], [count])


def checked(offsets: Value, indices: Value) -> Value:
    g, count = indices.graph, math.prod(indices.shape)
    starts = offsets.to(torch.int64)
    steps = starts.op("Concat", g.sizes([count]), axis=0) - g.sizes([0]).op(
        "Concat", starts, axis=0
    )
    faults = count_of(steps < 0) + count_of(first_rows(starts, 1).differs(0))
    message = f"{g.origin}: the offsets must rise from 0 to at most the number of indices"
    return starts.unless(faults, message)


def closed(offsets: Value, indices: Value) -> Value:
    assert offsets.traced is not None
    g = offsets.graph
    last = offsets.op("Gather", g.value(-1, torch.int64)).to(torch.int64)
    message = f"{g.origin}: the last offset must be the number of indices"
    return offsets.unless(last - indices.shape[0], message).typed(offsets.traced)


def owners(indices: Value, offsets: Value) -> Value:
    """The number of the last offset at or before each index."""
    return segments(checked(offsets, indices), offsets.shape[0], indices.shape[0]) - 1


def bags_of(indices: Value, owner: Value, bag_count: Size, padding: int) -> Value:
    is_spare = (owner < 0) | indices.equals(padding) if padding >= 0 else owner < 0
    return indices.graph.where(is_spare, bag_count, owner)


def pieces(starts: Value, count: Size, bag_count: Size) -> tuple[Value, Value]:
    """Cuts the bags into pieces of their mean length, of which there are at most twice as many.
    Gives each piece's bag, and [piece, slot] places among the indices, with -1 in spare slots."""
    g = starts.graph
    length = formula(Max(FloorDiv(count + bag_count - 1, Max(bag_count, 1)), 1))
    ends = starts.op("Concat", [count], axis=0).op("Slice", [1], [bag_count + 1])
    starts = first_rows(starts, bag_count)
    counts = (ends - starts + (length - 1)) / length
    total, running = g.as_size(counts.op("ReduceSum", keepdims=0)), counts.op("CumSum", 0)
    bags = segments(running, bag_count, total)
    origins = (starts - (running - counts) * length).op("Gather", bags)
    places = column(origins + g.positions(total) * length) + g.positions(length)
    return bags, g.where(places < column(ends.op("Gather", bags)), places, -1)


def sums(table: Value, indices: Value, weights: Value | None, starts: Value, padding: int) -> Value:
    """One loop reads and sums the rows of a piece, so that only the pieces are scattered."""
    g = table.graph
    bags, places = pieces(starts, indices.shape[0], g.result.shape[0])
    picks = never_wrapping(indices.op("Gather", places), table.shape[0])
    picks = g.where((places < 0) | picks.equals(padding), -1, picks)
    rows = table.op("Gather", picks).wide()
    if weights:
        rows = rows * weights.op("Gather", places).op("Unsqueeze", [2])
    totals = g.where(picks.op("Unsqueeze", [2]) < 0, 0, rows).op("ReduceSum", [1], keepdims=0)
    return combined(0, g.result.shape, bags, totals, "add")


def largest(rows: Value, bags: Value, indices: Value, shape: Shape) -> list[Value]:
    """Each bag's maxima, and the first index that has each. As in eager mode, a NaN counts only
    in a bag's first row."""
    g, count = rows.graph, indices.shape[0]
    positions = g.positions(count)
    firsts = g.filled(count, torch.int64, shape[:1]).op(
        "ScatterElements", bags, positions, reduction="min"
    )
    is_first = column(firsts.op("Gather", bags).equals(positions))
    rows = g.where(is_first | rows.equals(rows), rows, -math.inf)
    maxima = combined(-math.inf, shape, bags, rows, "max")
    is_best = rows.equals(maxima.op("Gather", bags)) | rows.differs(rows)
    winners = combined(count, shape, bags, g.where(is_best, column(positions), count), "min")
    sources = indices.op("Pad", [0, 1]).op("Gather", winners)
    return [g.where(column(firsts < count), maxima, 0), sources]


@lowers("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    g: Builder,
    table: Value,
    indices: Value,
    offsets: Value,
    _scales_by_frequency: bool,
    mode: int,
    _is_sparse: bool,
    weights: Value | None,
    has_last_offset: bool,
    padding: int,
) -> list[Value]:
    """The other results are each index's bag, each bag's size and where each maximum came from."""
    bag_count, width = g.result.shape
    shape = [bag_count + 1, width]
    # Only eager mode's plain sum drops the indices after the last offset. The rest are erratic.
    if has_last_offset and (mode != _SUM or padding >= 0 or table.dtype == torch.float64):
        offsets = closed(offsets, indices)
    owner = owners(indices, offsets)
    bags = bags_of(indices, owner, bag_count, padding)
    sizes = combined(0, shape[:1], bags, g.filled(1, torch.int64, indices.shape), "add")
    if mode == _MAX:
        rows = table.op("Gather", never_wrapping(indices, table.shape[0])).wide()
        result, sources = largest(rows, bags, indices, shape)
    else:
        result = sums(table, indices, weights, checked(offsets, indices), padding)
        sources = sizes
    if mode == _MEAN:
        result = result / column(first_rows(sizes, bag_count).op("Max", 1))
    results = zip((result, owner, sizes, sources), g.results, strict=True)
    return [first_rows(value, known.shape[0]) for value, known in results]


def spread(gradient: Value, bags: Value) -> Value:
    """The gradient of each index's bag."""
    return gradient.wide().op("Pad", [0, 0, 1, 0]).op("Gather", bags)


@lowers("_embedding_bag_backward")
def table_gradient(
    g: Builder,
    gradient: Value,
    indices: Value,
    offsets: Value,
    _owners: Value,
    sizes: Value,
    sources: Value,
    _row_count: Size,
    scales_by_frequency: bool,
    mode: int,
    _is_sparse: bool,
    weights: Value | None,
    padding: int,
) -> Value:
    if scales_by_frequency:  # eager mode's CPU kernel divides some rows by the counts of others
        raise UnsupportedError("scale_grad_by_freq")
    bag_count = gradient.shape[0]
    sizes = column(first_rows(sizes, bag_count))
    if mode == _MAX:
        shares = g.where(sizes > 0, gradient.wide(), 0)
        blank = g.filled(0, shares.dtype, g.result.shape)
        return blank.op("ScatterElements", sources, shares, reduction="add")
    if mode == _MEAN:
        gradient = gradient.wide() / sizes.op("Max", 1)
    shares = spread(gradient, bags_of(indices, owners(indices, offsets), bag_count, padding))
    shares = shares * column(weights) if weights else shares
    return combined(0, g.result.shape, indices.to(torch.int64), shares, "add")


@lowers("_embedding_bag_per_sample_weights_backward")
def weights_gradient(
    g: Builder,
    gradient: Value,
    table: Value,
    indices: Value,
    offsets: Value,
    _owners: Value,
    _mode: int,
    padding: int,
) -> Value:
    bags = bags_of(indices, owners(indices, offsets), gradient.shape[0], padding)
    products = (spread(gradient, bags) * table.op("Gather", indices)).op(
        "ReduceSum", [1], keepdims=0
    )
    return g.where(bags < gradient.shape[0], products, 0)


@lowers("embedding_renorm")
def renormalise(g: Builder, table: Value, indices: Value, limit: float, order: float) -> Value:
    """What `max_norm` does to the rows that are read. The small number is eager mode's."""
    places = indices.to(torch.int64).reshape([-1])
    rows = table.op("Gather", places).wide()
    if not 0 < order < math.inf:
        raise UnsupportedError(f"the norm_type {order}")
    norms = rows.op("Abs").op("Pow", order).op("ReduceSum", [1]).op("Pow", 1 / order)
    shrunk = g.where(norms > limit, rows * (limit / (norms + 1e-7)), rows)
    return table.op("ScatterND", column(places), shrunk.to(table.dtype))
