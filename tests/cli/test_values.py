"""Seeing the results of steps, and the command line for several graphs."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, command, model_from, onnx_runtime, random
from memory_models import MLP, MODELS, RECURRENT, SCAN, input_for

NAMED = {"mlp": "bdy", "convolutions": "rpsy", "attention": "qy"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(model, x, *arguments, **options):
    tenon.compile(model, **options).save("m.tenon")
    np.save("x.npy", x)
    return command("run", "m.tenon", "--input", "x.npy", *arguments)


def dumps():
    return {path.stem: np.load(path) for path in Path("values").iterdir()}


def inner_values(model, x):
    names = [name for node in model.graph.node for name in node.output]
    opened = onnx.ModelProto.FromString(model.SerializeToString())
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, onnx_runtime(opened, {"x": x}), strict=True))


@pytest.mark.parametrize("opt_level", [0, 1])
@pytest.mark.parametrize("name", NAMED)
def test_dumps_have_the_models_names_and_layouts(name, opt_level):
    x = input_for(MODELS[name], 9)
    run(MODELS[name], x, "--dump-values", "values", opt_level=opt_level)
    named = {key: value for key, value in dumps().items() if not key.startswith("%step")}
    assert set(named) >= set(NAMED[name])
    expected = inner_values(MODELS[name], x) | {"x": x}
    for key, value in named.items():
        assert_close(value, expected[key])


def test_iterations_are_told_apart_and_old_ones_go():
    for n in (5, 3):
        x = input_for(SCAN, n)
        run(SCAN, x, "--dump-values", "values")
    h, w = (onnx.numpy_helper.to_array(SCAN.graph.initializer[i]) for i in (1, 0))
    values = dumps()
    for i in range(3):
        h = h @ w + x[i]
        assert_close(values[f"k%@{i}"], h)
    assert "k%@3" not in values


def test_a_name_stays_inside_the_folder():
    model = model_from("g (float[3] x) => (y) { y = Neg(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "../y"
    run(model, random(3), "--dump-values", "values")
    assert list(dumps()) == ["..%2Fy"]


def test_the_first_step_with_a_nan_is_named():
    text = "g (float[2, 4] x) => (y) { a = MatMul(x, w) l = Log(a) y = MatMul(l, w) }"
    model = model_from(text, w=np.eye(4, dtype=np.float32))
    x = np.ones((2, 4), np.float32)
    assert "are finite" in run(model, x, "--find-nan")
    for value, kind in ((-1, "a NaN"), (0, "an infinity")):
        x[1, 2] = value
        (line,) = run(model, x, "--find-nan").splitlines()
        assert f'makes {kind} at [1, 2] of "l"' in line


def test_python_observes_and_may_stop_a_run():
    model, x, seen = tenon.compile(MLP), input_for(MLP, 2), []
    model.run({"x": x}, observer=seen.append)
    expected = inner_values(MLP, x)
    assert [result.kind for result in seen] == [step["kind"] for step in model.report()["steps"]]
    for result in seen:
        assert_close(result.value, expected[result.name])
    with pytest.raises(ZeroDivisionError):
        model.run({"x": x}, observer=lambda result: 1 / 0)


def test_an_older_file_says_what_it_lacks():
    model = tenon.load(Path(__file__).parent.parent / "format/version_1.model")
    inputs = {
        port.name: np.ones([1 if isinstance(n, str) else n for n in port.shape], port.dtype)
        for port in model.inputs
    }
    with pytest.raises(tenon.Error, match="compile the model again"):
        model.session().run(inputs, observer=print)


def test_several_graphs():
    onnx.save(RECURRENT, "a.onnx")
    onnx.save(MLP, "b.onnx")
    state = ["--state", "next_h=h", "--state", "next_total=total"]
    command("compile", "step=a.onnx", "other=b.onnx", *state, "-o", "m.tenon")
    assert 'Graphs "step", "other"' in command("inspect", "m.tenon")
    report = json.loads(command("inspect", "m.tenon", "--graph", "other", "--json"))
    assert report["graphs"] == ["step", "other"]
    assert report["steps"] == tenon.load("m.tenon").graph("other").report()["steps"]
    np.save("x.npy", x := input_for(MLP, 2))
    command("run", "m.tenon", "--graph", "other", "--input", "x.npy", "-o", "out")
    assert_close(np.load("out/y.npy"), onnx_runtime(MLP, {"x": x})[0])
    command("bench", "m.tenon", "--graph", "other", "--input", "x.npy", "--seconds", "0")
    assert 'no graph "q"' in command("inspect", "m.tenon", "--graph", "q", status=1)
    assert "NAME=FILE" in command("compile", "a.onnx", "b.onnx", "-o", "m.tenon", status=2)
    assert "replace" in command("compile", "a=a.onnx", "b=b.onnx", "-o", "b.onnx", status=2)
