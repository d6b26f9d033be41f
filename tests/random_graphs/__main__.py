"""Checks one random graph after another, and prints each that Tenon gets wrong."""

import argparse
import sys
import time

from random_graphs.check import check_seed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1, help="0 checks only the first seed")
    parser.add_argument("--seed", type=int, default=1000, help="the first one")
    parser.add_argument("--target", default="native", help="of the default compile")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    seed, faults = arguments.seed, 0
    while seed == arguments.seed or time.monotonic() < deadline:
        if sys.stderr.isatty():
            print(f"seed {seed}", end="\r", file=sys.stderr)  # stays on the screen after a crash
        if report := check_seed(seed, arguments.target):
            print(report, flush=True)
            faults += 1
        seed += 1
    print(f"{seed - arguments.seed} graphs, {faults} wrong")
    sys.exit(1 if faults else 0)


main()
