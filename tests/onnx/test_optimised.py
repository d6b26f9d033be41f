"""What ONNX Runtime's optimiser and its quantiser of recurrent layers write."""

import numpy as np
import onnx
import onnxruntime
import pytest

from helpers import check, model_from, onnx_runtime, random
from microsoft_models import case, i8, u8

LEVELS = onnxruntime.GraphOptimizationLevel
IMAGE, FILTERS, BIAS = random(2, 4, 6, 8), random(6, 4, 3, 3), random(6)
MATRICES = [random(5, 7), random(6, 7), BIAS]


def fused_conv(activation, *parameters, residual=None):
    given = {"activation_params": parameters} if parameters else {}
    operands = [IMAGE, FILTERS, BIAS, residual]
    return case("FusedConv", *operands, pads=[1] * 4, activation=activation, **given)


def quantised_lstm(weights, columns=(), lengths=None, **attributes):
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    scales = np.abs(random(ways, *columns)) / 300
    zeros = np.full((ways, *columns), 128 if weights is u8 else 0, weights(1).dtype)
    operands = [random(5, 3, 12), weights(ways, 12, 32), weights(ways, 8, 32), random(ways, 64)]
    operands += [lengths, random(ways, 3, 8) / 4, None, None, scales, zeros, scales * 2, zeros]
    return case("DynamicQuantizeLSTM", *operands, outputs="y h c", hidden_size=8, **attributes)


CASES = [
    fused_conv("Relu", residual=random(2, 6, 6, 8)),
    fused_conv("Clip", -0.5, 2.0),
    fused_conv("LeakyRelu", 0.2),
    fused_conv("HardSigmoid", 0.1, 0.4),
    case("FusedGemm", *MATRICES, transB=1, alpha=0.5, activation="Tanh"),
    case("FusedGemm", *MATRICES, transB=1, activation="LeakyRelu", activation_alpha=0.3),
    case(
        "FusedGemm",
        *MATRICES,
        transB=1,
        activation="Selu",
        activation_alpha=0.3,
        activation_gamma=2.0,
    ),
    case("NhwcMaxPool", u8(2, 7, 6, 5), kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
]


@pytest.mark.parametrize(("model", "x"), CASES)
def test_results(model, x):
    check(model, {"in0": x}, oracle=onnx_runtime)


def on_one_thread(model, inputs):
    """With more, ONNX Runtime quantises each thread's part of the batch by itself."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


@pytest.mark.parametrize(
    ("model", "x"),
    [
        quantised_lstm(i8),
        quantised_lstm(u8, direction="reverse"),
        quantised_lstm(i8, [32], direction="bidirectional"),
        quantised_lstm(i8, lengths=np.int32([2, 4, 1]), direction="bidirectional"),
    ],
)
def test_a_quantised_lstm_rounds_its_operands_as_onnx_runtime_does(model, x):
    check(model, {"in0": x}, oracle=on_one_thread)


@pytest.mark.parametrize("level", [LEVELS.ORT_ENABLE_EXTENDED, LEVELS.ORT_ENABLE_ALL])
def test_a_network_that_onnx_runtime_has_saved(level, tmp_path):
    model = model_from(
        """g (float[n,3,12,12] x) => (float[] y, float[] largest) {
        a = Conv<pads=[1,1,1,1]>(x, stem)
        b = Relu(a)
        c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
        d = Conv<pads=[1,1,1,1], group=32>(c, depthwise)
        e = Conv(d, pointwise)
        f = Add(e, c)
        g = GlobalAveragePool(f)
        h = Conv(g, pointwise)
        gate = Sigmoid(h)
        i = Mul(f, gate)
        j = Resize<mode="linear">(i, "", scales)
        k = Conv<group=2>(j, halves)
        l = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(k, "", scales)
        m = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(l)
        largest = GlobalMaxPool(m)
        y = Conv(m, head) }""",
        stem=random(32, 3, 3, 3),
        depthwise=random(32, 1, 3, 3),
        pointwise=random(32, 32, 1, 1) / 30,
        halves=random(32, 16, 3, 3),
        head=random(10, 32, 1, 1),
        scales=np.float32([1, 1, 2, 3]),
    )
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert any(node.domain.startswith("com.microsoft") for node in saved.graph.node)
    check(saved, {"x": random(2, 3, 12, 12)}, oracle=lambda _, inputs: onnx_runtime(model, inputs))
