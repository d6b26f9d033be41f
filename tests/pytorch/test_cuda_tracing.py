"""What tracing makes of CUDA tensors, checked without a GPU: the graphs are run on the CPU.

tests/pytorch_cuda runs them on a GPU.
"""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.utils.dlpack import to_dlpack

import tenon
from torch_helpers import Module, assert_close, strictly

aten = torch.ops.aten


def exported(function, inputs, devices=None):
    """A tensor without axes stays on the CPU."""
    devices = devices or ["cuda:0" if x.dim() else "cpu" for x in inputs]
    with FakeTensorMode():
        fakes = [
            torch.empty(x.shape, dtype=x.dtype, device=device)
            for x, device in zip(inputs, devices, strict=True)
        ]
    return torch.export.export(Module(function), tuple(fakes))


def run_as_traced_on_gpu(function, *inputs):
    model = tenon.compile(exported(function, inputs), target="native")
    feed = {port.name: to_dlpack(x) for port, x in zip(model.inputs, inputs, strict=True)}
    (result,) = model.run(feed).values()
    return torch.from_numpy(result.astype("float32"))


def pool_gradient(gradient, x):
    return aten.avg_pool2d_backward(gradient, x, [3, 3], [2, 2], [1, 1], False, False, None)


def loss_gradient(x, scores):
    target, one = scores.argmax(1), x.new_ones([])
    return aten.nll_loss_backward(one, x, target, None, 1, -100, one)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, scale: x * scale + torch.arange(3).to(x.device), [[2, 3], []]),
        (lambda x: functional.interpolate(x, scale_factor=1.5), [[1, 2, 4, 6]]),
        (lambda x: functional.interpolate(x, [7, 5], mode="bilinear"), [[1, 2, 4, 6]]),
        (lambda x, scale: functional.rms_norm(x, [4], scale), [[3, 4], [4]]),
        (pool_gradient, [[1, 2, 3, 3], [1, 2, 6, 6]]),
        (aten._adaptive_avg_pool2d_backward, [[1, 2, 3, 2], [1, 2, 7, 5]]),
        (loss_gradient, [[4, 5], [4, 5]]),
    ],
)
def test_decompositions_keep_to_the_device_of_their_operands(function, shapes):
    inputs = [torch.randn(shape) for shape in shapes]
    assert_close(run_as_traced_on_gpu(function, *inputs), function(*inputs))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (functional.linear, [[5, 16], [8, 16], [8]]),
        (lambda c, a, b: torch.addmm(c, a, b, beta=0.5, alpha=3), [[8], [5, 16], [16, 8]]),
        (lambda *qkv: flash(*qkv, None)[0], [[1, 2, 5, 8]] * 3),
    ],
)
def test_products_in_bf16(function, shapes):
    inputs = [torch.randn(shape).bfloat16() for shape in shapes]
    expected = strictly(function)(*(x.float() for x in inputs))
    error = run_as_traced_on_gpu(function, *inputs) - expected
    assert error.abs().max() <= 2**-7 * expected.abs().max()


def test_one_graph_cannot_span_two_gpus():
    program = exported(lambda x, y: (x + 1, y + 1), [torch.ones(2)] * 2, ["cuda:0", "cuda:1"])
    with pytest.raises(tenon.Error, match="on cuda:0 and cuda:1"):
        tenon.compile(program)


def flash(q, k, v, mask):
    return aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True, scale=0.3)


def cudnn(q, k, v, mask):
    return aten._scaled_dot_product_cudnn_attention(q, k, v, mask.detach(), True, scale=0.3)


def efficient(q, k, v, mask):
    return aten._scaled_dot_product_efficient_attention(q, k, v, mask, True, scale=0.3)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kernel", [flash, cudnn, efficient])
def test_the_attention_kernels_of_gpus_and_their_gradients(kernel, dynamic):
    inputs = [torch.randn(2, 3, 5, size, requires_grad=True) for size in (8, 8, 8, 5)]
    q, k, v, mask = inputs
    hidden = torch.full((5, 5), -torch.inf).triu(1)
    scores = q @ k.mT * 0.3 + (hidden if kernel is flash else mask)
    expected = scores.softmax(-1) @ v
    got = strictly(lambda *given: kernel(*given)[0], dynamic)(*inputs)
    assert_close(got, expected)
    assert got.stride() == kernel(*(x.to("meta") for x in inputs))[0].stride()
    leaves, weight = inputs if kernel is efficient else inputs[:3], torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, leaves, weight) for y in (got, expected)))
