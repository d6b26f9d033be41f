"""Each operator at ordinary shapes, as a function of a size `n` that its work grows with."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto

from engines import Array

generator = np.random.default_rng(0)
WIDTH = 1024


@dataclass
class Given:
    """An input of the run. Any other operand is a constant, or None if it is left out."""

    value: Array


@dataclass
class Row:
    op: str
    operands: Callable[[int], Sequence[Any]]
    attributes: dict[str, Any] = field(default_factory=dict)
    note: str = ""
    outputs: int = 1
    # The large `n`. The small one is 1, and the largest ten times this.
    large: int = 100
    opset: int = 22
    # As a share of the largest value, or None where the two engines draw their own numbers.
    tolerance: float | None = 1e-4
    # In ONNX's text form, from x0, x1... to y0, y1..., where the operator needs others around it.
    # $n stands for `n`.
    nodes: str = ""
    # The same work in operators that ONNX Runtime has, if it lacks this one.
    peers_nodes: str = ""


def normal(*shape: int, dtype: Any = np.float32) -> Array:
    return generator.standard_normal(shape).astype(dtype)


def x(*shape: int, dtype: Any = np.float32) -> Given:
    return Given(normal(*shape, dtype=dtype))


def between(low: float, high: float, *shape: int, dtype: Any = np.float32) -> Given:
    return Given(generator.uniform(low, high, shape).astype(dtype))


def whole(end: int, *shape: int, dtype: Any = np.int64) -> Given:
    return between(0, end, *shape, dtype=dtype)


def flags(*shape: int) -> Given:
    return Given(generator.random(shape) < 0.5)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def floats(*values: float) -> Array:
    return np.array(values, np.float32)


def rows_for(ops: str, operands: Callable[[int], Sequence[Any]], **settings: Any) -> list[Row]:
    return [Row(op, operands, **settings) for op in ops.split()]


def elementwise() -> Iterator[Row]:
    yield from rows_for(
        "Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf "
        "IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign "
        "Tanh ThresholdedRelu com.microsoft.FastGelu com.microsoft.Gelu com.microsoft.QuickGelu",
        lambda n: [x(n, WIDTH)],
    )
    yield from rows_for("Acos Asin Atanh Tan", lambda n: [between(-0.99, 0.99, n, WIDTH)])
    yield from rows_for("Acosh Log Reciprocal Sqrt", lambda n: [between(1, 9, n, WIDTH)])
    yield from rows_for(
        "Add Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Sub Sum",
        lambda n: [x(n, WIDTH), x(n, WIDTH)],
    )
    yield from rows_for("Div Pow", lambda n: [between(0.5, 3, n, WIDTH) for _ in "ab"])
    yield Row("Mod", lambda n: [x(n, WIDTH), between(0.1, 1, n, WIDTH)], {"fmod": 1})
    yield from rows_for("And Or Xor", lambda n: [flags(n, WIDTH), flags(n, WIDTH)])
    yield Row("Not", lambda n: [flags(n, WIDTH)])
    yield Row("Where", lambda n: [flags(n, WIDTH), x(n, WIDTH), x(n, WIDTH)])
    yield Row("Clip", lambda n: [x(n, WIDTH), np.float32(0), np.float32(1)])
    yield Row("com.microsoft.BiasGelu", lambda n: [x(n, WIDTH), normal(WIDTH)])
    for name, to in (("f16", TensorProto.FLOAT16), ("i64", TensorProto.INT64)):
        yield Row("Cast", lambda n: [x(n, WIDTH)], {"to": to}, f"to {name}")
    yield from rows_for(
        "Exp Log Sigmoid Sin Sqrt Tanh Softmax",
        lambda n: [between(0.1, 4, n, WIDTH, dtype=np.float64)],
        note="f64",
        opset=21,
    )
    yield from rows_for(
        "Add Mul",
        lambda n: [x(n, WIDTH, dtype=np.float16) for _ in "ab"],
        note="f16",
        tolerance=2e-3,
    )
    yield from rows_for(
        "Add BitwiseAnd BitwiseOr BitwiseXor Div Mod Mul",
        lambda n: [whole(9999, n, WIDTH), between(1, 99, n, WIDTH, dtype=np.int64)],
        note="i64",
    )
    yield Row("BitwiseNot", lambda n: [whole(9999, n, WIDTH)])
    yield Row(
        "BitShift",
        lambda n: [whole(9, n, WIDTH, dtype=np.uint32) for _ in "ab"],
        {"direction": "LEFT"},
    )


def reductions() -> Iterator[Row]:
    def cube(n: int) -> Given:
        return between(0.999, 1.001, n, 32, 256)

    for note, axis in (("first axis", 0), ("middle axis", 1), ("last axis", 2)):
        ops = "ReduceMax ReduceMean ReduceSum"
        if axis == 2:
            ops += " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp"
            ops += " ReduceMin ReduceProd ReduceSumSquare"
        yield from rows_for(ops, lambda n, axis=axis: [cube(n), ints(axis)], note=note, large=50)  # type: ignore[misc]
        if axis != 0:
            yield from rows_for(
                "ArgMax ArgMin Hardmax LogSoftmax LpNormalization Softmax",
                lambda n: [x(n, 32, 256)],
                attributes={"axis": axis},
                note=note,
                large=20,
            )
    yield Row("CumSum", lambda n: [x(n, WIDTH), np.int64(1)])
    yield Row("LayerNormalization", lambda n: [x(n, WIDTH), normal(WIDTH), normal(WIDTH)])
    yield Row("RMSNormalization", lambda n: [x(n, WIDTH), normal(WIDTH)], opset=23)
    yield Row(
        "SimplifiedLayerNormalization", lambda n: [x(n, WIDTH), normal(WIDTH)], {"epsilon": 1e-5}
    )
    yield from rows_for(
        "com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization",
        lambda n: [x(n, WIDTH), x(n, WIDTH), normal(WIDTH)],
        attributes={"epsilon": 1e-5},
    )


def movement() -> Iterator[Row]:
    yield from rows_for(
        "Identity Flatten Dropout Transpose Trilu Shape Size", lambda n: [x(n, WIDTH)]
    )
    yield Row("Transpose", lambda n: [x(n, 16, 8, 32)], {"perm": [0, 2, 1, 3]}, "heads", large=25)
    yield Row("Reshape", lambda n: [x(n, WIDTH), ints(-1, 32)])
    yield Row("Unsqueeze", lambda n: [x(n, WIDTH), ints(1)])
    yield Row("Squeeze", lambda n: [x(n, 1, WIDTH), ints(1)])
    yield Row("Expand", lambda n: [x(n, 1), ints(1, WIDTH)])
    yield Row("Tile", lambda n: [x(n, 256), ints(1, 4)])
    yield Row("Concat", lambda n: [x(n, 512), x(n, 512)], {"axis": 1})
    yield Row("Split", lambda n: [x(n, WIDTH), ints(512, 512)], {"axis": 1}, outputs=2)
    yield Row("Slice", lambda n: [x(n, WIDTH), ints(1), ints(WIDTH), ints(1), ints(2)])
    yield Row("Gather", lambda n: [normal(5000, 256), whole(5000, n, 4)])
    yield Row("Gather", lambda n: [x(n, WIDTH), whole(WIDTH, 512).value], {"axis": 1}, "columns")
    yield Row("GatherElements", lambda n: [x(n, WIDTH), whole(WIDTH, n, WIDTH)], {"axis": 1})
    yield Row("GatherND", lambda n: [normal(70, 70, 64), whole(70, n, 16, 2)])
    yield Row(
        "ScatterElements",
        lambda n: [x(n, WIDTH), whole(WIDTH, n, 256), x(n, 256)],
        {"axis": 1, "reduction": "add"},
    )
    yield Row("ScatterND", lambda n: [x(4 * n, 256), Given(np.arange(n)[:, None] * 4), x(n, 256)])
    yield Row("OneHot", lambda n: [whole(32, n, 32), np.int64(32), floats(0, 1)])
    yield Row("NonZero", lambda n: [flags(n, WIDTH)])
    yield Row("Compress", lambda n: [x(n * WIDTH), flags(n * WIDTH)])
    yield Row("TopK", lambda n: [x(n, WIDTH), ints(10)], outputs=2)
    yield Row("Unique", lambda n: [whole(1000, n * 256)], outputs=4)
    yield from rows_for(
        "RandomNormalLike RandomUniformLike Bernoulli",
        lambda n: [between(0, 1, n, WIDTH)],
        tolerance=None,
        opset=21,
    )


def vision() -> Iterator[Row]:
    def image(n: int, channels: int = 32) -> Given:
        return x(n, channels, 56, 56)

    def row(op: str, more: Sequence[Any] = (), note: str = "", **attributes: Any) -> Row:
        return Row(op, lambda n: [image(n), *more], attributes, note, large=2)

    scales, halo = normal(32), [1] * 4
    for op in ("MaxPool", "AveragePool", "LpPool"):
        yield row(op, kernel_shape=[3, 3], strides=[2, 2], pads=halo)
    yield from map(row, ("GlobalAveragePool", "GlobalMaxPool", "MeanVarianceNormalization"))
    yield row("BatchNormalization", [scales, scales, scales, np.abs(scales) + 1])
    yield row("InstanceNormalization", [scales, scales])
    yield row("GroupNormalization", [scales, scales], num_groups=8)
    yield row("LRN", size=5)
    for mode in ("constant", "reflect", "edge"):
        yield row("Pad", [ints(0, 0, 2, 2, 0, 0, 2, 2)], mode, mode=mode)
    for mode in ("nearest", "linear", "cubic"):
        yield row("Resize", [None, floats(1, 1, 2, 2)], mode, mode=mode)
    yield row("DepthToSpace", blocksize=2)
    yield row("SpaceToDepth", blocksize=2)
    yield row("Conv", [normal(32, 32, 3, 3)], pads=halo)
    yield row("Conv", [normal(64, 32, 1, 1)], "pointwise")
    yield row("Conv", [normal(32, 1, 3, 3)], "depthwise", group=32, pads=halo)
    yield row("Conv", [normal(32, 32, 3, 3)], "dilated", dilations=[24, 24], pads=[24] * 4)
    yield Row("Conv", lambda n: [image(n, 3), normal(8, 3, 3, 3)], note="few channels", large=10)
    yield row("ConvTranspose", [normal(32, 32, 4, 4)], strides=[2, 2], pads=halo)
    yield row("ConvTranspose", [normal(32, 1, 4, 4)], "depthwise", strides=[2, 2], group=32)
    yield Row("GridSample", lambda n: [image(n), between(-1, 1, n, 56, 56, 2)], large=2)

    def boxes(count: int) -> Array:
        corners = generator.uniform(0, 40, (count, 2))
        return np.hstack([corners, corners + generator.uniform(2, 15, (count, 2))]).astype("f")

    for ratio in (0, 2):
        yield Row(
            "RoiAlign",
            lambda n: [Given(normal(1, 32, 56, 56)), Given(boxes(n)), Given(np.zeros(n, np.int64))],
            {"output_height": 7, "output_width": 7, "sampling_ratio": ratio},
            f"sampling ratio {ratio}",
            large=20,
            opset=21,
        )
    yield Row(
        "NonMaxSuppression",
        lambda n: [
            Given(boxes(100 * n)[None]),
            between(0, 1, 1, 4, 100 * n),
            ints(50),
            floats(0.5),
        ],
        large=20,
    )


def products() -> Iterator[Row]:
    w, one = normal(512, 512), np.float32(0.05)
    codes, zero = whole(127, 512, 512, dtype=np.int8).value, np.uint8(3)

    def bytes_of(*shape: int) -> Given:
        return whole(127, *shape, dtype=np.uint8)

    yield from rows_for("MatMul Gemm com.microsoft.FusedMatMul", lambda n: [x(n, 512), w], large=30)
    yield Row("MatMul", lambda n: [x(n, 512), Given(w)], note="two inputs", large=30)
    yield Row("MatMul", lambda n: [x(n, 1, 256), x(n, 256, 1)], note="row-wise dots")
    yield Row("MatMul", lambda n: [x(n, 64, 64), x(n, 64, 64)], note="stacks", large=20)
    yield Row(
        "Einsum", lambda n: [x(n, 64, 64), x(n, 64, 64)], {"equation": "bid,bjd->bij"}, large=20
    )
    yield Row("MatMulInteger", lambda n: [bytes_of(n, 512), codes, zero], large=30)
    yield Row(
        "MatMulInteger", lambda n: [bytes_of(n, 512), Given(codes)], note="two inputs", large=30
    )
    yield Row(
        "QLinearMatMul",
        lambda n: [bytes_of(n, 512), one, zero, codes, one, np.int8(0), np.float32(50), zero],
        large=30,
        tolerance=0.02,
    )
    yield Row(
        "com.microsoft.DynamicQuantizeMatMul",
        lambda n: [x(n, 512), codes, one],
        large=30,
        tolerance=2e-3,
    )
    yield Row(
        "com.microsoft.MatMulIntegerToFloat",
        lambda n: [bytes_of(n, 512), codes, one, one],
        large=30,
    )
    for level in (1, 4):
        yield Row(
            "com.microsoft.MatMulNBits",
            lambda n: [x(n, 512), whole(256, 512, 16, 16, dtype=np.uint8).value, normal(512 * 16)],
            {"K": 512, "N": 512, "block_size": 32, "accuracy_level": level},
            f"accuracy level {level}",
            large=30,
            tolerance=5e-3,
        )
    yield from rows_for(
        "QuantizeLinear com.microsoft.QuantizeLinear",
        lambda n: [x(n, WIDTH), one, zero],
        tolerance=0.02,
    )
    yield from rows_for(
        "DequantizeLinear com.microsoft.DequantizeLinear", lambda n: [bytes_of(n, WIDTH), one, zero]
    )
    yield Row("DynamicQuantizeLinear", lambda n: [x(n, WIDTH)], outputs=3, tolerance=0.02)
    yield from rows_for(
        "com.microsoft.QLinearAdd com.microsoft.QLinearMul",
        lambda n: [bytes_of(n, WIDTH), one, zero, bytes_of(n, WIDTH), one, zero, 4 * one, zero],
        tolerance=0.02,
    )
    for op, attributes in (
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.1}),
        ("Softmax", {"opset": 13}),
    ):
        yield Row(
            f"com.microsoft.QLinear{op}",
            lambda n: [bytes_of(n, WIDTH), one, zero, np.float32(1 / 256), np.uint8(0)],
            attributes,
            tolerance=0.51,
        )
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        weights = [normal(1, 128 * gates, 128) / 20 for _ in "wr"]
        yield Row(op, lambda n, w=weights: [x(n, 4, 128), *w], {"hidden_size": 128}, large=30)  # type: ignore[misc]
    yield Row("Attention", lambda n: [x(n, 4, 128, 64) for _ in "qkv"], large=2, opset=23)
    yield Row(
        "com.microsoft.MultiHeadAttention",
        lambda n: [x(n, 128, 256) for _ in "qkv"],
        {"num_heads": 4},
        large=2,
    )
    yield Row("DFT", lambda n: [x(n, 512, 1)], large=30)
    yield Row(
        "STFT", lambda n: [x(n, 4000, 1), np.int64(160), normal(400)], large=4, tolerance=1e-3
    )
    yield Row("Det", lambda n: [x(n, 8, 8)])


def tables() -> Iterator[Row]:
    words = [f"word{i}" for i in range(1000)]

    def text(n: int, count: int = 1000) -> list[Given]:
        return [Given(generator.choice(words[:count], 100 * n).astype(object))]

    def row(
        op: str, operands: Callable[[int], Sequence[Any]], note: str = "", **attributes: Any
    ) -> Row:
        return Row(f"ai.onnx.ml.{op}", operands, attributes, note, 1 + op.endswith("Classifier"))

    def features(n: int) -> list[Given]:
        return [x(10 * n, 30)]

    numbers, line = list(range(1000)), normal(30).tolist()
    yield row("LabelEncoder", text, "strings", keys_strings=words, values_int64s=numbers)
    yield row(
        "LabelEncoder",
        lambda n: [whole(1000, 100 * n)],
        keys_int64s=numbers,
        values_int64s=numbers[::-1],
    )
    yield row("CategoryMapper", text, cats_strings=words, cats_int64s=numbers)
    yield row("OneHotEncoder", lambda n: text(n, 30), cats_strings=words[:30])
    yield row("Scaler", features, offset=line, scale=line)
    yield row("Normalizer", features, norm="L2")
    yield row("Binarizer", features)
    yield row("Imputer", features, imputed_value_floats=line, replaced_value_float=float("nan"))
    yield row("ArrayFeatureExtractor", lambda n: [*features(n), ints(3, 5, 8)])
    yield row("LinearRegressor", features, coefficients=line, intercepts=[0.5])
    yield row(
        "LinearClassifier",
        features,
        coefficients=normal(90).tolist(),
        intercepts=line[:3],
        classlabels_ints=[0, 1, 2],
    )
    yield Row("StringConcat", lambda n: text(n) + text(n))
    yield Row("RegexFullMatch", text, {"pattern": "w.*1"})
    for note, count, depth in (("boosted", 200, 6), ("deep", 50, 11)):
        for op, stem, more in (
            ("Regressor", "target", {"n_targets": 1}),
            ("Classifier", "class", {"classlabels_int64s": [0, 1, 2]}),
        ):
            attributes = forest(count, depth, stem, 1 if op == "Regressor" else 3) | more
            yield Row(
                f"ai.onnx.ml.TreeEnsemble{op}",
                lambda n: [x(n, 30)],
                attributes,
                note,
                1 + (op == "Classifier"),
                500,
            )


def forest(count: int, depth: int, stem: str, targets: int) -> dict[str, Any]:
    """Of full trees, each of which votes for one target."""
    size = 2 ** (depth + 1) - 1
    tree, node = np.repeat(np.arange(count), size), np.tile(np.arange(size), count)
    is_leaf = node >= size // 2
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": generator.integers(0, 30, node.size),
        "nodes_values": normal(node.size),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        f"{stem}_treeids": tree[is_leaf],
        f"{stem}_nodeids": node[is_leaf],
        f"{stem}_ids": tree[is_leaf] % targets,
        f"{stem}_weights": normal(int(is_leaf.sum())),
    }
    return {name: values.tolist() for name, values in lists.items()}


def common_rows() -> list[Row]:
    return [*elementwise(), *reductions(), *movement(), *vision(), *products(), *tables()]
