"""BERT-base and GPT-2 over MPI ranks: agreement, memory, speed and the two ways of binding.

The measuring is done by distributed_rank.py, which this starts with `mpiexec`.
"""

import math
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tenon
from catalog import model_path
from measure import check, cpu_name, print_heading, print_row, speedup
from places import export_folder

MODELS: dict[str, tuple[Path, dict[str, Any]]] = {
    "bert": (model_path("bert", "dynamo"), {}),
    "gpt2": (
        export_folder("gpt2") / "model.onnx",
        {"state": {"present.*": "past_key_values.*"}, "last": {"logits": 1}},
    ),
}
BERT_LAYERS = 12
# Assumed, not measured: the latency of a message in seconds, and bytes a second.
NETWORKS = {"10 Gbit/s, 25 us": (25e-6, 1.25e9), "100 Gbit/s, 2 us": (2e-6, 12.5e9)}


def on_ranks(ranks: int, task: str, folder: Path, *arguments: str) -> list[Any]:
    """What each rank's task returned."""
    script = Path(__file__).with_name("distributed_rank.py")
    launch = ["mpiexec.mpich", "-n", str(ranks), sys.executable, str(script)]
    subprocess.run([*launch, task, str(folder), *arguments], check=True, timeout=150)
    return [pickle.loads((folder / f"rank{rank}").read_bytes()) for rank in range(ranks)]


def megabytes(count: float) -> str:
    return f"{count / 1e6:.0f} MB"


def compare_with_one_process(folder: Path) -> None:
    columns = ("Error", "Same tokens", "Weights", "Resident weights", "Peak RSS", "With Python")
    print_heading("The largest rank beside one process", "Model", "Ranks", *columns)
    for name, (path, options) in MODELS.items():
        for ranks in (1, 2, 3):
            file = folder / f"{name}{ranks}.tenon"
            tenon.compile(path, shards=ranks, **options).save(file)
            results = on_ranks(ranks, name, folder, file.name)
            sizes = [max(result["bytes"][i] for result in results) for i in range(4)]
            if ranks == 1:
                alone, whole = results[0], sizes
            error = max(check(name, result["output"], alone["output"]) for result in results)
            if any(result["tokens"] != alone["tokens"] for result in results):
                raise SystemExit(f"{name} generates other tokens on {ranks} ranks")
            shares = [f"{megabytes(a)} ({a / b:.0%})" for a, b in zip(sizes, whole, strict=True)]
            print_row(name, ranks, f"{error:.1e}", len(alone["tokens"]) or "", *shares)
        (folder / f"{name}3.tenon").unlink()


def time_bert(folder: Path) -> float:
    """Returns the time of one rank."""
    rounds = on_ranks(2, "speed", folder)[0]
    columns = ("One rank", "Two ranks", "Speed-up", "Cores, from two whole runs at once")
    print_heading("BERT-base, 128 tokens, one thread a rank", *columns)
    alone, split = (statistics.median(rounds[name]) for name in ("alone", "split"))
    gain, cores = (speedup(rounds[name], rounds["alone"]) for name in ("split", "both"))
    print_row(f"{alone * 1e3:.1f} ms", f"{split * 1e3:.1f} ms", f"{gain:.2f}x", f"{2 * cores:.2f}")
    return float(alone)


def time_bindings(folder: Path) -> None:
    columns = [
        f"{place}, {way}" for place in ("Edge", "Inside") for way in ("default", "refreshed")
    ]
    print_heading("One AllReduce on two ranks, in us", "Bytes", *columns)
    for size, times in on_ranks(2, "bindings", folder)[0].items():
        print_row(f"{size:,}", *(f"{seconds * 1e6:.1f}" for seconds in times))


def estimate(folder: Path, seconds_alone: float) -> None:
    """An AllReduce is taken to be a reduce-scatter and an all-gather, by halving and doubling."""
    collectives = tenon.load(folder / "bert2.tenon").report()["collectives"]
    in_layers = collectives[1:]  # the first is the embedding's
    calls = len(in_layers) / BERT_LAYERS
    size = sum(collective["bytes"] for collective in in_layers) / BERT_LAYERS
    title = f"An estimate, from {calls:g} AllReduces and {size:,.0f} bytes a layer"
    print_heading(
        title, "Ranks", "Sent by a rank, a layer", *(f"Speed-up at {n}" for n in NETWORKS)
    )
    layer = seconds_alone / BERT_LAYERS
    for ranks in (2, 4, 8, 16, 32, 64):
        sent = 2 * (ranks - 1) / ranks * size
        messages = calls * 2 * math.log2(ranks)
        times = [
            layer / ranks + messages * delay + sent / rate for delay, rate in NETWORKS.values()
        ]
        print_row(ranks, f"{sent / 1e6:.2f} MB", *(f"{layer / time:.1f}x" for time in times))


def main() -> None:
    print(cpu_name())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compare_with_one_process(folder)
        seconds_alone = time_bert(folder)
        time_bindings(folder)
        estimate(folder, seconds_alone)


if __name__ == "__main__":
    main()
