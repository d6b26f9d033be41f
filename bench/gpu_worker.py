"""One engine on one model, in the process that gpu.py gives it."""

import statistics
import time
from pathlib import Path
from typing import Any

import torch

import gpu_kernels
from gpu_cases import make_case
from gpu_engines import Eager, make_engine

TURN_SECONDS = 0.03
# `reduce-overhead` records its graphs in the second round, and replays them from the third.
WARM_ROUNDS = 2


def relative_error(got: Any, expected: Any) -> float:
    return float((got - expected).norm() / expected.norm())


class Worker:
    def __init__(self, model: str, engine: str, target: str, is_rehearsal: bool, folder: Path):
        torch.set_grad_enabled(False)
        torch.set_num_threads(2)
        torch.backends.cudnn.allow_tf32 = False  # which would blur the reference
        device = "cpu" if is_rehearsal else "cuda"
        case = make_case(model, is_tiny=is_rehearsal)
        self.expected = Eager(case, device, torch.float32).answers()
        torch.backends.cudnn.benchmark = engine in ("eager", "inductor")
        self.eager_error = relative_error(Eager(case, device).answers(), self.expected)
        self.engine = make_engine(engine, case, device, target, folder)

    def prepare(self) -> tuple[float, float, float]:
        """The seconds until the first round ends, the error, and eager mode's error in bf16."""
        start = time.perf_counter()
        self.engine.compile()
        self.engine.seconds_per_call()
        seconds = time.perf_counter() - start
        for _ in range(WARM_ROUNDS):
            self.engine.seconds_per_call()
        if (
            torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
            and self.engine.device == "cuda"
        ):
            print("Inductor has left out its CUDA graphs, so its time is not its best", flush=True)
        return seconds, relative_error(self.engine.answers(), self.expected), self.eager_error

    def turn(self) -> float:
        """The median seconds for a call."""
        if len(self.engine.inputs) == 1:
            self.engine.seconds_per_call()  # the last turn was another process's
        times: list[float] = []
        while sum(times) * len(self.engine.inputs) < TURN_SECONDS:
            times.append(self.engine.seconds_per_call())
        return statistics.median(times)

    def kernels(self) -> str:
        return gpu_kernels.describe(self.engine)
