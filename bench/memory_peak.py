"""Runs a model in one engine. Prints the peak resident kilobytes, and those after the import."""

import importlib
import sys
from pathlib import Path

import numpy as np

from engines import PEERS, tenon_runner
from measure import check, peak_kilobytes


def main(engine: str, model: str, sample: str) -> None:
    inputs = dict(np.load(sample))
    expected = inputs.pop("output")
    importlib.import_module(engine.lower().replace(" ", ""))
    imported = peak_kilobytes()
    runner = {"Tenon": tenon_runner, **PEERS}[engine](Path(model), 2)
    for _ in range(3):
        check(f"{model} on {engine}", runner(inputs), expected)
    print(peak_kilobytes(), imported)


if __name__ == "__main__":
    main(*sys.argv[1:])
