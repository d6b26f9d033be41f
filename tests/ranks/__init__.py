"""Starting jobs of several MPI ranks on this machine."""

import pickle
import subprocess
import sys
from pathlib import Path

WORKER = Path(__file__).with_name("worker.py")


def launch(*commands):
    """One rank for each command. A job that hangs is ended, and fails the test."""
    arguments = [word for command in commands for word in (":", "-n", 1, *command)][1:]
    line = ["timeout", "60", "mpiexec.mpich", *map(str, arguments)]
    job = subprocess.run(line, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert job.returncode != 124, "the job hangs"
    return job


def run_cases(folder, ranks, cases):
    """Runs many models in one job, since starting it costs more than they do.

    `cases` maps a name to a compiled model and, for each rank, the inputs of its runs. The result
    maps each name to, for each rank, the outputs of those runs.
    """
    for number, (model, _) in enumerate(cases.values()):
        model.save(folder / f"{number}.tenon")
    for rank in range(ranks):
        (folder / f"in{rank}").write_bytes(pickle.dumps([runs[rank] for _, runs in cases.values()]))
    job = launch(*[(sys.executable, WORKER, folder, rank) for rank in range(ranks)])
    assert job.returncode == 0, job.stderr
    results = [pickle.loads((folder / f"out{rank}").read_bytes()) for rank in range(ranks)]
    return dict(zip(cases, zip(*results, strict=True), strict=True))


def collectives_of(model, key="kind"):
    return [collective[key] for collective in model.report()["collectives"]]
