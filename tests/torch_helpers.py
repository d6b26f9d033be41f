"""What the tests of the PyTorch backend share. Eager mode is their reference."""

import torch

import tenon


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
    tensors = filter(torch.is_tensor, inputs)
    leaves = [x.requires_grad_() for x in tensors if x.is_floating_point() or x.is_complex()]
    expected = function(*inputs)
    got = strictly(function, **options)(*inputs)
    assert_close(got, expected)
    weights = [torch.randn_like(y) for y in expected]
    assert_close(*(torch.autograd.grad(ys, leaves, weights) for ys in (got, expected)))


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def _as_real(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def exported(function, *example):
    """Compiles through torch.export, with every size and integer dynamic that can be."""
    auto = torch.export.Dim.AUTO
    sizes = tuple([auto] * x.dim() if torch.is_tensor(x) else auto for x in example)
    model = tenon.compile(torch.export.export(Module(function), example, dynamic_shapes=[sizes]))

    def run(*inputs):
        arrays = (_as_real(torch.as_tensor(x).detach()).numpy() for x in inputs)
        results = model.run(dict(zip([port.name for port in model.inputs], arrays, strict=True)))
        return [torch.from_numpy(y) for y in results.values()]

    return run


def assert_exported_like_eager(function, *runs):
    """`function` gives a list of tensors. The first run's inputs are the example."""
    model = exported(function, *runs[0])
    for inputs in runs:
        assert_close(model(*inputs), [_as_real(y) for y in function(*inputs)])


def assert_both_ways_like_eager(function, *runs):
    """Through torch.export, and through torch.compile with the sizes of the first run."""
    assert_exported_like_eager(function, *runs)
    assert_like_eager(function, *runs[0])


def late(values):
    """A copy that the current CUDA stream writes only after some milliseconds."""
    copy = torch.zeros_like(values)
    torch.cuda._sleep(50_000_000)
    return copy.copy_(values)
