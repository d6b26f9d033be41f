"""One rank of distributed.py's jobs. It imports little, since its memory is measured."""

import os
import pickle
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tenon
from catalog import load_sample

RANK = int(os.environ["PMI_RANK"])
ROUNDS = 11
# "The capital of France is"
PROMPT = [464, 3139, 286, 4881, 318]
TOKENS = 32


def status_bytes(field: str) -> int:
    return 1024 * int(re.findall(field + r":\s+(\d+)", Path("/proc/self/status").read_text())[0])


INTERPRETER_BYTES = status_bytes("VmRSS")


def memory_of(model: tenon.Model, file: Path) -> tuple[int, ...]:
    """The weights, the resident part of the file, and the peak without and with Python."""
    mapping = Path("/proc/self/smaps").read_text().partition(str(file))[2]
    resident = re.findall(r"Rss:\s+(\d+)", mapping)[0]
    peak = status_bytes("VmHWM")
    weights = model.report()["memory"]["weight_bytes"]
    return weights, 1024 * int(resident), peak - INTERPRETER_BYTES, peak


def bert_inputs(model: tenon.Model) -> dict[str, Any]:
    sample, _ = load_sample("bert", "dynamo")
    return {info.name: sample[info.name] for info in model.inputs}


def bert(folder: Path, name: str) -> dict[str, Any]:
    model = tenon.load(folder / name, threads=1)
    output = model.run(bert_inputs(model))["output"]
    return {"output": output, "tokens": [], "bytes": memory_of(model, folder / name)}


def gpt2(folder: Path, name: str) -> dict[str, Any]:
    model = tenon.load(folder / name, threads=1)
    session = model.session()
    logits, tokens, fresh = [], [], PROMPT
    for _ in range(TOKENS):
        logits.append(session.run({"input_ids": np.array([fresh])})["logits"])
        fresh = [int(logits[-1].argmax())]
        tokens += fresh
    memory = memory_of(model, folder / name)
    return {"output": np.stack(logits), "tokens": tokens, "bytes": memory}


def median_time(job: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def speed(folder: Path) -> dict[str, list[float]]:
    """In turn: both ranks run the whole model, rank 0 runs it alone, and the two share it."""
    whole, split = (tenon.load(folder / f"bert{ranks}.tenon", threads=1) for ranks in (1, 2))
    run_whole, run_split = (partial(model.run, bert_inputs(model)) for model in (whole, split))
    rounds: dict[str, list[float]] = {"both": [], "alone": [], "split": []}
    for _ in range(ROUNDS):
        run_split()  # brings the ranks into step
        rounds["both"].append(median_time(run_whole, 3))
        if RANK == 0:
            rounds["alone"].append(median_time(run_whole, 3))
        else:
            time.sleep(3.5 * rounds["both"][-1])  # waiting in MPI would keep its core busy
        run_split()
        rounds["split"].append(median_time(run_split, 5))
    return rounds


def bindings(_: Path) -> dict[int, list[float]]:
    """By size: a run with the AllReduce at the graph's edge, and with it inside, each both ways."""
    import onnx.parser

    edge = "y = ai.tenon.AllReduce(x)"
    inside = "a = Abs(x) s = ai.tenon.AllReduce(a) y = Neg(s)"
    results = {}
    for count in (16, 1 << 10, 1 << 14, 1 << 18, 1 << 22):
        inputs, out = {"x": np.ones(count, np.float32)}, {"y": np.ones(count, np.float32)}
        jobs = []
        for body in (edge, inside):
            graph = onnx.parser.parse_model(
                f"""<ir_version: 10, opset_import: ["" : 20, "ai.tenon" : 1]>
                g (float[{count}] x) => (float[{count}] y) {{ {body} }}"""
            )
            for refresh in (False, True):
                model = tenon.compile(graph, shards=2, refresh_addresses=refresh, threads=1)
                jobs.append(partial(model.run, inputs, out=out))
        runs = min(200, (1 << 24) // count)
        rounds = [[median_time(job, runs) for job in jobs] for _ in range(ROUNDS)]
        results[4 * count] = [statistics.median(times) for times in zip(*rounds, strict=True)]
    return results


TASKS: dict[str, Callable[..., Any]] = {
    task.__name__: task for task in (bert, gpt2, speed, bindings)
}

if __name__ == "__main__":
    task, folder, *arguments = sys.argv[1:]
    result = TASKS[task](Path(folder), *arguments)
    (Path(folder) / f"rank{RANK}").write_bytes(pickle.dumps(result))
