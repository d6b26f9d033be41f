"""The compiler frees weights as it goes. None that is still needed may be lost."""

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, model_from, random

# The repeated label makes a second variant, and the table is both gathered and packed.
TIED = """g (int64[n] ids, int64[n] offsets) => (y) {
  rows = Add(ids, offsets) x = Gather(table, rows) scaled = Mul(w, half)
  hidden = MatMul(x, scaled) head = Transpose(table) y = MatMul(hidden, head)
}"""


@pytest.mark.parametrize("is_external", [False, True])
def test_both_variants_share_the_weights(tmp_path, is_external):
    table, w = random(9000, 512), random(512, 512)
    path = tmp_path / "model.onnx"
    model = model_from(TIED, table=table, w=w, half=np.float32(0.5))
    onnx.save(model, path, save_as_external_data=is_external)
    tenon.compile(path).save(tmp_path / "model.tenon")
    assert (tmp_path / "model.tenon").stat().st_size < 1.05 * (2 * table.nbytes + w.nbytes)

    ids = np.array([0, 4000, 8998])
    for offsets in (np.array([0, 1, 1]), np.array([1])):
        got = tenon.load(tmp_path / "model.tenon").run({"ids": ids, "offsets": offsets})["y"]
        assert_close(got, table[ids + offsets] @ (w / 2) @ table.T)
