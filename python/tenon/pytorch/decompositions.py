"""What tracing expands into the operators of the table: PyTorch's own decompositions, and ours
where it has none that will do."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from tenon.pytorch.fused_layers import FUSED_LAYERS
from tenon.pytorch.lower import LOWERINGS
from tenon.pytorch.lower.windows import per_axis

aten = torch.ops.aten
Tensor = Any

_BEYOND_CORE_ATEN = """
    _adaptive_avg_pool2d _batch_norm_no_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional adaptive_max_pool2d addmv
    batch_norm_backward dist elu grid_sampler_2d linalg_vector_norm
    max_pool2d_with_indices_backward native_batch_norm native_dropout native_group_norm
    upsample_bicubic2d upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d replication_pad1d_backward replication_pad2d_backward
    replication_pad3d_backward permute_copy view_copy unbind_copy narrow_copy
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
    return aten.copy(torch.empty_like(like), x[(..., *map(slice, like.shape[2:]))])


def _spread_back(
    gradient: Tensor, weight: Tensor, x: Tensor, window: list[list[int]], groups: int
) -> Tensor:
    """The gradient of a convolution's input. At a stride of 1 it is a convolution itself."""
    stride, padding, dilation = window
    spans = [(size - 1) * step for size, step in zip(weight.shape[2:], dilation, strict=True)]
    margins = [span - pad for span, pad in zip(spans, padding, strict=True)]
    if set(stride) == {1} and min(margins) >= 0:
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


def _share_out(gradient: Tensor, axis: int, size: int, starts: Tensor, ends: Tensor) -> Tensor:
    """Adds each element along `axis` to all positions from its start to before its end."""
    positions = torch.arange(size)
    covers = (starts[:, None] <= positions) & (positions < ends[:, None])
    return (gradient.movedim(axis, -1) @ covers.to(gradient.dtype)).movedim(-1, axis)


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
        starts = torch.arange(gradient.shape[axis]) * step - pad
        margin = pad if counts_padding else 0
        counts = (starts + width).clamp(max=x.shape[axis] + margin) - starts.clamp(min=-margin)
        if divisor is None:
            gradient = gradient / counts.view(-1, *[1] * (-1 - axis))
        gradient = _share_out(gradient, axis, x.shape[axis], starts, starts + width)
    return _cropped(gradient / (divisor or 1), x)


def _adaptive_average_pool_backward(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    for axis in range(-rank, 0):
        size, count = x.shape[axis], gradient.shape[axis]
        starts = torch.arange(count) * size // count
        ends = (torch.arange(1, count + 1) * size + count - 1) // count
        gradient = gradient / (ends - starts).view(-1, *[1] * (-1 - axis))
        gradient = _share_out(gradient, axis, size, starts, ends)
    return _cropped(gradient, x)


def _attention_backward(
    gradient: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    result: Tensor,
    _log_sum_exp: Tensor,
    _dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    dtype = torch.promote_types(queries.dtype, torch.float32)
    group = queries.shape[1] // keys.shape[1]
    k, v = (
        x.to(dtype).unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (keys, values)
    )
    q, gradient = queries.to(dtype), gradient.to(dtype)
    scale = 1 / torch.sym_sqrt(q.shape[-1]) if scale is None else scale

    scores = q @ k.mT * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        is_ahead = torch.arange(k.shape[2]) > torch.arange(q.shape[2])[:, None]
        scores = scores.masked_fill(is_ahead, -math.inf)
    weights = scores.softmax(-1) if attn_mask is None else aten._safe_softmax(scores, -1)
    to_scores = weights * (gradient @ v.mT - (gradient * result).sum(-1, keepdim=True)) * scale
    shared = (to_scores.mT @ q, weights.mT @ gradient)
    gradients = (to_scores @ k, *(x.unflatten(1, (-1, group)).sum(2) for x in shared))
    # PyTorch's kernel lays them out as [batch, position, head, depth], which later views rely on.
    return tuple(
        x.to(queries.dtype).transpose(1, 2).contiguous().transpose(1, 2) for x in gradients
    )


def _bucketize(x: Tensor, boundaries: Tensor, **settings: bool) -> Tensor:
    """PyTorch's own decomposition cannot be traced for a scalar."""
    return torch._refs.bucketize(x.reshape(-1), boundaries, **settings).view(x.shape)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(core_aten_decompositions()) | FUSED_LAYERS
    table |= get_decompositions([getattr(aten, name) for name in _BEYOND_CORE_ATEN.split()])
    table[aten.bucketize.Tensor] = _bucketize
    table[aten.convolution_backward.default] = _convolution_backward
    table[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = _attention_backward
    for rank in (2, 3):
        for name, gradient in (
            (f"avg_pool{rank}d_backward", _average_pool_backward),
            (f"_adaptive_avg_pool{rank}d_backward", _adaptive_average_pool_backward),
        ):
            table[getattr(aten, name).default] = functools.partial(gradient, rank)
    return {operator: expand for operator, expand in table.items() if operator not in LOWERINGS}
