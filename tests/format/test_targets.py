"""Files for several CPUs, and the stored file of each format version, here and under qemu-user."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tenon
from gguf_blocks import layer, random_blocks
from helpers import assert_close, model_from, onnx_runtime, random
from text_models import HELLO

STORED_MODEL = runpy.run_path(Path(__file__).with_name("stored_model.py"))
BUILDS = Path(shutil.which("tenon")).parents[2]
PIPES = {
    "native": ["pipe"],
    "aarch64": ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", BUILDS / "aarch64/bin/pipe"],
}


def assert_pipe_gives(machine, file, size, inputs, expected, tolerances=None):
    """The example program, which feeds a file to a session."""
    given = b"".join(x.tobytes() for x in inputs)
    rest = np.frombuffer(
        subprocess.check_output([*PIPES[machine], file, str(size)], input=given), np.float32
    )
    for wanted, tolerance in zip(expected, tolerances or [1e-5] * len(expected), strict=True):
        got, rest = np.split(rest, [wanted.size])
        assert_close(got.reshape(wanted.shape), wanted, tolerance)
    assert rest.size == 0


@pytest.mark.parametrize("machine", PIPES)
@pytest.mark.parametrize("version", STORED_MODEL["STORED"])
def test_a_stored_file_runs(version, machine):
    file = STORED_MODEL["STORED"][version]
    assert file.read_bytes()[16] == version
    inputs = [np.abs(random(5, 24)), -np.abs(random(5, 24, seed=1)).round()]
    past, expected = np.zeros((0, 24), np.float32), []
    for x in inputs:
        *results, past = onnx_runtime(STORED_MODEL["source"](), {"x": x, "past": past})
        expected += results
    assert_pipe_gives(machine, file, 5, inputs, expected)


@pytest.mark.parametrize("shape", [(2, 3), (1, 3), (2, 3, 4)])
@pytest.mark.parametrize("entries", [{3: 1.0}, {3: 1.0, 5: 2.0}])
def test_a_stored_file_has_several_ranks(shape, entries):
    assert STORED_MODEL["RANKS"].read_bytes()[16] == 3
    feed = {"x": random(*shape), "m": entries}
    results = list(tenon.load(STORED_MODEL["RANKS"]).run(feed).values())
    assert_close(results, onnx_runtime(STORED_MODEL["source_with_ranks"](), feed))


def test_a_stored_file_has_several_graphs_and_takes_stored_state():
    assert STORED_MODEL["GRAPHS"].read_bytes()[16] == 3
    session = tenon.load(STORED_MODEL["GRAPHS"]).session()
    session.restore_state(STORED_MODEL["SAVED_STATE"])
    session.run({"x": [10, 100]}, graph="add")
    assert session.run({}, graph="read")["y"].tolist() == [-22, -303]


def test_a_stored_file_takes_other_weights():
    assert STORED_MODEL["WEIGHTS"].read_bytes()[16] == 3
    x, w = random(2, 3), random(3, 4)
    model = tenon.load(STORED_MODEL["WEIGHTS"]).with_weights({"w": w})
    assert_close(model.run({"x": x})["y"], x @ w)


def test_a_stored_decoder_chats(tmp_path):
    stored = tenon.language.load(shutil.copy(STORED_MODEL["DECODER"], tmp_path / "m.tenon"))
    fresh = tenon.language.load(STORED_MODEL["decoder_in"](tmp_path), opt_level=0)
    ours, theirs = (model.chat(HELLO, max_tokens=80, temperature=0) for model in (stored, fresh))
    assert len(ours.tokens) > 64
    assert (ours.tokens, ours.text) == (theirs.tokens, theirs.text)


def test_a_stored_file_matches_its_pattern():
    """Release 0.1.0 wrote it, from one RegexFullMatch of the pattern below."""
    model = tenon.load(Path(__file__).with_name("version_1_pattern.model"))
    texts = ["", "ab", "Ab é", "ab\n", "abab 12", "a", "abé", "ABAB x_1"]
    expected = [bool(re.fullmatch(r"(?ai)^(ab)+\b( [^\n]*)?$", text)) for text in texts]
    assert model.run({"x": texts})["y"].tolist() == expected


@pytest.mark.parametrize("machine", PIPES)
def test_one_file_serves_a_mixed_fleet(machine, tmp_path):
    text = """g (float[1,16,n,n] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, dense) b = Conv<group=24>(a, thin)
        c = MaxPool<kernel_shape=[2,2]>(b)
        q = Tanh(c) k = Transpose<perm=[0,1,3,2]>(q)
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, c) }"""
    source = model_from(text, dense=random(24, 16, 3, 3) / 12, thin=random(24, 1, 3, 3) / 3)
    tenon.compile(source, target=["neoverse-n1", "x86-64-v3", "native"]).save(tmp_path / "m.tenon")
    x = random(1, 16, 13, 13)
    assert_pipe_gives(machine, tmp_path / "m.tenon", 13, [x], onnx_runtime(source, {"x": x}))


@pytest.mark.parametrize("target", ["neoverse-n1", "aarch64"])
def test_int8_on_arm(target, tmp_path):
    """Whole numbers, with a 127 in each filter and in the image, have exact codes."""
    generator = np.random.default_rng(0)
    filters, x = (
        generator.integers(-127, 128, shape).astype(np.float32)
        for shape in ((70, 20, 3, 3), (1, 20, 13, 13))
    )
    filters[:, 0, 0, 0] = x[0, 0, 0, 0] = 127
    text = """g (float[1,20,n,n] x) => (a, y) {
        a = Conv<pads=[1,1,1,1]>(x, filters) b = Flatten<axis=2>(a) c = Transpose(b)
        y = MatMul(c, w) }"""
    source = model_from(text, filters=filters, w=random(70, 37))
    tenon.compile(source, target=[target, "native"], precision="int8").save(tmp_path / "m.tenon")
    expected = onnx_runtime(source, {"x": x})
    assert_pipe_gives("aarch64", tmp_path / "m.tenon", 13, [x], expected, [1e-6, 0.02])


@pytest.mark.parametrize("target", ["neoverse-n1", "aarch64"])
def test_int4_on_arm_gives_this_cpus_answer(target, tmp_path):
    source = model_from("g (float[n,100] x) => (y) { y = MatMul(x, w) }", w=random(100, 37))
    model = tenon.compile(source, target=[target, "native"], precision="int4")
    model.save(tmp_path / "m.tenon")
    x = random(13, 100)
    assert_pipe_gives("aarch64", tmp_path / "m.tenon", 13, [x], [model.run({"x": x})["y"]])


@pytest.mark.parametrize("target", ["neoverse-n1", "aarch64"])
@pytest.mark.parametrize("kind", ["Q5_0", "Q8_0", "Q3_K", "Q4_K", "Q6_K", "IQ4_XS"])
def test_gguf_blocks_on_arm_give_this_cpus_answer(kind, target, tmp_path):
    source = layer(kind, random_blocks(kind, 37, 512)[0], 512)
    model = tenon.compile(source, target=[target, "native"])
    model.save(tmp_path / "m.tenon")
    x = random(13, 512)
    assert_pipe_gives("aarch64", tmp_path / "m.tenon", 13, [x], [model.run({"x": x})["y"]], [0])


def test_load_takes_the_best_target_and_equal_weights_are_stored_once(tmp_path):
    source = model_from("g (int64[n] i) => (y) { y = Gather(table, i) }", table=random(9000, 32))
    tenon.compile(source, target="aarch64, x86-64-v3, native, haswell").save(tmp_path / "m.tenon")
    chosen = tenon.load(tmp_path / "m.tenon").report()
    native = tenon.compile(source).report()
    assert (chosen["target"], chosen["memory"]) == (native["target"], native["memory"])
    assert (tmp_path / "m.tenon").stat().st_size < 1.1 * native["memory"]["weight_bytes"]


@pytest.mark.parametrize(
    ("target", "cause"),
    [("nehalem", "lacks AVX2"), ("zen9", "unknown target"), ([], "from 1 to 16")],
)
def test_targets_that_cannot_be_served(target, cause):
    with pytest.raises(tenon.Error, match=cause):
        tenon.compile(model_from("g (float x) => (y) { y = Neg(x) }"), target=target)
