"""torch.compile and exported programs on CUDA tensors."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import tenon
from tenon.pytorch import EagerFallbackWarning
from torch_helpers import (
    assert_close,
    assert_gradients_like_eager,
    assert_like_eager,
    late,
    strictly,
)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


def mlp():
    return nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.LayerNorm(48), nn.Linear(48, 8)).cuda()


def convolutions():
    layers = nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AvgPool2d(2)
    return nn.Sequential(*layers, nn.Conv2d(16, 8, 1)).cuda()


def encoder():
    return nn.TransformerEncoderLayer(64, 2, 96, 0, batch_first=True).cuda()


MODELS = [(mlp, [5, 32]), (convolutions, [2, 8, 12, 12]), (encoder, [2, 9, 64])]


def assert_within_rounding(got, expected):
    """A few roundings to the type of `got`, against a result in f32."""
    assert (got - expected).norm() <= 2 * torch.finfo(got.dtype).eps * expected.norm()


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(("make", "shape"), MODELS)
def test_inference_runs_on_the_gpu(make, shape, freeze):
    models = []
    assert_like_eager(make().eval(), random(*shape), freeze=freeze, on_compile=models.append)
    assert [model.gpu for model in models] == [0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("make", "shape"), MODELS)
@torch.no_grad()
def test_half_precision(make, shape, dtype):
    model, x = make().eval().to(dtype), random(*shape, dtype=dtype)
    got = strictly(model, freeze=True)(x)
    assert got.dtype == dtype
    assert_within_rounding(got, copy.deepcopy(model).float()(x.float()))


@pytest.mark.parametrize(("make", "shape"), MODELS)
def test_gradients(make, shape):
    model = make().eval()
    assert_gradients_like_eager(lambda x: [model(x)], random(*shape))


@pytest.mark.parametrize(
    "kernel",
    [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION],
    ids=str,
)
def test_each_attention_kernel(kernel):
    def attend(*qkv):
        return functional.scaled_dot_product_attention(*qkv, is_causal=True)

    inputs = [random(2, 3, 40, 64, dtype=torch.bfloat16).requires_grad_() for _ in range(3)]
    with sdpa_kernel(kernel):
        got, eager = strictly(attend)(*inputs), attend(*inputs)
    assert got.stride() == eager.stride()
    wide = [x.detach().float().requires_grad_() for x in inputs]
    expected, weight = attend(*wide), torch.randn_like(got)
    assert_within_rounding(got, expected)
    gradients = torch.autograd.grad(expected, wide, weight.float())
    for pair in zip(torch.autograd.grad(got, inputs, weight), gradients, strict=True):
        assert_within_rounding(*pair)


@torch.no_grad()
def test_one_model_serves_every_size():
    models, model = [], mlp()
    compiled = strictly(model, dynamic=True, on_compile=models.append)
    for rows in (5, 9, 130, 5):
        x = random(rows, 32)
        assert_close(compiled(x), model(x))
    assert len(models) == 1


def test_tensors_of_the_cpu_mix_in():
    def function(x, scale, offsets):
        y = x * scale + offsets.to(x.device)
        return y, y.sum(0).cpu(), scale + 1

    assert_like_eager(function, random(4, 3), torch.tensor(2.5), torch.randn(3))


def test_an_input_is_written_in_place():
    def write(cache, position, row):
        cache.index_copy_(0, position, row)
        return cache.sum(0)

    cache, position, row = random(6, 4), torch.tensor([2], device="cuda"), random(1, 4)
    expected = cache.clone()
    assert_close(strictly(write)(cache, position, row), write(expected, position, row))
    assert_close(cache, expected)


@torch.no_grad()
def test_a_write_to_a_frozen_weight_is_noticed():
    models, model, x = [], mlp(), random(5, 32)
    compiled = strictly(model, freeze=True, on_compile=models.append)
    for _ in range(2):
        assert_close(compiled(x), model(x))
    model[0].weight.data.mul_(2)
    assert_close(compiled(x), model(x))
    assert len(models) == 2


def test_it_runs_on_the_current_stream():
    compiled = strictly(lambda x: x * 2 + 1)
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 2:
        values = random(5, 4)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            assert_close(compiled(late(values)), values * 2 + 1)


def test_random_numbers_follow_the_gpus_seed():
    compiled, x = strictly(lambda x: functional.dropout(x, 0.5)), random(1000)
    draws = []
    for seed in (1, 1, 2):
        torch.cuda.manual_seed(seed)
        draws.append(compiled(x) != 0)
    assert draws[0].equal(draws[1]) and not draws[0].equal(draws[2])
    assert 400 < draws[0].sum() < 600


def test_lacking_operators_run_in_eager_mode():
    def function(x):
        return (x.abs() + 1).lgamma() * 2

    x = random(7)
    with pytest.warns(EagerFallbackWarning, match="lgamma"):
        assert_close(torch.compile(function, backend="tenon")(x), function(x))


def test_an_index_out_of_range_leaves_the_gpu_usable():
    table = nn.Embedding(5, 3).cuda().requires_grad_(False)
    with pytest.raises(tenon.Error, match="out of range"):
        strictly(table)(torch.tensor([0, 5], device="cuda"))
    assert_like_eager(table, torch.tensor([0, 4], device="cuda"))


@torch.no_grad()
def test_an_exported_program_runs_where_its_tensors_lie():
    module, x = mlp(), random(5, 32)
    model = tenon.compile(torch.export.export(module, (x,)))
    (y,) = model.run({model.inputs[0].name: x}).values()
    assert model.gpu == 0
    assert_close(torch.from_dlpack(y), module(x))
