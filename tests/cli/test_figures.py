"""People get figures at typical sizes, and programs get whole formulas."""

import json
import re

import numpy as np
import onnx
import pytest

import tenon
from helpers import command, model_from, onnx_runtime, random


def u_net(levels):
    nodes, last = [], "x"
    for i in range(levels):
        nodes.append(f"d{i} = Conv<strides=[2,2], pads=[1,1,1,1]>({last}, w)")
        last = f"d{i}"
    for i in reversed(range(levels - 1)):
        nodes.append(f"r{i} = Resize({last}, , twice) s{i} = Add(r{i}, d{i})")
        nodes.append(f"u{i} = Conv<pads=[1,1,1,1]>(s{i}, w)")
        last = f"u{i}"
    text = f"g (float[batch,2,height,width] x) => ({last}) {{ {' '.join(nodes)} }}"
    return model_from(text, w=random(2, 2, 3, 3), twice=np.float32([1, 1, 2, 2]))


def chain(length, ending="Relu(last)"):
    """Each link takes 9 rows and 2 columns off an image."""
    nodes = " ".join(
        f"s{i} = Slice(c{i}, starts, ends, axes) p{i} = Pad(s{i}, pads) c{i + 1} = Conv(p{i}, w)"
        for i in range(length)
    )
    text = f"""g (float[batch,2,height,width] c0) => (y) {{
        {nodes} last = Identity(c{length}) y = {ending} }}"""
    bounds = {"starts": [9, -500], "ends": [-1, -2], "axes": [2, 3]}
    return model_from(text, w=random(2, 2, 3, 3), pads=[0, 0, 1, 1, 0, 0, 2, 1], **bounds)


def longest_formula(text):
    """Formulas lie between brackets, or are sums of calls."""
    found = re.findall(r"\[[^][]*\]|(?:min|max|floor_div)\([^]\n<]*", text)
    return max(map(len, found), default=0)


def value_of(formula, report):
    names = {"floor_div": int.__floordiv__, **report["typical_sizes"]["inputs"]}
    return eval(formula.replace("~", ""), names)


@pytest.mark.parametrize("model", [u_net(9), chain(20)], ids=["u_net", "chain"])
def test_figures_are_those_of_a_run_at_the_sizes_that_are_named(model, tmp_path):
    compiled = tenon.compile(model)
    compiled.save(tmp_path / "m.tenon")
    command("inspect", tmp_path / "m.tenon", "--html", tmp_path / "m.html")
    text, page = command("inspect", tmp_path / "m.tenon"), (tmp_path / "m.html").read_text()
    sizes = compiled.report()["typical_sizes"]
    assert list(sizes) == ["inputs"] and sizes["inputs"]["batch"] == 1
    note = ", ".join(f"{name}={size}" for name, size in sizes["inputs"].items())
    for shown in (text, page):
        assert longest_formula(shown) <= 80
        assert f"A figure with ~ is for {note}." in shown
        assert re.search(r"arena +~[\d.]+ [KM]B", shown)
    assert len(str(compiled.outputs[0].shape)) <= 120

    x = random(1, 2, sizes["inputs"]["height"], sizes["inputs"]["width"])
    [expected] = onnx_runtime(model, {model.graph.input[0].name: x})
    assert expected.size > 0
    shape = re.search(r'Outputs\n  "\w+" f32(.*)', text)[1]
    assert value_of(shape, compiled.report()) == list(expected.shape)

    report = compiled.report()
    top = max(buffer["offset"] + buffer["bytes"] for buffer in report["arena"])
    assert top == pytest.approx(report["memory"]["typical_arena_bytes"], rel=0.1)


def test_the_report_keeps_whole_formulas_beside_their_values():
    report = tenon.compile(u_net(5)).report()
    for key in ("arena_bytes", "lower_bound_bytes"):
        assert value_of(report["memory"][key], report) == report["memory"][f"typical_{key}"]
    report = tenon.compile(chain(2)).report()
    shortened = [step for step in report["steps"] if "typical_result" in step]
    assert shortened
    for step in shortened:
        whole, short = step["result"][3:], step["typical_result"][3:]
        assert value_of(whole, report) == value_of(short, report)


def test_a_long_chain_is_followed_through_the_symbols_that_shorten_it():
    report = tenon.compile(chain(20)).report()
    assert report["typical_sizes"]["inputs"] == {"batch": 1, "height": 256, "width": 256}
    assert "size_" in report["steps"][-1]["result"]
    assert "from_data" not in report["typical_sizes"]


def test_sizes_that_depend_on_data_are_named_too(tmp_path):
    text = "g (float[9] x) => (y) { at = NonZero(x) f = Cast<to=1>(at) y = ReduceSum(f) }"
    onnx.save(model_from(text), tmp_path / "m.onnx")
    assert "where a size depends on data" in command("inspect", tmp_path / "m.onnx")
    assert "~" not in json.dumps(tenon.compile(model_from(text)).report())


def test_errors_give_an_example_in_place_of_a_long_formula():
    with pytest.raises(tenon.Error, match=r"\(110 when height=128\)") as compiling:
        tenon.compile(chain(2, "Transpose<perm=[0,1]>(last)"))
    assert longest_formula(str(compiling.value)) <= 80
    with pytest.raises(tenon.Error, match="out of range") as running:
        tenon.compile(chain(2, "Gather<axis=2>(last, starts)")).run({"c0": random(1, 2, 30, 30)})
    assert longest_formula(str(running.value)) <= 80


def test_the_text_form_keeps_whole_formulas(tmp_path):
    onnx.save(chain(2), tmp_path / "m.onnx")
    text = command("opt", tmp_path / "m.onnx")
    assert longest_formula(text) > 80
    (tmp_path / "m.tir").write_text(text)
    assert "when" not in command("opt", tmp_path / "m.tir")
