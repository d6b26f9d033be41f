"""What the tests of the PyTorch backend share. Eager mode is their reference."""

import torch


def strictly(function, dynamic=None, **options):
    """Compiles all of `function`: neither Dynamo nor Tenon may leave a part to eager mode."""
    options = {"strict": True, **options}
    return torch.compile(
        function, backend="tenon", fullgraph=True, dynamic=dynamic, options=options
    )


def assert_close(got, expected, tolerance=1e-4):
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def assert_like_eager(function, *inputs, tolerance=1e-4, **options):
    with torch.no_grad():
        assert_close(strictly(function, **options)(*inputs), function(*inputs), tolerance)


def assert_gradients_like_eager(function, *inputs, **options):
    """`function` gives a list of tensors."""
    leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    expected = function(*inputs)
    got = strictly(function, **options)(*inputs)
    assert_close(got, expected)
    weights = [torch.randn_like(y) for y in expected]
    assert_close(*(torch.autograd.grad(ys, leaves, weights) for ys in (got, expected)))


def late(values):
    """A copy that the current CUDA stream writes only after some milliseconds."""
    copy = torch.zeros_like(values)
    torch.cuda._sleep(50_000_000)
    return copy.copy_(values)
