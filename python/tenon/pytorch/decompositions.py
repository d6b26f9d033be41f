"""What tracing expands into the operators of the table: PyTorch's own decompositions, and ours
where it has none that will do."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._decomp.decompositions import Reduction

from tenon.pytorch.attention import ATTENTION
from tenon.pytorch.fused_layers import FUSED_LAYERS
from tenon.pytorch.lower import LOWERINGS
from tenon.pytorch.lower.windows import per_axis
from tenon.pytorch.resizing import RESIZING

aten = torch.ops.aten
Tensor = Any

_BEYOND_CORE_ATEN = """
    _adaptive_avg_pool2d _batch_norm_no_update addmv batch_norm_backward dist elu linalg_vector_norm
    upsample_bicubic2d upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d permute_copy view_copy unbind_copy narrow_copy
"""
_NORMALISATIONS = """
    _batch_norm_with_update_functional _native_batch_norm_legit _native_batch_norm_legit_functional
    native_batch_norm native_group_norm
"""


def _convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_shape: Sequence[int] | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    is_transposed: bool,
    _output_padding: list[int],
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    rank = x.dim() - 2
    window = [per_axis(list(setting), rank) for setting in (stride, padding, dilation)]
    to_input = to_weight = to_bias = None
    if wanted[0] and is_transposed:
        to_input = aten.convolution(gradient, weight, None, *window, False, [0] * rank, groups)
        to_input = _cropped(to_input, x)
    elif wanted[0]:
        to_input = _spread_back(gradient, weight, x, window, groups)
    if wanted[1] and x.shape[0] == 0:
        to_weight = torch.zeros_like(weight)
    elif wanted[1]:
        image, kernel = (gradient, x) if is_transposed else (x, gradient)
        to_weight = _cropped(_correlate_over_batch(image, kernel, window, groups), weight)
    if wanted[2]:
        to_bias = gradient.sum([0, *range(2, x.dim())])
    return to_input, to_weight, to_bias


def _cropped(x: Tensor, like: Tensor) -> Tensor:
    """To the image size of `like`, and with its strides."""
    for axis, size in enumerate(like.shape[2:], 2):
        x = aten.slice(x, axis, 0, size)
    return aten.copy(torch.empty_like(like), x)


def _spread_back(
    gradient: Tensor, weight: Tensor, x: Tensor, window: list[list[int]], groups: int
) -> Tensor:
    """The gradient of a convolution's input. At a stride of 1 it is a convolution itself."""
    stride, padding, dilation = window
    spans = [(size - 1) * step for size, step in zip(weight.shape[2:], dilation, strict=True)]
    margins = [span - pad for span, pad in zip(spans, padding, strict=True)]
    if all(step == 1 for step in stride) and all(margin >= 0 for margin in margins):
        swapped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        flipped = swapped.flip(list(range(2, x.dim())))
        result = aten.convolution(
            gradient, flipped, None, stride, margins, dilation, False, [0], groups
        )
    else:
        # Enough to reach the pixels that no window covers. What is too much is cropped.
        extra = [step - 1 for step in stride]
        result = aten.convolution(gradient, weight, None, *window, True, extra, groups)
    return _cropped(result, x)


def _correlate_over_batch(
    image: Tensor, kernel: Tensor, window: list[list[int]], groups: int
) -> Tensor:
    """The gradient of a weight: a convolution in which batch and channels trade places."""
    stride, padding, dilation = window
    images = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    kernels = kernel.transpose(0, 1)
    result = aten.convolution(images, kernels, None, dilation, padding, stride, False, [0], groups)
    return result.transpose(0, 1)


def _share_out(gradient: Tensor, axis: int, firsts: Tensor, ends: Tensor, most: int) -> Tensor:
    """Gives each position the sum along `axis` of the windows from its first to before its end.

    It selects them, since a product with zeros would spread a NaN to every position.
    """
    behind = [1] * (-1 - axis)
    windows = firsts + torch.arange(most, device=gradient.device).unsqueeze(1)
    in_range = windows.clamp(max=gradient.shape[axis] - 1)
    shares = aten.index(gradient, [*[None] * (gradient.dim() + axis), in_range])
    is_covering = (windows < ends).view(*windows.shape, *behind)
    return torch.where(is_covering, shares, 0).sum(axis - 1)


def _average_pool_backward(
    rank: int,
    gradient: Tensor,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    _ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    settings = (per_axis(list(setting), rank) for setting in (kernel, stride or kernel, padding))
    for axis, width, step, pad in zip(range(-rank, 0), *settings, strict=True):
        starts = torch.arange(gradient.shape[axis], device=x.device) * step - pad
        margin = pad if counts_padding else 0
        counts = (starts + width).clamp(max=x.shape[axis] + margin) - starts.clamp(min=-margin)
        if divisor is None:
            gradient = gradient / counts.view(-1, *[1] * (-1 - axis))
        positions = torch.arange(x.shape[axis], device=x.device) + pad
        firsts = (positions - width + step).clamp(min=0) // step
        ends = (positions // step + 1).clamp(max=gradient.shape[axis])
        gradient = _share_out(gradient, axis, firsts, ends, (width + step - 1) // step)
    return _cropped(gradient / (divisor or 1), x)


def _adaptive_windows(size: int, count: int, device: Any) -> tuple[Tensor, Tensor]:
    """Where each of `count` windows over `size` positions starts and ends."""
    numbers = torch.arange(count, device=device)
    return numbers * size // count, ((numbers + 1) * size + count - 1) // count


def _adaptive_average_pool_backward(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    for axis in range(-rank, 0):
        size, count = x.shape[axis], gradient.shape[axis]
        starts, ends = _adaptive_windows(size, count, x.device)
        gradient = gradient / (ends - starts).view(-1, *[1] * (-1 - axis))
        # The windows that cover a position follow from the same formula, with the roles swapped.
        covering = _adaptive_windows(count, size, x.device)
        gradient = _share_out(gradient, axis, *covering, (count + size - 1) // size + 1)
    return _cropped(gradient, x)


def _max_pool_backward(rank: int, gradient: Tensor, x: Tensor, *others: Any) -> Tensor:
    """Of any kind. The last operand says which pixel of its plane each maximum was."""
    shares = gradient.flatten(-rank).to(torch.promote_types(x.dtype, torch.float32))
    planes = torch.zeros_like(x, dtype=shares.dtype).flatten(-rank)
    return _cropped(planes.scatter_add(-1, others[-1].flatten(-rank), shares).view(x.shape), x)


def _replication_pad_backward(gradient: Tensor, x: Tensor, pads: Sequence[int]) -> Tensor:
    """Each margin adds up to the edge that it repeats."""
    for i, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
        axis = -1 - i
        positions = torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * i)
        spans = (0, torch.sym_max(before, 0)), (before + x.shape[axis], None)
        margins = [aten.slice(gradient, axis, *span).sum(axis, keepdim=True) for span in spans]
        gradient = aten.constant_pad_nd(gradient, [0, 0] * i + [-before, -after])
        for edge, margin in zip((0, x.shape[axis] - 1), margins, strict=True):
            gradient = gradient + torch.where(positions == edge, margin, 0)
    return _cropped(gradient, x)


def _dropout(x: Tensor, share: float, is_training: bool | None) -> Any:
    """PyTorch's own draws in the type of `x`, and 16 bits are too coarse for a small share."""
    if is_training is False or share == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    is_kept = torch.rand_like(x, dtype=torch.promote_types(x.dtype, torch.float32)) >= share
    return is_kept * x * (0.0 if share == 1 else 1 / (1 - share)), is_kept


def _likelihood_loss_backward(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor,
    reduction: int,
    ignored: int,
    total_weight: Tensor,
) -> Tensor:
    """PyTorch's own multiplies by a one-hot tensor, which spreads a NaN to the other classes."""
    axis = min(x.dim() - 1, 1)
    along_classes = [-1, *[1] * (x.dim() - 1 - axis)]
    target = target.unsqueeze(axis) if x.dim() > 1 else target
    share = gradient.unsqueeze(axis) if gradient.dim() > 0 and x.dim() > 1 else gradient
    if reduction == Reduction.MEAN.value:
        share = share / total_weight
    if weight is not None:
        share = share * weight.view(along_classes)
    classes = torch.arange(x.shape[axis], device=x.device).view(along_classes)
    is_target = (classes == target) & (target != ignored)
    return torch.where(is_target, -share, 0).contiguous()


class _NarrowMoments(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """`torch.var_mean` works in f64, at half the speed. The normalisation layers have no use for
    that range, since eager mode holds their sums of squares in f32."""

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        run = self._biased_moments if function is torch.var_mean else function
        return run(*args, **kwargs or {})

    @staticmethod
    def _biased_moments(x: Tensor, dim: list[int], **_settings: Any) -> tuple[Tensor, Tensor]:
        mean = x.mean(dim, keepdim=True)
        centred = x - mean
        return (centred * centred).mean(dim, keepdim=True), mean

    @classmethod
    def around(cls, expand: Callable[..., Any]) -> Callable[..., Any]:
        def narrowed(*args: Any, **kwargs: Any) -> Any:
            with cls():
                return expand(*args, **kwargs)

        return narrowed


def _bucketize(x: Tensor, boundaries: Tensor, **settings: bool) -> Tensor:
    """PyTorch's own decomposition cannot be traced for a scalar."""
    return torch._refs.bucketize(x.reshape(-1), boundaries, **settings).view(x.shape)


def _softshrink(x: Tensor, width: float = 0.5) -> Tensor:
    """Inside the width, a product with 0 keeps a NaN. PyTorch's own does so to the gradient too."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    shrunk = wide - wide.sign() * width
    return torch.where(wide.abs() > width, shrunk, wide.detach() * 0).to(x.dtype)


# AOTAutograd expands these above autograd, before it reads a backend's table.
_EARLY = RESIZING | {aten.softshrink.default: _softshrink}


def _set_kernels(operator: Any, kernels: dict[Any, Any]) -> None:
    operator.py_kernels = kernels
    operator._dispatch_cache.clear()


@contextlib.contextmanager
def early_decompositions() -> Iterator[None]:
    """Puts ours in the place of PyTorch's, in the dispatcher that only tracing uses."""
    saved = {operator: operator.py_kernels for operator in _EARLY}
    try:
        for operator, kernels in saved.items():
            keys = kernels.keys() & {DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd}
            _set_kernels(operator, kernels | dict.fromkeys(keys, _EARLY[operator]))
        yield
    finally:
        for operator, kernels in saved.items():
            _set_kernels(operator, kernels)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(core_aten_decompositions()) | FUSED_LAYERS | ATTENTION
    table |= get_decompositions([getattr(aten, name) for name in _BEYOND_CORE_ATEN.split()])
    table |= _EARLY
    layers = get_decompositions([getattr(aten, name) for name in _NORMALISATIONS.split()])
    table |= {operator: _NarrowMoments.around(expand) for operator, expand in layers.items()}
    table[aten.bucketize.Tensor] = _bucketize
    table[aten.native_dropout.default] = _dropout
    table[aten.nll_loss_backward.default] = _likelihood_loss_backward
    table[aten.nll_loss2d_backward.default] = _likelihood_loss_backward
    table[aten.convolution_backward.default] = _convolution_backward
    for rank in (1, 2, 3):
        table[getattr(aten, f"replication_pad{rank}d_backward").default] = _replication_pad_backward
    for rank in (2, 3):
        for name, gradient in (
            (f"avg_pool{rank}d_backward", _average_pool_backward),
            (f"_adaptive_avg_pool{rank}d_backward", _adaptive_average_pool_backward),
            (f"max_pool{rank}d_with_indices_backward", _max_pool_backward),
            (f"adaptive_max_pool{rank}d_backward", _max_pool_backward),
        ):
            table[getattr(aten, name).default] = functools.partial(gradient, rank)
    return {
        operator: expand for operator, expand in table.items() if str(operator) not in LOWERINGS
    }
