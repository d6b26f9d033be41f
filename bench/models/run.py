"""Runs real models on real input, and compares answers and times with ONNX Runtime's."""

import argparse
import statistics
import sys
import time

import numpy as np

import tenon
from samples import Array
from trials import TRIALS, Job, Trial

# As a share of the largest value.
TOLERANCE = 1e-3
# How much further than ONNX Runtime a quantised or f16 model may be from the f32 model.
ERROR_RATIO = 1.5
# Each engine's workers spin for a while after a run, and would take a core from the other.
REST_SECONDS = 0.08


def largest_error(got: list[Array], expected: list[Array]) -> float:
    """Infinite if a shape or an integer differs, or if there is nothing to compare."""
    errors = []
    for ours, theirs in zip(got, expected, strict=True):
        if ours.shape != theirs.shape or ours.size == 0:
            return np.inf
        if ours.dtype.kind != "f" and (ours != theirs).any():
            return np.inf
        errors.append(np.abs(ours - theirs).max() / np.abs(theirs).max())
    return float(np.max(errors))


def judge(trial: Trial) -> tuple[bool, str]:
    if trial.faults:
        return False, f"its report shows {'; '.join(trial.faults[:3])}"
    ours, theirs = trial.ours(), trial.theirs()
    if trial.truth is None:
        error = largest_error(ours, theirs)
        words = trial.describe(ours)[:60]
        return error <= TOLERANCE, f"error {error:.1e}" + (f" {words!r}" if words else "")
    mine, other = (np.sqrt(np.mean((y[0] - trial.truth[0]) ** 2)) for y in (ours, theirs))
    return mine <= ERROR_RATIO * other, f"RMS error {mine:.2e}; ONNX Runtime's {other:.2e}"


def seconds(job: Job) -> float:
    """The median of as many runs as fit in a fifth of a second."""
    time.sleep(REST_SECONDS)
    times: list[float] = []
    while sum(times) < 0.2:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def timings(trial: Trial, rounds: int) -> str:
    if rounds == 0:
        return " | | "
    pairs = [(seconds(trial.ours), seconds(trial.theirs)) for _ in range(rounds)]
    ours, theirs = np.median(pairs, axis=0) * 1e3
    return f"{ours:.1f} | {theirs:.1f} | {statistics.median(b / a for a, b in pairs):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"the start of any of: {', '.join(TRIALS)}")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="of timing; 0 only checks answers")
    arguments = parser.parse_args()
    names = [name for name in TRIALS if name.startswith(tuple(arguments.models or [""]))]
    if not names:
        parser.error("no model has such a name")

    print("| Model | Result | Tenon (ms) | ONNX Runtime (ms) | Speed-up |\n|---|---|---|---|---|")
    all_right = True
    for name in names:
        try:
            trial = TRIALS[name](arguments.threads)
            is_right, result = judge(trial)
            verdict = "right" if is_right else "WRONG"
            result = f"{verdict}: {result} | {timings(trial, arguments.rounds)}"
        except tenon.Error as error:
            is_right, result = False, f"REFUSED: {error} | | |"
        print(f"| {name} | {result} |", flush=True)
        all_right &= is_right
    sys.exit(0 if all_right else 1)


if __name__ == "__main__":
    main()
