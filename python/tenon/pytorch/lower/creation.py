"""Operators that make a tensor from nothing: fills, ranges and random numbers."""

import math

import torch

from tenon.pytorch.builder import Builder, Operand, Value
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import Shape, UnsupportedError

lowers = Table()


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


def random_fraction(g: Builder, precision: int) -> Value:
    """Uniform on the multiples of 2^-precision below 1.

    It is a hash of the position and two keys, so it fuses, and no thread depends on another.
    """
    bits = g.flat_positions(g.result.shape).to(torch.uint32)
    for _ in range(2):
        bits = scrambled(bits + g.random_key())
    whole = bits.op("BitShift", 32 - precision, direction="RIGHT").to(torch.int32)
    return whole.to(torch.float32) * 2.0**-precision


@lowers("rand rand_like")
def rand(g: Builder) -> Value:
    if g.result.dtype == torch.float64:
        return random_fraction(g, 24).to(torch.float64) + random_fraction(g, 24) * 2.0**-24
    return random_fraction(g, 1 - round(math.log2(torch.finfo(g.result.dtype).eps)))


@lowers("randn randn_like")
def randn(g: Builder) -> Value:
    """By the Box-Muller transform."""
    radius = ((1 - random_fraction(g, 24)).op("Log") * -2).op("Sqrt")
    return radius * (random_fraction(g, 24) * math.tau).op("Cos")


@lowers("uniform")
def uniform(g: Builder, _like: Value, low: Operand, high: Operand, generator: object) -> Value:
    if generator is not None:
        raise UnsupportedError("a generator")
    fraction = rand(g)
    return fraction * g.value(high - low, fraction.dtype) + g.value(low, fraction.dtype)


@lowers("normal_functional")
def normal(g: Builder, _like: Value, mean: Operand, spread: Operand, generator: object) -> Value:
    if generator is not None:
        raise UnsupportedError("a generator")
    return randn(g) * g.value(spread, torch.float32) + g.value(mean, torch.float32)
