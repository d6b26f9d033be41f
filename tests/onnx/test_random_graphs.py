"""A few random graphs. `make random-graphs` checks many more."""

import numpy as np
import pytest

from random_graphs.check import check_seed, difference
from random_graphs.graph import Graph


@pytest.mark.parametrize("seed", range(80))
def test_default_and_unoptimised_agree_with_the_reference(seed):
    report = check_seed(seed)
    assert report is None, report


def test_the_comparison_notices_small_faults():
    g = Graph(0)
    x = g.constant([1, 2, -0.0, np.nan], np.float32)
    rounded, exact = g.op("Exp", x), g.op("Neg", x)
    assert difference(np.nextafter(rounded.array, 9), rounded) is None
    assert difference(rounded.array * 1.0001, rounded)
    assert difference(np.float32([-1, -2, -0.0, np.nan]), exact)
    assert difference(np.float32([-1, -2, 0, 0]), exact)
