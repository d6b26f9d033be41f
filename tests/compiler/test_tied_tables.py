"""A table that feeds both a lookup and a product is stored once."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tenon
from helpers import assert_close, model_from, random, rms_error

TOKENS = np.int64([0, 8999, -2, 63, 64, 4321])
SPELLINGS = [
    "w = Cast<to=1>(table) e = Gather(w, tokens) t = Transpose(w) y = MatMul(e, t)",
    """rows = Gather(table, tokens) e = Cast<to=1>(rows)
       narrow = Transpose(table) t = Cast<to=1>(narrow) y = MatMul(e, t)""",
    """rows = Gather(table, tokens) e = Cast<to=1>(rows)
       w = Cast<to=1>(table) y = Gemm<transB=1>(e, w)""",
]


def tied(table, body, **options):
    model = tenon.compile(
        model_from(f"g (int64[n] tokens) => (e, y) {{ {body} }}", table=table), **options
    )
    return model, model.report()["memory"]["weight_bytes"]


@pytest.mark.parametrize("body", SPELLINGS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_a_lookup_reads_the_panels_of_a_product(dtype, body):
    table = random(9000, 121, dtype=dtype)
    model, weight_bytes = tied(table, body)
    assert weight_bytes < 1.02 * table.nbytes
    results, w = model.run({"tokens": TOKENS}), table.astype(np.float32)
    np.testing.assert_array_equal(results["e"], w[TOKENS])
    assert_close(results["y"], w[TOKENS] @ w.T)
    with pytest.raises(tenon.Error, match="out of range for 9000 rows"):
        model.run({"tokens": np.int64([9000])})


@pytest.mark.parametrize("body", SPELLINGS)
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_int4_quantises_a_tied_table_once(dtype, body):
    table = random(9000, 128, dtype=dtype)
    model, weight_bytes = tied(table, body, precision="int4")
    assert weight_bytes < 4.6 / 8 * table.size
    results, w = model.run({"tokens": TOKENS}), table.astype(np.float32)
    assert rms_error(results["e"], w[TOKENS]) < 0.1
    assert rms_error(results["y"], results["e"] @ w.T) < 0.1


@pytest.mark.parametrize("body", SPELLINGS)
@pytest.mark.parametrize("target", ["native", "x86-64-v3"])
@pytest.mark.parametrize(("precision", "width"), [("bf16", 2), ("int8", 1)])
def test_other_precisions_store_a_tied_table_once(precision, width, target, body):
    table = random(9000, 121, dtype=bfloat16)
    model, weight_bytes = tied(table, body, precision=precision, target=target)
    assert weight_bytes < 1.25 * width * table.size
    results, w = model.run({"tokens": TOKENS}), table.astype(np.float32)
    assert rms_error(results["e"], w[TOKENS]) < 0.015
    assert rms_error(results["y"], results["e"] @ w.T) < 0.015


@pytest.mark.parametrize("body", SPELLINGS)
def test_a_tied_table_has_the_whole_range_of_a_byte_without_vnni(body):
    table = random(9000, 128)
    model, _ = tied(table, body, precision="int8", target="x86-64-v3")
    # The largest of 128 normal numbers is near 2.8, and rounding errs by a step over sqrt(12).
    rows = model.run({"tokens": np.arange(200)})["e"]
    assert rms_error(rows, table[:200]) < 1.05 * 2.8 / 127 / np.sqrt(12)


def test_a_product_with_the_table_untransposed_does_not_serve_the_lookup():
    table = random(200, 200)
    model, _ = tied(table, "e = Gather(table, tokens) y = MatMul(e, table)")
    np.testing.assert_array_equal(model.run({"tokens": np.int64([3, 77])})["e"], table[[3, 77]])
