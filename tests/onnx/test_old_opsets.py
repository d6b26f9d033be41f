"""Opsets 1 to 6, the retired operators, and forms that old files have."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, random

X = random(2, 3, 4, 5)
CHANNELS = random(3)
PER_CHANNEL = CHANNELS[:, None, None]


def old(node, opset, **weights):
    return model_from(f"g (float[2, 3, 4, 5] x) => (y) {{ y = {node} }}", opset, 4, **weights)


def normalised(mean, variance):
    return (X - mean) / np.sqrt(variance + 1e-5) * PER_CHANNEL + PER_CHANNEL


# ONNX Runtime has no kernels for these versions.
@pytest.mark.parametrize(
    ("opset", "node", "expected"),
    [
        (6, "Add<broadcast=1, axis=1>(x, c)", X + PER_CHANNEL),
        (1, "Less<broadcast=1, axis=1>(x, c)", np.less(X, PER_CHANNEL)),
        (6, "Mul<broadcast=1>(x, row)", X * np.float32(range(5))),
        (6, "PRelu(x, c)", np.where(X < 0, X * PER_CHANNEL, X)),
        (1, "Relu<consumed_inputs=[0]>(x)", np.maximum(X, 0)),
        (1, 'Cast<to="INT32">(x)', X.astype(np.int32)),
        (1, "Concat(x, x)", np.concatenate([X, X], 1)),
        (1, "Reshape<shape=[0, -1]>(x)", X.reshape(2, -1)),
        (1, "Tile(x, two, one)", np.tile(X, (1, 2, 1, 1))),
        (
            1,
            "Pad<paddings=[0, 0, 1, 0, 0, 0, 0, 2]>(x)",
            np.pad(X, [(0, 0)] * 2 + [(1, 0), (0, 2)]),
        ),
        (1, "GlobalLpPool<p=1.0>(x)", np.abs(X).sum((2, 3), keepdims=True)),
        (1, "Upsample<height_scale=2.0, width_scale=3.0>(x)", X.repeat(2, 2).repeat(3, 3)),
        (1, "Selu(x)", 1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))),
        (6, "Dropout<is_test=1>(x)", X),
        (6, "BatchNormalization<is_test=1>(x, c, c, c, v)", normalised(PER_CHANNEL, np.float32(2))),
        (
            6,
            "BatchNormalization<is_test=0>(x, c, c, c, v)",
            normalised(X.mean((0, 2, 3), keepdims=True), X.var((0, 2, 3), keepdims=True)),
        ),
    ],
)
def test_old_forms(opset, node, expected):
    weights = {"c": CHANNELS, "row": np.float32(range(5)), "v": np.float32([2, 2, 2])}
    model = old(node, opset, one=np.float32(1), two=np.float32(2), **weights)
    check(model, {"x": X}, oracle=lambda *_: [expected], tolerance=2e-6)


def test_an_old_dropout_that_trains():
    y = tenon.compile(old("Dropout<is_test=0, ratio=0.75>(x)", 6)).run({"x": X})["y"]
    assert 0.5 < np.mean(y == 0) < 0.95
    assert_close(y[y != 0], 4 * X[y != 0])


def test_an_old_broadcast_that_does_not_fit():
    with pytest.raises(tenon.Error, match="from axis 3"):
        tenon.compile(old("Add<broadcast=1, axis=3>(x, c)", 6, c=random(5, 2)))


@pytest.mark.parametrize(
    "node",
    [
        "Affine<alpha=2.0, beta=0.5>(x)",
        "Crop<border=[1, 0, 2, 1]>(x)",
        "Crop<border=[1, 2, 0, 0], scale=[2, 3]>(x)",
        "DynamicSlice(x, start, end, axis)",
        "ImageScaler<scale=0.25, bias=[1.0, -2.0, 0.5]>(x)",
        "MeanVarianceNormalization<across_channels=0, normalize_variance=0>(x)",
        "MeanVarianceNormalization<across_channels=1, normalize_variance=1>(x)",
        "ParametricSoftplus<alpha=2.0, beta=0.5>(x)",
        "Scale<scale=3.0>(x)",
        "ScaledTanh<alpha=2.0, beta=0.5>(x)",
        "ThresholdedRelu<alpha=0.5>(x)",
        "BatchNormalization<spatial=0>(x, p, p, p, v)",
        'MaxPool<kernel_shape=[2, 2], auto_pad="">(x)',
    ],
)
def test_what_onnx_runtime_still_runs(node):
    statistics = {"p": random(3, 4, 5), "v": np.abs(random(3, 4, 5, seed=1))}
    model = old(node, 8, start=[1], end=[-1], axis=[3], **statistics)
    check(model, {"x": X}, oracle=onnx_runtime)


def sparse(indices, shape=(4, 5)):
    values = numpy_helper.from_array(np.float32([1, 2, 3]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), shape)


def with_sparse(tensor):
    model = old("Add(x, w)", 13)
    model.ir_version = 8
    model.graph.sparse_initializer.append(tensor)
    return model


@pytest.mark.parametrize("indices", [[0, 7, 19], [[0, 0], [1, 2], [3, 4]]])
def test_sparse_initializers_and_constants(indices):
    (expected,) = onnx_runtime(with_sparse(sparse(indices)), {"x": X})
    model = old("Add(x, w)", 13)
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], sparse_value=sparse(indices))
    )
    for form in (model, with_sparse(sparse(indices))):
        assert_close(tenon.compile(form).run({"x": X})["y"], expected)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (sparse([0, 7, 20]), "index 20 is outside 0 to 19"),
        (sparse([[0, 0], [1, -1], [2, 0]]), "index -1 is outside 0 to 4"),
        (sparse([0, 7]), "cannot be the indices of 3"),
        (sparse([0, 1, 2], (1 << 20, 1 << 20)), "at most 2 GB"),
    ],
)
def test_bad_sparse_tensors(tensor, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(with_sparse(tensor))
