"""The `tenon` command."""

import json
import platform
import subprocess
import tempfile

import numpy as np
import onnx
import pytest

from helpers import assert_close, command, model_from, random


@pytest.fixture
def source(tmp_path):
    text = """g (float[batch,3,4] x) => (float[] y) {
        [product] p = MatMul(x, w)
        [rectify] y = Relu(p)
    }"""
    onnx.save(model_from(text, w=random(4, 5)), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def compiled(source):
    command("compile", source, "-o", source.with_suffix(".tenon"))
    return source.with_suffix(".tenon")


def run(model, array, status=0, name="x"):
    np.save(model.with_name("x.npy"), array)
    arguments = ["--input", f"{name}={model.with_name('x.npy')}", "-o", model.with_name("out")]
    return command("run", model, *arguments, status=status)


@pytest.mark.parametrize("saved_as", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_run_reads_any_order_of_axes_and_bytes(source, compiled, saved_as):
    for model in (source, compiled):
        got = np.load(run(model, saved_as(random(2, 3, 4))).strip())
        assert_close(got, np.maximum(random(2, 3, 4) @ random(4, 5), 0))


def test_bad_inputs_name_the_cause(compiled):
    assert 'no input "z"; the model takes "x"' in run(compiled, random(2, 3, 4), 1, name="z")
    assert "expected f32[batch,3,4], got f64[2,3,4]" in run(compiled, np.zeros((2, 3, 4)), 1)
    assert "expected f32[batch,3,4], got f32[2,4,3]" in run(compiled, random(2, 4, 3), 1)
    assert 'element type "<U1" is not supported' in run(compiled, np.array(["a"]), 1)
    out = compiled.with_name("out")
    assert 'input "x" is missing' in command("run", compiled, "-o", out, status=1)
    not_npy = command("run", compiled, "--input", f"x={compiled}", "-o", out, status=1)
    assert "not a .npy file" in not_npy


def test_an_npy_file_with_more_axes_than_numpy_allows_is_refused(compiled, tmp_path):
    header = {"descr": "<f4", "fortran_order": True, "shape": (2, 2) + (1,) * 1_000_000}
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_2_0(file, header)
        file.write(bytes(16))
    line = ["run", compiled, "--input", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "out"]
    assert "more than 64 axes" in command(*line, status=1)


def test_an_output_name_cannot_leave_the_folder(tmp_path):
    model = model_from("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "../up/y"
    onnx.save(model, tmp_path / "model.onnx")
    run(tmp_path / "model.onnx", random(2))
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["..%2Fup%2Fy.npy"]


def test_a_failed_compile_leaves_the_old_file_whole(source, compiled):
    before = compiled.read_bytes()
    command("compile", source, "--dim", "nope=1", "-o", compiled, status=1)
    out_of_space = f"trap '' XFSZ; ulimit -f 4; exec tenon compile {source} -o {compiled}"
    assert subprocess.run(["bash", "-c", out_of_space], capture_output=True).returncode == 1
    assert compiled.read_bytes() == before
    assert sorted(compiled.parent.iterdir()) == [source, compiled]


def test_a_link_is_followed_even_if_nothing_is_there_yet(source, compiled, tmp_path):
    link, cycle = tmp_path / "link", tmp_path / "cycle"
    link.symlink_to("new.tenon")
    for _ in range(2):
        command("compile", source, "-o", link)
        assert link.is_symlink()
        assert (tmp_path / "new.tenon").read_bytes() == compiled.read_bytes()
    cycle.symlink_to("cycle")
    assert "cannot write the file" in command("compile", source, "-o", cycle, status=1)


def test_standard_output_may_be_a_file_without_a_name(source, compiled, tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        subprocess.run(["tenon", "compile", source, "-o", "/dev/stdout"], stdout=file, check=True)
        assert file.read() == compiled.read_bytes()


def test_every_stage_that_is_timed_can_be_dumped(source):
    def progress(*options):
        line = ["tenon", "compile", source, *options]
        return subprocess.run(line, capture_output=True, text=True, check=True).stderr.splitlines()

    stages = [line.split()[0] for line in progress("--time")]
    dumps = progress("--dump", ",".join(stages))
    assert [line.split()[-1] for line in dumps if line.startswith("// after")] == stages


def test_a_file_for_another_cpu_is_refused(source, compiled):
    other = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
    command("compile", source, "--target", other, "-o", compiled)
    assert "the model was compiled for" in run(compiled, random(2, 3, 4), 1)
    assert f"Target {other}" in command("inspect", compiled)


def test_inspect(source, compiled):
    report = json.loads(command("inspect", compiled, "--json"))
    assert [(s["kind"], s["nodes"]) for s in report["steps"]] == [
        ("matmul", ["product", "rectify"])
    ]
    assert '"x" f32[1,3,4]' in command("inspect", source, "--dim", "batch=1")


def test_bench(compiled):
    assert "give --dim" in command("bench", compiled, status=1)
    profile = command("bench", compiled, "--dim", "batch=2", "--seconds", "0", "--profile")
    assert "product, rectify" in profile and "median" in profile


def test_opt_reads_what_it_prints(source):
    text = command("opt", source, "--passes", "pack,fold_weights,fuse_epilogues")
    assert "Fused(" in text
    source.with_suffix(".tir").write_text(text)
    assert command("opt", source.with_suffix(".tir")) == text
    assert 'unknown pass "nope"' in command("opt", source, "--passes", "nope", status=1)


def test_bad_usage_has_status_2(source, compiled):
    command(status=2)
    command("compile", status=2)
    assert "NAME=SIZE" in command("compile", source, "--dim", "batch", status=2)
    assert "replace the model" in command("compile", source, "-o", source, status=2)
    assert "already compiled" in command("inspect", compiled, "-O0", status=2)


def test_an_empty_output_leaves_no_file_from_an_earlier_run(tmp_path):
    text = "g (optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }"
    onnx.save(model_from(text), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", random(2))
    command("run", tmp_path / "m.onnx", "--input", f"x={tmp_path / 'x.npy'}", "-o", tmp_path)
    assert (tmp_path / "y.npy").exists()
    command("run", tmp_path / "m.onnx", "-o", tmp_path)
    assert not (tmp_path / "y.npy").exists()


def test_a_wrong_subcommand_lists_the_right_ones():
    known = "the subcommands are: compile, run, bench, peaks, inspect, verify, opt, chat, serve"
    assert f'"complie" is not a subcommand; {known}' in command("complie", "m.onnx", status=2)
    assert known in command(status=2)
    assert known not in command("run", "--nope", status=2)
