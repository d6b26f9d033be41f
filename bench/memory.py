"""Copies and memory: cache updates, the benchmark models' plans, and the passes' own time."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx.parser

import tenon
from catalog import EXPORTERS, MODELS, load_sample, model_path, sample_path
from engines import PEERS, Array, onnxruntime_session
from measure import check, cpu_name, interleave, print_heading, print_row, speedup
from memory_graphs import SHAPES, graph_text

Job = Callable[[], object]

HEADS, WIDTH = 8, 64
SCATTER = f"""g (float[n,{HEADS * WIDTH}] cache, int64[1,1] at, float[1,{HEADS * WIDTH}] row)
    => (float[n,{HEADS * WIDTH}] updated, float[1,{HEADS * WIDTH}] old) {{
    updated = ScatterND(cache, at, row)
    old = GatherND(cache, at) }}"""
APPEND = f"""g (float[1,{HEADS},n,{WIDTH}] past, float[1,{HEADS},1,{WIDTH}] entry)
    => (float[1,{HEADS},m,{WIDTH}] present, float[1,{HEADS},{WIDTH}] newest)
    <int64 last = {{-1}}> {{
    present = Concat<axis=2>(past, entry)
    newest = Gather<axis=2>(present, last) }}"""


def model_bytes(graph: str) -> bytes:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}')
    return bytes(model.SerializeToString())


def random(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def scatter_jobs(rows: int) -> tuple[Job, Job]:
    model = tenon.compile(model_bytes(SCATTER), alias={"updated": "cache"}, threads=1)
    peer = onnxruntime_session(model_bytes(SCATTER), 1)
    inputs = {"cache": random(rows, HEADS * WIDTH), "row": random(1, HEADS * WIDTH)}
    inputs["at"] = np.array([[rows // 2]])
    expected = peer.run(None, inputs)
    for got, wanted in zip(model.run(inputs).values(), expected, strict=True):
        check(f"the scatter into {rows} rows", got, wanted)
    return lambda: model.run(inputs), lambda: peer.run(None, inputs)


def append_jobs(entries: int) -> tuple[Job, Job]:
    session = tenon.compile(model_bytes(APPEND), state={"present": "past"}, threads=1).session()
    peer = onnxruntime_session(model_bytes(APPEND), 1)
    inputs = {"entry": random(1, HEADS, 1, WIDTH)}
    with_past = inputs | {"past": random(1, HEADS, entries, WIDTH)}
    session.state["past"] = with_past["past"]
    session.run(inputs)
    check(f"the append to {entries}", session.state["past"], peer.run(None, with_past)[0])

    def append() -> None:
        session.truncate(entries)
        session.run(inputs)

    return append, lambda: peer.run(None, with_past)


def time_updates() -> None:
    columns = ("size", "Tenon, us", "of the smaller size's time", "ONNX Runtime, us")
    print_heading("Updating a cache of 2 KB rows, on one thread", "update", *columns)
    for name, make_jobs, sizes in (
        ("one-row ScatterND, aliased", scatter_jobs, (64, 65_536)),
        ("append to state", append_jobs, (1, 50_000)),
    ):
        jobs: dict[str, Job] = {}
        for size in sizes:
            jobs[f"ours {size}"], jobs[f"peer {size}"] = make_jobs(size)
        rounds = interleave(jobs)
        for size in sizes:
            ours, peer = (statistics.median(rounds[f"{x} {size}"]) * 1e6 for x in ("ours", "peer"))
            growth = speedup(rounds[f"ours {sizes[0]}"], rounds[f"ours {size}"])
            print_row(name, size, f"{ours:.1f}", f"{growth:.2f}x", f"{peer:.1f}")


def peak_megabytes(engine: str, model: Path, sample: Path) -> str:
    script = Path(__file__).with_name("memory_peak.py")
    kilobytes = subprocess.check_output([sys.executable, script, engine, model, sample])
    peak, imported = (int(figure) / 1024 for figure in kilobytes.split())
    return f"{peak:.0f} ({peak - imported:.0f})"


def measure_model(name: str, exporter: str, compiled: Path) -> None:
    source, sample = model_path(name, exporter), sample_path(name, exporter)
    # The plan's figures are numbers only when the sizes are.
    inputs, _ = load_sample(name, exporter)
    shapes = {key: array.shape for key, array in inputs.items()}
    report = tenon.compile(source, shapes=shapes).report()
    arena, bound = (report["memory"][key] for key in ("arena_bytes", "lower_bound_bytes"))
    layout_changes = sum(copy["layout_change"] for copy in report["copies"])
    copies = (layout_changes, len(report["copies"]) - layout_changes)

    subprocess.run(["tenon", "compile", source, "-o", compiled], check=True)
    peaks = [peak_megabytes("Tenon", compiled, sample)]
    peaks += [peak_megabytes(peer, source, sample) for peer in PEERS]
    print_row(name, exporter, *copies, arena, f"{arena / bound:.3f}x", *peaks)


def measure_models(names: list[str]) -> None:
    columns = ("layout changes", "other copies", "arena, bytes", "of the lower bound")
    peaks = (f"peak MB, {engine}" for engine in ("Tenon", *PEERS))
    title = "Plans, and peak resident memory (in brackets, less Python and the engine's import)"
    print_heading(title, "model", "exporter", *columns, *peaks)
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            for exporter in EXPORTERS:
                measure_model(name, exporter, Path(folder, "model.tenon"))


def pass_seconds(shape: str, nodes: int) -> float:
    """From inserting copies to checking the plan. The best of three."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        file.write(graph_text(shape, nodes))
        file.flush()
        command = ["tenon", "opt", file.name, "--passes", "schedule,check_plan", "--time"]
        logs = [
            subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(3)
        ]
    return min(sum(map(float, re.findall(r"([\d.]+) ms", log.stderr))) for log in logs) / 1e3


def time_passes() -> None:
    print_heading("The memory passes, in seconds", "graph", "10,000 nodes", "100,000", "ratio")
    for shape in SHAPES:
        small, large = pass_seconds(shape, 10_000), pass_seconds(shape, 100_000)
        print_row(shape, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--only", choices=["updates", "models", "passes"])
    arguments = parser.parse_args()
    print(cpu_name())
    if arguments.only in (None, "updates"):
        time_updates()
    if arguments.only in (None, "models"):
        measure_models(arguments.models)
    if arguments.only in (None, "passes"):
        time_passes()


if __name__ == "__main__":
    main()
