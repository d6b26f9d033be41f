"""Sums and means whose partial results would overflow or drift."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

import tenon
from helpers import check, model_from, random


def model_for(nodes, x, outputs="y", **constants):
    """A model of `x`, whose sizes are symbolic."""
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    text = f"g ({name}[{','.join('?' * x.ndim)}] x) => ({outputs}) {{ {nodes} }}"
    return model_from(text, 28, **constants)


def run(nodes, x, **constants):
    return tenon.compile(model_for(nodes, x, **constants)).run({"x": x})["y"]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_an_integer_mean_is_exact_and_rounds_towards_zero(dtype):
    def exact(_, inputs):
        x = inputs["x"]
        return [
            np.array([int(Fraction(sum(map(int, row)), len(row))) for row in m], dtype)
            for m in (x, x.T)
        ]

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low, low + 1, max(low, -1), 0, 1, high // 2 + 1, high - 1, high], dtype)
    arrays = [
        np.array(list(itertools.product(edges, repeat=3))),
        np.random.default_rng(0).integers(low, high, (5, 5003), dtype),
    ]
    nodes = "y = ReduceMean<keepdims=0>(x, one) z = ReduceMean<keepdims=0>(x, zero)"
    model = model_for(nodes, arrays[0], "y, z", one=[1], zero=[0])
    check(model, *({"x": x} for x in arrays), oracle=exact)


@pytest.mark.parametrize(
    ("nodes", "values", "expected"),
    [
        ("y = ReduceMean(x)", [60000] * 4, 60000),
        ("y = GlobalAveragePool(x)", [60000] * 4, 60000),
        ("y = AveragePool<kernel_shape=[4]>(x)", [60000] * 4, 60000),
        ("y = ReduceSum(x)", [60000, 60000, -60000], 60000),
        ("y = ReduceProd(x)", [1024, 1024, 1 / 1024], 1024),
        ("y = ReduceL2(x)", [30000] * 4, 60000),
        ("y = GlobalLpPool(x)", [30000] * 4, 60000),
        ("y = LpPool<kernel_shape=[4]>(x)", [30000] * 4, 60000),
        ("y = ReduceSumSquare(x)", [2**-13] * 4096, 2**-14),
        ("y = Mean(x, x)", [60000], 60000),
        ("n = Neg(x) y = Sum(x, x, n)", [60000], 60000),
    ],
)
def test_f16_partial_results_may_leave_its_range(nodes, values, expected):
    x = np.float16([[values]])
    check(
        model_for(nodes, x), {"x": x}, oracle=lambda *_: [np.float16([[[expected]]])], tolerance=0
    )


def units_of_error(got, expected):
    step = float(np.finfo(got.dtype).eps) if got.dtype != bfloat16 else 2**-7
    return np.abs(got.astype(np.longdouble) / expected - 1).max() / step


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("columns", [1, 2])
def test_a_running_sum_does_not_drift(dtype, columns):
    x = np.full((2_000_000, columns), 440 / 48000, dtype)
    expected = np.arange(1, len(x) + 1)[:, None] * x.astype(np.float64)
    assert units_of_error(run("y = CumSum(x, axis)", x, axis=0), expected) <= 1


def test_a_running_product_does_not_drift():
    x = np.full(1_000_000, 1 + 3 * 2**-23, np.float32)
    expected = float(x[0]) ** np.arange(1, len(x) + 1)
    assert units_of_error(run("y = CumProd(x, axis)", x, axis=0), expected) <= 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_running_log_sum_exp_does_not_drift(dtype):
    x = np.full(1_000_000, 2, dtype)
    assert units_of_error(run("y = LogCumSumExp(x)", x), 2 + np.log(np.arange(len(x)) + 1)) <= 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("op", "combine"), [("CumSum(x, axis)", np.add), ("LogCumSumExp(x)", np.logaddexp)]
)
def test_running_totals_of_odd_values(dtype, op, combine):
    odd = [math.inf, -math.inf, math.nan, -0.0, 1, -200]
    x = np.array(list(itertools.product(odd, repeat=3)), dtype).T.copy()
    with np.errstate(invalid="ignore"):
        expected = combine.accumulate(x)
    y = run(f"y = {op}", x, axis=0)
    np.testing.assert_allclose(y, expected, rtol=1e-6)
    if combine is np.add:
        np.testing.assert_array_equal(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_running_sums_of_many_columns(exclusive, reverse):
    x = random(2, 5, 2100)
    model = model_for(f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis)", x, axis=1)
    check(model, {"x": x})


def test_the_votes_of_many_trees_do_not_drift():
    trees = 20_000
    text = f"""g (float[1,1] x) => (y) {{ y = ai.onnx.ml.TreeEnsemble<
        n_targets=1, tree_roots={[0] * trees}, nodes_featureids=[0], nodes_modes=uint8[1] {{0}},
        nodes_splits=float[1] {{0}}, nodes_trueleafs=[1], nodes_truenodeids=[0],
        nodes_falseleafs=[1], nodes_falsenodeids=[0], leaf_targetids=[0],
        leaf_weights=float[1] {{0.1}}>(x) }}"""
    y = tenon.compile(model_from(text)).run({"x": random(1, 1)})["y"]
    assert units_of_error(y, trees * float(np.float32(0.1))) <= 1
