"""Compares Tenon with ONNX Runtime on each exported model whose name contains an argument."""

import collections
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import tenon
from sweep_folder import FOLDER, NOT_EXPORTED, load_feeds

# Of the largest value in an output.
TOLERANCE = 1e-3


def error_of(got: Any, expected: Any) -> float:
    if isinstance(expected, dict):
        is_alike = got.keys() == expected.keys()
        rows = [np.array([row.get(key) for key in expected]) for row in (got, expected)]
        return error_of(*rows) if is_alike else np.inf
    if isinstance(expected, list):
        is_alike = len(got) == len(expected)
        return max(map(error_of, got, expected), default=0) if is_alike else np.inf
    if got.shape != expected.shape or got.dtype != expected.dtype:
        return np.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(got, expected) else np.inf
    is_finite = np.isfinite(expected)
    if not np.array_equal(got[~is_finite], expected[~is_finite], equal_nan=True):
        return np.inf
    difference = np.nan_to_num(np.abs(got[is_finite] - expected[is_finite]), nan=np.inf)
    return float(difference.max(initial=0) / np.abs(expected[is_finite]).max(initial=1e-30))


def peer_results(folder: Path) -> list[tuple[dict[str, Any], list[Any]]]:
    """An exporter may fix a size that was meant to vary, so the peer may refuse some runs."""
    results = []
    try:
        session = onnxruntime.InferenceSession(folder / "model.onnx")
    except Exception:  # its errors have no common base
        return []
    for feed in load_feeds(folder):
        taken = {port.name: feed[port.name] for port in session.get_inputs()}
        try:
            results.append((taken, session.run(None, taken)))
        except Exception:
            continue
    return results


def judge(folder: Path) -> tuple[str, str]:
    if (folder / NOT_EXPORTED).exists():
        return "not exported", ""
    runs = peer_results(folder)
    if not runs:
        return "ONNX Runtime fails", ""
    try:
        start = time.perf_counter()
        model = tenon.compile(folder / "model.onnx")
        seconds = time.perf_counter() - start
        error = max(error_of(list(model.run(feed).values()), wanted) for feed, wanted in runs)
    except tenon.Error as refusal:
        return "refused", str(refusal).removeprefix(f"{folder}/")[:300]
    detail = f"error {error:.1e} in {len(runs)} runs, compiled in {seconds:.1f} s"
    return "right" if error <= TOLERANCE else "wrong", detail


def main() -> None:
    onnxruntime.set_default_logger_severity(4)
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for folder in sorted(FOLDER.glob("*/*")):
        name = str(folder.relative_to(FOLDER))
        if any(part in name for part in sys.argv[1:] or [""]):
            outcome, detail = judge(folder)
            counts[folder.parent.name][outcome] += 1
            print(f"{name:46} {outcome:8} {detail}", flush=True)
    for group, outcomes in counts.items():
        print(f"{group}: {', '.join(f'{n} {outcome}' for outcome, n in outcomes.most_common())}")
    sys.exit(any(outcomes["wrong"] + outcomes["refused"] for outcomes in counts.values()))


if __name__ == "__main__":
    main()
