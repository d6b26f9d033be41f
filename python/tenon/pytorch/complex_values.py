"""Tenon has no complex type. A complex tensor is two real ones inside a model, and at the model's
inputs and outputs it is one with a last axis of 2, as `torch.view_as_real` gives."""

from dataclasses import dataclass

import torch

from tenon.pytorch.builder import Builder, Operand, Value
from tenon.pytorch.tensor_types import DType, TensorType


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    @staticmethod
    def of(g: Builder, operand: Operand, dtype: DType) -> "Complex":
        """Of a tensor or a number of any kind. The parts get the real type `dtype`."""
        if isinstance(operand, Complex):
            return operand.to(dtype)
        if isinstance(operand, complex):
            return Complex(g.value(operand.real, dtype), g.value(operand.imag, dtype))
        real, zero = g.value(operand, dtype), g.value(0, dtype)
        return Complex(real, zero.expand(real.shape).typed(real.traced) if real.traced else zero)

    @staticmethod
    def unpack(pairs: Value) -> "Complex":
        parts = (pairs.op("Gather", pairs.graph.value(i, torch.int64), axis=-1) for i in (0, 1))
        return Complex(*parts)

    def pack(self) -> Value:
        real, imag = (part.op("Unsqueeze", [-1]) for part in (self.real, self.imag))
        return real.op("Concat", imag, axis=-1)

    def to(self, dtype: DType) -> "Complex":
        return Complex(self.real.to(dtype.to_real()), self.imag.to(dtype.to_real()))

    def typed(self, traced: TensorType) -> "Complex":
        return Complex(self.real.typed(traced.of_a_part()), self.imag.typed(traced.of_a_part()))

    def conjugate(self) -> "Complex":
        return Complex(self.real, self.imag.op("Neg"))

    def scaled(self, factor: Operand) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def __mul__(self, other: "Complex") -> "Complex":
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)


def loaded(stored: Value, known: TensorType) -> Value | Complex:
    """What a model's input holds."""
    return (Complex.unpack(stored) if known.dtype.is_complex else stored).typed(known)


def storable(value: Value | Complex) -> Value:
    return value.pack() if isinstance(value, Complex) else value


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
