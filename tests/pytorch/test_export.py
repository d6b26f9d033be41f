"""torch.export programs and .pt2 files."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tenon
from torch_helpers import assert_close

ROOT = Path(__file__).parents[2]


def only(outputs):
    (array,) = outputs.values()
    return torch.from_numpy(array)


def test_a_pt2_file_becomes_one_that_runs_without_pytorch(tmp_path):
    module = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    sizes = {0: torch.export.Dim("batch"), 1: 2 * torch.export.Dim("half")}
    program = torch.export.export(module, (torch.randn(2, 6, 16),), dynamic_shapes=[sizes])
    torch.export.save(program, tmp_path / "layer.pt2")
    tenon.compile(tmp_path / "layer.pt2").save(tmp_path / "layer.tenon")

    x = torch.randn(3, 10, 16)
    np.save(tmp_path / "x.npy", x)
    script = """
import sys, numpy, tenon
(y,) = tenon.load("layer.tenon").run({"src": numpy.load("x.npy")}).values()
numpy.save("y.npy", y)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), module(x))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.ones(3))
        self.calls = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        self.calls += 1
        self.total += x
        x *= 2
        return self.total / self.calls + torch.tensor([1.0, 2.0, 3.0])


def test_mutated_buffers_are_state_and_mutated_inputs_are_written():
    session = tenon.compile(torch.export.export(Accumulator(), (torch.ones(3),))).session()
    reference = Accumulator()
    for _ in range(3):
        ours = torch.randn(3)
        theirs = ours.clone()
        result, _ = session.run({"x": ours.numpy()}).values()
        assert_close(torch.from_numpy(result), reference(theirs))
        assert_close(ours, theirs)


def test_options_apply():
    module = nn.Linear(4, 2)
    program = torch.export.export(
        module, (torch.ones(3, 4),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    model = tenon.compile(program, shapes={"input": (5, 4)})
    assert model.outputs[0].shape == (5, 2)
    assert_close(only(model.run({"input": np.ones((5, 4), np.float32)})), module(torch.ones(5, 4)))


class Numbers(nn.Module):
    def forward(self, x):
        return x.shape[0] * 2, 2.5, True


def test_plain_numbers_keep_their_types():
    sizes = [{0: torch.export.Dim("n")}]
    model = tenon.compile(torch.export.export(Numbers(), (torch.ones(3),), dynamic_shapes=sizes))
    results = [y.item() for y in model.run({"x": np.ones(4, np.float32)}).values()]
    assert [(type(y), y) for y in results] == [(int, 8), (float, 2.5), (bool, True)]


class Gamma(nn.Module):
    def forward(self, x):
        return x.lgamma()


def test_errors_name_their_cause(tmp_path):
    with pytest.raises(tenon.Error, match=r"lacks these operators: aten\.lgamma"):
        tenon.compile(torch.export.export(Gamma(), (torch.ones(3),)))
    with pytest.raises(tenon.Error, match=r"missing\.pt2.*No such file"):
        tenon.compile(tmp_path / "missing.pt2")
    with pytest.raises(tenon.Error, match="must be exported first"):
        tenon.compile(Gamma())


def test_the_samples_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    names = {"torch": torch, "tenon": tenon, "model": model, "x": x}
    page = (ROOT / "docs" / "pytorch.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert_close(names["y"], model(x))
    assert_close(only(tenon.load("model.tenon").run({"input": x.numpy()})), model(x))


def test_the_example_learns(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path / "spirals.tenon")])
    example = ROOT / "examples" / "train_and_export.py"
    runpy.run_path(str(example), run_name="__main__")
    assert float(re.search(r"([\d.]+)%", capsys.readouterr().out)[1]) > 95
