"""The grouped product of a mixture of experts. Only exported programs use it, since eager mode's
kernel does not stop to read each group's size."""

import itertools

import torch

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.lower.layers import matmul
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import UnsupportedError

lowers = Table()


@lowers("_grouped_mm transformers::grouped_mm_fallback")
def grouped_matmul(
    g: Builder, x: Value, weights: Value, ends: Value | None, bias: Value | None = None
) -> Value:
    """Expert i takes the rows from the end before it to `ends[i]`. The rest give zeros."""
    if ends is None or bias or (x.rank, weights.rank) != (2, 3):
        raise UnsupportedError("anything but groups of rows without a bias")
    if not isinstance(weights.shape[0], int):
        raise UnsupportedError("a symbolic number of experts")
    experts = [g.value(i, torch.int64) for i in range(weights.shape[0])]
    cuts = [0, *(g.as_size(ends.to(torch.int64).op("Gather", i)) for i in experts)]
    parts = [
        matmul(g, x.op("Slice", [start], [end]), weights.op("Gather", expert))
        for expert, (start, end) in zip(experts, itertools.pairwise(cuts), strict=True)
    ]
    products = g.op("Concat", *parts, axis=0).op("Pad", [0, 0, x.shape[0] - cuts[-1], 0])
    return products.reshape(g.result.shape)
