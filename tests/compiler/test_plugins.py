"""The example plugin, built as a user builds one, in Python, the command and a bare runtime."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, check, command, model_from, python, random, step_kinds
from tenon.plugin_flags import plugin_flags

EXAMPLE = Path(__file__).parents[2] / "examples" / "example_plugin.cpp"
NEEDS_PLUGIN = 'the model needs the plugin "example"'


def build(source, library):
    subprocess.run(["c++", "-std=c++20", source, *plugin_flags(), "-o", library], check=True)
    return library


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return build(EXAMPLE, tmp_path_factory.mktemp("plugin") / "example_plugin.so")


def example_model(body, port="float[n,5] x", **weights):
    model = model_from(f"m ({port}) => (y) {{ {body} }}", **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.example", 1))
    return model


MEDIAN = example_model("t = Neg(x) y = com.example.KthSmallest<k=2>(t)")


def test_an_elementwise_operator_fuses_and_its_file_needs_no_plugin(plugin, tmp_path):
    model = example_model("p = MatMul(x, w) y = com.example.SquaredRelu(p)", w=random(5, 4))
    x = random(3, 5)
    expected = np.maximum(x @ random(5, 4), 0) ** 2
    compiled = check(model, {"x": x}, oracle=lambda *_: [expected], plugins=[plugin])
    assert step_kinds(compiled) == ["matmul"]
    compiled.save(tmp_path / "m.tenon")
    assert_close(tenon.load(tmp_path / "m.tenon").run({"x": x})["y"], expected)


def test_a_rule_fires_only_in_the_compiles_that_load_it(plugin):
    model = model_from("m (float[9] x) => (y) { r = Relu(x) y = Pow(r, two) }", two=np.float32(2))
    compiled = check(model, {"x": random(9)}, plugins=[plugin, plugin])
    assert compiled.report()["fusions"]["squared_relu"] == 1
    for options in ({}, {"plugins": [plugin], "disable": ["squared_relu"]}):
        assert "squared_relu" not in tenon.compile(model, **options).report()["fusions"]
    with pytest.raises(tenon.Error, match=r"unsupported operators: com\.example\.KthSmallest"):
        tenon.compile(MEDIAN)


def test_a_plugin_that_was_rebuilt_under_the_process_is_refused(plugin, tmp_path):
    path = shutil.copy2(plugin, tmp_path / "ops.so")
    tenon.compile(MEDIAN, plugins=[path])
    Path(shutil.copy(plugin, tmp_path / "new.so")).replace(path)
    with pytest.raises(tenon.Error, match="has changed since this process loaded it"):
        tenon.compile(MEDIAN, plugins=[path], cache=True)


def test_a_plugin_that_is_overwritten_keeps_its_old_code(plugin, tmp_path):
    tenon.compile(MEDIAN, plugins=[plugin]).save(tmp_path / "m.tenon")
    script = """
        import os, sys, numpy as np, tenon
        model = tenon.load(sys.argv[1], plugins=[sys.argv[2]])
        os.truncate(sys.argv[2], 0)
        print(model.run({"x": np.float32([[5, 1, 4, 2, 3]])})["y"].item())
    """
    assert python(script, tmp_path / "m.tenon", shutil.copy(plugin, tmp_path)) == "-3.0\n"


def test_a_host_kernel_runs_is_folded_and_can_fail(plugin):
    model = example_model(
        "a = com.example.KthSmallest<k=2>(x) b = com.example.KthSmallest(w) y = Add(a, b)",
        w=random(6),
    )
    x = random(3, 5)
    expected = np.median(x, -1) + random(6).min()
    compiled = check(model, {"x": x}, oracle=lambda *_: [expected], plugins=[plugin])
    assert step_kinds(compiled) == ["host", "elementwise"]
    with pytest.raises(tenon.Error, match=r"KthSmallest.*a NaN has no rank"):
        compiled.run({"x": x * np.nan})


@pytest.mark.parametrize(
    ("port", "message"),
    [
        ("int32[3] x", r"input X of com\.example\.KthSmallest has type i32; allowed: f32"),
        ("float[2] x", r"k is 2, and the rows of f32\[2\] are shorter"),
    ],
)
def test_its_types_and_shapes_are_checked(plugin, port, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(example_model("y = com.example.KthSmallest<k=2>(x)", port), plugins=[plugin])


def test_a_file_names_the_plugin_that_it_needs_but_not_its_path(plugin, tmp_path):
    file = tmp_path / "m.tenon"
    tenon.compile(MEDIAN, plugins=[plugin]).save(file)
    assert plugin.name.encode() not in file.read_bytes()
    with pytest.raises(tenon.Error, match=NEEDS_PLUGIN):
        tenon.load(file)
    x = random(3, 5)
    assert_close(tenon.load(file, plugins=[plugin]).run({"x": x})["y"], np.median(-x, -1))


def test_the_command_and_a_program_without_the_compiler(plugin, tmp_path):
    source, file, x = tmp_path / "m.onnx", tmp_path / "m.tenon", random(3, 5)
    source.write_bytes(MEDIAN.SerializeToString())
    np.save(tmp_path / "x.npy", x)
    assert "com.example.KthSmallest(" in command("opt", source, "--plugin", plugin)
    command("compile", source, "--plugin", plugin)
    run = ["run", file, "--input", f"x={tmp_path / 'x.npy'}", "-o", tmp_path]
    assert NEEDS_PLUGIN in command(*run, status=1)
    command(*run, "--plugin", plugin)
    assert_close(np.load(tmp_path / "y.npy"), np.median(-x, -1))

    assert subprocess.check_output(["classify", file, plugin], text=True) == "0\n"
    assert NEEDS_PLUGIN in subprocess.run(["classify", file], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int unrelated;", "it does not define tenon_plugin"),
        ('const char* tenon_plugin = "0.0.1";', r"built for Tenon 0\.0\.1, and this is"),
    ],
)
def test_a_library_that_is_no_plugin_for_this_version_is_refused(tmp_path, source, message):
    (tmp_path / "other.cpp").write_text(source)
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(MEDIAN, plugins=[build(tmp_path / "other.cpp", tmp_path / "other.so")])


def test_a_bare_name_is_a_file_in_the_working_folder(plugin, monkeypatch):
    monkeypatch.chdir(plugin.parent)
    assert "host" in step_kinds(tenon.compile(MEDIAN, plugins=[plugin.name]))
    with pytest.raises(tenon.Error, match=r'plugin "libm\.so\.6": .*No such file'):
        tenon.compile(MEDIAN, plugins=["libm.so.6"])
