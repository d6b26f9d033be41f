"""ONNX Runtime's own operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import tenon
from helpers import check, model_from, onnx_runtime, random

F = np.float32


def integers(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def u8(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def i8(*shape):
    """Small enough that no x86 instruction of ONNX Runtime's saturates."""
    return integers(-60, 60, *shape, dtype=np.int8)


def case(op, *operands, outputs="y", domain="com.microsoft", **attributes):
    """The first operand is the model's input, and the rest are constants. `_` skips an output."""
    names = ["" if value is None else f"in{i}" for i, value in enumerate(operands)]
    results = ["" if name == "_" else name for name in outputs.split()]
    x = np.asarray(operands[0])
    make = onnx.helper
    graph = make.make_graph(
        [make.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [make.make_tensor_value_info("in0", make.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [make.make_empty_tensor_value_info(name) for name in results if name],
        [
            onnx.numpy_helper.from_array(np.asarray(value), name)
            for name, value in zip(names[1:], operands[1:], strict=True)
            if name
        ],
    )
    opsets = [make.make_opsetid("", 14), make.make_opsetid("com.microsoft", 1)]
    return pytest.param(make.make_model(graph, opset_imports=opsets, ir_version=10), x, id=op)


X, Y, Z = (random(2, 5, 32, seed=seed) for seed in range(3))
GAIN, BIAS, OTHER_BIAS = (random(32, seed=seed) for seed in range(3))
QKV, QKV_BIAS = random(32, 96) / 6, random(96)
MASK = np.int32([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]])
COS, SIN = np.cos(random(12, 8)), np.sin(random(12, 8))
PAST_K, PAST_V = random(2, 2, 3, 16), random(2, 2, 3, 16, seed=1)
CACHED = {"outputs": "y keys values", "num_heads": 2}
SUMMED = {"outputs": "y _ _ sum"}
EMBEDDINGS = [random(9, 32), random(7, 32), random(2, 32), GAIN, BIAS]


def grouped(length, past, **attributes):
    tensors = [random(1, length, width, seed=i) for i, width in enumerate((64, 32, 32))]
    if attributes.pop("packed", False):
        tensors = [np.concatenate(tensors, -1), None, None]
    cache = [PAST_K[:1, :, :past], PAST_V[:1, :, :past]]
    lengths = [np.int32([past + length - 1]), np.int32(past + length)]
    tables = [COS, SIN] if attributes.get("do_rotary") else []
    attributes |= {"outputs": "y keys values", "num_heads": 4, "kv_num_heads": 2}
    return case("GroupQueryAttention", *tensors, *cache, *lengths, *tables, **attributes)


def n_bits(bits, depth, zero):
    blocks = -(-depth // 16)
    operands = [random(2, 3, depth), u8(24, blocks, 2 * bits), random(24, blocks), zero, None]
    return case("MatMulNBits", *operands, random(24), bits=bits, block_size=16, K=depth, N=24)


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
    grouped(5, 0),
    grouped(1, 3, do_rotary=1),
    grouped(4, 3, do_rotary=1, rotary_interleaved=1, packed=True),
    grouped(5, 3, local_window_size=3, softcap=2.0, scale=0.4),
    case("RotaryEmbedding", X, np.int64([3]), COS, SIN),
    case("RotaryEmbedding", PAST_K, integers(0, 12, 2, 3, dtype=np.int64), COS, SIN, interleaved=1),
    case("RotaryEmbedding", X, np.int64([1]), COS, SIN, num_heads=1, rotary_embedding_dim=16),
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


def microsoft_model(text, **weights):
    model = model_from(text, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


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


def decoder(past, ids):
    text = f"""g (float[b,s,32] x, float[b,2,{past},16] past, int32[b] last, int32 total,
                  int64[b,s] ids) => (float[] y, float[] keys, float[] values) {{
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2,
            do_rotary=1>(x, x, x, past, past, last, total, cos, sin, {ids}) }}"""
    return microsoft_model(text, cos=COS, sin=SIN)


def decoder_step(length, past, lengths):
    batch = len(lengths)
    return {
        "x": X[:batch, :length],
        "past": PAST_K[:batch, :, :past],
        "last": np.int32(lengths) - 1,
        "total": np.array(past + length, np.int32),
        "ids": np.int64([[2, 0, 1, 7, 3], [5, 6, 0, 1, 2]])[:batch, :length],
    }


def test_a_first_prompt_counts_on_from_its_first_position_id():
    prompts = [decoder_step(5, 0, [5, 5]), decoder_step(1, 0, [1, 1])]
    check(decoder(0, "ids"), *prompts, oracle=onnx_runtime)
    later = [decoder_step(1, 3, [4, 4]), decoder_step(4, 3, [7])]
    check(decoder("p", "ids"), *prompts, *later, oracle=onnx_runtime)


@pytest.mark.parametrize("ids", ["ids", '""'])
def test_a_prompt_may_be_padded_on_the_right(ids):
    prompts = [decoder_step(5, 0, [5, 2]), decoder_step(5, 0, [1, 5])]
    model = check(decoder("p", ids), *prompts, oracle=onnx_runtime)
    with pytest.raises(tenon.Error, match="different lengths cannot share a past"):
        model.run(decoder_step(1, 3, [4, 2]))


def test_four_bit_weights_stay_packed():
    weights = u8(512, 8, 16)
    operands = [random(1, 256), weights, random(512, 8)]
    model, _ = case("MatMulNBits", *operands, block_size=32, K=256, N=512).values
    assert tenon.compile(model).report()["memory"]["weight_bytes"] < 1.3 * weights.size


def test_a_shared_cache_buffer_is_refused():
    operands = [X, Y, Z, PAST_K, PAST_V, np.int32([4, 4]), np.int32(5)]
    model, x = case("GroupQueryAttention", *operands, kv_num_heads=2, **CACHED).values
    with pytest.raises(tenon.Error, match="total_sequence_length"):
        tenon.compile(model).run({"in0": x})
