"""Each family of the table against eager mode. A test is one graph, since compiling is its cost."""

import math

import pytest
import torch
from torch.nn import functional as F  # noqa: N812

from torch_helpers import assert_close, assert_gradients_like_eager, assert_like_eager, strictly

EDGES = [-math.inf, -7.5, -2.5, -1, -0.0, 0, 0.3, 0.5, 1, 1.5, 4, math.inf, math.nan]


def test_unary_functions_at_the_edges():
    names = """abs neg sign exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal erf sigmoid
    relu sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh floor ceil round trunc isnan
    isinf isfinite signbit logical_not nan_to_num"""
    functions = [getattr(torch, name) for name in names.split()]
    assert_like_eager(lambda x: [f(x) for f in functions], torch.tensor(EDGES))


def test_fixed_powers_at_the_edges():
    assert_like_eager(lambda x: [x**n for n in (0.5, -0.5, 0, -1, 2, 3)], torch.tensor(EDGES))


def test_binary_functions_at_the_edges():
    names = """add sub mul div floor_divide remainder fmod pow maximum minimum fmax fmin atan2
    copysign lt le gt ge eq ne"""
    functions = [getattr(torch, name) for name in names.split()]
    edges = torch.tensor(EDGES)
    assert_like_eager(lambda x, y: [f(x, y) for f in functions], edges[:, None].clone(), edges)


def test_integers_booleans_and_promotion():
    def function(i, j, small, mask, x):
        return [
            *(i // j, i % j, i.fmod(j), i.div(j, rounding_mode="trunc"), i / j, i**2, -small),
            *(i & j, i | 3, i ^ j, ~i, i << 2, i >> 1, small + 200, small * 0.5, small.sum()),
            *(mask + mask, mask * mask, ~mask, mask & (i > 0), mask.sum(), mask.cumsum(0)),
            *(i > 0.5, i + x, x // 0.3, x % -0.3, x.long(), x.bool(), i.clamp(-2, 2), i.sqrt()),
            *(torch.where(mask, i, x), torch.add(i, j, alpha=3), mask.any(), mask.all(), 2**small),
        ]

    i, j = torch.tensor([-7, -1, 0, 5, 9]), torch.tensor([2, -3, 4, -2, 3], dtype=torch.int32)
    small = torch.tensor([0, 1, 2, 100, 255], dtype=torch.uint8)
    assert_like_eager(function, i, j, small, i % 2 == 0, 3 * torch.randn(5))


def test_floor_division_of_the_extreme_integers():
    extremes = torch.tensor([[-(2**63)], [2**63 - 1]])
    assert_like_eager(torch.floor_divide, extremes, torch.tensor([3, -3, 2]), tolerance=0)


def test_a_float_wraps_into_a_narrow_integer():
    x = torch.tensor([-300.5, -1, -0.5, 127.9, 255.9, 300.5, 70000])
    types = torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32
    got = strictly(lambda x: [x.to(dtype) for dtype in types])(x)
    assert [y.tolist() for y in got] == [x.long().to(dtype).tolist() for dtype in types]
    assert torch.equal(got[0], x.to(torch.uint8))


def test_scalar_tensors_as_operands():
    def function(x, position, row):
        safe_softmax = torch.ops.aten._safe_softmax
        return [row.take(position), torch.bucketize(x, row), safe_softmax(x, 0), x.cumsum(0)]

    assert_like_eager(function, torch.tensor(1.5), torch.tensor(-2), torch.arange(4.0))


def test_norms_in_f64_keep_all_of_epsilon():
    def function(x, row):
        return [
            *torch.native_layer_norm(x, [4], row, row, 0.1),
            F.layer_norm(x * 1e-30, [3, 4], eps=1e-60),
            F.batch_norm(x, row, row.abs(), eps=0.1),
        ]

    assert_like_eager(
        function, torch.randn(3, 4).double(), torch.randn(4).double(), tolerance=1e-13
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_shapes_and_indexing(dynamic):
    def function(x, rows, columns):
        written = x.clone()
        written[:, rows] = 2.0
        written[written > 1] = -1.0
        written = written.masked_scatter(x < 0, x * 2)
        places = columns.expand(x.shape[0], x.shape[1], -1)
        return [
            *(x[:, 1::2] + 1, x[-1] + 1, x.flip(0, 2), x.repeat(2, 1, 1, 2), x.roll(2, 1)),
            *(x.tril(), x.take(rows), torch.bucketize(x, torch.tensor([-1, 0, 0.5]), right=True)),
            *(torch.cat(x.split([1, x.shape[2] - 1], 2)[::-1], 2), torch.stack([x, x], 1), written),
            *(F.pad(x, (1, -1, 2, 0), value=3), F.pad(x, (2, 1), mode="reflect")),
            *(x[rows], x[:, rows, columns], x[rows, :, columns], x[:, rows[:, None], -columns]),
            *(x.gather(2, places), x.scatter_add(2, places, x), x.index_select(1, rows)),
            *(x.diagonal(1, 2, 0) + 1, x.unfold(2, 3, 2) + 1, x.index_add(1, rows, x[:, :2])),
            x.scatter_reduce(2, places, x, "amax", include_self=False),
            torch.arange(1, x.shape[2], 2) * x.shape[0] + torch.full([1], x.shape[1] / 2),
        ]

    inputs = torch.randn(3, 4, 7), torch.tensor([2, 0]), torch.tensor([5, 5])
    assert_like_eager(function, *inputs, dynamic=dynamic)


def test_reductions():
    def function(x):
        return [
            *(x.sum(), x.sum((0, 2)), x.mean(1, keepdim=True), x.prod(2), x.amax((1, 2)), x.min()),
            *(*x.max(1), *x.min(-1, keepdim=True), x.argmax(), x.argmin(0), x.var(1), x.std()),
            *(x.cumsum(1), x.cumprod(2), x.logsumexp(0), x.norm(dim=1), *x.topk(2), *x.sort(1)),
            *(x.softmax(0), x.log_softmax(-1), x.sum().sum(0), x[:0].sum(0), x.double().mean()),
        ]

    assert_like_eager(function, torch.randn(3, 4, 5))


def test_gradients_of_activations_norms_and_losses():
    def function(x, scale, labels):
        activations = F.relu, F.gelu, F.silu, F.elu, F.leaky_relu, F.hardswish, F.softplus
        return [
            *(f(x) for f in activations),
            *(F.gelu(x, approximate="tanh"), x.softmax(1), x[:, 1:4:2] * 2, x.amax(1)),
            *(F.layer_norm(x, [6], scale, scale), F.rms_norm(x, [6], scale)),
            *(F.group_norm(x, 2, scale, scale), F.embedding(labels, x)),
            *(F.cross_entropy(x, labels, ignore_index=1), F.mse_loss(x, x.flip(0))),
        ]

    assert_gradients_like_eager(
        function, torch.randn(4, 6), torch.randn(6), torch.tensor([3, 1, 0, 3])
    )


def test_maximum_splits_the_gradient_of_a_tie():
    x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    y = torch.tensor([3.0, 2.0, 1.0], requires_grad=True)
    strictly(lambda a, b: torch.maximum(a, b).sum())(x, y).backward()
    assert x.grad.tolist() == [0, 0.5, 1]
    assert y.grad.tolist() == [1, 0.5, 0]


def test_gradients_of_convolutions():
    def function(x, weight, bias):
        return [
            F.conv2d(x, weight, bias, padding=1),
            F.conv2d(x, weight[:, :2], stride=(2, 3), padding=(0, 2), dilation=(2, 1), groups=2),
            F.conv2d(x, weight[:, :1], stride=2, groups=4),
            F.conv_transpose2d(x, weight, bias, stride=2, padding=1, output_padding=1),
            F.conv1d(x[:, :, 0], weight[:, :, 0], padding=3),
            F.conv2d(x[:0], weight, bias),
        ]

    assert_gradients_like_eager(
        function, torch.randn(2, 4, 8, 9), torch.randn(4, 4, 3, 2), torch.randn(4)
    )


def test_gradients_of_pooling_and_resizing():
    def function(x):
        return [
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x[0], 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (2, 3), padding=1, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, size=(5, 11), mode="bilinear"),
        ]

    assert_gradients_like_eager(function, torch.randn(2, 3, 8, 7))


def test_gradients_whose_sizes_are_formulas():
    x = torch.randn(2, 3, 5, 6)
    assert_gradients_like_eager(lambda x: [F.unfold(x, (2, 3), padding=(1, 2))], x, dynamic=True)


def test_gradients_of_attention():
    def function(q, k, v, mask):
        return [
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(q[:, :2], k, v, mask, scale=0.3),
        ]

    mask = torch.rand(5, 6) < 0.7
    mask[1] = False
    q, k, v = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 6, 8), torch.randn(2, 2, 6, 8)
    assert_gradients_like_eager(function, q, k, v, mask)


def test_random_numbers_follow_the_seed_and_their_distribution():
    function = strictly(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25), torch.randn_like(x)))
    x = torch.ones(200, 500, requires_grad=True)
    torch.manual_seed(1)
    first, second, normal = function(x)
    assert not torch.equal(function(x)[0], first)
    torch.manual_seed(1)
    assert torch.equal(function(x)[0], first)

    dropped = first == 0
    assert dropped.float().mean() == pytest.approx(0.25, abs=0.01)
    for other in (second == 0, dropped.roll(1, 0), dropped.roll(1, 1)):
        assert (dropped & other).float().mean() == pytest.approx(0.25**2, abs=0.005)
    assert torch.std_mean(normal) == pytest.approx((1, 0), abs=0.02)
    first.sum().backward()
    assert_close(x.grad, first)
