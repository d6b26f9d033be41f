"""What tracing knows of a tensor, with symbolic sizes as SymPy formulas, which add no guards."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Max
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

Size = Any  # an int or a SymPy formula
Shape = list[Size]
DType = Any

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# ONNX's number for each element type that Tenon computes with.
ELEMENT_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.uint16: 4,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.uint32: 12,
    torch.uint64: 13,
    torch.bfloat16: 16,
}

# Symbols count as this much where strides are compared.
_TYPICAL_SIZE = 1000


class UnsupportedError(Exception):
    """This use of an operator cannot be translated. The message says what about it."""


def widened(dtype: DType) -> DType:
    """The type in which PyTorch does arithmetic on `dtype`."""
    if dtype in (torch.float16, torch.bfloat16):
        return torch.float32
    return torch.uint8 if dtype == torch.bool else dtype


def bytes_of(tensor: Any) -> Any:
    """A NumPy array that holds a copy of the elements, in row-major order."""
    copy = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    return copy.view(-1).view(torch.uint8).numpy()


def traced(node: Any) -> Any:
    """The fake tensor, the list of them or the number that tracing gave the node."""
    return node.meta.get("val")


def formula(number: Any) -> Size:
    """A plain number if it is known."""
    number = number.node.expr if isinstance(number, SYMBOLIC) else number
    if not isinstance(number, sympy.Basic) or number.free_symbols:
        return number
    if isinstance(number, sympy.Expr):
        return int(number) if number.is_integer else float(number)
    return bool(number)


def number_type(number: Size) -> DType:
    """The type that holds a plain number or a formula."""
    if isinstance(number, sympy.Expr):
        return torch.int64 if number.is_integer else torch.float64
    if isinstance(number, sympy.Basic):
        return torch.bool
    return {bool: torch.bool, int: torch.int64}.get(type(number), torch.float64)


def symbols_in(sizes: Iterable[Size]) -> list[Any]:
    found = {s for size in sizes if isinstance(size, sympy.Basic) for s in size.free_symbols}
    return sorted(found, key=str)


def broadcast_shape(shapes: list[Shape]) -> Shape:
    result: Shape = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if shape[axis] != 1:
                result[axis] = shape[axis]
    return result


def lower_bound(size: Any) -> int | None:
    """Of an integer formula, given only that no size is negative."""
    sizes = [symbol for symbol in size.free_symbols if symbol.is_integer and symbol.is_nonnegative]
    least = bound_sympy(size, dict.fromkeys(sizes, ValueRanges(0, int_oo))).lower
    return int(least) if least.is_Integer else None


def typical(size: Size) -> int:
    if isinstance(size, int):
        return size
    # A divisor such as `a // b // 2` would be 0.
    size = size.replace(FloorDiv, lambda top, bottom: FloorDiv(top, Max(bottom, 1)))
    return int(size.xreplace(dict.fromkeys(size.free_symbols, sympy.Integer(_TYPICAL_SIZE))))


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Size
    device: Any

    @staticmethod
    def of(tensor: Any) -> "TensorType":
        if tensor.dtype not in (*ELEMENT_TYPES, torch.complex64, torch.complex128):
            raise UnsupportedError(str(tensor.dtype))
        if tensor.layout != torch.strided:
            raise UnsupportedError(str(tensor.layout))
        shape, strides = ([formula(n) for n in sizes] for sizes in (tensor.shape, tensor.stride()))
        offset = formula(tensor.storage_offset())
        return TensorType(tensor.dtype, shape, strides, offset, tensor.device)

    @staticmethod
    def of_memory(tensor: Any) -> "TensorType":
        """Of a tensor that a model reads where it lies."""
        if tensor.is_neg() or tensor.is_conj():  # DLPack cannot say that signs are to be flipped
            raise UnsupportedError("a lazily negated or conjugated view")
        return TensorType.of(tensor)

    def of_a_part(self) -> "TensorType":
        """The real or the imaginary one."""
        return replace(self, dtype=self.dtype.to_real())

    def pair_axis(self) -> Shape:
        """What a complex tensor has at the end of its shape, as a model's input or output."""
        return [2] if self.dtype.is_complex else []

    def repeated_axes(self) -> list[int]:
        return [
            i for i, size in enumerate(self.shape) if self.strides[i] == 0 and size not in (0, 1)
        ]

    def memory_order(self) -> list[int]:
        """The axes from the outermost in memory. Those whose place is of no account stay put."""
        order = list(range(len(self.shape)))
        moving = [i for i in order if self.shape[i] != 1 and self.strides[i] != 0]
        by_stride = sorted(moving, key=lambda i: -typical(self.strides[i]))
        for place, axis in zip(moving, by_stride, strict=True):
            order[place] = axis
        return order
