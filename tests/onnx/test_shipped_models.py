"""The whole models that ship with the onnx package, against their recorded outputs."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, onnx_runtime

DATA = Path(onnx.__file__).parent / "backend/test/data"
# `make test` installs these.
CONVERTED = Path(sys.prefix, "share/converted-models/onnx/backend/test/data")
FOLDERS = [*DATA.glob("simple/*"), *CONVERTED.glob("pytorch-*/*")]


def tensors_in(folder, role):
    return [onnx.numpy_helper.to_array(onnx.load_tensor(p)) for p in sorted(folder.glob(role))]


def test_all_are_installed():
    assert len(FOLDERS) == 23 + 117
    assert len(list(DATA.glob("light/*.onnx"))) == 9


@pytest.mark.parametrize("folder", sorted(FOLDERS), ids=lambda folder: folder.name)
def test_recorded_outputs(folder):
    proto = onnx.load(folder / "model.onnx")
    if any(node.op_type == "Gradient" for node in proto.graph.node):
        with pytest.raises(tenon.Error, match="Gradient"):
            tenon.compile(proto)
        with pytest.raises(Exception, match="Gradient"):
            onnx_runtime(proto, {})
        return
    model = tenon.compile(proto)
    for run in folder.glob("test_data_set_*"):
        names = [port.name for port in model.inputs]
        results = model.run(dict(zip(names, tensors_in(run, "input_*"), strict=True))).values()
        for got, expected in zip(results, tensors_in(run, "output_*"), strict=True):
            assert_close(got, expected)


@pytest.mark.parametrize("path", sorted(DATA.glob("light/*.onnx")), ids=lambda path: path.stem)
def test_light_networks(path):
    """Their weights are all alike, so a softmax at the end would hide any fault before it."""
    proto = onnx.load(path)
    if (last := proto.graph.node[-1]).op_type == "Softmax":
        proto.graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info(last.input[0]))
    model = tenon.compile(proto)
    (port,) = model.inputs
    feed = {port.name: np.random.default_rng(0).random(port.shape, np.float32)}
    assert_close(list(model.run(feed).values()), onnx_runtime(proto, feed), 1e-3)
