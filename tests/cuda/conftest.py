"""These tests need a driver: a real one, or the simulator's folder in LD_LIBRARY_PATH."""

from collections import Counter
from pathlib import Path

import pytest

from cuda_simulator import Driver, Simulator


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="all node tests, and 500 random graphs")
    parser.addoption("--models", type=Path, help="a folder that bench/gpu_exports.py has filled")


def pytest_terminal_summary(terminalreporter):
    """Adds up what tests have told `record_property`, such as where the node tests ran."""
    reports = terminalreporter.stats.get("passed", [])
    tally = Counter(fact for report in reports for fact in report.user_properties)
    for (subject, value), count in sorted(tally.items()):
        total = sum(n for (other, _), n in tally.items() if other == subject)
        share = f": {count} of {total} ({count / total:.1%})" if total > 1 else ""
        terminalreporter.write_line(f"{subject} {value}{share}")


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
