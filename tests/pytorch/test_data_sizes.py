"""Results whose size depends on data."""

import math

import pytest
import torch

import tenon
from tenon.pytorch import EagerFallbackWarning
from torch_helpers import (
    assert_both_ways_like_eager,
    assert_close,
    assert_gradients_like_eager,
    exported,
    strictly,
)


def test_masks():
    def function(x, rows):
        mask, written = x > 0, x.clone()
        written[mask] = x[mask].cumsum(0)
        return [
            *(
                x.nonzero(),
                x[mask] * 2,
                x[mask[:, 0, 0]],
                x[:, mask[0]],
                x[..., mask[0, 0]].sum(-1),
            ),
            *(x.masked_select(mask[0]), *torch.where(mask[0]), x[mask[:, :, 0], rows[:1]], written),
            *(x[mask].mean(), x[mask].sort().values[:3], torch.nonzero_static(mask, size=5)),
        ]

    rows = torch.tensor([1, 0])
    inputs = torch.randn(3, 4, 5), -torch.ones(2, 3, 4), torch.ones(4, 2, 3), torch.randn(1, 1, 2)
    assert_both_ways_like_eager(function, *((x, rows) for x in inputs))


def test_unique_values_and_counts():
    def function(x, counts):
        everything = {"return_inverse": True, "return_counts": True}
        return [
            *(*x.unique(**everything), *counts.unique(dim=1, **everything), (counts > 0).unique()),
            *(*x.unique_consecutive(**everything), counts.unique_consecutive(dim=0)),
            *(counts[0].bincount(), counts[0].bincount(counts[1] * 0.5, minlength=2)),
            *(
                counts.repeat_interleave(counts[0], dim=1),
                counts[0].repeat_interleave(counts[1, :1]),
            ),
        ]

    runs = [
        (torch.randint(4, (3, 5)).float(), torch.randint(3, (3, 9))),
        (torch.tensor([[2, 2, math.inf, math.nan]]), torch.zeros(2, 4, dtype=torch.int64)),
    ]
    assert_both_ways_like_eager(function, *runs)


def test_each_nan_is_unique():
    x = torch.tensor([math.nan, 1, math.nan, 1])
    assert_close(exported(torch.unique, x)(x), [torch.tensor([1, math.nan, math.nan])])


def test_items_as_sizes_positions_and_numbers():
    def function(x, numbers):
        count, position = numbers[0].item(), numbers[1].item()
        written = x.clone()
        written[position:] = 7
        return [
            *(x[:count] + torch.ones(count).sum(), torch.arange(count), x.repeat(count, 1)),
            *(x[position] * position, x[position:count] + 1, x * x.max().item(), written),
            *(x * (x > 1).any().item(), x.narrow(0, position, 1) + 1),
        ]

    x = torch.randn(4, 3)
    assert_both_ways_like_eager(
        function, *((x, torch.tensor(n)) for n in ([3, 1], [0, -2], [6, 3]))
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_one_model_serves_every_count(dynamic):
    def function(x):
        chosen = x[x[:, 0] > 0]
        return [chosen.T.exp(), chosen.bfloat16(), x.nonzero(), chosen.lgamma() * chosen.shape[0]]

    models = []
    compiled = strictly(function, dynamic, strict=False, on_compile=models.append)
    with pytest.warns(EagerFallbackWarning, match="eager mode: aten.lgamma.default$"):
        for x in (torch.randn(6, 3), torch.zeros(6, 3), torch.ones(6, 3)):
            got, expected = compiled(x), function(x)
            assert_close(got, expected)
    assert [y.stride() for y in got] == [y.stride() for y in expected]
    assert len(models) == 2


@pytest.mark.parametrize("least", [0, 9])
def test_gradients(least):
    def function(x, counts):
        mask = x > least
        return [x[mask].exp(), x.masked_select(mask), x.repeat_interleave(counts, dim=0)]

    assert_gradients_like_eager(function, torch.randn(3, 4), torch.tensor([2, 0, 3]))


def checked_count(x):
    torch._check((x > 0).nonzero().shape[0] <= 2)
    return [x + 1]


def checked_item(x):
    count = x.sum().item()
    torch._check(count == x.shape[0])
    return [torch.ones(count)]


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (checked_count, [1, 1, 1], r"exported for u\d+ <= 2, but u\d+ is 3"),
        (checked_item, [1, 1, 5], "exported for the number 3, but it is 7"),
        (lambda x: [x.repeat_interleave(x)], [2, -1, 1], "a count is negative"),
        (lambda x: [x.bincount()], [2, -1, 1], "out of range"),
        (lambda x: [torch.ones(x[0].item())], [-1, 0, 0], "-1 is not a valid size"),
    ],
)
def test_bad_data_is_an_error(function, bad, message):
    good = torch.tensor([2, 0, 1])
    model = exported(function, good)
    assert_close(model(good), function(good))
    with pytest.raises(tenon.Error, match=message):
        model(torch.tensor(bad))
