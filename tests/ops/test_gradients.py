"""MaximumGrad and MinimumGrad."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tenon
from helpers import check, model_from, random, step_kinds

TYPES = {"float16": np.float16, "bfloat16": bfloat16, "float": np.float32, "int32": np.int32}


def gradient_model(node, outputs="y1, y2", types=("float",) * 3):
    ports = "{}[2,1,1] g, {}[n,1] a, {}[5] b".format(*types)
    model = model_from(f"m ({ports}) => ({outputs}) {{ y1, y2 = ai.tenon.{node}(g, a, b) }}")
    model.graph.node[0].name = "grad"
    return model


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(
    ("op", "wins"), [("Maximum", np.greater_equal), ("Minimum", np.less_equal)]
)
def test_a_tie_goes_to_the_first_and_a_nan_to_the_second(name, op, wins):
    odd = 7 if name == "int32" else np.nan
    values = np.array([-1, 0, 2, 3, odd]).astype(TYPES[name])
    grads = np.array([5, -odd]).astype(TYPES[name]).reshape(2, 1, 1)
    inputs = {"g": grads, "a": values[:, None], "b": values}
    with np.errstate(invalid="ignore"):
        first = wins(inputs["a"], inputs["b"])
    zero = np.zeros_like(grads)
    expected = np.where(first, grads, zero), np.where(first, zero, grads)
    check(
        gradient_model(f"{op}Grad", types=[name] * 3),
        inputs,
        oracle=lambda *_: expected,
        tolerance=0,
    )


@pytest.mark.parametrize(
    ("attribute", "kept", "lost"), [("grad_x", "y2", "y1"), ("grad_y", "y1", "y2")]
)
def test_an_output_that_is_switched_off_is_not_computed(attribute, kept, lost):
    inputs = {"g": random(2, 1, 1), "a": random(3, 1), "b": random(5)}
    both = tenon.compile(gradient_model("MaximumGrad")).run(inputs)
    one = tenon.compile(gradient_model(f"MaximumGrad<{attribute}=0>", kept))
    assert step_kinds(one) == ["elementwise"]
    np.testing.assert_array_equal(one.run(inputs)[kept], both[kept])
    with pytest.raises(tenon.Error, match=f"output {lost} is used, but {attribute} is 0"):
        tenon.compile(gradient_model(f"MaximumGrad<{attribute}=0>"))


def test_switching_off_both_is_refused():
    with pytest.raises(tenon.Error, match="grad_x and grad_y cannot both be 0"):
        tenon.compile(gradient_model("MinimumGrad<grad_x=0, grad_y=0>"))


@pytest.mark.parametrize(
    ("types", "message"),
    [
        (["double"] * 3, "input grads of MaximumGrad has type f64; allowed: .*i32"),
        (["float", "float16", "float"], "input x1 of MaximumGrad has type f16; allowed: f32"),
        (["int32", "int32", "int64"], "input x2 of MaximumGrad has type i64; allowed: i32"),
    ],
)
def test_a_wrong_type_is_named_and_never_promoted(types, message):
    with pytest.raises(tenon.Error, match=rf'node "grad" \(MaximumGrad\): {message}'):
        tenon.compile(gradient_model("MaximumGrad", types=types))


def test_they_fuse_with_their_neighbours():
    model = model_from(
        """m (float[3,4] x, float[3,4] a) => (y) {
            g = MatMul(x, w) y1, y2 = ai.tenon.MinimumGrad(g, a, x) y = Sub(y1, y2) }""",
        w=random(4, 4),
    )
    x, a = random(3, 4), random(3, 4, seed=1)
    expected = np.where(a <= x, 1, -1).astype(np.float32) * (x @ random(4, 4))
    assert step_kinds(check(model, {"x": x, "a": a}, oracle=lambda *_: [expected])) == ["matmul"]
