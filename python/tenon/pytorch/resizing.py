"""`F.interpolate` with the arithmetic of PyTorch's CPU kernels.

PyTorch's decompositions pick other pixels where a scale leaves a size as it is or doubles it, and
they blend as a + (b - a) * t, which makes a NaN of an infinite pixel. Sizes are compared as
tensors here, so that a symbolic one gets no guard.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

aten = torch.ops.aten
Tensor = Any

# Eager mode has a second kernel for images that are small, or channels-last and deep.
_SMALL_HEIGHT_PLUS_WIDTH = 128
_LEAST_DEEP_CHANNELS = 4


@dataclass(frozen=True)
class _Axis:
    old: Tensor
    new: Tensor
    factor: float | None
    positions: Tensor  # in the result, shaped to broadcast along this axis

    def step(self, dtype: Any) -> Tensor:
        """How far apart in the source two neighbours of the result lie."""
        if self.factor is None:
            return self.old.to(dtype) / self.new.to(dtype)
        return torch.full([], 1 / self.factor, dtype=dtype, device=self.old.device)


def _count(size: int, x: Tensor) -> Tensor:
    return x.new_full([], size, dtype=torch.int64)


def _axes(x: Tensor, sizes: Sequence[int] | None, factors: Sequence[float] | None) -> list[_Axis]:
    axes = []
    for i, old in enumerate(x.shape[2:]):
        factor = factors[i] if factors else None
        new = sizes[i] if sizes else torch.sym_int(old * factor)
        positions = torch.arange(new, device=x.device).view(-1, *[1] * (x.dim() - 3 - i))
        axes.append(_Axis(_count(old, x), _count(new, x), factor, positions))
    return axes


def _nearest(x: Tensor, sizes: Sequence[int] | None, factors: Sequence[float] | None) -> Tensor:
    axes, layout = _axes(x, sizes, factors), suggest_memory_format(x)
    is_deep = _count(x.shape[1], x) >= _LEAST_DEEP_CHANNELS
    is_second_kernel = is_deep & (layout != torch.contiguous_format)
    if len(axes) == 2:
        is_second_kernel = is_second_kernel | (
            axes[0].new + axes[1].new <= _SMALL_HEIGHT_PLUS_WIDTH
        )
    indices = []
    for axis in axes:
        step = axis.step(torch.float32)
        for multiple in (
            (1, 2) if x.is_cpu else ()
        ):  # the second kernel ignores the factor for these
            is_multiple = is_second_kernel & (axis.new == axis.old * multiple)
            step = torch.where(is_multiple, 1 / multiple, step)
        indices.append((axis.positions * step).long().minimum(axis.old - 1))
    return aten._unsafe_index(x, [None, None, *indices]).contiguous(memory_format=layout)


def _neighbours(axis: _Axis, aligns_corners: bool, dtype: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels on either side of each position, and the weight of the second."""
    positions = axis.positions.to(dtype)
    if aligns_corners:
        source = positions * ((axis.old - 1).to(dtype) / (axis.new - 1).clamp(min=1).to(dtype))
    else:
        source = ((positions + 0.5) * axis.step(dtype) - 0.5).clamp(min=0)
    is_resized = axis.new != axis.old
    source = torch.where(is_resized, source, positions)
    before = source.long().minimum(axis.old - 1)
    return before, (before + is_resized).minimum(axis.old - 1), (source - before).clamp(0, 1)


def _linear(
    x: Tensor, sizes: Sequence[int] | None, aligns_corners: bool, factors: Sequence[float] | None
) -> Tensor:
    dtype = torch.promote_types(x.dtype, torch.float32)
    taps = [_neighbours(axis, aligns_corners, dtype) for axis in _axes(x, sizes, factors)]
    pixels = x.to(dtype)

    def blended(chosen: list[Tensor]) -> Tensor:
        if len(chosen) == len(taps):
            return aten._unsafe_index(pixels, [None, None, *chosen])
        before, after, weight = taps[len(chosen)]
        return blended([*chosen, before]) * (1 - weight) + blended([*chosen, after]) * weight

    result = blended([]) if x.is_floating_point() else blended([]).round()
    return result.to(x.dtype).contiguous(memory_format=suggest_memory_format(x))


RESIZING: dict[Any, Any] = {
    aten.upsample_nearest2d.vec: _nearest,
    aten.upsample_nearest3d.vec: _nearest,
    aten.upsample_linear1d.vec: _linear,
    aten.upsample_bilinear2d.vec: _linear,
    aten.upsample_trilinear3d.vec: _linear,
}
