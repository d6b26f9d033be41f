"""The interpreter on PTX that nvcc made, where that is installed."""

import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import cuda_simulator
from cuda_simulator.toolkit import needs
from helpers import assert_close, random

pytestmark = needs("nvcc")


@pytest.fixture(scope="module")
def run(driver, tmp_path_factory):
    """nvcc states the newest version of PTX that it knows, though it uses nothing that is new."""
    source = Path(cuda_simulator.__file__).with_name("samples.cu")
    output = tmp_path_factory.mktemp("nvcc") / "samples.ptx"
    subprocess.run(["nvcc", "-ptx", "-arch=sm_80", source, "-o", output], check=True)
    _, target, rest = output.read_text().partition(".target")
    module = driver.module(f".version 8.0\n{target}{rest}")
    return lambda name, *values, **shape: driver.run(
        driver.function(module, name), *values, **shape
    )


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("wmma_f16", np.float16), ("wmma_bf16", bfloat16), ("staged_f16", np.float16)],
)
def test_products(run, name, dtype):
    a, b = random(32, 80, dtype=dtype), random(80, 48, dtype=dtype)
    *_, c = run(name, a, b, np.zeros((32, 48), np.float32), 48, 80, grid=6)
    assert_close(c, a.astype(np.float32) @ b.astype(np.float32))


def test_softmax(run):
    x = 5 * random(3, 333)
    (y,) = run("softmax", x, 333, grid=3, block=96, shared=12)
    assert_close(y, np.exp(x) / np.exp(x).sum(1, keepdims=True))


def test_the_math_library(run):
    x = random(256) * np.float32(10) ** (np.arange(256, dtype=np.float32) % 9 - 2)
    _, y = run("functions", x, np.zeros((256, 10)), grid=2, block=128)
    a = x.astype(np.float64)
    single = [np.sin(a), np.tanh(a), np.vectorize(math.erf)(a), np.log(abs(a)), abs(a) ** 1.5]
    single += [np.fmod(a, np.float32(0.7)), np.arctan(a)]
    np.testing.assert_allclose(y.T[:7], single, rtol=5e-7)
    double = [np.exp(-abs(a)), np.log(abs(a)), np.cbrt(a)]
    np.testing.assert_allclose(y.T[7:], double, rtol=1e-15, atol=1e-300)


def test_divergence_votes_and_atomics(run):
    def steps_from(n):
        return 0 if n == 1 else 1 + steps_from(3 * n + 1 if n % 2 else n // 2)

    starts = np.arange(1, 76)
    zeros = [np.zeros(size, np.int32) for size in (75, 7)]
    _, steps, histogram = run("collatz", starts, *zeros, 75, grid=2, block=64)
    expected = np.array([steps_from(int(n)) for n in starts])
    odd_in_warp = np.add.reduceat(expected % 2, [0, 32, 64]).repeat(32)[:75]
    assert steps.tolist() == (expected * 64 + odd_in_warp).tolist()
    assert histogram.tolist() == np.bincount(expected % 7).tolist()
