"""A long reduction to few results is split into parts, so that it fills the GPU."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, random, step_kinds

NUMPY = {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min, "Prod": np.prod}


def reduction(kind, declared, axes):
    text = f"g ({declared} x) => (y) {{ y = Reduce{kind}<keepdims = 0>(x, axes) }}"
    return tenon.compile(model_from(text, axes=np.array(axes)), target="cuda")


def splits(model):
    return model.report()["fusions"].get("split_reduction", 0)


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Min"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((70_001,), (0,)), ((2, 300, 256), (1, 2)), ((2_053, 40), (0,))]
)
def test_it_takes_two_kernels(kind, shape, axes):
    model = reduction(kind, f"float{list(shape)}", axes)
    assert (splits(model), len(step_kinds(model))) == (1, 2)
    x = random(*shape) + 1
    x.flat[-1] = 50 if kind != "Min" else -50  # among the terms that the parts leave over
    expected = NUMPY[kind](x.astype(np.float64), axes).astype(np.float32)
    assert_close(model.run({"x": x})["y"], expected)


@pytest.mark.parametrize("kind", ["Sum", "Max"])
def test_an_unknown_length_may_be_shorter_than_the_number_of_parts(kind):
    model = reduction(kind, "float[16,n]", [1])
    assert splits(model) == 1
    for length in (0, 1, 64, 1_000):
        x = random(16, length).round()
        expected = NUMPY[kind](x, 1, initial=0 if kind == "Sum" else -np.inf)
        assert_close(model.run({"x": x})["y"], expected, tolerance=0)


@pytest.mark.parametrize(
    ("kind", "dtype", "usual", "rare"),
    [
        ("Max", "float32", 1, np.nan),
        ("Max", "bool", False, True),
        ("Prod", "int64", 1, -7),
        ("Sum", "int32", 100_000, 1),  # it wraps
        ("Mean", "float16", 1000, 1000),  # the sum of a part is beyond f16
    ],
)
def test_other_types_and_special_values(kind, dtype, usual, rare):
    x = np.full(70_001, usual, dtype)
    x[40_000] = rare
    model = reduction(kind, f"{dtype.replace('float32', 'float')}[70001]", [0])
    assert splits(model) == 1
    np.testing.assert_array_equal(model.run({"x": x})["y"], NUMPY[kind](x).astype(dtype))


def test_the_operand_is_computed_in_the_first_kernel():
    source = model_from("g (float[131072] x) => (y) { square = Mul(x, x)  y = ReduceSum(square) }")
    model = tenon.compile(source, target="cuda")
    assert (splits(model), len(step_kinds(model))) == (1, 2)
    x = random(131_072).round()
    assert model.run({"x": x})["y"] == x @ x


@pytest.mark.parametrize(
    ("declared", "axes"),
    [("float[4096]", [0]), ("float[512,100000]", [1]), ("float[n,m]", [1]), ("float[n,768]", [1])],
)
def test_short_or_many_reductions_stay_whole(declared, axes):
    assert splits(reduction("Sum", declared, axes)) == 0


def test_a_softmax_of_unknown_length_stays_one_kernel():
    source = model_from("g (float[1,n] x) => (y) { y = Softmax(x) }")
    assert len(step_kinds(tenon.compile(source, target="cuda"))) == 1
