"""Expands the fused operators that torch.nn's transformer layers call in inference."""

import math
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten
Tensor = Any

_PADDING_MASK = 1  # a `mask_type`: the mask is [batch, keys]


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """As in PyTorch's kernel, a mask of any type hides the keys where it is not 0."""
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = ((x @ w.T + b).unflatten(2, (heads, -1)).transpose(1, 2) for x, w, b in parts)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        is_hidden = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(is_hidden.bool(), -math.inf)
    weights = scores.softmax(-1)
    result = (weights @ v).transpose(1, 2).flatten(2) @ out_weight.T + out_bias
    if not need_weights:
        return result, result.new_empty(0)
    return result, weights.mean(1) if average_weights else weights


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    is_norm_first: bool,
    epsilon: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(y: Tensor) -> Tensor:
        projections = qkv_weight, qkv_bias, out_weight, out_bias
        return multi_head_attention(
            y, y, y, width, heads, *projections, mask, False, False, mask_type
        )[0]

    def feed_forward(y: Tensor) -> Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return activation(y @ up_weight.T + up_bias) @ down_weight.T + down_bias

    for block, scale, shift in (
        (attend, first_scale, first_shift),
        (feed_forward, second_scale, second_shift),
    ):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, epsilon)
    return x


FUSED_LAYERS: dict[Any, Any] = {
    aten._native_multi_head_attention.default: multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: encoder_layer,
}
