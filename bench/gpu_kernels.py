"""Where a call's time goes, kernel by kernel. The times are CUPTI's, through PyTorch's profiler."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from gpu_engines import Engine, Exported

ROWS = 24
NAME_WIDTH = 72
DIGEST_DIGITS = 6
# The first launches of a graph under the profiler are slow.
TRACED_CALLS = 3


class Kernel(NamedTuple):
    name: str
    microseconds: float
    flops: int = 0
    bytes: int = 0


def traced(work: Callable[[], object]) -> list[Any]:
    """What the GPU did meanwhile, in the order that it started."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
        torch.cuda.synchronize()
    events = [e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    return sorted(events, key=lambda event: event.time_range.start)


def kernels_of(events: list[Any]) -> list[Kernel]:
    return [Kernel(event.name, event.time_range.elapsed_us()) for event in events]


def tenon_kernels(engine: Exported) -> list[Kernel]:
    """A profile launches the steps in order, which tells the step of each kernel of its kind."""
    steps: list[Any] = []

    def profile() -> None:
        steps.extend(engine.session.profile({engine.input_name: engine.inputs[0]}))

    launched = defaultdict(list)
    if engine.device == "cuda":
        for kernel in kernels_of(traced(profile)):
            launched[kernel.name.rpartition("_")[0]].append(kernel)
    else:
        profile()
    # With no control flow, the profile and the report list the same steps.
    pairs = zip(steps, engine.model.report()["steps"], strict=True)
    by_kind = defaultdict(list)
    for step, facts in pairs:
        by_kind[step.kind, facts.get("runs_on", "host")].append((step, facts["result"]))
    kernels = []
    for (kind, place), own in by_kind.items():
        is_traced = place == "device" and len(launched[kind]) == len(own)
        for i, (step, result) in enumerate(own):
            if is_traced:
                name, microseconds, *_ = launched[kind][i]
                note = name.rpartition("_")[2][:DIGEST_DIGITS]
            else:  # an event's time includes the launch, so it is some microseconds too long
                note, microseconds = f"(on the {place}, by events)", step.seconds * 1e6
            kernels.append(Kernel(f"{kind} {result} {note}", microseconds, step.flops, step.bytes))
    return kernels


def table(kernels: list[Kernel]) -> list[str]:
    groups = defaultdict(list)
    for name, microseconds, flops, size in kernels:
        groups[name[:NAME_WIDTH], flops, size].append(microseconds)
    ranked = sorted(groups.items(), key=lambda group: -sum(group[1]))
    lines = ["   us  count    each  TFLOP/s   GB/s  kernel"]
    for (name, flops, size), times in ranked[:ROWS]:
        each = max(sum(times) / len(times), 1e-3)
        rates = f"{flops / each / 1e6:8.1f} {size / each / 1e3:6.0f}" if size else " " * 15
        lines.append(f"{sum(times):5.0f} {len(times):6} {each:7.1f} {rates}  {name}")
    if rest := [each for _, times in ranked[ROWS:] for each in times]:
        lines.append(f"{sum(rest):5.0f} {len(rest):6} {'':23}  the rest")
    return lines


def call_repeatedly(engine: Engine) -> None:
    for _ in range(TRACED_CALLS):
        engine.call(engine.inputs[0])
        engine.wait()


def describe(engine: Engine) -> str:
    """Of a call on the first input of a round."""
    lines = []
    if engine.device == "cuda":
        engine.begin_round()
        events = traced(lambda: call_repeatedly(engine))
        events = events[len(events) - len(events) // TRACED_CALLS :]
        kernels = kernels_of(events)
        ends = [event.time_range.end for event in events]
        span = max(ends) - events[0].time_range.start if events else 0
        busy = sum(kernel.microseconds for kernel in kernels)
        lines.append(f"{len(events)} kernels and copies take {busy:.0f} us, within {span:.0f} us")
        if not isinstance(engine, Exported):
            lines += table(kernels)
    if isinstance(engine, Exported):
        engine.begin_round()
        lines += table(tenon_kernels(engine))
    return "\n".join(lines)
