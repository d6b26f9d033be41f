"""These tests need a driver: a real one, or the simulator's folder in LD_LIBRARY_PATH."""

import pytest

from cuda_simulator import Driver, Simulator


@pytest.fixture(scope="session")
def driver():
    return Driver()


@pytest.fixture
def simulator(driver):
    """For tests that count or that plant a fault. They are skipped on a real GPU."""
    if not driver.is_simulated:
        pytest.skip("needs the simulator")
    controls = Simulator(driver)
    controls.reset_counters()
    return controls


@pytest.fixture(autouse=True)
def no_fault_is_left(driver):
    """A fault fails the test that caused it, even if that never waited for it, and no other."""
    yield
    if driver.is_simulated:
        assert Simulator(driver).take_fault() == ""
