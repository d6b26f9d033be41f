"""Timing on a noisy machine: short interleaved rounds, compared round by round."""

import re
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from engines import Array

ROUNDS = 7
ROUND_SECONDS = 0.1
# Every engine's workers spin for a while after a run, and would take a core from the next engine.
REST_SECONDS = 0.08
TOLERANCE = 1e-4


def interleave(
    jobs: Mapping[str, Callable[[], object]], count: int = ROUNDS
) -> dict[str, list[float]]:
    """The median time of each job in each round."""
    rounds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(count):
        for name, job in jobs.items():
            time.sleep(REST_SECONDS)
            job()
            times: list[float] = []
            while len(times) < 2 or sum(times) < ROUND_SECONDS:
                start = time.perf_counter()
                job()
                times.append(time.perf_counter() - start)
            rounds[name].append(statistics.median(times))
    return rounds


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return statistics.median(other / mine for mine, other in zip(ours, theirs, strict=True))


def check(what: str, got: Array, expected: Array) -> float:
    """Returns the error as a share of the largest expected value, and stops if it is too large."""
    if got.shape != expected.shape:
        raise SystemExit(f"{what}: the shape is {got.shape}, not {expected.shape}")
    error = float(np.abs(got - expected).max() / np.abs(expected).max())
    if not error <= TOLERANCE:
        raise SystemExit(f"{what}: the error is {error:.1e}, above {TOLERANCE}")
    return error


def peaks(threads: int) -> tuple[float, float]:
    """This machine's FLOP/s and its memory's bytes/s, measured now."""
    command = ["tenon", "peaks", "--threads", str(threads)]
    flops, bandwidth = re.findall(r"[\d.]+", subprocess.check_output(command, text=True))
    return float(flops) * 1e9, float(bandwidth) * 1e9


def peak_kilobytes() -> int:
    # Unlike getrusage's figure, this one does not include the parent's memory before exec.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    if "model name" not in facts:
        return f"Arm part {facts.get('CPU part')}"
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))
