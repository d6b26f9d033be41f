"""Fourier transforms whose length splits into factors, against NumPy."""

import numpy as np
import pytest

import tenon
from helpers import model_from, random


def pairs(z):
    return np.stack([z.real, z.imag], -1)


# An odd one, a prime times 2, one that splits twice, and one with a prime too large for a matrix.
@pytest.mark.parametrize("length", [400, 405, 2 * 521, 9600, 2 * 1031])
def test_long_transforms(length):
    text = f"""g (float[n,{length},1] x, float[n,{length},2] z) => (half, back, whole, inverse) {{
        half = DFT<onesided=1>(x)
        back = DFT<inverse=1, onesided=1>(half, length)
        whole = DFT(z)
        inverse = DFT<inverse=1>(z) }}"""
    model = tenon.compile(model_from(text, length=np.int64(length)))
    x, z = random(3, length, 1), random(3, length, 2, seed=1)
    signal = z @ np.array([1, 1j])
    spectra = np.fft.rfft(np.float64(x[..., 0])), np.fft.fft(signal), np.fft.ifft(signal)
    expected = dict(zip(("half", "whole", "inverse"), map(pairs, spectra), strict=True), back=x)
    for name, got in model.run({"x": x, "z": z}).items():
        np.testing.assert_allclose(got, expected[name], rtol=0, atol=1e-5 * expected[name].std())
