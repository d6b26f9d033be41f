"""Whole networks against the CPU, and what their kernels cost. Without --models, only MiniLM."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tenon
from cuda_simulator import Simulator
from cuda_simulator.toolkit import needs, spills
from helpers import assert_close, command, random

DECODER = {"state": {"present.*": "past_key_values.*"}, "last": {"logits": 1}}
PRODUCTS = ("matmul", "conv")


def pytest_generate_tests(metafunc):
    others = ["resnet18", "mobilenetv2", "smollm2"] if metafunc.config.option.models else []
    metafunc.parametrize("trial", ["minilm", *others], indirect=True, scope="module")


def sentences(batch, length):
    generator = np.random.default_rng([batch, length])
    lengths = generator.integers(length // 2, length + 1, (batch, 1))
    return {
        "input_ids": generator.integers(0, 30522, (batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": generator.integers(0, 2, (batch, length)),
    }


def feeds_for(name, model):
    if name == "smollm2":  # a prompt, and then eight tokens
        pieces = [[504, 3575, 282, 4649, 314], *([260 + 97 * i] for i in range(8))]
        return [{"input_ids": np.array([piece])} for piece in pieces]
    if name == "minilm":
        batches = [sentences(*size) for size in ((1, 32), (3, 7), (1, 2))]
        return [{info.name: batch[info.name] for info in model.inputs} for batch in batches]
    return [{model.inputs[0].name: random(1, 3, 224, 224)}]


@dataclass
class Run:
    feed: dict
    outputs: dict
    counters: dict  # these two are empty on a real GPU
    kernels: dict


@dataclass
class Trial:
    name: str
    source: Path
    options: dict
    model: tenon.Model
    runs: list[Run]

    def compile(self, target):
        return tenon.compile(self.source, target=target, **self.options)


@pytest.fixture(scope="module")
def trial(request, driver):
    """The model is run once, since that is slow on the simulator, and each test looks at that."""
    name, folder = request.param, request.config.option.models
    if folder:
        source = folder / f"{name}.onnx"
    else:
        from huggingface_hub import hf_hub_download

        source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = DECODER if name == "smollm2" else {}
    model = tenon.compile(source, target="sm_80", **options)
    session, simulator, runs = model.session(), Simulator(driver), []
    for feed in feeds_for(name, model):
        if driver.is_simulated:
            simulator.reset_counters()
        outputs = session.run(feed)
        counts = (simulator.counters(), simulator.kernels()) if driver.is_simulated else ({}, {})
        runs.append(Run(feed, outputs, *counts))
    return Trial(name, source, options, model, runs)


def test_it_agrees_with_the_cpu(trial, record_property):
    session, worst = trial.compile("native").session(), 0
    for run in trial.runs:
        for name, expected in session.run(run.feed).items():
            assert_close(run.outputs[name], expected, 1e-4)
            worst = max(worst, np.abs(run.outputs[name] - expected).max() / np.abs(expected).max())
    record_property(trial.name, f"is within {worst:.1e} of the CPU")


def test_another_run_gives_the_same_bits(trial):
    """On the simulator, its streams, blocks and warps come in other orders."""
    first = trial.runs[0]
    for name, again in trial.model.session().run(first.feed).items():
        assert again.tobytes() == first.outputs[name].tobytes()


@pytest.mark.usefixtures("simulator")
def test_nothing_crosses_but_inputs_and_outputs(trial):
    report = trial.model.report()
    assert report["placement"]["transfers"] == 0
    # A launch's record of addresses and sizes goes up too, and is far smaller than a tensor.
    records = 256 * report["placement"]["device_steps"]
    for run in trial.runs:
        counters = run.counters
        given, taken = (sum(x.nbytes for x in side.values()) for side in (run.feed, run.outputs))
        assert given <= counters["bytes_uploaded"] + counters["host_bytes_read"] <= given + records
        assert counters["bytes_downloaded"] + counters["host_bytes_written"] == taken


@pytest.mark.usefixtures("simulator")
def test_products_have_no_bank_conflicts_and_use_what_they_fetch(trial, record_property):
    products = [
        (name, counters)
        for run in trial.runs
        for name, counters in run.kernels.items()
        if name.startswith(PRODUCTS)
    ]
    assert products
    assert {name for name, counters in products if counters["bank_conflicts"]} == set()
    used = sum(counters["bytes_read"] for _, counters in products)
    fetched = sum(32 * counters["sectors_read"] for _, counters in products)
    assert used / fetched >= 0.9
    record_property(f"{trial.name}'s products", f"use {used / fetched:.1%} of what they fetch")


@needs("ptxas")
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_ptxas_accepts_every_kernel_and_spills_nothing(trial, target, tmp_path):
    (trial.model if target == "sm_80" else trial.compile(target)).save(tmp_path / "model.tenon")
    command("inspect", tmp_path / "model.tenon", "--ptx", tmp_path / "model.ptx")
    (tmp_path / "model.tenon").unlink()
    spilled = spills((tmp_path / "model.ptx").read_text(), target, tmp_path)
    assert spilled == {}
