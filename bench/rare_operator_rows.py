"""Rows for the operators that few models have."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from operator_rows import (
    WIDTH,
    Given,
    Row,
    between,
    flags,
    floats,
    generator,
    ints,
    normal,
    rows_for,
    whole,
    x,
)


def numbers() -> Iterator[Row]:
    yield Row("Swish", lambda n: [x(n, WIDTH)], opset=24)
    yield Row("CastLike", lambda n: [x(n, WIDTH), np.int32(0)])
    yield Row("EyeLike", lambda n: [x(n, WIDTH)])
    yield Row("Range", lambda n: [np.int64(0), np.int64(n * WIDTH), np.int64(1)])
    yield Row("ConstantOfShape", lambda n: [ints(n, WIDTH)])
    yield from rows_for("BlackmanWindow HammingWindow HannWindow", lambda n: [np.int64(n * WIDTH)])
    yield Row("Multinomial", lambda n: [x(n, 256)], {"sample_size": 4}, tolerance=None, opset=21)
    yield Row(
        "Scatter", lambda n: [x(n, WIDTH), in_order(n, 256), x(n, 256)], {"axis": 1}, opset=10
    )
    yield Row(
        "ReverseSequence",
        lambda n: [x(n, 64, 16), whole(64, n)],
        {"batch_axis": 0, "time_axis": 1},
    )
    yield from rows_for(
        "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
        lambda n: [x(n, WIDTH), whole(WIDTH, n)],
    )
    yield Row("BitCast", lambda n: [x(n, WIDTH)], {"to": TensorProto.INT32}, opset=26)
    yield Row("CumProd", lambda n: [between(0.99, 1.01, n, WIDTH), np.int64(1)], opset=26)
    yield Row(
        "MelWeightMatrix",
        lambda n: [np.int64(80), np.int64(400 * n), np.int64(16000), *floats(0, 7000)],
        large=4,
    )
    for op in ("RandomNormal", "RandomUniform"):
        nodes = f"y0 = {op} <shape = [$n, {WIDTH}]> ()"
        yield Row(op, lambda _: [], tolerance=None, opset=21, nodes=nodes)
    labels = {"classlabels_int64s": range(10)}
    yield Row("ai.onnx.ml.ZipMap", lambda n: [x(n, 10)], labels)
    yield Row("ai.onnx.ml.TreeEnsemble", lambda n: [x(n, 30)], full_trees(200, 6), large=500)


def full_trees(count: int, depth: int) -> dict[str, Any]:
    size = 2**depth - 1
    tree, node = np.repeat(np.arange(count), size), np.tile(np.arange(size), count)
    is_last = node >= size // 2
    left = np.where(is_last, tree * (size + 1) + 2 * (node - size // 2), tree * size + 2 * node + 1)
    leaves = count * (size + 1)
    return {
        "n_targets": 1,
        "tree_roots": range(0, count * size, size),
        "nodes_modes": numpy_helper.from_array(np.zeros(node.size, np.uint8)),
        "nodes_featureids": generator.integers(0, 30, node.size).tolist(),
        "nodes_splits": numpy_helper.from_array(normal(node.size)),
        "nodes_truenodeids": left.tolist(),
        "nodes_falsenodeids": (left + 1).tolist(),
        "nodes_trueleafs": is_last.astype(int).tolist(),
        "nodes_falseleafs": is_last.astype(int).tolist(),
        "leaf_targetids": [0] * leaves,
        "leaf_weights": numpy_helper.from_array(normal(leaves)),
    }


def in_order(rows: int, columns: int) -> Given:
    return Given(np.tile(np.arange(columns), (rows, 1)))


def vision() -> Iterator[Row]:
    def row(op: str, *more: Any, opset: int = 22, **attributes: Any) -> Row:
        return Row(op, lambda n: [x(n, 32, 56, 56), *more], attributes, large=2, opset=opset)

    yield row("GlobalLpPool", opset=21)
    yield row("Upsample", floats(1, 1, 2, 2), opset=9)
    yield row("CenterCropPad", ints(48, 64), axes=[2, 3])
    yield Row("AffineGrid", lambda n: [x(n, 2, 3), ints(n, 3, 56, 56)], large=10)
    yield Row("Col2Im", lambda n: [x(n, 8 * 9, 54 * 54), ints(56, 56), ints(3, 3)], large=2)
    yield Row(
        "MaxUnpool",
        lambda n: [x(n, 8, 32, 32), Given(4 * np.arange(n * 8192).reshape(n, 8, 32, 32))],
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        large=10,
    )
    yield Row(
        "MaxRoiPool",
        lambda n: [x(1, 32, 56, 56), Given(np.tile(floats(0, 3, 5, 40, 33), (n, 1)))],
        {"pooled_shape": [7, 7]},
        large=20,
        opset=21,
    )
    yield Row(
        "DeformConv",
        lambda n: [x(n, 32, 28, 28), normal(32, 32, 3, 3), x(n, 18, 26, 26)],
        large=2,
    )


def quantised() -> Iterator[Row]:
    one, zero = np.float32(0.05), np.uint8(3)
    codes = whole(63, 32, 32, 3, 3, dtype=np.int8).value

    def image(n: int) -> Given:
        return whole(127, n, 32, 56, 56, dtype=np.uint8)

    yield Row("ConvInteger", lambda n: [image(n), codes.view(np.uint8), zero], large=2)
    yield from rows_for(
        "QLinearConv com.microsoft.QLinearConv",
        lambda n: [image(n), one, zero, codes, one, np.int8(0), np.float32(20), zero],
        large=2,
        tolerance=0.02,
    )
    for op, attributes in (("Average", {"kernel_shape": [3, 3]}), ("GlobalAverage", {})):
        yield Row(
            f"com.microsoft.QLinear{op}Pool",
            lambda n: [image(n), one, zero, one, zero],
            attributes,
            large=2,
            tolerance=0.02,
        )

    def row(op: str, operands: Callable[[int], list[Any]], **attributes: Any) -> Row:
        return Row(f"com.microsoft.{op}", operands, attributes, tolerance=0.02)

    def coded(n: int) -> list[Any]:
        return [whole(127, n, WIDTH, dtype=np.uint8), one, zero]

    weights = [whole(63, WIDTH, 384, dtype=np.int8).value, one, np.int8(0)]
    yield row("QGemm", lambda n: coded(n) + weights)
    yield row("QLinearConcat", lambda n: [2 * one, zero, *coded(n), *coded(n)], axis=1)
    yield row("QLinearWhere", lambda n: [flags(n, WIDTH), *coded(n), *coded(n), 2 * one, zero])
    mean = row("QLinearReduceMean", lambda n: [*coded(n), one, zero], axes=[1], keepdims=1)
    yield replace(
        mean,
        peers_nodes="""a = Constant <value_ints = [1]> ()  d = DequantizeLinear(x0, x1, x2)
                       m = ReduceMean(d, a)  y0 = QuantizeLinear(m, x3, x4)""",
    )
    table = [whole(256, 4000, 256, dtype=np.uint8).value, normal(4000, 8)]
    yield row(
        "GatherBlockQuantized",
        lambda n: [table[0], whole(4000, 4 * n), table[1]],
        bits=8,
        block_size=32,
    )
    yield Row(
        "com.microsoft.QAttention",
        lambda n: [
            whole(127, n, 128, WIDTH, dtype=np.uint8),
            between(-31, 31, WIDTH, 384, dtype=np.int8).value,
            normal(384),
            *floats(0.01, 0.002),
            None,
            np.uint8(63),
            np.int8(0),
        ],
        {"num_heads": 2},
        large=2,
    )


def transformers() -> Iterator[Row]:
    def angles() -> list[Any]:
        return [between(-1, 1, 128, 32).value for _ in "cs"]

    yield Row(
        "RotaryEmbedding",
        lambda n: [x(n, 4, 128, 64), *angles(), in_order(n, 128)],
        large=4,
        opset=23,
    )
    yield Row(
        "com.microsoft.RotaryEmbedding",
        lambda n: [x(n, 4, 128, 64), in_order(n, 128), *angles()],
        large=4,
    )
    yield Row(
        "TensorScatter",
        lambda n: [x(n, 4, 128, 64), x(n, 4, 1, 64), whole(128, n)],
        large=4,
        opset=24,
    )
    yield Row(
        "com.microsoft.Attention",
        lambda n: [x(n, 128, 256), normal(256, 768) / 16, normal(768)],
        {"num_heads": 4},
        large=2,
    )
    yield Row(
        "com.microsoft.GroupQueryAttention",
        lambda n: [
            x(n, 128, 512),
            x(n, 128, 128),
            x(n, 128, 128),
            None,
            None,
            Given(np.full(n, 127, np.int32)),
            np.array(128, np.int32),
        ],
        {"num_heads": 8, "kv_num_heads": 2},
        outputs=3,
        large=2,
    )
    tables = [normal(4000, 256), normal(128, 256), normal(2, 256), normal(256), normal(256)]
    yield Row(
        "com.microsoft.EmbedLayerNormalization",
        lambda n: [whole(4000, n, 128, dtype=np.int32), whole(2, n, 128, dtype=np.int32), *tables],
        {"epsilon": 1e-5},
        outputs=2,
        large=4,
    )
    # Each of these is also known in the other of the two domains.
    for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        yield Row(
            op,
            lambda n: [x(n, WIDTH), x(n, WIDTH), normal(WIDTH)],
            {"epsilon": 1e-5},
            peers_nodes=f"y0 = com.microsoft.{op} <epsilon = 1e-5> (x0, x1, x2)",
        )
    yield Row(
        "com.microsoft.SimplifiedLayerNormalization",
        lambda n: [x(n, WIDTH), normal(WIDTH)],
        peers_nodes="y0 = RMSNormalization(x0, x1)",
    )


def text() -> Iterator[Row]:
    def phrases(n: int) -> list[Given]:
        return [
            Given(generator.choice(["A Few Words", "the", "Two Words"], 100 * n).astype(object))
        ]

    yield Row("StringSplit", phrases, outputs=2, large=10)
    yield Row("StringNormalizer", phrases, {"case_change_action": "LOWER", "locale": "C"}, large=10)
    vocabulary = {"pool_int64s": range(500), "ngram_indexes": range(500), "ngram_counts": [0]}
    grams = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
    yield Row("TfIdfVectorizer", lambda n: [whole(1000, n, 100)], vocabulary | grams)


def rare_rows() -> list[Row]:
    return [*numbers(), *vision(), *quantised(), *transformers(), *text()]
