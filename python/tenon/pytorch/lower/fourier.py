"""Fourier transforms, which `torch.stft` and all of `torch.fft` are traced to, and windows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.complex_values import Complex
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import Shape, Size

lowers = Table()
lowers_complex = Table()


def transformed(pairs: Value, axes: list[int], inverse: bool) -> Value:
    for axis in axes:
        pairs = pairs.op("DFT", None, pairs.graph.value(axis, torch.int64), inverse=inverse)
    return pairs


def normalised(x: Value, lengths: Shape, mode: int, inverse: bool) -> Value:
    """The modes divide by 1, the root of the count or the count. An inverse DFT does the last."""
    exponent = inverse - mode / 2
    count = x.graph.value(math.prod(lengths), torch.float64)
    return x * count.op("Pow", exponent) if exponent else x


@lowers_complex("_fft_c2c")
def complex_to_complex(
    g: Builder, z: Complex, axes: list[int], mode: int, forward: bool
) -> Complex:
    pairs = transformed(z.pack(), axes, not forward)
    return Complex.unpack(normalised(pairs, [z.real.shape[i] for i in axes], mode, not forward))


@lowers_complex("_fft_r2c")
def real_to_complex(g: Builder, x: Value, axes: list[int], mode: int, onesided: bool) -> Complex:
    last = g.value(axes[-1], torch.int64)
    pairs = x.reshape([*x.shape, 1]).op("DFT", None, last, onesided=onesided)
    pairs = transformed(pairs, axes[:-1], False)
    return Complex.unpack(normalised(pairs, [x.shape[i] for i in axes], mode, False))


@lowers_complex("_fft_c2r")
def complex_to_real(g: Builder, z: Complex, axes: list[int], mode: int, length: Size) -> Value:
    settings = (g.value(number, torch.int64) for number in (length, axes[-1]))
    x = transformed(z.pack(), axes[:-1], True).op("DFT", *settings, inverse=True, onesided=True)
    return normalised(x, [g.result.shape[i] for i in axes], mode, True).reshape(g.result.shape)


def window(name: str, overloads: str, symmetric: Callable[..., Any]) -> None:
    """Each overload takes one more setting than the last. A window's length is never symbolic."""
    for count, overload in enumerate(["", *overloads.split()]):

        def lower(g: Builder, length: int, *others: Any, count: int = count) -> Value:
            is_periodic, *settings = others[:count] or [True]
            weights = symmetric(length + is_periodic, *settings) if length > 1 else np.ones(1)
            return g.numbers(weights[:length].tolist())

        lowers(f"{name}_window.{overload}")(lower)


def hamming(length: int, alpha: float = 0.54, beta: float = 0.46) -> Any:
    return alpha - beta * np.cos(np.linspace(0, math.tau, length))


window("hamming", "periodic periodic_alpha periodic_alpha_beta", hamming)
window("hann", "periodic", np.hanning)
window("blackman", "periodic", np.blackman)
window("bartlett", "periodic", np.bartlett)
window("kaiser", "periodic beta", lambda length, beta=12.0: np.kaiser(length, beta))
