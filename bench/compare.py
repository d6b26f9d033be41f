"""Checks the answers of the benchmark models, then times Tenon against its peers."""

import argparse
import statistics
import subprocess
import tempfile
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import tenon
from catalog import EXPORTERS, MODELS, OTHER_MODELS, load_sample, model_path
from engines import PEERS, Array, onnxruntime_runner, tenon_runner
from measure import check, cpu_name, interleave, peaks, print_heading, print_row, speedup

PRODUCTS = {"matmul", "conv", "attention"}
BEST_PEAKS: dict[int, float] = {}  # by the number of threads


def run_command(compiled: Path, inputs: dict[str, Array]) -> Array:
    command = ["tenon", "run", str(compiled), "-o", str(compiled.parent)]
    for name, array in inputs.items():
        np.save(compiled.with_name(f"{name}.npy"), array)
        command += ["--input", f"{name}={compiled.with_name(f'{name}.npy')}"]
    output: Array = np.load(subprocess.check_output(command, text=True).strip())
    return output


def compile_and_check(name: str, exporter: str, compiled: Path) -> None:
    source = model_path(name, exporter)
    start = time.perf_counter()
    subprocess.run(["tenon", "compile", source, "-o", compiled], check=True)
    seconds = time.perf_counter() - start

    inputs, from_pytorch = load_sample(name, exporter)
    expected = onnxruntime_runner(source, 2)(inputs)
    errors = (
        check(f"the export of {name}", expected, from_pytorch),
        check(f"{name} from Python", tenon_runner(compiled, 2)(inputs), expected),
        check(f"{name} from the command line", run_command(compiled, inputs), expected),
    )
    print_row(name, exporter, f"{seconds:.1f}", *(f"{error:.1e}" for error in errors))


def time_model(name: str, exporter: str, compiled: Path, threads: int) -> float:
    """Returns Tenon's speed as a multiple of the faster peer's."""
    inputs, expected = load_sample(name, exporter)
    runners = {"Tenon": tenon_runner(compiled, threads)}
    runners |= {peer: make(model_path(name, exporter), threads) for peer, make in PEERS.items()}
    for engine, runner in runners.items():
        check(f"{name} on {engine}", runner(inputs), expected)
    earlier_peak, _ = peaks(threads)
    rounds = interleave({engine: partial(runner, inputs) for engine, runner in runners.items()})

    steps = tenon.load(compiled).session().profile(inputs)
    flops = sum(step.flops for step in steps if step.kind in PRODUCTS)
    seconds = statistics.median(rounds["Tenon"])
    ratios = [speedup(rounds["Tenon"], rounds[peer]) for peer in PEERS]
    # A shared machine's speed drifts, and the peak is the best that it has shown so far.
    peak = BEST_PEAKS[threads] = max(BEST_PEAKS.get(threads, 0), earlier_peak, peaks(threads)[0])
    share = f"{flops / seconds / peak:.0%} of {peak / 1e9:.0f} GFLOP/s"
    print_row(name, exporter, f"{seconds * 1e3:.2f}", *(f"{x:.2f}x" for x in ratios), share)
    return min(ratios)


def compare(title: str, names: list[str]) -> None:
    entries = MODELS | OTHER_MODELS
    exports = [(name, e) for name in names for e in entries[name].exports if e in EXPORTERS]
    with tempfile.TemporaryDirectory() as folder:
        files = {export: Path(folder, "-".join(export) + ".tenon") for export in exports}
        columns = ("export vs PyTorch", "Python vs ONNX Runtime", "command vs ONNX Runtime")
        print_heading(f"{title}: errors", "model", "exporter", "compile, s", *columns)
        for export, compiled in files.items():
            compile_and_check(*export, compiled)

        for threads in (1, 2):
            heading = f"{title} on {threads} thread(s)"
            peers = [f"vs {peer}" for peer in PEERS]
            print_heading(heading, "model", "exporter", "ms", *peers, "of the FMA peak")
            ratios = [time_model(*export, files[export], threads) for export in exports]
            mean, least = statistics.geometric_mean(ratios), min(ratios)
            print(f"\nAgainst the faster peer: geometric mean {mean:.2f}x, least {least:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MODELS, *OTHER_MODELS])
    chosen = parser.parse_args().models
    print(f"{cpu_name()}; ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}")
    for title, group in (("The six models", MODELS), ("Other models", OTHER_MODELS)):
        if names := [name for name in chosen if name in group]:
            compare(title, names)


if __name__ == "__main__":
    main()
