"""ONNX Runtime's own operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import tenon
from helpers import check, onnx_runtime, random
from microsoft_models import case, i8, integers, microsoft_model, u8

F = np.float32


X, Y, Z = (random(2, 5, 32, seed=seed) for seed in range(3))
GAIN, BIAS, OTHER_BIAS = (random(32, seed=seed) for seed in range(3))
QKV, QKV_BIAS = random(32, 96) / 6, random(96)
MASK = np.int32([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]])
COS, SIN = np.cos(random(12, 8)), np.sin(random(12, 8))
PAST_K, PAST_V = random(2, 2, 3, 16), random(2, 2, 3, 16, seed=1)
BUFFER, TOKENS = random(2, 2, 8, 16), integers(0, 3, 2, 20, dtype=np.int64)
CACHED = {"outputs": "y keys values", "num_heads": 2}
SUMMED = {"outputs": "y _ _ sum"}
EMBEDDINGS = [random(9, 32), random(7, 32), random(2, 32), GAIN, BIAS]


def n_bits(bits, depth, zero):
    blocks = -(-depth // 16)
    operands = [random(2, 3, depth), u8(24, blocks, 2 * bits), random(24, blocks), zero, None]
    return case("MatMulNBits", *operands, random(24), bits=bits, block_size=16, K=depth, N=24)


def bnb4(depth, columns, **attributes):
    count = depth * columns
    x = random(2, 3, depth if attributes.get("transB", 1) else columns)
    operands = [x, u8(-(-count // 2)), random(-(-count // 16))]
    return case("MatMulBnb4", *operands, K=depth, N=columns, block_size=16, **attributes)


def by_groups(zero, groups):
    operands = [X, u8(24, 2, 8), random(24, 2), zero, groups]
    return case("MatMulNBits", *operands, block_size=16, K=32, N=24)


def crop(size, **attributes):
    boxes = F([[0, 0, 1, 1], [0.1, 0.9, 0.7, 0.2], [-0.3, 0.3, 0.8, 1.4]])
    return case("CropAndResize", PAST_K, boxes, np.int32([1, 0, 1]), np.int32(size), **attributes)


def three_positions(layout):
    ids = integers(0, 12, 3, 2, 5, dtype=np.int64)
    attributes = {"mrope_section": [4, 2, 2], "mrope_layout": layout, "scale": 0.5, "num_heads": 2}
    return case("MRotaryEmbedding", X, ids, COS, SIN, **attributes)


def block_gather(data, scales, zero, **attributes):
    """Its data must be a constant, so the indices take the first place."""
    indices = np.int64([[1, -2], [0, 30]])
    param = case("GatherBlockQuantized", indices, data, scales, zero, block_size=16, **attributes)
    inputs = param.values[0].graph.node[0].input
    inputs[0], inputs[1] = inputs[1], inputs[0]
    return param


def i4(*shape):
    return integers(-8, 8, *shape, dtype=ml_dtypes.int4)


CLOSE = [
    case("Gelu", X),
    case("BiasGelu", X, BIAS),
    case("FastGelu", X, BIAS),
    case("QuickGelu", X, alpha=1.5),
    case("SkipLayerNormalization", X, Y, GAIN, BIAS, OTHER_BIAS, **SUMMED),
    case("SkipSimplifiedLayerNormalization", X, Y[:1], GAIN, BIAS, **SUMMED),
    case("SimplifiedLayerNormalization", X, GAIN, domain="", epsilon=0.1),
    case("LayerNormalization", X, GAIN, BIAS, domain=""),
    case(
        "EmbedLayerNormalization",
        *[integers(0, 9, 2, 5), integers(0, 2, 2, 5), *EMBEDDINGS, np.sort(MASK)[:, ::-1]],
        outputs="y lengths sum",
    ),
    case("FusedMatMul", X, Y, transB=1, alpha=0.5),
    case("FusedMatMul", X, random(5, 2, 4), transA=1, transBatchA=1),
    case("Attention", X, QKV, QKV_BIAS, MASK, num_heads=4),
    case("Attention", X, QKV, QKV_BIAS, np.int32([5, 3]), None, random(1, 2, 5, 5), num_heads=2),
    case("Attention", X, QKV, QKV_BIAS, np.int32([5, 4, 0, 2]), num_heads=2, scale=0.3),
    case("Attention", X, QKV, QKV_BIAS, num_heads=2, qkv_hidden_sizes=[24, 24, 48]),
    case(
        "Attention",
        *[X, QKV, QKV_BIAS, None, np.stack([PAST_K, PAST_V])],
        outputs="y present",
        num_heads=2,
        unidirectional=1,
    ),
    case("MultiHeadAttention", X, Y, Z, QKV_BIAS, MASK, random(2, 1, 5, 5), num_heads=2),
    case("MultiHeadAttention", X, PAST_K, PAST_V, num_heads=2),
    case("MultiHeadAttention", X, Y, Z, *[None] * 3, PAST_K, PAST_V, unidirectional=1, **CACHED),
    case("MultiHeadAttention", X[:, :1], Y, Z, unidirectional=1, num_heads=2),
    case("MultiHeadAttention", X[:, :3], Y, Z, unidirectional=1, num_heads=2),
    case("MultiHeadAttention", X, Y[:, :3], Z[:, :3], unidirectional=1, num_heads=2),
    case("RotaryEmbedding", X, np.int64([3]), COS, SIN),
    case("RotaryEmbedding", PAST_K, integers(0, 12, 2, 3, dtype=np.int64), COS, SIN, interleaved=1),
    case("RotaryEmbedding", X, np.int64([1]), COS, SIN, num_heads=1, rotary_embedding_dim=16),
    three_positions(0),
    three_positions(1),
    case("SkipLayerNormalization", X, Y, GAIN, BIAS, OTHER_BIAS, outputs="y mean factor sum"),
    case("SkipSimplifiedLayerNormalization", X, Y, GAIN, outputs="y mean factor", epsilon=0.1),
    case("Attention", X, QKV, QKV_BIAS, np.int32([5, 3, 0, 5, 8, 0, 5, 8]), num_heads=2),
    case(
        "MultiHeadAttention",
        *[X[:, :2], Y[:, :2], Z[:, :2], *[None] * 3, BUFFER, -BUFFER, np.int32([3])],
        unidirectional=1,
        **CACHED,
    ),
    case(
        "MultiHeadAttention",
        *[X[:, :1], Y[:, :1], Z[:, :1], *[None] * 3, BUFFER, -BUFFER, np.int32([5])],
        integers(0, 2, 1, 2, 8),
        **CACHED,
    ),
    case("MatMulNBits", X, u8(0, 2, 8), random(0), None, None, BIAS, K=32, N=32, block_size=16),
    case(
        "EngramGate",
        PAST_K,
        PAST_V,
        X[:, :2, :16],
        COS[:3].repeat(2, 1),
        *random(2, 3, 16),
        outputs="y normalised",
    ),
    case("TransposeMatMul", X, Y, transB=1),
    case("MatMulInteger16", *(integers(-3000, 3000, n, 7, dtype=np.int16) for n in (3, 7))),
    case("GatherND", X, np.int32([[1, 4], [0, -2]])),
    case("Trilu", X, np.int64(2), upper=0),
    case("Pad", X, np.int64([[0, 1, 2, 0, 2, -1]]), F([3])),
    case("Pad", X, np.int64([0, 1, 2, 0, 2, 1]), mode="reflect"),
    case("GridSample", PAST_K, random(2, 4, 5, 2), mode="bilinear", padding_mode="border"),
    case("UnfoldTensor", X, dim=1, size=2, step=2),
    *(case("NGramRepeatBlock", TOKENS, random(2, 6), ngram_size=n) for n in (1, 3, 40)),
    crop([4, 7], extrapolation_value=2.0),
    crop([1, 6], mode="nearest"),
    case(
        "ConvTransposeWithDynamicPads",
        *[PAST_K, random(2, 3, 3, 3), np.int64([1, 0, 0, 2]), random(3)],
        strides=[2, 1],
    ),
    case("GatedAdd", X, Y, random(2, 5, 1)),
    case("GatedRMSNorm", X / 100, GAIN[:8], Y),
    case("GatedRMSNorm", X, GAIN, Y, activation="sigmoid", epsilon=0.1),
    case("LinearAttentionGate", X, BIAS, GAIN, Y, outputs="decay rate"),
    case("ScaledSiLU", X, alpha=0.3),
    case("BranchwiseRMSNorm", X / 100, GAIN, num_branches=4),
    case("BranchwiseRMSNorm", X, GAIN),
    case("HyperConnectionPreMix", X, random(2, 5), reduction_scale=0.5),
    case("HyperConnectionPostMix", X, Y[..., :8], Z[..., :4], random(2, 5, 4, 4), num_branches=4),
    case("CausalConvWithState", X, random(5, 1, 3), None, Y[..., :2], outputs="y state", ndim=1),
    case(
        "LinearAttention",
        *[X[..., :16] / 4, Y[..., :16] / 4, Z, random(2, 4, 8, 8), -(X[..., :4] ** 2), Y[..., :4]],
        outputs="y state",
        q_num_heads=2,
        kv_num_heads=4,
    ),
    case(
        "QEmbedLayerNormalization",
        *[integers(0, 9, 2, 5), integers(0, 2, 2, 5), *(u8(*x.shape) for x in EMBEDDINGS)],
        *[np.sort(MASK)[:, ::-1], *F([0.1, 0.2, 0.3, 0.01, 0.02]), *u8(5)],
        outputs="y lengths",
    ),
    bnb4(32, 24, quant_type=0),
    bnb4(40, 24, quant_type=1),
    bnb4(7, 9, quant_type=1),
    by_groups(None, integers(0, 2, 32)),
    n_bits(4, 64, None),
    n_bits(4, 40, u8(24, 2)),
    n_bits(4, 32, random(24, 2)),
    n_bits(8, 32, u8(24, 2)),
    n_bits(2, 64, u8(24, 1)),
    block_gather(u8(32, 24), random(32, 3), None),
    block_gather(u8(32, 24), random(32, 3), u8(32, 2)),
    block_gather(i4(32, 48), random(32, 3), i4(32, 3)),
    block_gather(i4(32, 48), random(2, 48), None, quantize_axis=0),
    block_gather(i4(32, 48), random(2, 48), None, quantize_axis=0, gather_axis=1),
    case(
        "QGemm", u8(5, 32), F(0.1), u8(), i8(7, 32), random(7), i8(7), integers(0, 99, 7), transB=1
    ),
    case("MatMulIntegerToFloat", u8(2, 5, 32), i8(32, 32), F(0.1), GAIN, u8(), i8(32), BIAS),
    case("DynamicQuantizeMatMul", X, i8(32, 32), GAIN, i8(32), BIAS),
    case(
        "QAttention",
        u8(2, 5, 32),
        i8(32, 96),
        QKV_BIAS,
        F(0.01),
        F(0.01),
        MASK,
        u8(),
        i8(),
        num_heads=2,
    ),
]

IN, OTHER, OUT = (F(0.0213), np.uint8(120)), (F(0.0317), np.uint8(99)), (F(0.0431), np.uint8(111))
UNIT = (F(1 / 256), np.uint8(0))
IMAGE = u8(2, 4, 6, 8)
FILTERS = [i8(6, 4, 3, 3), np.abs(random(6)) / 300, np.zeros(6, np.int8)]
ROUNDED = [
    case("QLinearAdd", IMAGE, *IN, u8(6, 1), *OTHER, *OUT),
    case("QLinearMul", IMAGE, *IN, u8(8), *OTHER, *OUT),
    case("QLinearSigmoid", IMAGE, *IN, *UNIT),
    case("QLinearLeakyRelu", IMAGE, *IN, *OUT, alpha=0.2),
    case("QLinearSoftmax", IMAGE, *IN, *UNIT, axis=1, opset=13),
    case("QLinearAveragePool", IMAGE, *IN, *OUT, kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    case("QLinearGlobalAveragePool", IMAGE, *IN, *OUT, channels_last=1),
    case("QLinearWhere", IMAGE > 99, IMAGE, *IN, u8(8), *OTHER, *OUT),
    case("QLinearConcat", *OUT, IMAGE, *IN, u8(2, 1, 6, 8), *OTHER, axis=1),
    case("QLinearConv", IMAGE, *IN, *FILTERS, *OUT, integers(-99, 99, 6), domain="", pads=[1] * 4),
    case("QLinearConv", u8(1, 6, 8, 4), *IN, *FILTERS, *OUT, channels_last=1),
    case("QGemm", u8(5, 32), *IN, i8(32, 7), F(0.002), i8(), None, *OUT),
]


@pytest.mark.parametrize(("model", "x"), CLOSE)
def test_float_results(model, x):
    check(model, {"in0": x}, oracle=onnx_runtime)


@pytest.mark.parametrize(("model", "x"), ROUNDED)
def test_quantised_results_differ_only_by_rounding_near_ties(model, x):
    (expected,) = onnx_runtime(model, {"in0": x})
    got = tenon.compile(model).run({"in0": x})["y"]
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert np.abs(got.astype(int) - expected).max() <= 1
    assert np.mean(got != expected) < 0.02


def test_unidirectional_attention_of_any_lengths():
    model = microsoft_model("""g (float[2,s,32] q, float[2,l,32] k, float[2,2,p,16] past)
        => (float[] y, float[] keys, float[] values) {
        y, keys, values = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(
            q, k, k, "", "", "", past, past) }""")
    input_sets = [
        {"q": X[:, :queries], "k": Y[:, :keys], "past": PAST_K[:, :, :past]}
        for queries, keys, past in [(1, 5, 0), (1, 1, 3), (1, 3, 3), (5, 5, 0), (2, 4, 3)]
    ]
    check(model, *input_sets, oracle=onnx_runtime)


def test_groups_have_their_own_zero_points():
    """ONNX Runtime drops packed zero points once there is a g_idx, so it is given none."""
    model, x = by_groups(u8(24, 1), np.arange(32, dtype=np.int32) // 16).values
    plain, _ = by_groups(u8(24, 1), None).values
    check(model, {"in0": x}, oracle=lambda _, inputs: onnx_runtime(plain, inputs))


def test_bnb4_weights_that_are_not_transposed():
    """ONNX Runtime transposes them whatever transB says, so it is only asked for the matrix."""
    model, x = bnb4(32, 24, quant_type=1, transB=0).values
    usual, _ = bnb4(32, 24, quant_type=1).values
    usual.graph.input[0].type.tensor_type.ClearField("shape")
    (matrix,) = onnx_runtime(usual, {"in0": np.eye(32, dtype=F)})
    check(model, {"in0": x}, oracle=lambda *_: [x @ matrix.T])


@pytest.mark.parametrize("op", ["MatMulNBits", "MatMulBnb4"])
def test_four_bit_weights_stay_packed(op):
    weights, scales = u8(512, 8, 16), random(512, 8)
    kind = {"quant_type": 1} if op == "MatMulBnb4" else {}
    model, x = case(op, random(3, 256), weights, scales, block_size=32, K=256, N=512, **kind).values
    compiled = check(model, {"in0": x}, oracle=onnx_runtime)
    assert compiled.report()["memory"]["weight_bytes"] < 1.3 * weights.size
