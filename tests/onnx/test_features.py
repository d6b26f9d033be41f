"""The operators of ai.onnx.ml in each of their forms and types, against ONNX Runtime."""

import copy
import itertools

import numpy as np
import pytest
from onnx import AttributeProto, helper, numpy_helper

from helpers import check, onnx_runtime, random
from single_node import assert_refused, check_node, feeds, giving, node_model

LINEAR = "ai.onnx.ml.LinearClassifier"
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
NUMBERS = ["f4", "f8", "i4", "i8"]
SHARES = np.float32([[0.1, 0, 0.8], [0.3, 0.6, 0], [0.99, 0.02, 0.4], [1, -0.5, 0.7]])
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.2, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def votes(stem, ids, weights):
    lists = {"treeids": [0] * 4, "nodeids": [1, 1, 2, 2], "ids": ids, "weights": weights}
    return STUMP | {f"{stem}_{name}": values for name, values in lists.items()}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(transform):
    rows = {"coefficients": np.eye(3).ravel().tolist(), "intercepts": [0.0] * 3}
    forest = [0, 2, 1, 2], [0.1, 0.7, 0.9, 0.25]
    labels = {"classlabels_strings": ["a", "b", "c"], "outputs": 2}
    for operator, attributes in {
        "LinearRegressor": rows | {"targets": 3},
        "LinearClassifier": rows | labels,
        "TreeEnsembleRegressor": votes("target", *forest) | {"n_targets": 3},
        "TreeEnsembleClassifier": votes("class", *forest) | labels,
    }.items():
        check_node(f"ai.onnx.ml.{operator}", SHARES, post_transform=transform, **attributes)


@pytest.mark.parametrize("transform", [3, 4])
def test_numbered_transforms(transform):
    lists = {"featureids": 0, "truenodeids": 0, "falsenodeids": 1, "trueleafs": 1, "falseleafs": 1}
    check_node(
        "ai.onnx.ml.TreeEnsemble",
        SHARES.astype(np.float64),
        ml_opset=5,
        n_targets=2,
        post_transform=transform,
        tree_roots=[0],
        nodes_modes=tensor([0], "u1"),
        nodes_splits=tensor([0.2], "f8"),
        leaf_targetids=[0, 1],
        leaf_weights=tensor([0.2, 0.9], "f8"),
        **{f"nodes_{name}": [value] for name, value in lists.items()},
    )


@pytest.mark.parametrize("transform", TRANSFORMS[:-1])
def test_a_lone_score_decides_between_two_labels(transform):
    shared = {"outputs": 2, "post_transform": transform}
    row = {"coefficients": [0.5, 1.0, -0.25], "intercepts": [0.01], "classlabels_ints": [5, 7]}
    check_node(LINEAR, SHARES, **row, **shared)
    forest = votes("class", [0] * 4, [-0.5, 0.25, 0.5, 0.25]) | {"classlabels_int64s": [5, 7]}
    check_node("ai.onnx.ml.TreeEnsembleClassifier", SHARES, **forest, **shared)


def test_the_probit_of_a_lone_score():
    """ONNX Runtime leaves part of this result unwritten. The quantile of 0.75 is 0.6745."""
    row = {"coefficients": [1.0], "intercepts": [0.0], "classlabels_ints": [5, 7], "outputs": 2}
    oracle = giving([7], np.float32([[-0.6745, 0.6745]]))
    x = np.float32([[0.75]])
    check_node(LINEAR, x, post_transform="PROBIT", oracle=oracle, tolerance=2e-3, **row)


def test_with_one_target_a_leaf_has_one_vote():
    forest = votes("target", [0] * 4, [1.0, 10.0, 2.0, 20.0])
    check_node("ai.onnx.ml.TreeEnsembleRegressor", SHARES, n_targets=1, **forest)


@pytest.mark.parametrize(
    ("rows", "labels"),
    [(1, {}), (1, {"classlabels_strings": ["no", "yes"]}), (2, {"classlabels_ints": [4, 5, 6]})],
)
def test_linear_classifiers_without_a_row_for_each_label(rows, labels):
    weights = {"coefficients": random(3 * rows).tolist(), "intercepts": [0.1] * rows}
    check_node(LINEAR, random(9, 3), outputs=2, **weights, **labels)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_a_vector_of_any_type_is_one_row(dtype):
    x = np.array([3, -1, 2], dtype)
    labels = {"classlabels_strings": ["a", "b", "c"], "outputs": 2}
    forest = votes("class", [0, 1, 1, 2], [0.1, 0.7, 0.9, 0.25])
    model = node_model("ai.onnx.ml.TreeEnsembleClassifier", x, **forest, **labels)
    # ONNX Runtime takes it only where the rank is not declared.
    open_model = copy.deepcopy(model)
    open_model.graph.input[0].type.tensor_type.ClearField("shape")
    check(model, feeds(x), oracle=giving(*onnx_runtime(open_model, feeds(x))))
    check_node(LINEAR, x, coefficients=random(9).tolist(), intercepts=[0.0] * 3, **labels)
    check_node("ai.onnx.ml.Normalizer", x, norm="L2")
    check_node("ai.onnx.ml.Scaler", x, offset=[0.5], scale=[3.0])
    check_node("ai.onnx.ml.FeatureVectorizer", x, inputdimensions=[4])


def test_feature_vectorizer_cuts_and_fills():
    inputs = random(4, 3), random(4, 2, 2), random(4, 1), random(4, 2)
    check_node("ai.onnx.ml.FeatureVectorizer", *inputs, inputdimensions=[2, 4, 3, 0])


def test_scaler_subtracts_doubles_before_it_rounds():
    check_node("ai.onnx.ml.Scaler", 1e8 + random(4, 1, dtype=np.float64), offset=[1e8], scale=[2.0])


@pytest.mark.parametrize("shape", [(4, 3), (4, 3, 1), (2, 3, 2)])
def test_features_on_axis_1(shape):
    x = random(*shape).round()
    check_node("ai.onnx.ml.Scaler", x, offset=[1.0, 2.0, 3.0], scale=[4.0, 5.0, 6.0])
    check_node("ai.onnx.ml.Imputer", x.astype("i8"), imputed_value_int64s=[7, 8, 9])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nan_is_in_no_category(dtype):
    x = np.array([1.5, np.nan, -0.5, np.inf], dtype)
    check_node("ai.onnx.ml.OneHotEncoder", x, cats_int64s=[1, 0])


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        *itertools.product(["O", "i8", "f4"], repeat=2),
        *[("O", "i2"), ("O", "f8"), ("i8", "f8"), ("f8", "O"), ("f8", "i8"), ("f8", "f8")],
    ],
)
def test_label_encoder(keys, values):
    def array(numbers, dtype):
        return np.array([*map(str, numbers)] if dtype == "O" else numbers, dtype)

    lists = {"keys": array([7, -2, 10**6], keys), "values": array([4, 5, 6], values)}
    lists["default"] = array([9], values)
    tensors = {
        f"{name}_tensor": numpy_helper.from_array(entries) for name, entries in lists.items()
    }
    check_node("ai.onnx.ml.LabelEncoder", array([-2, 0, 10**6, 7], keys), ml_opset=4, **tensors)


@pytest.mark.parametrize("x", [np.array(["b", "?", "a"], object), np.int64([1, 5, -1, 0])])
def test_the_first_label_encoder(x):
    check_node("ai.onnx.ml.LabelEncoder", x, ml_opset=1, classes_strings=["a", "b"])


def test_an_empty_list_of_another_type_says_nothing():
    model = node_model("ai.onnx.ml.Imputer", SHARES, imputed_value_floats=[3.0])
    empty = helper.make_attribute("imputed_value_int64s", [], attr_type=AttributeProto.INTS)
    model.graph.node[0].attribute.append(empty)
    check(model, feeds(SHARES), oracle=onnx_runtime)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_a_weight_belongs_to_an_ngram_and_not_to_a_column(mode):
    check_node(
        "TfIdfVectorizer",
        np.int64([[1, 2, 1, 3, 1, 2], [3, 3, 0, 0, 2, 1]]),
        mode=mode,
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=1,
        pool_int64s=[1, 2, 3, 1, 2],
        ngram_counts=[0, 3],
        ngram_indexes=[2, 0, 5, 1],
        weights=[0.5, 10.0, -3.0, 7.0],
    )


DOTLESS = "\N{LATIN SMALL LETTER DOTLESS I}"


@pytest.mark.parametrize(
    ("locale", "action", "expected"),
    [
        ("C", "LOWER", f"iiİ{DOTLESS}Éé"),
        ("en_US", "LOWER", f"iii{DOTLESS}éé"),
        ("tr_TR.UTF-8", "LOWER", f"{DOTLESS}ii{DOTLESS}éé"),
        ("az", "UPPER", "IİİIÉÉ"),
    ],
)
def test_case_follows_the_locale(locale, action, expected):
    x, oracle = np.array([f"Iiİ{DOTLESS}Éé"], object), giving(np.array([expected], object))
    check_node("StringNormalizer", x, oracle=oracle, locale=locale, case_change_action=action)


def test_lists_of_the_wrong_length_are_refused():
    rows = {"coefficients": [1.0] * 6, "intercepts": [0.0] * 3, "outputs": 2}
    assert_refused(
        "3 features, and the model 2", LINEAR, SHARES, classlabels_ints=[1, 2, 3], **rows
    )
    assert_refused("2 labels for 3 scores", LINEAR, random(1, 2), classlabels_ints=[1, 2], **rows)
    assert_refused("the model 2", "ai.onnx.ml.Imputer", SHARES, imputed_value_floats=[1.0, 2.0])
    assert_refused("should have 1", "ai.onnx.ml.FeatureVectorizer", SHARES, inputdimensions=[1, 2])
