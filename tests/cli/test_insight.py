"""The commands that show what the compiler did: verify, inspect --html and bench --trace."""

import json
import re
import subprocess
from html.parser import HTMLParser
from itertools import pairwise

import numpy as np
import onnx
import pytest

from helpers import command, model_from, random
from tenon.plugin_flags import plugin_flags

WRONG_RULE = """
#include <tenon/plugin.h>
#include <tenon/rewrite/rule.h>
using namespace tenon;
static Rule root_of_square() {
  const Pattern x = any();
  return Rule(op("Sqrt", {op("Mul", {x, x})})).exclusive()
      .replace([=](const Match& m) { return m[x]; });
}
static void define(Registry&, RuleSet& rules) {
  rules.add(Phase::Fuse, "root_of_square", root_of_square);
}
const Plugin tenon_plugin{.name = "wrong", .define = define};
"""


@pytest.fixture
def source(tmp_path):
    text = """g (float[n,8] x) => (y) {
        a = MatMul(x, w) b = Tanh(a) c = Mul(b, b) d = Sqrt(c) e = MatMul(d, w) y = Add(e, a) }"""
    onnx.save(model_from(text, w=random(8, 8)), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_verify_names_the_first_wrong_value_and_the_rule(source, tmp_path):
    assert "agrees with -O0" in command("verify", source)
    (tmp_path / "wrong.cpp").write_text(WRONG_RULE)
    plugin = tmp_path / "wrong.so"
    subprocess.run(
        ["c++", "-std=c++20", tmp_path / "wrong.cpp", *plugin_flags(), "-o", plugin], check=True
    )
    result = subprocess.run(
        ["tenon", "verify", source, "--plugin", plugin], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert 'The first value that diverges is "d"' in result.stdout
    assert "--disable root_of_square" in result.stdout

    np.save(tmp_path / "x.npy", np.zeros((3, 8), np.float32))
    command("verify", source, "--plugin", plugin, "--input", f"x={tmp_path / 'x.npy'}")


def test_verify_refuses_what_it_cannot_compare(tmp_path):
    text = "g (float[9] x) => (y) { r = RandomNormalLike(x) y = Add(x, r) }"
    onnx.save(model_from(text), tmp_path / "m.onnx")
    assert "seed" in command("verify", tmp_path / "m.onnx", status=1)


def test_verify_and_opt_take_a_model_that_has_only_one_of_its_variants(tmp_path):
    fixed_by_default = "g (float[2,3] x, int64[n] shape) => (y) { y = Reshape(x, shape) }"
    false_labels = """g (float[1,n] x, float[1,n] z) => (y) {
        longer = Concat<axis=1>(x, one) y = Concat<axis=0>(longer, z) }"""
    onnx.save(model_from(fixed_by_default, shape=[3, 2]), tmp_path / "expected.onnx")
    onnx.save(model_from(false_labels, one=np.float32([[1]])), tmp_path / "general.onnx")
    np.save(tmp_path / "z.npy", random(1, 3))
    np.save(tmp_path / "x.npy", random(1, 2))
    inputs = [f"--input={name}={tmp_path / name}.npy" for name in "xz"]
    for model, given in (("expected.onnx", []), ("general.onnx", inputs)):
        assert "agrees with -O0" in command("verify", tmp_path / model, *given)
        assert 'output %y as "y"' in command("opt", tmp_path / model)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text


def test_the_page_shows_the_plan_and_names_stay_text(tmp_path):
    hostile = "</title><script>alert('x')</script>\"><img src=x onerror=y>&amp;"
    text = """g (float[4,8] x) => (y) {
        a = MatMul(x, w) b = ai.tenon.TensorMove<pinned=1>(a) y = MatMul(b, w) }"""
    model = model_from(text, w=random(8, 8))
    first, copy, _ = model.graph.node
    first.name = first.output[0] = copy.input[0] = hostile
    onnx.save(model, tmp_path / "<b>.onnx")
    command("inspect", tmp_path / "<b>.onnx", "--html", tmp_path / "m.html")
    page = Page((tmp_path / "m.html").read_text())
    assert not {"script", "img", "b"} & set(page.tags)
    assert all(
        name != "src" and (name != "href" or value[0] == "#") for name, value in page.attributes
    )
    assert page.tags.count("rect") == 2
    assert hostile in page.text
    assert "it is pinned" in page.text


def test_buffers_in_the_picture_never_overlap(source):
    report = json.loads(command("inspect", source, "--json", "--dim", "n=5", "-O0"))
    arena = sorted(report["arena"], key=lambda buffer: buffer["offset"])
    assert all(a["offset"] + a["bytes"] <= b["offset"] for a, b in pairwise(arena))
    assert arena[-1]["offset"] + arena[-1]["bytes"] == report["memory"]["arena_bytes"]


def test_the_trace_has_each_step_inside_its_run(source, tmp_path):
    command("bench", source, "--dim", "n=3", "--seconds", 0, "--trace", tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {event["cat"] for event in events} >= {"run", "matmul"}
    for event in events:
        if event["cat"] == "run":
            run = event
        assert event["ph"] == "X"
        assert run["ts"] <= event["ts"] <= event["ts"] + event["dur"] <= run["ts"] + run["dur"]


def test_no_output_replaces_the_model(source):
    assert "replace the model" in command("inspect", source, "--html", source, status=2)


def test_every_command_has_help_with_an_example():
    names = re.findall(r"^  (\w+)  ", command("--help").partition("Subcommands:")[2], re.M)
    assert {"compile", "run", "bench", "inspect", "verify", "opt"} <= set(names)
    for name in names:
        assert f"Example:\n  tenon {name} " in command(name, "--help")


def test_a_profile_is_costliest_first_and_counts_only_the_rows_that_are_looked_up(tmp_path):
    text = """g (int64[64] ids, float[256,256] x) => (rows, y) {
        rows = Gather(table, ids)
        y = MatMul(x, x) }"""
    onnx.save(model_from(text, table=random(40_000, 256)), tmp_path / "m.onnx")
    profile = command("bench", tmp_path / "m.onnx", "--seconds", "0.05", "--profile")
    steps = [line.split() for line in profile.splitlines()[1:3]]
    assert float(steps[0][2]) >= float(steps[1][2])
    [lookup] = [step for step in steps if step[1] != "matmul"]
    kilobytes = float(lookup[2]) * float(lookup[5])
    assert kilobytes == pytest.approx(2 * 64 * 256 * 4 / 1000, rel=0.25)


def test_verify_does_not_take_nan_for_agreement(tmp_path):
    nan = "a = Abs(x) n = Neg(a) y = Log(n) best = ArgMax(y)"
    onnx.save(model_from(f"g (float[9] x) => (y, best) {{ {nan} }}"), tmp_path / "all.onnx")
    assert "nothing to compare" in command("verify", tmp_path / "all.onnx", status=1)
    onnx.save(model_from(f"g (float[9] x) => (y, a) {{ {nan} }}"), tmp_path / "some.onnx")
    text = command("verify", tmp_path / "some.onnx")
    assert '"y" holds only NaN' in text and '"a" agrees' in text and "prove nothing" in text
