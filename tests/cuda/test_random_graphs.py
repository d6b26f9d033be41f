"""Random graphs: the GPU and the CPU at -O0 must both agree with the reference."""

from random_graphs.check import check_seed


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(500 if metafunc.config.option.long else 40))


def test_a_random_graph(seed):
    """The simulator is an sm_90, whose kernels start early."""
    report = check_seed(seed, "cuda" if seed % 2 else "sm_80")
    assert report is None, report
