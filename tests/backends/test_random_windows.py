"""Seeded convolutions and pools of any shape, against ONNX Runtime."""

import platform

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, onnx_runtime, random

TARGETS = ["native", "x86-64-v3"] if platform.machine() == "x86_64" else ["native"]


def check_a_random_window(seed):
    generator = np.random.default_rng(seed)

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    op, rank = pick("Conv", "Conv", "Conv", "ConvTranspose", "MaxPool"), pick(1, 2, 2, 2, 3)
    stride, dilation = pick(1, 1, 1, 2, 3), pick(1, 1, 1, 2, 3)
    kernel = [pick(1, 2, 3, 3, 4, 5, 6, 7) if rank < 3 else pick(1, 2, 3) for _ in range(rank)]
    size = [
        (taps - 1) * dilation + pick(1, 2, 7, 14, 19) * (3 if rank == 1 else 1) for taps in kernel
    ]
    channels = pick(1, 3, 16, 24, 70, 96) if rank < 3 else pick(2, 17)
    groups = pick(1, 1, channels)
    filters = pick(1, 2, 3, 24, 72, 112) if groups == 1 else pick(1, 1, 2)
    attributes = {
        "kernel_shape": kernel,
        "strides": [stride] * rank,
        "dilations": [dilation] * rank,
        "pads": [int(generator.integers(taps)) for taps in kernel * 2],
    } | ({} if op == "MaxPool" else {"group": groups})
    shapes = {"Conv": (groups * filters, channels // groups), "ConvTranspose": (channels, filters)}
    weights = {"w": random(*shapes[op], *kernel)} if op in shapes else {}

    x = random(pick(1, 2), channels, *size)
    sizes = [f"n{i}" if i != 1 and generator.random() < 0.2 else n for i, n in enumerate(x.shape)]
    listed = ", ".join(f"{name}={value}" for name, value in attributes.items())
    text = f"""g (float[{",".join(map(str, sizes))}] x) => (y) {{
        c = {op}<{listed}>({", ".join(["x", *weights])}) y = {pick("Identity", "Relu")}(c) }}"""
    model = model_from(text, **weights)
    got = tenon.compile(model, target=pick(*TARGETS)).run({"x": x})["y"]
    assert_close(got, onnx_runtime(model, {"x": x})[0], 2e-5)


@pytest.mark.parametrize("seed", range(60))
def test_random_windows(seed):
    check_a_random_window(seed)
