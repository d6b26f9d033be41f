"""EmbeddingBag."""

import math

import pytest
import torch
from torch.nn import functional as F  # noqa: N812

import tenon
from torch_helpers import (
    assert_both_ways_like_eager,
    assert_gradients_like_eager,
    assert_like_eager,
    exported,
)

MODES = "sum", "mean", "max"


def every_kind(table, indices, offsets, weights):
    closed = torch.cat([offsets, offsets.new_full([1], indices.shape[0])])
    return [
        *(F.embedding_bag(indices, table, offsets, mode=mode) for mode in MODES),
        *(
            F.embedding_bag(indices, table, closed, mode=m, include_last_offset=True, padding_idx=1)
            for m in MODES
        ),
        F.embedding_bag(
            indices.int(), table, offsets.int(), mode="sum", per_sample_weights=weights
        ),
        F.embedding_bag(
            indices, table, offsets, mode="sum", per_sample_weights=weights, padding_idx=2
        ),
    ]


def inputs(indices, offsets):
    """The table has ties."""
    lists = (torch.tensor(each, dtype=torch.int64) for each in (indices, offsets))
    return torch.randint(-2, 2, (6, 5)).float(), *lists, torch.randn(len(indices))


# There are empty bags at the start, inside and at the end, and one that holds only padding.
UNEVEN = [4, 2, 0, 1, 1, 5, 2, 2, 3], [0, 0, 3, 5, 5, 9, 9]


def test_every_mode():
    runs = inputs(*UNEVEN), inputs([3], [0]), inputs([], [0, 0])
    assert_both_ways_like_eager(every_kind, *runs)


def test_gradients():
    assert_gradients_like_eager(every_kind, *inputs(*UNEVEN))


def test_rows_as_bags_and_values_that_are_not_finite():
    def function(table, indices):
        return [F.embedding_bag(indices, table, mode=mode, padding_idx=0) for mode in MODES]

    table = torch.randn(6, 3)
    table[:3, 0] = torch.tensor([math.nan, math.nan, -math.inf])
    runs = [(table, torch.randint(6, shape)) for shape in ((20, 3), (9, 2))]
    assert_both_ways_like_eager(function, *runs)


def test_max_norm():
    def function(table, indices):
        shrunk = table.clone()
        return F.embedding_bag(indices, shrunk, max_norm=1.5), shrunk

    assert_like_eager(function, torch.randn(9, 3), torch.randint(9, (3, 2)))


def test_bad_offsets_and_indices_are_errors():
    model = exported(lambda *x: F.embedding_bag(x[1], x[0], x[2]), *inputs(*UNEVEN)[:3])
    for offsets in ([1, 2], [0, 2, 1], [0, 4], [0, -1]):
        with pytest.raises(tenon.Error, match="offsets must rise from 0"):
            model(*inputs([0, 1, 2], offsets)[:3])
    for index in (-1, 6):
        with pytest.raises(tenon.Error, match="out of range"):
            model(*inputs([0, index], [0, 1])[:3])


def test_indices_after_the_last_offset():
    def bag(mode):
        return lambda *x: F.embedding_bag(x[1], x[0], x[2], mode=mode, include_last_offset=True)

    short = inputs([0, 1, 2, 3], [0, 2, 3])[:3]
    assert_like_eager(bag("sum"), *short)
    with pytest.raises(tenon.Error, match="last offset must be the number of indices"):
        exported(bag("mean"), *short)(*short)
