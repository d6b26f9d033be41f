"""Loads a model in one engine, runs it, and prints this process's peak resident kilobytes."""

import re
import sys
from pathlib import Path

import numpy as np

from engines import PEERS, tenon_runner
from measure import check


def main(engine: str, model: str, sample: str) -> None:
    inputs = dict(np.load(sample))
    expected = inputs.pop("output")
    runner = {"Tenon": tenon_runner, **PEERS}[engine](Path(model), 2)
    for _ in range(3):
        check(f"{model} on {engine}", runner(inputs), expected)
    # Unlike getrusage's figure, this one does not include the parent's memory before exec.
    print(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
