"""Times torch.compile with Tenon beside eager mode and Inductor, and checks it against eager mode.

Inductor keeps its cache between runs of this script, except for the cold compiles, each of which
has a process and empty caches of its own.
"""

import argparse
import copy
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers
from torch import nn

from export import FirstOutput, calibrated
from measure import check, cpu_name, interleave, print_heading, print_row, speedup

Tensor = Any
Example = tuple[Any, Tensor]


def image_model(name: str) -> Example:
    return calibrated(torchvision.models.get_model(name)), torch.randn(1, 3, 224, 224)


def text_model(model: Any) -> Example:
    return FirstOutput(model, ["input_ids"]), torch.randint(1000, 20000, (1, 128))


def vit() -> Example:
    model = transformers.ViTModel(transformers.ViTConfig())
    return FirstOutput(model, ["pixel_values"]), torch.randn(1, 3, 224, 224)


def mlp() -> Example:
    layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    return nn.Sequential(*layers), torch.randn(128, 784)


def encoder_layer() -> Example:
    return nn.TransformerEncoderLayer(256, 4, 1024, 0, batch_first=True), torch.randn(8, 128, 256)


INFERRED: dict[str, Callable[[], Example]] = {
    "resnet18": functools.partial(image_model, "resnet18"),
    "mobilenet_v2": functools.partial(image_model, "mobilenet_v2"),
    "vit": vit,
    "bert": lambda: text_model(transformers.BertModel(transformers.BertConfig())),
    "gpt2": lambda: text_model(transformers.GPT2Model(transformers.GPT2Config(use_cache=False))),
}
TRAINED = {"mlp": mlp, "encoder_layer": encoder_layer}
# Inductor takes minutes to compile them all, so by default the others are timed beside eager alone.
BESIDE_INDUCTOR = ("resnet18", "bert", *TRAINED)
COLD = "resnet18"


def example(name: str) -> Example:
    torch.manual_seed(0)
    model, x = (INFERRED | TRAINED)[name]()
    return model.train(name in TRAINED), x


def compiled(model: Any, backend: str, freeze: bool = False, **options: Any) -> Any:
    if backend == "tenon":
        options |= {"strict": True, "freeze": freeze}
    return torch.compile(model, backend=backend, fullgraph=True, dynamic=False, options=options)


def print_times(name: str, case: str, error: float, jobs: dict[str, Callable[[], object]]) -> None:
    rounds = interleave(jobs, 5)
    cells = [f"{statistics.median(rounds['tenon']) * 1e3:.2f}"]
    for peer in ("eager", "inductor"):
        cells.append(f"{speedup(rounds['tenon'], rounds[peer]):.2f}" if peer in rounds else "")
    print_row(name, case, *cells, f"{error:.0e}")


@torch.no_grad()
def time_inference(name: str, backends: list[str]) -> None:
    model, x = example(name)
    for freeze in (False, True):
        torch.compiler.reset()
        jobs: dict[str, Callable[[], Any]] = {"eager": functools.partial(model, x)}
        for backend in backends:
            jobs[backend] = functools.partial(compiled(model, backend, freeze), x)
            # Dynamo reads this setting too, so it cannot be an option of the backend.
            with torch._inductor.config.patch(freezing=freeze and backend == "inductor"):
                jobs[backend]()
        error = check(name, jobs["tenon"]().numpy(), model(x).numpy())
        print_times(name, "frozen" if freeze else "plain", error, jobs)


def time_training(name: str, backends: list[str]) -> None:
    def step(forward: Any, optimiser: Any) -> None:
        optimiser.zero_grad()
        nn.functional.mse_loss(forward(x), target).backward()
        optimiser.step()

    def weights(module: Any) -> Any:
        return nn.utils.parameters_to_vector(module.parameters()).detach().numpy()

    torch.compiler.reset()
    model, x = example(name)
    target = torch.randn_like(model(x))
    copies = {backend: copy.deepcopy(model) for backend in ("eager", *backends)}
    jobs: dict[str, Callable[[], object]] = {}
    for backend, module in copies.items():
        forward = module if backend == "eager" else compiled(module, backend)
        jobs[backend] = functools.partial(step, forward, torch.optim.SGD(module.parameters(), 0.01))
        for _ in range(20):
            jobs[backend]()
    error = check(name, weights(copies["tenon"]), weights(copies["eager"]))
    print_times(name, "training step", error, jobs)


@torch.no_grad()
def first_call_seconds(backend: str) -> float:
    model, x = example(COLD)
    start = time.perf_counter()
    compiled(model, backend)(x)
    return time.perf_counter() - start


def cold_seconds(backend: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"), folder)
        command = [sys.executable, __file__, "--first-call", backend]
        return float(subprocess.check_output(command, env=os.environ | caches))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of: {', '.join([*INFERRED, *TRAINED, 'cold'])}")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--first-call", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.first_call:
        print(first_call_seconds(arguments.first_call))
        return

    title = f"PyTorch {torch.__version__} on {cpu_name()}, threads: {arguments.threads}"
    print_heading(title, "Model", "Case", "Tenon, ms", "x eager", "x Inductor", "Error")
    for name in arguments.rows or [*INFERRED, *TRAINED, "cold"]:
        backends = ["tenon", "inductor"] if arguments.rows or name in BESIDE_INDUCTOR else ["tenon"]
        if name == "cold":
            ours, theirs = cold_seconds("tenon"), cold_seconds("inductor")
            print_row(COLD, "cold compile", f"{ours * 1e3:.0f}", "", f"{theirs / ours:.2f}", "")
        else:
            (time_training if name in TRAINED else time_inference)(name, backends)


if __name__ == "__main__":
    main()
