"""Checks Tenon on this machine's GPU. `make gpu-check` packs this script as run.py.

It needs PyTorch, torchvision, Transformers, ONNX, ONNX Runtime, pytest, pytest-xdist and
compute-sanitizer, and no network. The parts run side by side, but the benchmark times nothing until
the others have ended. Words after a part's name go to its command:

    run.py --logs logs "tests -k matmul" "bench --engines tenon --kernels tenon"
"""

import argparse
import contextlib
import fcntl
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

PYTHON = shlex.quote(sys.executable)
PYTEST = f"{PYTHON} -m pytest --tb=short --show-capture=stderr -p no:cacheprovider -p no:benchmark"
WORKERS = max((os.cpu_count() or 1) // 4, 1)
SANITIZER = "compute-sanitizer --error-exitcode 1 --print-limit 10 --tool"
SMALL_MODELS = "tests/cuda/test_small_models.py"
INSTRUCTIONS = "tests/cuda/test_instructions.py"
MODELS = "tests/cuda/test_models.py"
SUITES = "tests/cuda/test_node_suite.py tests/cuda/test_random_graphs.py"
THE_REST = " --ignore ".join(["tests/cuda", INSTRUCTIONS, MODELS, *SUITES.split()])
EXPORT = f"PYTHONPATH=$PYTHONPATH:bench/models {PYTHON} -W ignore bench/gpu_exports.py"
LOCK = "gpu.lock"
# A part that is out of time is interrupted, and has this long to print what it knows.
GRACE_SECONDS = 5


@dataclass(frozen=True)
class Part:
    name: str
    command: str
    seconds: float
    # What the command gets on a GPU, and in a rehearsal. None if the part needs a real GPU.
    on_gpu: str = ""
    rehearsal: str | None = ""
    tail_lines: int = 12


PARTS = {
    part.name: part
    for part in (
        Part("tests", f"{PYTEST} -n {WORKERS} {THE_REST}", 300),
        Part("suites", f"{PYTEST} -n {WORKERS} {SUITES}", 360, on_gpu="--long"),
        Part(
            "models",
            f"{EXPORT} exports --seeded && {PYTEST} {MODELS} --models=exports",
            360,
            on_gpu=f"-n {WORKERS}",
            rehearsal="-k 'agrees and mobilenetv2'",
        ),
        Part("instructions", f"{PYTEST} {INSTRUCTIONS}", 240),
        Part("pytorch", f"{PYTEST} -n {WORKERS} tests/pytorch_cuda", 300, rehearsal=None),
        Part("memcheck", f"{SANITIZER} memcheck {PYTEST} {SMALL_MODELS}", 240, rehearsal=None),
        Part("racecheck", f"{SANITIZER} racecheck {PYTEST} {SMALL_MODELS}", 240, rehearsal=None),
        Part(
            "bench",
            f"{PYTHON} bench/gpu.py --lock {LOCK}",
            540,
            rehearsal="--rehearse --turns 1",
            tail_lines=60,
        ),
    )
}


def unpack(tree: Path) -> None:
    with tarfile.open(Path(__file__).with_name("tenon.tar.xz")) as archive:
        archive.extractall(tree, filter="data")
    packed, running = (tree / "python-version").read_text().strip(), sysconfig.get_python_version()
    if packed != running:
        sys.exit(f"This is for Python {packed}. Pack it again with PYTHON_VERSION={running}.")


def environment_for(tree: Path, is_rehearsal: bool) -> dict[str, str]:
    environment = dict(os.environ, PYTHONUNBUFFERED="1", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="2")
    folders = [("PYTHONPATH", "python"), ("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")]
    if is_rehearsal:
        folders.append(("LD_LIBRARY_PATH", "cuda-simulator"))
    for name, folder in folders:
        environment[name] = ":".join(filter(None, [str(tree / folder), environment.get(name)]))
    return environment


def outcome_of(process: "subprocess.Popen[bytes]", seconds: float) -> str:
    """It ends the process's whole group, so that nothing is left on the GPU."""
    try:
        status = process.wait(seconds)
        return "passed" if status == 0 else f"FAILED with status {status}"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return "OUT OF TIME"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_part(part: Part, tree: Path, environment: dict[str, str], logs: Path) -> str:
    start, log = time.monotonic(), logs / f"{part.name}.log"
    with (tree / LOCK).open("a") as lock, log.open("w") as output:
        if part.name != "bench":
            fcntl.flock(lock, fcntl.LOCK_SH)
        process = subprocess.Popen(
            ["bash", "-c", part.command],
            cwd=tree,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        outcome = outcome_of(process, part.seconds)
    summary = f"{part.name}: {outcome} after {time.monotonic() - start:.0f} s"
    tail = log.read_text(errors="replace").splitlines()[-part.tail_lines :]
    print("\n".join([f"\n==== {summary}", *(line[:160] for line in tail)]), flush=True)
    return summary


def chosen_parts(options: argparse.Namespace) -> list[Part]:
    parts = []
    for request in options.parts or PARTS:
        name, _, words = request.partition(" ")
        if name not in PARTS:
            sys.exit(f"There is no part {name}. The parts are: {', '.join(PARTS)}.")
        part = PARTS[name]
        if options.rehearse and part.rehearsal is None:
            print(f"{name} is left out, since it needs a real GPU")
            continue
        command = f"{part.command} {part.rehearsal if options.rehearse else part.on_gpu} {words}"
        parts.append(replace(part, command=command, seconds=options.seconds or part.seconds))
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(PARTS)}; by default, all")
    parser.add_argument("--logs", type=Path, required=True, help="gets a file for each part")
    parser.add_argument("--seconds", type=float, help="the limit for each, in place of its own")
    parser.add_argument("--rehearse", action="store_true", help="on the simulator")
    options = parser.parse_args()
    parts = chosen_parts(options)
    options.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(PARTS)) as pool:
        tree = Path(folder)
        unpack(tree)
        environment = environment_for(tree, options.rehearse)
        summaries = list(pool.map(lambda p: run_part(p, tree, environment, options.logs), parts))
    print("\n" + "\n".join(summaries))
    sys.exit(not all(": passed" in summary for summary in summaries))


if __name__ == "__main__":
    main()
