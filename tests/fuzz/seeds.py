"""Writes a first corpus for each fuzzer, from ONNX's node tests.

python tests/fuzz/seeds.py FOLDER
"""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from onnx.backend.test.case.node import collect_testcases

MAX_BYTES = 4096


def main(folder):
    for reader in ("onnx", "text", "npy"):
        (folder / reader).mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    printed = set()
    for case in cases:
        if case.model.ByteSize() > MAX_BYTES:
            continue
        path = folder / "onnx" / case.name
        path.write_bytes(case.model.SerializeToString())
        operators = frozenset(node.op_type for node in case.model.graph.node)
        if operators not in printed:
            printed.add(operators)
            text = subprocess.run(["tenon", "opt", path], capture_output=True).stdout
            (folder / "text" / case.name).write_bytes(text[:MAX_BYTES])
    for number, dtype in enumerate(("<f4", ">i8", "?", "<f2", "u1")):
        array = np.arange(24).reshape(*(2, 3, 4)[number % 3 :], -1).astype(dtype)
        np.save(folder / "npy" / str(number), array.T if number % 2 else array)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
