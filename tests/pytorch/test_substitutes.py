"""Operators that only an exported program has a formula for."""

import math

import torch
from torch.nn import functional as F  # noqa: N812

from torch_helpers import assert_close, assert_exported_like_eager, exported


def test_searching_and_ranking():
    def function(x, queries):
        rows, order = x.nan_to_num().sort()
        return [
            torch.searchsorted(rows[0], queries),
            torch.searchsorted(x.nan_to_num(), queries, side="right", sorter=order, out_int32=True),
            *(*x.median(1), *x.median(0, keepdim=True), rows.median(), x.kthvalue(2).values),
        ]

    runs = [[torch.randint(6, (n, m)).float() for m in (size, 9)] for n, size in ((7, 16), (8, 9))]
    runs[1][0][0, 1:3] = runs[1][1][2, 0] = math.nan
    assert_exported_like_eager(function, *runs)


def test_formulas():
    def function(x, weight):
        return [
            *(torch.cdist(x, x * 2, p) for p in (1, 2, math.inf)),
            *(F.bilinear(x, x, weight), F.adaptive_avg_pool3d(weight[None], (2, 3, 4))),
            *(x.round(decimals=2), (x * 99).round(decimals=-1), torch.tril_indices(4, 3, -1)),
            *(x.histc(5), x.round().histc(3, -1, 1), (x * 0).histc(4)),
            *(f(n, 0.5) for f in (torch.fft.fftfreq, torch.fft.rfftfreq) for n in (5, 6)),
        ]

    assert_exported_like_eager(function, (torch.randn(4, 5), torch.randn(3, 5, 5)))


def test_each_expert_takes_its_rows():
    def function(x, ends):
        return [F.grouped_mm(x.bfloat16(), weights, offs=ends).float()]

    weights = torch.randint(-3, 4, (3, 8, 16)).bfloat16()
    runs = (
        (torch.randint(-3, 4, (ends[-1], 8)).float(), torch.tensor(ends, dtype=torch.int32))
        for ends in ([2, 3, 7], [0, 5, 5])
    )
    assert_exported_like_eager(function, *runs)


def test_draws_follow_their_distributions():
    def function(rows):
        count = rows.shape[0]
        draws = rows.multinomial(2)[:, 0], rows[0].multinomial(count, replacement=True)
        return [*draws, torch.randint(1, 4, [count]), torch.randperm(9)]

    rows = torch.tensor([0.0, 1, 3, 0]).repeat(20_000, 1)
    *draws, order = exported(function, rows)(rows)
    shares = torch.stack([each.bincount(minlength=4) for each in draws]) / len(rows)
    assert_close(shares, torch.tensor([[0, 1 / 4, 3 / 4, 0]] * 2 + [[0, *[1 / 3] * 3]]), 0.03)
    assert sorted(order.tolist()) == list(range(9))
