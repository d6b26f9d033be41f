"""Logarithms to the bases 2 and 10.

Programs round them, so they must be exact at the powers of the base, and on the right side of those
nearby. A quotient of natural logarithms is neither. So the nearest power is divided out first, and
only the logarithm of the rest is approximated.
"""

import math

import torch

from tenon.pytorch.builder import Value

# By base, the powers that f64 holds. Denormal numbers would round those of 10.
_F64_EXPONENTS = {2: (-1074, 1023), 10: (-307, 308)}
_F32_EXPONENTS = (-149, 128)
_FRACTION_BITS, _BIAS = 52, 1023  # of an f64


def logarithm(x: Value, base: int) -> Value:
    return _of_f64(x, base) if x.dtype == torch.float64 else _of_f32(x, base)


def _of_f64(x: Value, base: int) -> Value:
    least, greatest = _F64_EXPONENTS[base]
    exponent = (x.op("Log") / math.log(base)).op("Round").op("Max", least).op("Min", greatest)
    rest = x / x.graph.value(base, x.dtype).op("Pow", exponent)
    return rest.op("Log") / math.log(base) + exponent


def _of_f32(x: Value, base: int) -> Value:
    """It divides by a power of 2, which bits give at vector speed, and changes the base in f64."""
    wide = x.to(torch.float64)
    bits = (wide.op("Abs") * math.sqrt(2)).bits_as(torch.uint64)
    biased = bits.op("BitShift", _FRACTION_BITS, direction="RIGHT").to(torch.int32)
    least, greatest = _F32_EXPONENTS
    exponent = (biased - _BIAS).op("Max", least).op("Min", greatest)
    inverse = (_BIAS - exponent).to(torch.uint64).op("BitShift", _FRACTION_BITS, direction="LEFT")
    rest = (wide * inverse.bits_as(torch.float64)).to(x.dtype)
    whole = exponent.to(torch.float64) * math.log(2, base)
    return rest.op("Log").to(torch.float64) * (1 / math.log(base)) + whole
