"""Times Tenon on a GPU beside eager PyTorch and torch.compile(mode="reduce-overhead").

All run at batch 1 in bf16, and are checked against eager mode in f32. Each engine has a process for
each model. They compile side by side, with empty caches, and then take turns at being timed.
"tenon" runs the ONNX export, and "tenon-torch" is torch.compile's backend, with frozen weights.
"""

import argparse
import faulthandler
import fcntl
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from measure import print_heading, print_row, speedup

MODELS = ("bert", "minilm", "resnet50", "smollm2")
OURS = ("tenon", "tenon-torch")
PEERS = ("eager", "inductor")
TURNS = 7
ANSWER_SECONDS = 60
# Engines round at different places, so each may have this many times eager mode's error in bf16.
ERROR_RATIO = 2
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "TENON_CACHE_DIR")


def serve(parent: Connection, folder: Path, *settings: Any) -> None:
    """Calls the worker's methods that the parent names, and sends back each result or error."""
    faulthandler.enable()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ.update({name: str(folder / name) for name in CACHES})
    try:
        from gpu_worker import Worker  # after the caches are set

        worker = Worker(*settings, folder=folder)  # type: ignore[misc]
        while True:
            parent.send((getattr(worker, parent.recv())(), None))
    except Exception:
        parent.send((None, traceback.format_exc()))


class Contestant:
    """After a failure it gives None for everything, and the others go on."""

    def __init__(self, model: str, engine: str, folder: Path, options: argparse.Namespace) -> None:
        self.model, self.engine = model, engine
        self.has_failed = False
        self.times: list[float] = []
        folder.mkdir()
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        settings = model, engine, options.target, options.rehearse
        self.process = context.Process(target=serve, args=(other_end, folder, *settings))
        self.process.start()
        other_end.close()
        self.pipe.send("prepare")

    def answer(self, seconds: float) -> Any:
        try:
            result, error = self.pipe.recv() if self.pipe.poll(seconds) else (None, "out of time")
        except (EOFError, OSError):
            result, error = None, "its process has died"
        if error is not None:
            print(f"\n{self.engine} failed on {self.model}: {error[-2500:]}", flush=True)
            self.has_failed = True
            self.process.kill()
        return result

    def ask(self, method: str) -> Any:
        if self.has_failed:
            return None
        if self.process.is_alive():
            self.pipe.send(method)
        return self.answer(ANSWER_SECONDS)

    def await_preparation(self, deadline: float) -> None:
        if facts := self.answer(max(deadline - time.monotonic(), 0)):
            self.compile_seconds, self.error, eager_error = facts
            self.is_right = self.error <= ERROR_RATIO * eager_error


def race(contestants: list[Contestant], turns: int) -> None:
    for _ in range(turns):
        for each in contestants:
            each.times.append(each.ask("turn"))
    times = {each.engine: each.times for each in contestants if not each.has_failed}
    for each in contestants:
        if each.has_failed:
            print_row(each.model, each.engine, "failed", *[""] * 4)
            continue
        ratios = (f"{speedup(each.times, times[p]):.2f}" if p in times else "" for p in PEERS)
        error = f"{each.error:.1e}" + ("" if each.is_right else " WRONG")
        milliseconds = f"{statistics.median(each.times) * 1e3:.3f}"
        seconds = f"{each.compile_seconds:.1f}"
        print_row(each.model, each.engine, milliseconds, *ratios, seconds, error)


def compare(contestants: list[Contestant], options: argparse.Namespace) -> None:
    start = time.monotonic()
    for each in contestants:
        each.await_preparation(start + options.patience)
    title = f"Batch 1 in bf16, prepared in {time.monotonic() - start:.0f} s"
    if options.lock:
        fcntl.flock(options.lock, fcntl.LOCK_EX)
    ratios = (f"x {peer}" for peer in PEERS)
    print_heading(title, "Model", "Engine", "ms", *ratios, "Compile, s", "Error")
    for model in options.models:
        race([each for each in contestants if each.model == model], options.turns)
    for each in contestants:
        if each.engine in options.kernels and (table := each.ask("kernels")):
            print(f"\n## {each.engine} on {each.model}\n{table}", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, engines = parser.add_argument, OURS + PEERS
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--engines", nargs="+", choices=engines, default=engines)
    add("--kernels", nargs="+", choices=engines, default=(), help="print their time by kernel")
    add("--turns", type=int, default=TURNS)
    add("--patience", type=float, default=300, help="seconds after which a compile is given up")
    add("--target", default="cuda", help="for Tenon")
    add("--rehearse", action="store_true", help="tiny models, with PyTorch on the CPU")
    add("--lock", type=open, help="a file that others keep locked while they use the GPU")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    os.environ["PYTHONWARNINGS"] = "ignore"  # for the workers, whose exports give hundreds
    sys.path.append(str(Path(__file__).parent / "models"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        contestants = [
            Contestant(model, engine, Path(folder, f"{model}-{engine}"), options)
            for model in options.models
            for engine in options.engines
        ]
        try:
            compare(contestants, options)
        finally:
            for each in contestants:
                each.process.kill()
    sys.exit(any(each.has_failed or not each.is_right for each in contestants))


if __name__ == "__main__":
    main()
