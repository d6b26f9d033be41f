"""Predicts how well models use many cores, from the measured time of each thread's tiles."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import tenon
from catalog import load_sample, model_path
from engines import Array
from generation import STATE, token_inputs
from measure import print_heading, print_row
from places import export_folder

RUNS = 9
IMAGINED = (2, 16, 64)
PROMPT = 512


def step_times(model: tenon.Model, inputs: dict[str, Array], imagined: int = 0) -> Array:
    """The least of several runs, since a member that is interrupted once delays its whole step."""
    session = model.session()
    runs = []
    for _ in range(RUNS):
        session.reset()
        runs.append([step.seconds for step in session.profile(inputs, imagined_threads=imagined)])
    least: Array = np.min(runs, axis=0)
    return least


def predict(name: str, path: Path, inputs: dict[str, Array], **options: Any) -> None:
    alone, pair = (tenon.compile(path, threads=threads, **options) for threads in (1, 2))
    serial = step_times(alone, inputs)
    times = {threads: step_times(alone, inputs, threads) for threads in IMAGINED}
    lost: dict[str, float] = defaultdict(float)
    for step, loss in zip(alone.session().profile(inputs), times[16] - serial / 16, strict=True):
        lost[step.kind] += loss / times[16].sum()
    worst = sorted(lost.items(), key=lambda item: -item[1])[:3]
    print_row(
        name,
        f"{serial.sum() / step_times(pair, inputs).sum() / 2:.0%}",
        *(f"{serial.sum() / seconds.sum() / threads:.0%}" for threads, seconds in times.items()),
        ", ".join(f"{kind} {share:.0%}" for kind, share in worst),
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    predicted = (f"predicted on {threads}" for threads in IMAGINED)
    print_heading(
        "Efficiency: a prediction", "model", "measured on 2", *predicted, "most lost on 16 in"
    )
    for label, name in (("ResNet-50", "resnet50"), ("BERT-base", "bert")):
        predict(label, model_path(name, "dynamo"), load_sample(name, "dynamo")[0])
    decoder = export_folder("smollm2") / "model.onnx"
    label = f"SmolLM2-135M, a prompt of {PROMPT}"
    predict(label, decoder, token_inputs(0, PROMPT), state=STATE, last={"logits": 1})


if __name__ == "__main__":
    main()
