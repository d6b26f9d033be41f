"""Times public architectures from many fields beside ONNX Runtime."""

import argparse
import statistics
from functools import partial

import numpy as np

import tenon
from catalog import FIRST_ARCHITECTURES, SECOND_ARCHITECTURES, model_path, sample_path
from engines import onnxruntime_session
from measure import check, interleave, print_heading, print_row, speedup

THREADS = (1, 2)


def race(name: str, threads: int) -> tuple[float, float]:
    """Tenon's time, and its speed as a multiple of the peer's."""
    path, inputs = model_path(name, "seeded"), dict(np.load(sample_path(name, "seeded")))
    ours, peer = tenon.compile(path, threads=threads), onnxruntime_session(path, threads)
    for got, expected in zip(ours.run(inputs).values(), peer.run(None, inputs), strict=True):
        check(name, got, expected)
    own, theirs = interleave(
        {"Tenon": partial(ours.run, inputs), "peer": partial(peer.run, None, inputs)}
    ).values()
    return statistics.median(own), speedup(own, theirs)


def compare(title: str, models: dict[str, str]) -> None:
    print_heading(title, "model", "one thread, ms", "vs ONNX Runtime", "on two threads")
    rows = []
    for name, label in models.items():
        seconds, ratios = zip(*(race(name, threads) for threads in THREADS), strict=True)
        print_row(label, f"{seconds[0] * 1e3:.3g}", *(f"{ratio:.2f}x" for ratio in ratios))
        rows.append(ratios)
    for label, summary in (("Geometric mean", statistics.geometric_mean), ("Least", min)):
        print_row(label, "", *(f"{summary(column):.2f}x" for column in zip(*rows, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*FIRST_ARCHITECTURES, *SECOND_ARCHITECTURES])
    chosen = parser.parse_args().models
    groups = {"The first ten": FIRST_ARCHITECTURES, "The second ten": SECOND_ARCHITECTURES}
    for title, group in groups.items():
        if models := {name: group[name] for name in chosen if name in group}:
            compare(title, models)


if __name__ == "__main__":
    main()
