"""Formulas for operators that `torch.compile` leaves to eager mode, whose own kernels suit them
better. An exported program has no eager mode to fall back on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions

aten = torch.ops.aten
Tensor = Any

_BITS_OF_ANY_SIZE = 40


def _halvings(size: Any) -> range:
    """The bits that `size` may have, from the highest."""
    return range(size.bit_length() if isinstance(size, int) else _BITS_OF_ANY_SIZE)[::-1]


def _search_sorted(
    rows: Tensor,
    x: Tensor,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor = None,
) -> Tensor:
    rows = rows if sorter is None else rows.gather(-1, sorter)
    count, goes_right = rows.shape[-1], right or side == "right"
    found = torch.zeros_like(x, dtype=torch.int64)
    for bit in _halvings(count):
        further = found + 2**bit
        place = further.clamp(max=count) - 1
        entry = rows.take(place) if rows.dim() == 1 else rows.gather(-1, place)
        is_past = (further > count) | (entry > x if goes_right else entry >= x)
        found = torch.where(is_past, found, further)
    return found.int() if out_int32 else found


def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    lasts = (each.narrow(dim, k - 1, 1) for each in x.topk(k, dim, largest=False))
    return tuple((each if keepdim else each.squeeze(dim)).clone() for each in lasts)


def _median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The lower of two, or the first NaN."""
    has_nan, first_nan = x.isnan().to(torch.uint8).max(dim, keepdim=True)
    middle = _kth_value(x, (x.shape[dim] + 1) // 2, dim, True)[1]
    place = torch.where(has_nan.bool(), first_nan, middle)
    return tuple(each if keepdim else each.squeeze(dim) for each in (x.gather(dim, place), place))


def _histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """Equal bounds stand for the range of the data. The last bin includes its upper one."""
    first, last = x.aminmax() if low == high else (x.new_full([], low), x.new_full([], high))
    margin = (first == last).to(x.dtype)
    first, last, x = first - margin, last + margin, x.flatten()
    places = ((x - first) * bins / (last - first)).long().clamp(0, bins - 1)
    return x.new_zeros(bins).scatter_add(0, places, ((x >= first) & (x <= last)).to(x.dtype))


def _distances(x: Tensor, y: Tensor, p: float, _mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def _trilinear(*arguments: Any) -> Tensor:
    """Three tensors, the axes that each lacks, and the axes to sum."""
    factors = list(arguments[:3])
    for i, missing in enumerate(arguments[3:6]):
        for axis in sorted(missing):
            factors[i] = factors[i].unsqueeze(axis)
    return (factors[0] * factors[1] * factors[2]).sum(arguments[6])


def _adaptive_average_pool(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """In three dimensions: each plane, and then across the planes."""
    planes = aten._adaptive_avg_pool2d(x.flatten(0, -3).unsqueeze(0), sizes[1:])
    lines = planes.reshape(1, -1, x.shape[-3], sizes[1] * sizes[2])
    pooled = aten._adaptive_avg_pool2d(lines, [sizes[0], lines.shape[-1]])
    return pooled.reshape(*x.shape[:-3], *sizes)


def _round(x: Tensor, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


def _frequencies(count: int, spacing: float = 1, **kind: Any) -> Tensor:
    bins = (torch.arange(count, device=kind.get("device")) + count // 2) % count - count // 2
    return bins.to(kind.get("dtype") or torch.get_default_dtype()) / (count * spacing)


def _random_integers(low: int, high: int, shape: Sequence[int], **kind: Any) -> Tensor:
    fractions = torch.rand(shape, dtype=torch.float64, device=kind.get("device"))
    return ((fractions * (high - low)).long() + low).to(kind.get("dtype") or torch.int64)


def _permutation(count: int, **kind: Any) -> Tensor:
    keys = torch.rand(count, dtype=torch.float64, device=kind.get("device"))
    return keys.argsort().to(kind.get("dtype") or torch.int64)


def _multinomial(weights: Tensor, count: int, replacement: bool = False) -> Tensor:
    """Without replacement, the first to arrive in a race with exponential times."""
    aten._assert_async((weights >= 0).all(), "the weights of multinomial must not be negative")
    if not replacement:
        times = -torch.rand_like(weights, dtype=torch.float64).log()
        return (weights / times).topk(count).indices
    totals = weights.double().cumsum(-1)
    draws = torch.rand(*weights.shape[:-1], count, dtype=torch.float64, device=weights.device)
    return _search_sorted(totals, draws * totals[..., -1:], right=True)


SUBSTITUTES: dict[Any, Any] = get_decompositions([aten.tril_indices, aten.triu_indices]) | {
    aten.searchsorted.Tensor: _search_sorted,
    aten.kthvalue.default: _kth_value,
    aten.median.dim: _median,
    aten.median.default: lambda x: _median(x.flatten(), 0)[0],
    aten.histc.default: _histogram,
    aten._cdist_forward.default: _distances,
    aten._trilinear.default: _trilinear,
    aten._adaptive_avg_pool3d.default: _adaptive_average_pool,
    aten.round.decimals: _round,
    aten.fft_fftfreq.default: _frequencies,
    aten.fft_rfftfreq.default: lambda n, *args, **kind: _frequencies(n, *args, **kind)[
        : n // 2 + 1
    ].abs(),
    aten.randint.low: _random_integers,
    aten.randint.default: lambda *args, **kind: _random_integers(0, *args, **kind),
    aten.randperm.default: _permutation,
    aten.multinomial.default: _multinomial,
}
