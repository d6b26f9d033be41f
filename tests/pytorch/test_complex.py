"""Fourier transforms, and the complex numbers around them."""

import math

import pytest
import torch
from torch import fft

from tenon.pytorch import EagerFallbackWarning
from torch_helpers import (
    assert_both_ways_like_eager,
    assert_close,
    assert_exported_like_eager,
    assert_gradients_like_eager,
    assert_like_eager,
    strictly,
)


def complex_noise(*shape):
    return torch.randn(*shape, dtype=torch.complex64)


@pytest.mark.filterwarnings("ignore:.*(window was not provided|return_complex=False)")
def test_short_time_transforms():
    def function(x):
        window = torch.hann_window(16)
        spectrum = torch.stft(x, 16, 4, window=window, return_complex=True)
        settings = [
            {"win_length": 11, "window": torch.hamming_window(11), "normalized": True},
            {"hop_length": 5, "center": False, "onesided": False},
            {"window": torch.kaiser_window(16, False, 4.0), "pad_mode": "constant"},
            {"win_length": 12, "center": False, "align_to_window": True},
            {"window": torch.blackman_window(16) * 1j + torch.bartlett_window(16, False)},
        ]
        return [
            *(torch.stft(x, 16, return_complex=True, **each) for each in settings),
            torch.stft(x[0], 9, return_complex=False),
            torch.istft(spectrum * spectrum.abs().sigmoid(), 16, 4, window=window),
            torch.istft(spectrum[0], 16, 3, window=window, normalized=True, length=20),
        ]

    assert_both_ways_like_eager(function, [torch.randn(2, 50)], [torch.randn(3, 77)])


def test_transforms_of_each_kind():
    def function(x, z):
        return [
            *(
                fft.rfft(x),
                fft.fft(x, 5, 1, "ortho"),
                fft.ifft(x, dim=0),
                fft.ihfft(x),
                fft.hfft(z),
            ),
            *(fft.irfft(z), fft.irfft(z, 7, 1, "forward"), fft.ifft(z, norm="forward")),
            *(fft.rfft2(x), fft.irfft2(z, (4, 9), norm="ortho"), fft.fftshift(fft.fftn(z))),
        ]

    shapes = (3, 6, 8), (2, 7, 9)
    assert_both_ways_like_eager(function, *((torch.randn(s), complex_noise(s)) for s in shapes))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_long_transforms(dtype):
    def function(x):
        spectra = [fft.rfft(x, length, norm="ortho") for length in (400, 1021, 2048, 3000)]
        return [*spectra, *(fft.irfft(z) for z in spectra), *(fft.ifft(z[:, 1:]) for z in spectra)]

    tolerance = 100 * torch.finfo(dtype).eps
    assert_like_eager(function, torch.randn(5, 3000, dtype=dtype), tolerance=tolerance)


def test_arithmetic_and_views():
    def function(z, w, x):
        written = z.clone()
        written[1:, 0] = 2j
        written.real[0] = x
        return [
            *(
                z * w,
                z / w,
                x / z,
                z / x,
                z * x - 1j,
                2 - z,
                z * (1 + 2j),
                z.conj() * w,
                -z,
                z == w,
            ),
            *(
                z.abs(),
                z.angle(),
                z.real + z.imag,
                z.exp(),
                z.log(),
                z.sqrt(),
                z**2,
                z**0.3,
                z.sgn(),
            ),
            *(torch.view_as_real(z) * 2, torch.view_as_complex(torch.stack([x, x * 2], -1)) + 0),
            *(
                torch.polar(x.abs(), x),
                torch.complex(x, z.real),
                z @ z.mH,
                z.sum(0),
                z.mean(),
                torch.addmm(w[:1], z, z.T),
            ),
            *(torch.cat([z, z.real]), torch.where(x > 0, z, x), z[:, x > 0], z.flip(1), written),
            *(z.to(torch.complex128) * 2, x.to(torch.complex64), z.conj().imag * 2, z.bool()),
        ]

    runs = [(complex_noise(m, n), complex_noise(n), torch.randn(n)) for m, n in ((3, 4), (3, 4))]
    assert_both_ways_like_eager(function, *runs)


def test_edges_of_the_plane():
    parts = torch.tensor([-1e30, -1, -0.0, 0, 1e-30, 1e30])
    z = torch.complex(parts[:, None], parts)
    assert_like_eager(lambda z: [z.abs(), z.angle(), z.sqrt(), z.log(), z / z.T.abs().max()], z)
    assert_like_eager(torch.abs, torch.tensor([complex(math.nan, -math.inf), complex(1, math.nan)]))


def test_complex_constants_and_inputs_that_are_views():
    turns = complex_noise(4, 3)
    assert_exported_like_eager(lambda x: [x * turns], [torch.randn(4, 3)])
    assert_like_eager(lambda z, w: z * w, turns.T, turns[0, :, None].expand(3, 4), dynamic=True)
    with pytest.warns(EagerFallbackWarning, match="conjugated"):
        assert_close(strictly(lambda z: z.exp(), strict=False)(turns.conj()), turns.conj().exp())


def test_a_complex_input_is_written_in_place():
    ours = complex_noise(3, 4).T
    theirs = ours.clone()
    strictly(lambda z: z.mul_(1j).real.sum())(ours)
    assert_close(ours, theirs * 1j)


def test_gradients():
    def function(x, filters):
        window = torch.hann_window(8)
        spectrum = torch.stft(x, 8, 2, window=window, return_complex=True) * filters
        return [spectrum.abs(), (spectrum + 20).angle(), torch.istft(spectrum, 8, 2, window=window)]

    assert_gradients_like_eager(function, torch.randn(2, 30), complex_noise(5, 1))
