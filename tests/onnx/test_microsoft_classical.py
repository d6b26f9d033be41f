"""ONNX Runtime's operators for distances, hashes and words, and its old forms of others."""

import numpy as np
import pytest

import tenon
from helpers import check, model_from, onnx_runtime, random
from single_node import assert_refused, check_node, feeds, giving, node_model

CDIST, TOKENIZER = "com.microsoft.CDist", "com.microsoft.Tokenizer"
TEXTS = np.array(["The oak, an ash;; elm", "", "é 日本語\nx", " a ", "ab-c++d", "ab-c++d"], object)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize(("rows", "features"), [(3, 5), (19, 5), (19, 70)])
def test_distances(dtype, metric, rows, features):
    a, b = random(7, features, dtype=dtype), random(rows, features, dtype=dtype)
    check_node(CDIST, a, b, metric=metric)


@pytest.mark.parametrize("odd", [3, np.nan, np.inf, 1e30])
def test_distances_of_integers_are_exact_and_an_odd_value_spoils_no_other(odd):
    a, b = (random(9, 64) * 4 + 50).round(), (random(21, 64) * 4 + 50).round()
    a[1, 2] = b[3, 4] = odd
    with np.errstate(all="ignore"):
        expected = ((a[:, None] - b) ** 2).sum(axis=2)
    check_node(CDIST, a, b, oracle=giving(expected), tolerance=0)


def test_distances_to_any_number_of_rows():
    model = model_from("g (float[n,k] a, float[m,k] b) => (y) { y = com.microsoft.CDist(a, b) }")
    model.opset_import.add(domain="com.microsoft", version=1)
    sizes = [(0, 4, 3), (2, 0, 3), (2, 4, 0), (1, 1, 1), (33, 17, 50)]
    inputs = [{"a": random(n, k), "b": random(m, k, seed=1)} for n, m, k in sizes]
    check(model, *inputs, oracle=lambda _, x: [((x["a"][:, None] - x["b"]) ** 2).sum(axis=2)])


@pytest.mark.parametrize("features", [1, 3, 70])
def test_distances_between_near_points_far_from_the_origin(features):
    b = random(21, features) * 1000
    a = np.concatenate([b[:3], b[3:9] + random(6, features) / 100])
    expected = np.linalg.norm(a[:, None].astype(float) - b, axis=2)
    model = tenon.compile(node_model(CDIST, a, b, metric="euclidean"))
    np.testing.assert_allclose(model.run(feeds(a, b))["y0"], expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8", "f4", "f8", "O"])
def test_hashes(dtype):
    x = TEXTS if dtype == "O" else np.abs(random(5, 3) * 1e6).astype(dtype)
    check_node("com.microsoft.MurmurHash3", x)
    check_node("com.microsoft.MurmurHash3", x, seed=-42, positive=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 2e-3), ("f4", 1e-5), ("f8", 1e-13)])
def test_inverse(dtype, tolerance):
    x = (random(2, 3, 6, 6) + 5 * np.eye(6)[[3, 0, 5, 1, 2, 4]]).astype(dtype)
    x[..., 0, 0] = 0
    check_node("com.microsoft.Inverse", x, tolerance=tolerance)


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "f4", "f8"])
def test_range(dtype):
    for operands in ([2.5, 9], [5, 1], [9, -3, -2]):
        check_node("com.microsoft.Range", *(np.array(value).astype(dtype) for value in operands))


@pytest.mark.parametrize("axis", [0, 2, -1, -3])
def test_expand_dims(axis):
    check_node("com.microsoft.ExpandDims", random(2, 3), np.array(axis, np.int32))


def test_unique_keeps_the_order_of_arrival():
    check_node(
        "com.microsoft.Unique", np.float32([5, 1, np.nan, 1, 3, 9, 3, np.nan, 0, 1]), outputs=3
    )
    check_node("com.microsoft.Unique", np.float32([]), outputs=3)


def test_word_conv_embedding():
    words = np.int32([[1, 2, 3, 4, 5], [3, 0, 0, 0, 0], [2, 2, 1, 6, 0], [0, 4, 0, 0, 0]])
    weights = random(8, 1, 2, 3), random(8), random(7, 3)

    def oracle(model, inputs):
        [y] = onnx_runtime(model, inputs)
        y[3] = 0  # ONNX Runtime writes nothing for an empty word
        return [y]

    check_node("com.microsoft.WordConvEmbedding", words, *weights, oracle=oracle, embedding_size=8)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    ("rule", "least"),
    [
        ({"tokenexp": "[a-zA-Z0-9_]+"}, 1),
        ({"tokenexp": "[^ ]+"}, 3),
        ({"tokenexp": "[a-z]*"}, 2),
        ({"tokenexp": r"\b\w\w+\b"}, 1),
        ({"tokenexp": r"(?i)t\S+|\pL"}, 1),
        ({"tokenexp": "a|ab|^T"}, 1),
        ({"tokenexp": "."}, 1),
        ({"separators": [""]}, 1),
        ({"separators": [" ", "[,;-]"]}, 1),
        ({"separators": [";", " +"]}, 3),
        ({"separators": [r"\b"]}, 1),
        ({"separators": [r"\s+", r"\+", r"\-", "a"]}, 2),
        ({"tokenexp": r"\w+"}, 3),
    ],
    ids=str,
)
def test_tokenizer(rule, least, mark):
    model = node_model(TOKENIZER, TEXTS, mark=mark, mincharnum=least, pad_value="#", **rule)
    check(model, feeds(TEXTS), feeds(TEXTS[1:2]), oracle=onnx_runtime)


def test_a_tokenizer_adds_an_axis_also_when_saved(tmp_path):
    x, attributes = TEXTS.reshape(2, 3), {"mark": 1, "mincharnum": 1, "pad_value": ""}
    model = check_node(TOKENIZER, x, separators=[" "], **attributes)
    model.save(tmp_path / "model.tenon")
    many = feeds(np.tile(x, (2000, 1)))
    expected = np.tile(model.run(feeds(x))["y0"], (2000, 1, 1))
    assert (tenon.load(tmp_path / "model.tenon", threads=3).run(many)["y0"] == expected).all()
    check_node(
        TOKENIZER, x[:0], oracle=giving(np.empty((0, 3, 0), object)), tokenexp="a", **attributes
    )


@pytest.mark.parametrize(
    ("text", "change", "cause"),
    [
        (b"a\xffb", {}, "not valid UTF-8"),
        ("a", {"tokenexp": "("}, "the pattern: "),
        ("a", {"tokenexp": ""}, "needs separators or a tokenexp"),
        ("a", {"tokenexp": ".", "mincharnum": 2}, "mincharnum must be 1"),
        ("a", {"mincharnum": 0}, "must be positive"),
    ],
)
def test_a_tokenizer_refuses(text, change, cause):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": "a"} | change
    assert_refused(cause, TOKENIZER, np.array([text], object), **attributes)


def test_wrong_shapes_are_refused():
    assert_refused("B is", CDIST, random(2, 3), random(2, 1))
    assert_refused("should have the size", "com.microsoft.Inverse", random(2, 3, 4))
    assert_refused("should have rank 1", "com.microsoft.Unique", random(2, 3), outputs=3)
