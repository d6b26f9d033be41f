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


def test_state_starts_at_the_buffer_and_can_be_assigned(tmp_path):
    tenon.compile(torch.export.export(Accumulator(), (torch.ones(3),))).save(tmp_path / "a.tenon")
    session = tenon.load(tmp_path / "a.tenon").session()
    for start in (100, 1):
        assert {name: value.sum() for name, value in session.state.items()} == {
            "total": 3,
            "calls": 0,
        }
        session.state["total"] = np.full(3, start, np.float32)
        result, _ = session.run({"x": np.ones(3, np.float32)}).values()
        assert result.tolist() == [start + 2, start + 3, start + 4]
        session.reset()


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


def checked_divisor(x, y):
    torch._check(x.size(0) % y.size(0) == 0)
    return x.sum() + y


def pooled(x, y):
    """Only its decomposition depends on the size."""
    return nn.functional.adaptive_avg_pool1d(x[None], 2) + y.sum()


def added(x, y):
    return x.sum() + y


AUTO = torch.export.Dim.AUTO
HALF = torch.export.Dim("half", max=6)

# Each is a function, the sizes of its inputs, and then sizes that it must take and refuse.
GUARDED = {
    "range": (
        added,
        (torch.export.Dim("n", min=3, max=9), AUTO),
        [(3, 1), (9, 7)],
        [(2, 4), (10, 4)],
    ),
    "equal": (lambda x, y: x + y[0], (HALF, HALF), [(1, 1)], [(3, 4), (3, 1), (7, 7)]),
    "derived": (added, (2 * HALF, HALF), [(12, 6)], [(7, 3), (8, 3), (14, 7)]),
    "branch": (lambda x, y: x * 2 if x.size(0) > 4 else -x, (AUTO, AUTO), [(5, 2)], [(4, 2)]),
    "hole": (
        lambda x, y: x * 2 if x.size(0) != 5 else -x,
        (AUTO, AUTO),
        [(4, 2), (6, 2)],
        [(5, 2)],
    ),
    "ratio": (
        lambda x, y: x if x.size(0) / y.size(0) > 1.5 else y,
        (AUTO, AUTO),
        [(7, 4)],
        [(6, 4)],
    ),
    "divisor": (checked_divisor, (AUTO, AUTO), [(9, 3)], [(9, 4)]),
    "pooled": (pooled, (AUTO, AUTO), [(8, 1)], [(7, 4)]),
    "product": (lambda x, y: x + y.repeat(2), (AUTO, AUTO), [(6, 3)], [(1, 3)]),
}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in GUARDED),
        ("hole", {"strict": True}),
        ("divisor", {"prefer_deferred_runtime_asserts_over_guards": True}),
    ],
)
def test_a_run_outside_the_guards_is_refused(name, settings, tmp_path):
    function, sizes, taken, refused = GUARDED[name]
    example = {"equal": (4, 4)}.get(name, (8, 4))
    program = torch.export.export(
        Function(function),
        tuple(map(torch.ones, example)),
        dynamic_shapes=[{0: size} for size in sizes],
        **settings,
    )
    torch.export.save(program, tmp_path / "program.pt2")
    for source in (program, tmp_path / "program.pt2"):
        tenon.compile(source).save(tmp_path / "model.tenon")
        model = tenon.load(tmp_path / "model.tenon")
        for x, y in (map(torch.randn, pair) for pair in taken):
            assert_close(only(model.run({"x": x.numpy(), "y": y.numpy()})), function(x, y))
        for x, y in (map(torch.randn, pair) for pair in refused):
            with pytest.raises(tenon.Error, match=r"exported for .*, but [xy]\.shape\[0\] is \d"):
                model.run({"x": x.numpy(), "y": y.numpy()})


class Nested(nn.Module):
    def forward(self, parts, *rest, count):
        sizes = parts["a"][0].size(0), rest[0].size(0), count
        return torch.ones(1) * all(size != 3 for size in sizes)


def test_guards_find_inputs_however_they_are_passed():
    names = ["parts_a_0", "rest_0"]
    a, b = (torch.ones(4) for _ in names)
    program = torch.export.export(
        Nested(),
        ({"a": [a]}, b),
        {"count": 5},
        dynamic_shapes={"parts": {"a": [{0: AUTO}]}, "rest": ({0: AUTO},), "count": AUTO},
    )
    model = tenon.compile(program)
    inputs = {name: np.ones(2, np.float32) for name in names} | {"count": np.array(2)}
    assert only(model.run(inputs)) == 1
    for name in inputs:
        with pytest.raises(tenon.Error, match=rf"exported for {name}\S* != 3, but {name}\S* is 3"):
            model.run(inputs | {name: np.array(3) if name == "count" else np.ones(3, np.float32)})


def test_a_guard_on_sizes_leaves_no_step_and_is_met_by_fixed_ones():
    sizes = [{0: AUTO}, {0: AUTO}]
    program = torch.export.export(
        Function(lambda x, y: x * 2 if (x.size(0) - 3) // 2 != 1 else -x),
        (torch.ones(8), torch.ones(4)),
        dynamic_shapes=sizes,
    )
    assert len(tenon.compile(program).report()["steps"]) == 1
    with pytest.raises(tenon.Error, match=r"x\.shape\[0\] is 5"):
        tenon.compile(program, shapes={"x": (5,)})


def test_a_loaded_program_resizes_as_eager_mode_does_at_any_size(tmp_path):
    module, sizes = nn.Upsample(scale_factor=1.05), {0: torch.export.Dim("n"), 2: AUTO, 3: AUTO}
    program = torch.export.export(module, (torch.ones(2, 3, 30, 40),), dynamic_shapes=[sizes])
    torch.export.save(program, tmp_path / "program.pt2")
    model = tenon.compile(tmp_path / "program.pt2")
    for x in (torch.randn(1, 3, 10, 15), torch.randn(2, 3, 100, 70)):
        assert_close(only(model.run({"input": x.numpy()})), module(x))


def test_an_assertion_about_data_is_checked():
    def function(x, y):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x + y

    model = tenon.compile(torch.export.export(Function(function), (torch.ones(2), torch.ones(2))))
    x = np.ones(2, np.float32)
    assert only(model.run({"x": x, "y": x})).tolist() == [2, 2]
    with pytest.raises(tenon.Error, match="x must be positive"):
        model.run({"x": -x, "y": x})
