"""Expands PyTorch's fused attention kernels, and their gradients.

`scaled_dot_product_attention` picks one of three kernels on a GPU. Each becomes the CPU's, which is
in the table, with its result laid out as its own would be, since later views rely on that.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

aten = torch.ops.aten
Tensor = Any

# The memory-efficient kernel pads each row of log-sum-exps to a multiple of this.
_SUMS_ALIGNMENT = 32
# The backward pass works on blocks of queries, each with about this many scores. It has few enough
# blocks to compile quickly, and each is tall enough for its products to run at full speed.
_SCORES_IN_A_BLOCK = 1 << 20
_MOST_BLOCKS = 32
_LEAST_QUERIES = 128


def _position_major(x: Tensor) -> Tensor:
    """Laid out as [batch, position, head, depth]."""
    return x.transpose(1, 2).contiguous().transpose(1, 2)


def _blocks(queries: Tensor, keys: Tensor) -> list[tuple[int, int]]:
    """The first query of each, and one past its last."""
    count = queries.shape[2]
    scores = math.prod(queries.shape[:3]) * keys.shape[2]
    if not (queries.is_cpu and isinstance(scores, int) and scores > _SCORES_IN_A_BLOCK):
        return [(0, count)]
    height = max(count * _SCORES_IN_A_BLOCK // scores, -(-count // _MOST_BLOCKS), _LEAST_QUERIES)
    return [(first, min(first + height, count)) for first in range(0, count, height)]


def _gradients(
    gradient: Tensor,
    operands: Sequence[Tensor],
    result: Tensor,
    mask: Tensor,
    is_causal: bool,
    scale: float | None,
) -> tuple[Tensor, ...]:
    """Of the queries, the keys and the values, which are the `operands`, and of the scores."""
    queries, keys, values = operands
    dtype = torch.promote_types(queries.dtype, torch.float32)
    group = queries.shape[1] // keys.shape[1]
    k, v = (
        x.to(dtype).unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (keys, values)
    )
    q, gradient = queries.to(dtype), gradient.to(dtype)
    scale = 1 / torch.sym_sqrt(q.shape[-1]) if scale is None else scale

    blocks, key_count = _blocks(q, k), k.shape[2]
    to_queries, to_scores = [], []
    shared: list[Tensor] = []
    for first, end in blocks:
        # No query of a causal block sees the keys past it.
        seen = min(end, key_count) if is_causal and len(blocks) > 1 else key_count
        own_q, own_gradient, own_result = (x[:, :, first:end] for x in (q, gradient, result))
        own_k, own_v = k[:, :, :seen], v[:, :, :seen]
        scores = own_q @ own_k.mT * scale
        if mask is not None:
            scores = scores + mask.expand(*q.shape[:3], key_count)[:, :, first:end, :seen]
        if is_causal:
            rows, columns = (
                torch.arange(*span, device=q.device) for span in ((first, end), (seen,))
            )
            scores = scores.masked_fill(columns > rows[:, None], -math.inf)
        weights = scores.softmax(-1) if mask is None else aten._safe_softmax(scores, -1)
        mean = (own_gradient * own_result).sum(-1, keepdim=True)
        own_to_scores = weights * (own_gradient @ own_v.mT - mean)
        to_products = own_to_scores * scale
        to_queries.append(to_products @ own_k)
        to_scores.append(_filled_up(own_to_scores, -1, key_count))
        parts = [to_products.mT @ own_q, weights.mT @ own_gradient]
        if shared:
            parts = [x + _filled_up(y, -2, seen) for x, y in zip(parts, shared, strict=True)]
        shared = parts

    by_head = (_filled_up(x, -2, key_count).unflatten(1, (-1, group)).sum(2) for x in shared)
    gradients = (torch.cat(to_queries, 2), *by_head)
    return (
        *(_position_major(x.to(queries.dtype)) for x in gradients),
        torch.cat(to_scores, 2).to(queries.dtype),
    )


def _filled_up(x: Tensor, axis: int, length: int) -> Tensor:
    """With zeros at the end of `axis`, which counts from the back."""
    if statically_known_true(x.shape[axis] == length):
        return x
    return functional.pad(x, (0, 0) * (-axis - 1) + (0, length - x.shape[axis]))


def _stays_eager(q: Tensor, v: Tensor, dropout: float) -> bool:
    """A kernel and its gradient must agree on this, since one draws what the other draws again."""
    return bool(dropout != 0 or q.shape[-1] != v.shape[-1])


def _attend(
    operands: Sequence[Tensor], mask: Tensor, is_causal: bool, scale: float | None
) -> tuple[Tensor, Tensor]:
    """The result is laid out as the queries are."""
    kernel = aten._scaled_dot_product_flash_attention_for_cpu
    result, sums = kernel(*operands, 0.0, is_causal, attn_mask=mask, scale=scale)
    return result, sums.float()


def _seeds(q: Tensor) -> tuple[Tensor, Tensor]:
    """Without dropout, nothing reads them."""
    return q.new_zeros([], dtype=torch.int64), q.new_zeros([], dtype=torch.int64)


def _flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    _wants_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    if _stays_eager(q, v, dropout) or _is_causal_from_end(q, k, is_causal):
        return NotImplemented
    result, sums = _attend((q, k, v), None, is_causal, scale)
    return result, sums, None, None, q.shape[2], k.shape[2], *_seeds(q), q.new_empty(0)


def _is_causal_from_end(q: Tensor, k: Tensor, is_causal: bool) -> bool:
    """The flash kernel lines the last query up with the last key, and the others the first."""
    return bool(is_causal and q.shape[2] != k.shape[2])


def _cudnn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor,
    _wants_sums: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    _wants_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    if _stays_eager(q, v, dropout):
        return NotImplemented
    result, sums = _attend((q, k, v), mask, is_causal, scale)
    return result, sums[..., None], None, None, q.shape[2], k.shape[2], *_seeds(q), None


def _efficient(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor,
    wants_sums: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    if _stays_eager(q, v, dropout):
        return NotImplemented
    result, sums = _attend((q, k, v), mask, is_causal, scale)
    if wants_sums:
        sums = functional.pad(sums, (0, -q.shape[2] % _SUMS_ALIGNMENT), value=math.inf)
    return _position_major(result), sums if wants_sums else sums[..., :0], *_seeds(q)


def _cpu_backward(gradient: Tensor, *arguments: Any, **settings: Any) -> Any:
    q, k, v, result, _sums, _dropout, is_causal = arguments
    mask, scale = settings.get("attn_mask"), settings.get("scale")
    return _gradients(gradient, (q, k, v), result, mask, is_causal, scale)[:3]


def _flash_backward(gradient: Tensor, *arguments: Any, scale: float | None = None) -> Any:
    q, k, v, result, *_, dropout, is_causal, _seed, _offset = arguments
    if _stays_eager(q, v, dropout) or _is_causal_from_end(q, k, is_causal):
        return NotImplemented
    return _gradients(gradient, (q, k, v), result, None, is_causal, scale)[:3]


def _cudnn_backward(gradient: Tensor, *arguments: Any, scale: float | None = None) -> Any:
    q, k, v, result, _sums, _seed, _offset, mask, *_, dropout, is_causal = arguments
    if _stays_eager(q, v, dropout):
        return NotImplemented
    return _gradients(gradient, (q, k, v), result, mask, is_causal, scale)[:3]


def _efficient_backward(gradient: Tensor, *arguments: Any, scale: float | None = None) -> Any:
    q, k, v, mask, result, _sums, _seed, _offset, dropout, wanted, *is_causal = arguments
    if _stays_eager(q, v, dropout):
        return NotImplemented
    *gradients, to_scores = _gradients(gradient, (q, k, v), result, mask, any(is_causal), scale)
    return *gradients, to_scores if wanted[3] else None


ATTENTION: dict[Any, Any] = {
    aten._scaled_dot_product_flash_attention.default: _flash,
    aten._scaled_dot_product_cudnn_attention.default: _cudnn,
    aten._scaled_dot_product_efficient_attention.default: _efficient,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _cpu_backward,
    aten._scaled_dot_product_flash_attention_backward.default: _flash_backward,
    aten._scaled_dot_product_cudnn_attention_backward.default: _cudnn_backward,
    aten._scaled_dot_product_efficient_attention_backward.default: _efficient_backward,
}
