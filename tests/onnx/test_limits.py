"""Tiny files that stand for huge graphs or tensors."""

import resource
import subprocess

import numpy as np
import pytest

import onnx
from helpers import check, model_from, random

GIGABYTE = 1 << 30


def outcome(model, folder):
    """Compiles with little memory, and returns the message, which is empty on success."""
    onnx.save(model, folder / "m.onnx")
    result = subprocess.run(
        ["tenon", "compile", folder / "m.onnx"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (GIGABYTE, GIGABYTE)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode in (0, 1)
    assert "memory" not in result.stderr
    assert "internal error" not in result.stderr
    return result.stderr


def functions(bodies):
    header = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
    text = " ".join(f"{header} f{i} (x) => (y) {{ {body} }}" for i, body in enumerate(bodies))
    return model_from("g (float[2] x) => (y) { y = local.f0(x) } " + text)


def test_calls_that_double_at_each_level(tmp_path):
    bodies = [f"t = local.f{i + 1}(x) y = local.f{i + 1}(t)" for i in range(20)]
    assert "expands to more than" in outcome(functions([*bodies, "y = Sin(x)"]), tmp_path)


def test_a_function_that_calls_itself(tmp_path):
    assert "nested more than 64" in outcome(functions(["y = local.f0(x)"]), tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        "c = ConstantOfShape(huge) y = Add(x, c)",
        "c = Expand(one, huge) s = Sin(c) y = Add(x, s)",
        "c = Tile(square, huge) y = MatMul(c, x)",
        "c = Range(zero, many, one) y = Add(x, c)",
        "c0 = Identity(square) "
        + " ".join(f"c{i + 1} = Concat<axis=0>(c{i}, c{i})" for i in range(34))
        + " y = Add(x, c34)",
    ],
)
def test_huge_constants_are_left_for_the_run(tmp_path, body):
    numbers = {"zero": np.float32(0), "one": np.float32(1), "many": np.float32(2e9)}
    model = model_from(
        f"g (float[n,m] x) => (y) {{ {body} }}",
        huge=[60_000, 60_000],
        square=np.ones((2, 2), np.float32),
        **numbers,
    )
    assert outcome(model, tmp_path) == ""


@pytest.mark.parametrize(
    "body",
    [
        "c = Expand(one, vast) y = Add(x, c)",
        "y = Tile(x, vast)",
        "y = Reshape(x, ones)",
        "r = Range(zero, many, unit) s = CumSum(r, zero) y = Unsqueeze(x, s)",
    ],
)
def test_impossible_sizes_are_refused(tmp_path, body):
    numbers = {"one": np.float32(1), "zero": 0, "unit": 1, "many": 2**30}
    model = model_from(
        f"g (float[1,1] x) => (y) {{ {body} }}", vast=[2**40] * 2, ones=[1] * 17, **numbers
    )
    assert 'node "' in outcome(model, tmp_path)


def test_a_long_chain_of_reshapes_that_might_copy_a_zero():
    """Sizes that mention earlier sizes several times must not grow with the depth of the model."""
    layers = "\n".join(
        f"""s{i} = Shape(x{i})
            flipped{i} = Gather(s{i}, order)
            x{i + 1} = Reshape(x{i}, flipped{i})"""
        for i in range(41)
    )
    model = model_from(f"g (float[a, b] x0) => (x41) {{ {layers} }}", order=[1, 0])
    compiled = check(model, {"x0": random(2, 3)}, {"x0": random(0, 0)})
    assert len(str(compiled.outputs)) < 10_000
