"""Operators that make a tensor from nothing: fills, ranges and random numbers."""

import math

import torch

from tenon.pytorch.builder import Builder, Operand, Value
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import Shape, UnsupportedError

lowers = Table()

_PRECISION = 24  # the bits of an f32's significand


@lowers("full full_like fill.Scalar fill.Tensor")
def full(g: Builder, _shape: Shape | Value, fill: Operand) -> Value:
    return g.value(fill, g.result.dtype).expand(g.result.shape)


lowers("scalar_tensor")(lambda g, number: g.value(number, g.result.dtype))
lowers("empty.memory_format empty_strided empty_permuted empty_like new_empty_strided")(
    lambda g: full(g, [], 0)
)


@lowers("arange.start_step")
def arange(g: Builder, start: Operand, _end: Operand, step: Operand) -> Value:
    numbers = g.positions(g.result.shape[0])
    if g.result.dtype.is_floating_point:
        numbers = numbers.to(torch.float64)
    return numbers if (start, step) == (0, 1) else numbers * step + start


lowers("prims::iota")(lambda g, _length, start, step: arange(g, start, None, step))


def scrambled(bits: Value) -> Value:
    """MurmurHash3's finaliser: each of the 32 bits flips about half of the result's."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = bits.op("BitwiseXor", bits.op("BitShift", shift, direction="RIGHT")) * factor
    return bits


def random_fraction(g: Builder) -> Value:
    """Uniform on the multiples of 2^-24 below 1.

    It is a hash of the position and two keys, so it fuses, and no thread depends on another.
    """
    bits = g.flat_positions(g.result.shape).to(torch.uint32)
    for _ in range(2):
        bits = scrambled(bits + g.random_key())
    whole = bits.op("BitShift", 32 - _PRECISION, direction="RIGHT").to(torch.int32)
    return whole.to(torch.float32) * 2.0**-_PRECISION


def fine_fraction(g: Builder) -> Value:
    """In the type that arithmetic on the result is done in."""
    if g.result.dtype == torch.float64:
        return random_fraction(g).to(torch.float64) + random_fraction(g) * 2.0**-_PRECISION
    return random_fraction(g)


def wrapped(numbers: Value, low: Operand, high: Operand) -> Value:
    """As in eager mode, a number that rounds up to the open end of the range becomes its start."""
    g = numbers.graph
    rounded = numbers.to(g.result.dtype)
    return g.where(rounded.equals(high), low, rounded)


@lowers("rand rand_like")
def rand(g: Builder) -> Value:
    fraction = fine_fraction(g)
    return fraction if fraction.dtype == g.result.dtype else wrapped(fraction, 0, 1)


@lowers("randn randn_like")
def randn(g: Builder) -> Value:
    """By the Box-Muller transform."""
    radius = ((1 - random_fraction(g)).op("Log") * -2).op("Sqrt")
    return radius * (random_fraction(g) * math.tau).op("Cos")


@lowers("uniform")
def uniform(g: Builder, _like: Value, low: Operand, high: Operand, generator: object) -> Value:
    if generator is not None:
        raise UnsupportedError("a generator")
    return wrapped(fine_fraction(g) * (high - low) + low, low, high)


@lowers("normal_functional")
def normal(g: Builder, _like: Value, mean: Operand, spread: Operand, generator: object) -> Value:
    if generator is not None:
        raise UnsupportedError("a generator")
    return randn(g) * g.value(spread, torch.float32) + g.value(mean, torch.float32)
