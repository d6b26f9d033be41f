"""Graphs that a C program builds and runs through the shared libraries, against NumPy."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers import assert_close, model_from, random

HERE = Path(__file__).parent
LIBRARIES = Path(shutil.which("tenon")).parents[1] / "lib"
X = np.array([[3, -1, 4], [-1.5, 5, -9]], np.float32)
W = random(3, 4)
MODEL = "g (float[batch,3] x) => (y, negated) { y = MatMul(x, w) negated = Neg(y) }"


@pytest.fixture(scope="module")
def lines_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c_graphs")
    onnx.save(model_from(MODEL, w=W), folder / "model.onnx")
    build = ["cc", "-std=c11", "-pedantic", "-Wall", "-Werror", f"-I{HERE.parents[1] / 'include'}"]
    libraries = [f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}", "-ltenon_compiler", "-ltenon_runtime"]
    subprocess.run([*build, HERE / "c_graphs.c", *libraries], cwd=folder, check=True)

    def run(case):
        printed = subprocess.check_output(["./a.out", case], cwd=folder)
        return [json.loads(line) for line in printed.splitlines()]

    return run


def assert_results(got, **expected):
    assert list(got) == list(expected)
    for name, value in expected.items():
        assert_close(np.float32(got[name]), np.ravel(value).astype(np.float32))


def test_operators_with_every_kind_of_attribute(lines_of):
    *types, results = lines_of("operators")
    assert types == [[onnx.TensorProto.FLOAT, 3, "batch"], [onnx.TensorProto.INT64, "batch", 2]]
    assert_results(
        results,
        clipped=np.minimum(np.where(X < 0, X / 4, X), 3.5).T,
        product=X @ [1, 2, 3],
        parsed=[7, 8],
        has=2,
        top=-np.sort(-X)[:, :2],
        places=np.argsort(-X)[:, :2],
        sums=X.cumsum(0) + np.array([1, 2, 3]),
        called=-X @ W,
    )


def test_branches_and_loops_that_assign(lines_of):
    runs = lines_of("control_flow")
    assert len(runs) == 3
    a, b = 0, 1
    for results in runs:
        seen = []
        for _ in range(4):
            seen.append(a)
            a, b = b, a + b
        grown = a
        while grown < 100:
            grown *= 2
        assert_results(results, seen=seen, y=(X + sum(seen)) * (-1 if a > 10 else 1), grown=grown)
        a = 0 if a > 10 else a


def test_named_graphs(lines_of):
    absent, null, ports, own, absent_run, null_run, appended, summed = lines_of("named_graphs")
    assert "no graph 'absent'" in absent
    assert "no graph 'absent'" in absent_run
    assert (null, null_run) == ("the name is NULL", "the graph's name is NULL")
    assert ports == [0, 2, 2]
    assert_results(own, y=X @ W, negated=-X @ W)
    assert appended == {}
    assert_results(summed, total=X.sum())


def test_saved_state(lines_of):
    _, _, no_folder, no_path, not_state, no_session, kept, restored = lines_of("saved_state")
    assert "absent/state" in no_folder
    assert "model.onnx" in not_state
    assert (no_path, no_session) == ("the path is NULL", "the session is NULL")
    assert_results(kept, total=2 * X.sum())
    assert_results(restored, total=X.sum())


def test_mistakes_are_errors_that_leave_the_graph_usable(lines_of):
    *messages, results = lines_of("mistakes")
    expected = [
        "the graph is NULL",
        "the operator's name is NULL",
        "Neg: a list of values is NULL",
        "Neg: the place for the results is NULL",
        "Add: operand 1 belongs to another graph",
        "Add(f32[batch,3], none): ",
        "Softmax: attribute axis: 0 is not the number of a kind of attribute",
        "Softmax: attribute axis: it is given twice",
        "Transpose: attribute perm: the list is NULL",
        "257 is not the number of an element type",
        "a type's shape is NULL",
        "the place for the value is NULL",
        "a tensor's data is NULL",
        "-1",
        "only a variable can be assigned",
        "the value is NULL",
        "the value belongs to another graph",
        "the model has no output 'absent'; it has 'y', 'negated'",
        "a reason of its own",
        "a value is used outside the branch or body that made it",
        "a body's result 0 is NULL",
        "a body's result 0 belongs to another graph",
        "the branches of if_else return (f32[batch,3]) and ()",
        "a body's function is NULL",
        "a loop needs a number of trips or a condition",
        "graph 'a' needs exactly one of a graph and a path",
        "unknown option 'absent'",
        "absent.so",
    ]
    for message, part in zip(messages, expected, strict=True):
        assert part in message
    assert_results(results, y=abs(X))
