"""What the Python tests share: models from ONNX's text syntax, oracles and one comparison."""

import subprocess
import sys
import textwrap

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from ml_dtypes import bfloat16
from onnx.reference import ReferenceEvaluator

import tenon


def model_from(text, opset=20, ir_version=10, **weights):
    """`text` is a graph in ONNX's syntax. Each keyword becomes an initializer."""
    opsets = f'["" : {opset}, "ai.onnx.ml" : 3, "ai.tenon" : 1, "local" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: {opsets}>\n{text}")
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def random(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def rounded_to_bf16(x):
    return x.astype(bfloat16).astype(np.float32)


def reference(model, inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)


def onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def assert_close(got, expected, tolerance=1e-5):
    """Floats agree to `tolerance` of the largest finite value. All else must be the same."""
    if expected is None:
        assert got is None
        return
    if isinstance(got, list):
        assert isinstance(expected, list)
        for item, wanted in zip(got, expected, strict=True):
            assert_close(item, wanted, tolerance)
        return
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, expected)
        return
    expected = expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(got.astype(np.float64), expected, rtol=0, atol=tolerance * scale)


def rms_error(got, expected):
    expected = expected.astype(float)
    return np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected)


def formats_in(model):
    return {product["format"] for product in model.report()["precision"]["products"]}


def assert_follows_terms(got, exact, terms, tolerance):
    """Each element is within `tolerance` of the sum of the sizes of its own terms."""
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(got[~is_finite], exact[~is_finite])
    error = np.abs(got[is_finite] - exact[is_finite])
    np.testing.assert_array_less(error, tolerance * terms[is_finite] + 1e-45)


def check(model, *input_sets, oracle=reference, tolerance=1e-5, **options):
    """Compares the default compile and -O0 with the oracle, and returns the default one."""
    compiled = [tenon.compile(model, **options), tenon.compile(model, opt_level=0, **options)]
    for inputs in input_sets:
        expected = oracle(model, inputs)
        for candidate in compiled:
            for got, wanted in zip(candidate.run(inputs).values(), expected, strict=True):
                assert_close(got, wanted, tolerance)
    return compiled[0]


def step_kinds(model):
    return [step["kind"] for step in model.report()["steps"]]


def command(*arguments, status=0):
    """Runs the `tenon` command, and returns its output, or its message if it should fail."""
    result = subprocess.run(["tenon", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


def python(script, *arguments):
    """Runs a script in a process of its own, and returns its output."""
    line = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    result = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout
