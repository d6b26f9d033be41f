"""The Python package."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, model_from, python, random

W = random(6, 5)


def source():
    text = """g (float[batch,6] x) => (float[] y, float[] a) {
        p = MatMul(x, w)
        y = Relu(p)
        a = Abs(x)
    }"""
    model = model_from(text, w=W)
    onnx.helper.set_model_props(model, {"author": "Zoë"})
    return model


@pytest.fixture(scope="module")
def model():
    return tenon.compile(source())


def test_every_kind_of_source_and_a_save_and_load(tmp_path):
    onnx.save(source(), tmp_path / "model.onnx")
    for given in (source().SerializeToString(), tmp_path / "model.onnx", f"{tmp_path}/model.onnx"):
        tenon.compile(given).save(tmp_path / "model.tenon")
        loaded = tenon.load(tmp_path / "model.tenon", threads=2)
        assert_close(loaded.run({"x": random(3, 6)})["y"], np.maximum(random(3, 6) @ W, 0))


def test_signature(model):
    assert model.inputs == [("x", np.float32, ("batch", 6))]
    assert [info.shape for info in model.outputs] == [("batch", 5), ("batch", 6)]
    assert model.metadata == {"author": "Zoë"}
    assert list(model.run({"x": random(1, 6)})) == ["y", "a"]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(random(4, 6)),
        random(8, 12)[::2, ::2],
        random(4, 6)[::-1, ::-1],
        np.broadcast_to(random(6), (4, 6)),
        random(4, 6).astype(">f4"),
        unaligned(random(4, 6)),
        random(0, 6),
    ],
)
def test_any_strides_give_the_same_bits(model, x):
    plain = np.array(x, dtype=np.float32, order="C")
    np.testing.assert_array_equal(model.run({"x": x})["y"], model.run({"x": plain})["y"])


def test_results_outlive_later_runs_and_the_model():
    model = tenon.compile(source())
    first = model.run({"x": random(4, 6)})["a"]
    model.run({"x": random(4, 6, seed=1)})
    del model
    assert_close(first, abs(random(4, 6)), 0)


@pytest.mark.parametrize("out", [np.zeros((4, 6), np.float32), np.zeros((6, 4), np.float32).T])
def test_out(model, out):
    assert model.run({"x": random(4, 6)}, out={"a": out})["a"] is out
    assert_close(out, abs(random(4, 6)), 0)


def test_bfloat16_and_scalars():
    model = tenon.compile(
        model_from("g (bfloat16[n] x, bfloat16 s) => (float[] y) { y = Mul(x, s) }")
    )
    x = random(19).astype(ml_dtypes.bfloat16)
    assert_close(model.run({"x": x, "s": ml_dtypes.bfloat16(3)})["y"], x * ml_dtypes.bfloat16(3), 0)


def test_options_fix_sizes_values_and_outputs():
    assert tenon.compile(source(), dims={"batch": 2}).inputs[0].shape == (2, 6)
    assert tenon.compile(source(), shapes={"x": (3, 6)}).outputs[0].shape == (3, 5)
    inner = tenon.compile(source(), constants={"x": random(2, 6)}, outputs=["p"]).run({})
    assert_close(inner["p"], random(2, 6) @ W)


def test_state_is_a_mapping():
    model = model_from(
        "g (float[2] x, float[2] sum) => (next, y) { next = Add(sum, x) y = Neg(x) }"
    )
    session = tenon.compile(model, state={"next": "sum"}).session()
    session.run({"x": np.float32([1, 2])})
    assert list(session.state) == ["sum"]
    assert session.state.get("sum").tolist() == [1, 2]
    assert session.state.get("other") is None


def test_many_threads_share_a_model(model):
    def work(batch):
        x = random(batch * 100, 6)
        assert_close(model.run({"x": x})["y"], np.maximum(x @ W, 0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 100)))


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda m: m.run({}), 'input "x" is missing'),
        (lambda m: m.run({"x": random(1, 6), "z": random(1)}), 'no input "z"'),
        (lambda m: m.run({"x": np.ones((1, 6))}), r"expected f32\[batch,6\], got f64\[1,6\]"),
        (lambda m: m.run({"x": random(6)}), r"got f32\[6\]"),
        (lambda m: m.run({"x": "text"}), r"got string\[\]"),
        (lambda m: m.run({"x": None}), "not supported"),
        (lambda m: m.run(random(1, 6)), "expected a dict"),
        (lambda m: m.run({0: random(1, 6)}), "names must be strings"),
        (lambda m: m.run({"x": random(1, 6)}, out={"y": random(2, 5)}), r"expected f32\[1,5\]"),
        (lambda m: m.save("/no/such/folder/model.tenon"), "No such file"),
        (lambda _: tenon.compile(3), "expected a path, not int"),
        (lambda _: tenon.compile(source(), thread=2), "unknown option thread"),
        (lambda _: tenon.compile(source(), dims=[1]), "option dims cannot be"),
        (lambda _: tenon.compile(source(), dims={"n": 1}), 'no dimension "n"; it has "batch"'),
        (lambda _: tenon.compile(source(), shapes={"x": (1, 7)}), "does not fit"),
        (lambda _: tenon.compile(source(), outputs=["q"]), 'nothing defines the value "q"'),
        (lambda _: tenon.compile(source(), disable=["pack"]), 'cannot disable "pack"'),
        (lambda _: tenon.compile(source(), target="z80"), 'unknown target "z80"'),
        (lambda _: tenon.load(source().SerializeToString()), "not a .tenon file"),
    ],
)
def test_every_failure_is_a_tenon_error(model, action, cause):
    with pytest.raises(tenon.Error, match=cause):
        action(model)


def test_running_a_model_does_not_load_llvm(model, tmp_path):
    model.save(tmp_path / "model.tenon")
    script = "import sys, tenon; tenon.load(sys.argv[1]); print(open('/proc/self/maps').read())"
    maps = python(script, tmp_path / "model.tenon")
    assert "_core" in maps
    assert "LLVM" not in maps
