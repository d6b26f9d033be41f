"""The time to replace all of a model's weights, and the speed of the result."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.numpy_helper

import tenon
from catalog import load_sample, model_path
from measure import check, interleave, print_heading, print_row, speedup


def tuned(source: onnx.ModelProto, names: set[str]) -> dict[str, np.ndarray]:
    """Changes each of those weights by about a percent, in `source` too."""
    generator = np.random.default_rng(0)
    weights = {}
    for initializer in source.graph.initializer:
        value = onnx.numpy_helper.to_array(initializer)
        if initializer.name not in names:
            continue
        if value.dtype == np.float32 and value.size > 1:
            value = value * generator.uniform(0.99, 1.01, value.shape).astype(np.float32)
        weights[initializer.name] = value
        initializer.CopyFrom(onnx.numpy_helper.from_array(value, initializer.name))
    return weights


def measure(path: Path, inputs: dict[str, np.ndarray], threads: int, precision: str) -> None:
    # First, since a process compiles no kernel twice.
    start = time.perf_counter()
    plain = tenon.compile(path, threads=threads, precision=precision)
    compile_seconds = time.perf_counter() - start

    model = tenon.compile(path, threads=threads, precision=precision, replaceable=["*"])
    source = onnx.load(path)
    weights = tuned(source, {weight.name for weight in model.replaceable_weights})
    (times,) = interleave({"replace": lambda: model.with_weights(weights)}, 3).values()
    seconds = statistics.median(times)

    changed = model.with_weights(weights)
    fresh = tenon.compile(source, threads=threads, precision=precision)
    for (name, got), expected in zip(
        changed.run(inputs).items(), fresh.run(inputs).values(), strict=True
    ):
        check(name, got, expected)
    runs = interleave({"plain": lambda: plain.run(inputs), "new": lambda: changed.run(inputs)})
    print_row(
        f"{compile_seconds:.2f}",
        f"{seconds:.3f}",
        f"{seconds / compile_seconds:.0%}",
        f"{1 / speedup(runs['new'], runs['plain']):.3f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--exporter", default="dynamo")
    parser.add_argument("--precision", default="model")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    print_heading(given.model, "Compile, s", "Replace, s", "Share", "Run, over the plain model's")
    inputs, _ = load_sample(given.model, given.exporter)
    measure(model_path(given.model, given.exporter), inputs, given.threads, given.precision)


if __name__ == "__main__":
    main()
