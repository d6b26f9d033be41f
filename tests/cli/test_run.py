"""The files that `tenon run` reads and writes."""

import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from helpers import assert_close, command, model_from, onnx_runtime, random

A, B = random(2, 3), random(2, 3, seed=1)
DIFFERENCE = "g (float[n,3] a, float[n,3] b) => (y) { y = Sub(a, b) }"
ROWS = "g (float[n,3] a) => (seq(float[1,3]) y) { y = SplitToSequence(a) }"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)


def save(text, **weights):
    onnx.save(model_from(text, **weights), "m.onnx")


def save_pb(path, proto):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(proto.SerializeToString())


def run(*inputs, status=0):
    """The arrays in the files that it says it wrote, or else its message."""
    line = ["run", "m.onnx", "-o", "out", *(f"--input={each}" for each in inputs)]
    text = command(*line, status=status)
    return [np.load(path) for path in text.splitlines()] if status == 0 else text


def files():
    return sorted(path.name for path in Path("out").iterdir())


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz(savez):
    save(DIFFERENCE)
    savez("both.npz", b=B, a=A)
    savez("in=order.npz", A, B)
    savez("one.npz", anything=A)
    for inputs in (["both.npz"], ["in=order.npz"], ["a=one.npz", "b=both.npz"]):
        assert_close(run(*inputs)[0], A - B, 0)
    assert "agrees" in command("verify", "m.onnx", "--input", "both.npz")
    assert "median" in command("bench", "m.onnx", "--input", "a=one.npz", "--seconds", 0)
    assert '"y" f32[2,3]' in command("inspect", "m.onnx", "--const=a=one.npz", "--const=b=b.npy")


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.bool_, ml_dtypes.bfloat16])
def test_pb_with_raw_bytes_or_lists(dtype):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    save(
        f"g ({onnx.TensorProto.DataType.Name(kind).lower()}[n,3] a) => (y) {{ y = Cast<to=1>(a) }}"
    )
    array = (A * 2).astype(dtype)
    for proto in (numpy_helper.from_array(array), helper.make_tensor("", kind, [2, 3], array)):
        save_pb("a.pb", proto)
        assert_close(run("a.pb")[0], array.astype(np.float32), 0)


@pytest.mark.parametrize("names", [("", ""), ("unknown", "names"), ("b", "a")])
def test_a_test_data_set_goes_by_name_and_else_by_number(names):
    save(DIFFERENCE)
    for file, array, name in zip(("input_0", "input_1"), (A, B), names, strict=True):
        save_pb(f"set/{file}.pb", numpy_helper.from_array(array, name))
    save_pb("set/output_0.pb", numpy_helper.from_array(A))
    assert_close(run("set")[0], B - A if names == ("b", "a") else A - B, 0)


def test_sequences_and_optionals_as_inputs():
    sequence = numpy_helper.from_list([A, B[:1]])
    np.savez("items.npz", A, B[:1])
    save_pb("items.pb", sequence)
    save_pb("some.pb", numpy_helper.from_optional([A, B[:1]]))
    save_pb("none.pb", numpy_helper.from_optional(None, dtype=onnx.OptionalProto.SEQUENCE))
    save("g (optional(seq(float[n,3])) s) => (y) { y = Identity(s) }")
    for file in ("items.npz", "items.pb", "some.pb"):
        assert [item.tolist() for item in run(f"s={file}")] == [A.tolist(), B[:1].tolist()]
    assert run("none.pb") == []
    assert '"y[1]" agrees' in command("verify", "m.onnx", "--input", "items.pb")

    save("g (optional(float[n,3]) a) => (y) { y = Identity(a) }")
    for proto in (numpy_helper.from_array(A), numpy_helper.from_optional(A)):
        save_pb("a.pb", proto)
        assert_close(run("a.pb")[0], A, 0)


def test_strings_and_maps():
    text = """g (string[n] s, float[n,3] a) => (t, m) {
        t = StringConcat(s, s)
        m = ai.onnx.ml.ZipMap<classlabels_strings = ["x", "y", "zz"]>(a) }"""
    save(text)
    words = np.array(["", "né 😀"], object)
    save_pb("s.pb", numpy_helper.from_array(words, "s"))
    doubled, keys, values = run("s.pb", "a=a.npy")
    assert doubled.tolist() == (words + words).tolist()
    assert (keys.tolist(), values.tolist()) == (["x", "y", "zz"], A.tolist())
    assert files() == ["m.keys.npy", "m.values.npy", "t.npy"]
    assert '"t" agrees' in command("verify", "m.onnx", "--input", "s.pb")


def test_files_that_do_not_fit_name_the_cause():
    save(DIFFERENCE)
    np.savez("other.npz", a=A, b=B, c=A)
    np.savez("two.npz", p=A, q=B)
    Path("cut.npz").write_bytes(Path("other.npz").read_bytes()[:-30])
    Path("cut.pb").write_bytes(numpy_helper.from_array(A).SerializeToString()[:-3])
    Path("empty.pb").touch()
    Path("folder").mkdir()
    short = numpy_helper.from_array(A)
    short.dims[0] = 2**40
    save_pb("short.pb", short)
    external = numpy_helper.from_array(A)
    onnx.external_data_helper.set_external_data(external, "a.npy")
    save_pb("external.pb", external)
    for argument, cause in {
        "other.npz": 'no input "c"',
        "a=two.npz": 'no array "a"; it has "p", "q"',
        "cut.npz": "cannot read it as a .npz file",
        "a=cut.pb": "damaged",
        "a=empty.pb": "not an ONNX tensor",
        "a=short.pb": "but has 24",
        "a=external.pb": "lies in another file",
        "a.npy": 'give NAME=FILE. The model takes "a", "b"',
        "folder": "no file input_0.pb",
        "a=no=such.npy": "no=such.npy: cannot open",
    }.items():
        assert cause in run(argument, status=1)
    assert '"a" twice' in run("a=a.npy", "other.npz", status=2)


def save_with_names(input_name, output_names):
    """Output `i` is the input times `i`."""
    model = model_from("g (float[n,3] a) => (y) { y = Neg(a) }")
    graph = model.graph
    graph.input[0].name = input_name
    del graph.node[:], graph.output[:]
    for i, name in enumerate(output_names):
        graph.initializer.append(numpy_helper.from_array(np.float32(i), f"factor {i}"))
        graph.node.append(helper.make_node("Mul", [input_name, f"factor {i}"], [name]))
        graph.output.append(helper.make_empty_tensor_value_info(name))
    onnx.save(model, "m.onnx")


@pytest.mark.parametrize("name", ["a=b", "=", "../x:0", "-x", "[x, y]", "%%", " 入力 ", "x" * 999])
def test_any_input_name(name):
    save_with_names(name, ["zero", "y"])
    np.save("k=v.npy", A)
    np.save("v.npy", B)
    np.savez("x.npz", **{name: A})
    for argument in (f"{name}=a.npy", f"{name}=k=v.npy", "x.npz"):
        assert_close(run(argument)[1], A, 0)
    assert "f32[5,3]" in command("inspect", "m.onnx", f"--shape={name}=5,3")


def test_any_output_names():
    long = "層/" * 200
    names = ["y", "Y", "..", "../y", "/y", "a/b", "a%2Fb", "a\nb", "y.npy", long, long + "2"]
    names += ["z" * 251, "z" * 252]
    save_with_names("a", names)
    before = set(Path().iterdir())
    for _ in range(2):
        assert [y.tolist() for y in run("a.npy")] == [(A * i).tolist() for i in range(len(names))]
        assert len(files()) == len(names)
    assert {"y.npy", "Y.npy", "z" * 251 + ".npy"} <= set(files())
    assert set(Path().iterdir()) == before | {Path("out")}
    run(status=1)
    assert files() == []


def test_two_names_for_one_file_do_not_overwrite_each_other():
    """The link does what a file system that ignores case would."""
    save_with_names("a", ["zero", "y", "Y"])
    Path("out").mkdir()
    Path("out/Y.npy").symlink_to("y.npy")
    for _ in range(2):
        assert [y.tolist() for y in run("a.npy")] == [(A * i).tolist() for i in range(3)]


def test_an_item_gives_way_to_a_tensor_of_its_name():
    model = model_from("g (float[n,3] a) => (y, z) { y = SplitToSequence(a) z = Neg(a) }")
    model.graph.output[1].name = model.graph.node[1].output[0] = "y.0"
    onnx.save(model, "m.onnx")
    items, negated = onnx_runtime(model, {"a": A})
    assert [y.tolist() for y in run("a.npy")] == [y.tolist() for y in (*items, negated)]
    assert_close(np.load("out/y.0.npy"), negated, 0)


def test_a_sequence_that_got_shorter_leaves_no_item_behind():
    save(ROWS)
    np.save("long.npy", random(12, 3))
    run("long.npy")
    np.save("out/y.99.npy", A)
    Path("out/y.98.npy").write_text("notes")
    Path("out/y.97.npy").mkdir()
    Path("out/y.3.npy").rename("out/kept.npy")
    line = ["tenon", "run", "m.onnx", "--input", "a.npy", "-o", "out"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    assert files() == ["kept.npy", "y.0.npy", "y.1.npy", "y.97.npy", "y.98.npy", "y.99.npy"]
    assert "out/y.99.npy is not a result of this run" in result.stderr


@pytest.mark.parametrize("fault", ["file", "run", "compile", "write"])
def test_a_failed_run_leaves_no_result(fault):
    save("g (float[n,3] a) => (y, z) { y = Neg(a) z = ReduceSum<keepdims=0>(a) }")
    run("a.npy")
    np.save("flat.npy", A.ravel())
    if fault == "compile":
        save("g (float[n,3] a) => (y, z) { y = Neg(a) z = Unheard(a) }")
    if fault == "write":
        save("g (float[n,3] a) => (y, z) { y = Neg(a) z = Cast<to=17>(a) }")
    run({"file": "missing.npy", "run": "flat.npy"}.get(fault, "a.npy"), status=1)
    assert files() == []


def test_a_failed_run_removes_neither_its_input_nor_a_file_of_numpys():
    save(DIFFERENCE)
    run("a=a.npy", "b=b.npy")
    assert_close(run("a=out/y.npy", "b=b.npy")[0], A - B - B, 0)
    run("a=out/y.npy", status=1)
    assert files() == ["y.npy"]
    for array in (A, A[0], A[0, 0]):
        np.save("out/y.npy", array)
        run("a=a.npy", status=1)
        assert files() == ["y.npy"]
