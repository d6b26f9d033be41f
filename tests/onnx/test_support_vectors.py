"""Support vector machines, against ONNX Runtime."""

import numpy as np
import pytest

from helpers import assert_close, random
from single_node import assert_refused, check_node, giving

CLASSIFIER, REGRESSOR = "ai.onnx.ml.SVMClassifier", "ai.onnx.ml.SVMRegressor"
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
FEATURES = 5
X = random(37, FEATURES)


def numbers(count, seed=0):
    return random(count, seed=seed).tolist()


def kernel(name, vectors):
    return {
        "kernel_type": name,
        "kernel_params": [0.2, 0.3, 4.0],
        "support_vectors": numbers(vectors * FEATURES),
    }


def classifier(sizes, name="RBF", probabilities=False):
    classes, duels = len(sizes), len(sizes) * (len(sizes) - 1) // 2
    odds = {"prob_a": numbers(duels, 1), "prob_b": numbers(duels, 2)} if probabilities else {}
    return {
        "outputs": 2,
        "classlabels_ints": list(range(10, 10 + classes)),
        "vectors_per_class": sizes,
        "coefficients": numbers(sum(sizes) * (classes - 1)),
        "rho": [value / 4 for value in numbers(duels)],
        **kernel(name, sum(sizes)),
        **odds,
    }


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel(name):
    check_node(CLASSIFIER, X, **classifier([3, 1, 9, 4], name))
    check_node(REGRESSOR, X, n_supports=7, coefficients=numbers(7), rho=[0.5], **kernel(name, 7))


@pytest.mark.parametrize("sizes", [[4, 3], [2, 0, 5], [2] * 9], ids=len)
def test_probabilities(sizes):
    check_node(CLASSIFIER, X, **classifier(sizes, "LINEAR", probabilities=True))


@pytest.mark.parametrize("sizes", [[4, 3], [2, 3, 2]], ids=len)
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_transforms_of_margins(sizes, transform):
    check_node(CLASSIFIER, X, **classifier(sizes), post_transform=transform)


@pytest.mark.parametrize("x", [X[0], X.astype(np.float64), X.astype(np.int32), X[:0]])
def test_other_inputs_and_string_labels(x):
    attributes = classifier([2, 3, 2], probabilities=True) | {"classlabels_ints": None}
    check_node(CLASSIFIER, x, **attributes, classlabels_strings=["a", "b", "c"])


@pytest.mark.parametrize(("classes", "sign"), [(2, np.abs), (2, np.positive), (3, np.positive)])
def test_without_support_vectors_the_model_is_linear(classes, sign):
    shared = {"rho": [0.25], "kernel_params": [0.0] * 3, "kernel_type": "RBF"}
    weights = sign(numbers(classes * FEATURES)).tolist()
    labels = [7, 8, 9][:classes]
    check_node(CLASSIFIER, X, outputs=2, classlabels_ints=labels, coefficients=weights, **shared)
    check_node(REGRESSOR, X, coefficients=weights[:FEATURES], one_class=classes % 2, **shared)


def test_neither_distances_nor_sums_cancel():
    """The data lies far from the origin, and the weights are large and come in two long runs."""
    x, vectors = random(9, 3) + np.float32(1e4), random(2000, 3) + np.float32(1e4)
    weights = np.repeat([100.0, -100.0], 1000)
    squares = ((x[:, None].astype(float) - vectors) ** 2).sum(axis=2)
    expected = np.float32(np.exp(-squares / 1024) @ weights)[:, None]
    attributes = kernel("RBF", 0) | {
        "kernel_params": [1 / 1024, 0.0, 0.0],
        "support_vectors": vectors.ravel().tolist(),
        "coefficients": weights.tolist(),
        "rho": [0.0],
    }
    check_node(REGRESSOR, x, n_supports=2000, oracle=giving(expected), tolerance=2e-5, **attributes)


def test_a_row_of_nan_spoils_no_other():
    model = check_node(CLASSIFIER, X, **classifier([3, 1, 2]))
    spoiled = model.run({"x0": np.concatenate([X[:1] * np.nan, X])})["y1"]
    assert np.isnan(spoiled[0]).all()
    assert_close(spoiled[1:], model.run({"x0": X})["y1"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rho": [0.0]}, "rho has 1 values; it needs 3"),
        ({"coefficients": [1.0]}, "coefficients has 1 values; it needs 12"),
        ({"prob_a": [1.0] * 3}, "prob_b is missing"),
        ({"support_vectors": numbers(24)}, "the input has 5 features, and the model 4"),
        ({"support_vectors": numbers(25)}, "does not make 6 equal rows"),
        ({"vectors_per_class": [3, 3]}, "a count for each label"),
        ({"vectors_per_class": [8, -4, 2]}, "a count for each label"),
        ({"vectors_per_class": [2**62] * 3}, "SVMClassifier"),
        ({"kernel_params": [1.0]}, "gamma, coef0 and degree"),
        ({"kernel_type": "CHI2"}, "kernel_type"),
    ],
)
def test_attributes_that_disagree_are_refused(change, cause):
    assert_refused(cause, CLASSIFIER, X, **classifier([3, 1, 2]) | change)
