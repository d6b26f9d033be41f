"""Each family of the table against eager mode. A test is one graph, since compiling is its cost."""

import math

import pytest
import torch
from torch.nn import functional as F  # noqa: N812
from torch.utils.checkpoint import checkpoint

import tenon
from torch_helpers import assert_close, assert_gradients_like_eager, assert_like_eager, strictly

EDGES = [-math.inf, -7.5, -2.5, -1, -0.0, 0, 0.3, 0.5, 1, 1.5, 4, math.inf, math.nan]


def test_unary_functions_at_the_edges():
    names = """abs neg sign exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal erf sigmoid
    relu sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh floor ceil round trunc isnan
    isinf isfinite signbit logical_not nan_to_num angle"""
    functions = [getattr(torch, name) for name in names.split()]
    assert_like_eager(lambda x: [f(x) for f in functions], torch.tensor(EDGES))


def test_fixed_powers_at_the_edges():
    assert_like_eager(lambda x: [x**n for n in (0.5, -0.5, 0, -1, 2, 3)], torch.tensor(EDGES))


def test_binary_functions_at_the_edges():
    names = """add sub mul div floor_divide remainder fmod pow maximum minimum fmax fmin atan2
    copysign hypot lt le gt ge eq ne"""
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


@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder, torch.fmod])
def test_an_integer_divided_by_zero_is_an_error(divide):
    compiled, x = strictly(lambda x, y: divide(x, y)), torch.tensor([7, -7])
    assert_close(compiled(x, torch.tensor([2, 3])), divide(x, torch.tensor([2, 3])))
    with pytest.raises(tenon.Error, match="divided by zero"):
        compiled(x, torch.tensor([2, 0]))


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


# The long ones go a block of queries at a time.
@pytest.mark.parametrize(("queries", "keys"), [(5, 6), (700, 500), (500, 700)])
def test_gradients_of_attention(queries, keys):
    def function(q, k, v, mask):
        return [
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(q[:, :2], k, v, mask, scale=0.3),
        ]

    mask = torch.rand(queries, keys) < 0.7
    mask[1] = False
    q, k, v = torch.randn(2, 4, queries, 8), torch.randn(2, 2, keys, 8), torch.randn(2, 2, keys, 8)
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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_are_exact_at_powers(dtype):
    limits = torch.finfo(dtype)
    twos = torch.arange(math.log2(limits.tiny * limits.eps), int(math.log2(limits.max / 1.5)) + 1)
    tens = torch.arange(int(math.log10(limits.tiny)), int(math.log10(limits.max)) + 1)
    x = twos.double().exp2().to(dtype)
    y = torch.tensor([float(f"1e{n}") for n in tens.tolist()], dtype=dtype)
    logarithms = strictly(lambda x, y: (x.log2(), y.log10()))
    assert [each.tolist() for each in logarithms(x, y)] == [twos.tolist(), tens.tolist()]

    above = logarithms(*(each.nextafter(each * 2) for each in (x, y)))
    assert (above[0] >= twos).all()
    assert (above[1] >= tens).all()
    x, y = (each * (1 + torch.rand_like(each) / 2) for each in (x, y))
    torch.testing.assert_close(logarithms(x, y), (x.log2(), y.log10()), rtol=4 * limits.eps, atol=0)


def test_deviations_at_extreme_scales():
    def function(x):
        return [x.std(1), x.var(1), *torch.std_mean(x, 1), *torch.var_mean(x, 1, correction=0)]

    x = torch.randn(5, 50) * torch.tensor([[1e22], [1e-25], [5e18], [1e37], [0]])
    x[-1] = 3e37
    torch.testing.assert_close(strictly(function)(x), function(x), rtol=1e-5, atol=1e-44)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_scalars_are_rounded_to_16_bits_where_eager_mode_rounds_them(dtype):
    def function(x, scalar, counts):
        return [
            *(x % 0.3, 0.3 % x, 301 % x, x.fmod(0.3), x % scalar, counts % x, x - 0.3, scalar - x),
            *(x.add(x.flip(0), alpha=0.3), x.abs() ** 7.3, 1.003 ** (x * 30), 30.3 // x),
            *(x * 1e5, x / 1e5, x // 0.3, x.div(x.flip(0), rounding_mode="trunc")),
        ]

    inputs = (torch.arange(-40, 60) * 0.3).to(dtype), torch.tensor(0.3), torch.arange(2040, 2140)
    got, expected = strictly(function)(*inputs), function(*inputs)
    torch.testing.assert_close(got, expected, rtol=torch.finfo(dtype).eps, atol=0, equal_nan=True)


def test_random_numbers_in_16_bits_are_drawn_in_f32():
    def function(x):
        return F.dropout(x, 0.001), torch.rand_like(x), torch.empty_like(x).uniform_(1, 2)

    x = torch.ones(1_000_000, dtype=torch.bfloat16)
    for got, expected in zip(strictly(function)(x), function(x), strict=True):
        assert got.max() == expected.max()
        shares = [(y == y.min()).double().mean().item() for y in (got, expected)]
        assert shares[0] == pytest.approx(shares[1], rel=0.15)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("saving", ["budget", "checkpoint"])
@pytest.mark.filterwarnings("ignore::tenon.pytorch.EagerFallbackWarning")
def test_the_backward_pass_uses_the_forward_random_numbers(saving, dynamic):
    def noisy(x):
        scaled = F.dropout(x.exp(), 0.3) * torch.randn_like(x) * torch.randint_like(x, 9)
        return F.rrelu(scaled, training=True)

    def function(x):
        return checkpoint(noisy, x, use_reentrant=False) if saving == "checkpoint" else noisy(x)

    x = torch.randn(16, 64, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=float(saving != "budget")):
        y = strictly(function, dynamic, strict=False)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_equal_draws_stay_apart_in_training():
    def function(x):
        return [x + torch.randn_like(x) for _ in range(2)]

    assert not torch.equal(*strictly(function)(torch.ones(9, requires_grad=True)))


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_value_that_is_not_finite_reaches_only_what_reads_it(poison):
    def function(images, grid, labels):
        layers = [
            lambda x: F.avg_pool2d(x, 3, 2, 1),
            lambda x: F.avg_pool3d(x, (1, 2, 2), (1, 3, 1)),
            lambda x: F.adaptive_avg_pool2d(x, (4, 9)),
            lambda x: F.max_pool2d(x, 2),
            lambda x: F.interpolate(x, size=(6, 9), mode="bilinear"),
            lambda x: F.grid_sample(x.detach(), grid, align_corners=False) + x[..., :1, :1],
            lambda x: F.nll_loss(x, labels, reduction="none", ignore_index=2),
            lambda x: F.nll_loss(x[..., 1, 1], labels[:, 0, 0], grid[0, 0, :3, 0]),
            F.softshrink,
        ]
        return [layer(x) for layer, x in zip(layers, images, strict=True)]

    def poisoned(shape):
        x = torch.randn(shape)
        x.view(-1)[::37] = poison
        return x

    images = [poisoned((2, 3, 6, 7)).requires_grad_() for _ in range(9)]
    inputs = images, torch.rand(2, 5, 5, 2) * 3 - 1.5, torch.randint(3, (2, 6, 7))
    got, expected = strictly(function)(*inputs), function(*inputs)
    assert_close(got, expected)
    weights = [poisoned(y.shape) for y in expected]
    assert_close(*(torch.autograd.grad(ys, images, weights) for ys in (got, expected)))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear"])
def test_resizing_picks_the_pixels_of_eager_mode(mode):
    def function(*images):
        scales = 0.2, 1 / 3, 0.7, 1.05, 2.05
        return [F.interpolate(x, scale_factor=scale, mode=mode) for x in images for scale in scales]

    wide = torch.randn(1, 4, 10, 130)
    assert_like_eager(function, wide, wide[..., :15].clone(memory_format=torch.channels_last))
