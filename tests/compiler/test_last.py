"""The `last` option."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, command, model_from, random

WEIGHTS = random(4, 7)
MODEL = model_from("m (float[2,n,4] x) => (h, y) { h = Relu(x) y = MatMul(h, w) }", w=WEIGHTS)


@pytest.mark.parametrize("axis", [1, -2])
@pytest.mark.parametrize("length", [1, 5])
def test_only_the_last_position_is_returned(axis, length):
    x = random(2, length, 4)
    outputs = tenon.compile(MODEL, last={"y": axis}).run({"x": x})
    assert_close(outputs["y"], np.maximum(x, 0)[:, -1:] @ WEIGHTS)
    assert outputs["h"].shape == x.shape


def test_the_command_takes_it(tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    assert '"y" f32[2,1,7]' in command("inspect", tmp_path / "m.onnx", "--last", "y=-2")
    assert "not an axis" in command("inspect", tmp_path / "m.onnx", "--last", "y=", status=2)


def test_what_has_no_last_position_is_refused():
    with pytest.raises(tenon.Error, match=r"f32\[2,0,7\], which has no last position"):
        tenon.compile(MODEL, last={"y": 1}).run({"x": random(2, 0, 4)})
    with pytest.raises(tenon.Error, match='last: "z": the model has no such output'):
        tenon.compile(MODEL, last={"z": 1})
    with pytest.raises(tenon.Error, match='last: "y": axis 3'):
        tenon.compile(MODEL, last={"y": 3})
    with pytest.raises(tenon.Error, match="must stay whole"):
        tenon.compile(MODEL, last={"h": 1}, alias={"h": "x"})
