"""Collectives between ranks whose kernels run on a GPU."""

import pytest

import tenon
from helpers import assert_close, model_from, random, reference
from ranks import run_cases


@pytest.mark.usefixtures("simulator")  # a machine with a GPU may lack MPI
def test_collectives_and_a_split_model(tmp_path):
    own = model_from(
        "g (float[4,8] x) => (y) { a = Neg(x) s = ai.tenon.AllReduce(a) y = Mul(s, x) }"
    )
    split = model_from(
        "g (float[4,8] x) => (y) { a = MatMul(x, u) h = Relu(a) y = MatMul(h, v) }",
        u=random(8, 1024),
        v=random(1024, 8),
    )
    xs = random(3, 2, 4, 8)  # by run and rank
    results = run_cases(
        tmp_path,
        2,
        {
            "own": (
                tenon.compile(own, target="sm_80", shards=2),
                [[{"x": x} for x in xs[:, rank]] for rank in range(2)],
            ),
            "split": (
                tenon.compile(split, target="sm_80", shards=2),
                [[{"x": x} for x in xs[:, 0]]] * 2,
            ),
        },
    )
    for rank in range(2):
        for x, a, b in zip(xs, results["own"][rank], results["split"][rank], strict=True):
            assert_close(a["y"], -x.sum(0) * x[rank])
            assert_close(b["y"], reference(split, {"x": x[0]})[0])
