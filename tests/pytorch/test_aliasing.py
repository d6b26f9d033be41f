"""Views, clones and in-place writes. TENON_SEEDS=FIRST,COUNT picks other random programs."""

import os
import random

import pytest
import torch

from tenon.pytorch import EagerFallbackWarning
from torch_helpers import assert_close, strictly

FIRST, COUNT = map(int, os.environ.get("TENON_SEEDS", "0,16").split(","))


def random_step(rng, values):
    """A function of the values so far, which gives another."""
    i = rng.randrange(len(values))
    shape = values[i].shape
    j = rng.choice([j for j, other in enumerate(values) if other.shape == shape])
    axis = rng.randrange(len(shape))
    start = rng.randrange(shape[axis])
    part = (slice(None),) * axis + (slice(start, None, rng.choice([1, 2])),)
    steps = [
        lambda v: v[i][part],
        lambda v: v[i].transpose(0, axis),
        lambda v: v[i].select(axis, start).unsqueeze(0),
        lambda v: v[i].chunk(2, axis)[-1],
        lambda v: v[i].reshape(-1, shape[-1]),
        lambda v: v[i].flatten(),
        lambda v: v[i].contiguous(),
        lambda v: v[i].clone(),
        lambda v: v[i] - v[j],
        lambda v: v[i].add_(1),
        lambda v: v[i].neg_(),
        lambda v: v[i].add_(v[j].clone()),
        lambda v: v[i].copy_(v[j].flip(axis)),
        lambda v: v[i][part].fill_(start),
    ]
    return rng.choice(steps + [lambda v: v[i].diagonal()] * (len(shape) > 1))


def new_inputs():
    numbers = torch.arange(24.0)
    return [
        numbers.clone().view(2, 3, 4),
        (numbers * 2).view(6, 4).T,
        (numbers * 3).view(4, 6)[1:, ::2],
    ]


def sharing(tensors):
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [storages.index(storage) for storage in storages]


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_random_programs(seed):
    rng = random.Random(seed)
    values, steps = new_inputs(), []
    for _ in range(12):
        steps.append(random_step(rng, values))
        values.append(steps[-1](values))
    returned = rng.sample(range(len(values)), 5)

    def program(*inputs):
        values = list(inputs)
        for step in steps:
            values.append(step(values))
        return [values[i] for i in returned]

    ours, theirs = new_inputs(), new_inputs()
    ours += strictly(program, dynamic=False)(*ours)
    theirs += program(*theirs)
    assert_close(ours, theirs, tolerance=0)
    assert sharing(ours) == sharing(theirs)


def test_views_of_a_reshaped_copy_share_its_storage():
    def function(x):
        flat = x.T.flatten()
        return flat, flat[6:].fill_(1)

    assert sharing(strictly(function)(torch.zeros(4, 6))) == [0, 0]


def test_a_lazily_negated_input_keeps_its_sign():
    x = torch.tensor([1 + 2j, 3 - 4j])
    compiled = torch.compile(lambda x: x[1:].exp().log() + x, backend="tenon")
    assert_close(compiled(x.imag), torch.tensor([-2.0, -8.0]))
    with pytest.warns(EagerFallbackWarning, match="negated"):
        assert_close(compiled(x.conj().imag), torch.tensor([2.0, 8.0]))


def test_a_cache_is_updated_where_it_lies():
    def update(cache, position, row):
        cache[:, position] = row.clone()
        return cache.sum()

    models = []
    cache, position, row = torch.zeros(2, 100, 8), torch.tensor([7]), torch.ones(2, 1, 8)
    assert strictly(update, on_compile=models.append)(cache, position, row) == 16
    assert cache[:, 7].sum() == 16
    assert models[0].report()["copies"] == []


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("parts", [lambda x: (x[:, :3], x[:, 3:]), lambda x: (x[1:], x[:-1])])
def test_inputs_may_share_a_storage(parts, dynamic):
    def function(a, b):
        a.mul_(2)
        return a + b

    ours, theirs = torch.arange(24.0).view(4, 6), torch.arange(24.0).view(4, 6)
    assert_close(strictly(function, dynamic)(*parts(ours)), function(*parts(theirs)))
    assert_close(ours, theirs)


def test_results_have_the_strides_of_eager_mode_and_inputs_are_not_copied():
    models = []
    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    repeated = torch.randn(5).expand(2, 3, 4, 5)
    result = strictly(lambda x, y: x * y, on_compile=models.append)(image, repeated)
    assert_close(result, image * repeated)
    assert result.stride() == image.stride()
    assert sorted(info.shape for info in models[0].inputs) == [(1, 1, 1, 5), (2, 4, 5, 3)]
    assert len(models[0].report()["steps"]) == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.filterwarnings("ignore::tenon.pytorch.EagerFallbackWarning")
def test_the_offset_of_as_strided_counts_from_the_start_of_the_storage(dynamic):
    def function(x):
        return [
            x.as_strided((2,), (1,), 2) + 0,
            x.as_strided((2,), (2,)) + 0,
            torch.as_strided(x[1:], (2,), (1,), storage_offset=4),
            torch.as_strided_scatter(x, -x[:2], (2,), (1,), 3) + 0,
        ]

    compiled, base = strictly(function, dynamic, strict=False), torch.arange(10.0)
    for start in (2, 0, 1, 3):
        assert_close(compiled(base[start : start + 6]), function(base[start : start + 6]))


@pytest.mark.filterwarnings("ignore::tenon.pytorch.EagerFallbackWarning")
def test_a_write_in_place_keeps_the_offset_of_an_input():
    def function(x):
        x += 1
        return x.as_strided((3,), (2,), 3) + 0

    compiled = strictly(function, dynamic=False, strict=False)
    for start in (0, 2):
        assert_close(compiled(torch.arange(12.0)[start:][:9]), function(torch.arange(12.0)[start:]))
