"""The operators that scikit-learn's exports carry, against ONNX Runtime."""

import numpy as np
import pytest

import tenon
from helpers import check, model_from, onnx_runtime, random

WORDS = np.array([["a", "b", "a", "c"], ["z", "", "b", "a"]], object)


def test_tables_of_strings():
    model = model_from("""g (string[n,m] x)
        => (int64[] i, string[] s, string[] t, float[] h, float[] f) {
        i = ai.onnx.ml.CategoryMapper<cats_strings=["b", "a"], cats_int64s=[5, 9]>(x)
        s = ai.onnx.ml.CategoryMapper<cats_strings=["v", "w"], cats_int64s=[9, 5]>(i)
        t = ai.onnx.ml.LabelEncoder<keys_strings=["c", ""], values_strings=["C", "none"],
                                    default_string="?">(x)
        h = ai.onnx.ml.OneHotEncoder<cats_strings=["c", "a", "b"]>(x)
        f = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=1,
            pool_strings=["a", "b", "a", "a", "b", "a"], ngram_counts=[0, 2],
            ngram_indexes=[0, 1, 2, 3]>(x) }""")
    check(model, {"x": WORDS}, oracle=onnx_runtime)


def test_the_last_of_equal_keys_counts():
    """ONNX Runtime takes the first for LabelEncoder, against that operator's text."""
    model = model_from("""g (int64[n] x) => (label, name, hot) {
        label = ai.onnx.ml.LabelEncoder<keys_int64s=[1, 2, 1], values_int64s=[10, 20, 30]>(x)
        name = ai.onnx.ml.CategoryMapper<cats_int64s=[1, 2, 1], cats_strings=["a", "b", "c"]>(x)
        hot = ai.onnx.ml.OneHotEncoder<cats_int64s=[1, 2, 1]>(x) }""")
    inputs = {"x": np.int64([1, 2])}
    expected = [np.int64([30, 20]), *onnx_runtime(model, inputs)[1:]]
    check(model, inputs, oracle=lambda *_: expected)


def test_an_unknown_category_can_be_an_error():
    text = "g (int64[n] x) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s=[4, 2], zeros=0>(x) }"
    model = tenon.compile(model_from(text))
    assert model.run({"x": np.int64([2])})["y"].tolist() == [[0, 1]]
    with pytest.raises(tenon.Error, match="1 of the values are in no category"):
        model.run({"x": np.int64([2, 3])})


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(norm):
    text = f'g (float[n,3] x) => (float[] y) {{ y = ai.onnx.ml.Normalizer<norm="{norm}">(x) }}'
    x = np.float32([[1, -4, 2], [0, 0, 0], [-1, -2, -3]])
    check(model_from(text), {"x": x}, oracle=onnx_runtime)


LINEAR = """label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings=["x", "y", "z"],
    coefficients=[1.0, 0.5, -1.0, 0.2, 0.1, -0.7], intercepts=[0.0, 0.1, 0.2],
    post_transform="SOFTMAX">(x)"""


def test_linear_classifier():
    model = model_from(f"g (float[n,2] x) => (string[n] label, float[n,3] scores) {{ {LINEAR} }}")
    check(model, {"x": random(20, 2)}, oracle=onnx_runtime)


def test_zip_map_gives_a_list_of_dicts():
    model = model_from(f"""g (float[n,2] x) => (seq(map(string, float)) maps) {{ {LINEAR}
        maps = ai.onnx.ml.ZipMap<classlabels_strings=["x", "y", "z"]>(scores) }}""")
    inputs = {"x": random(4, 2)}
    compiled = tenon.compile(model)
    assert compiled.outputs[0].kind == "maps"
    expected = [pytest.approx(row, abs=1e-6) for row in onnx_runtime(model, inputs)[0]]
    assert compiled.run(inputs)["maps"] == expected


@pytest.mark.parametrize(
    ("labels", "classes", "weights", "more"),
    [
        ([3, 5, 7], [0, 1, 2, 1], [0.5, 0.4, 0.45, 0.2], ""),
        ([3, 5, 7], [0, 1, 2, 1], [0.5, -0.4, 0.4, 0.2], ", base_values=[0.1, 0.0, 0.15]"),
        ([0, 1], [0, 0, 0, 0], [0.1, 0.4, 0.05, 0.3], ""),
        ([0, 1], [0, 0, 0, 0], [-1.0, 0.4, 0.1, 0.3], ""),
        ([0, 1], [0, 0, 0, 0], [-1.0, 0.4, 0.1, 0.3], ', post_transform="LOGISTIC"'),
        ([0, 1], [0] * 4, [-1.0, 0.4, 0.1, 0.3], ', base_values=[-0.6], post_transform="LOGISTIC"'),
    ],
)
def test_forest_classifier(labels, classes, weights, more):
    model = model_from(f"""g (float[n,2] x) => (int64[n] label, float[] scores) {{
        label, scores = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s={labels},
            nodes_treeids=[0, 0, 0, 1, 1, 1], nodes_nodeids=[0, 1, 2, 0, 1, 2],
            nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_GT", "LEAF", "LEAF"],
            nodes_featureids=[0, 0, 0, 1, 0, 0], nodes_values=[0.0, 0.0, 0.0, 0.3, 0.0, 0.0],
            nodes_truenodeids=[1, 0, 0, 1, 0, 0], nodes_falsenodeids=[2, 0, 0, 2, 0, 0],
            class_treeids=[0, 0, 1, 1], class_nodeids=[1, 2, 1, 2], class_ids={classes},
            class_weights={weights}{more}>(x) }}""")
    check(model, {"x": random(30, 2)}, oracle=onnx_runtime)


def test_a_forest_that_votes_for_one_class_may_have_a_base_value_for_each():
    model = model_from("""g (float[n,1] x) => (int64[n] label, float[] scores) {
        label, scores = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s=[0, 1],
            nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[0, 0, 0],
            nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values=[0.5, 0.0, 0.0],
            nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0], base_values=[0.1, 0.2],
            class_treeids=[0, 0], class_nodeids=[1, 2], class_ids=[0, 0],
            class_weights=[0.2, 0.7]>(x) }""")
    check(model, {"x": np.float32([[0], [1]])})


def test_tables_and_scales_of_numbers():
    model = model_from("""g (int64[n] k, float[m,2] x) => (float[] y, float[] z) {
        y = ai.onnx.ml.LabelEncoder<keys_int64s=[7, -2, 3], values_floats=[0.5, 1.5, 2.5],
                                    default_float=9.0>(k)
        z = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[3.0, 4.0]>(x) }""")
    check(model, {"k": np.int64([3, 8, -2, 7, -5]), "x": random(3, 2)}, oracle=onnx_runtime)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_regressors(aggregate):
    model = model_from(f"""g (float[n,2] x) => (float[] forest, float[] line) {{
        forest = ai.onnx.ml.TreeEnsembleRegressor<n_targets=2, aggregate_function="{aggregate}",
            nodes_treeids=[0,0,0,0,0,1,1,1], nodes_nodeids=[0,1,2,3,4,0,1,2],
            nodes_modes=["BRANCH_LEQ","LEAF","BRANCH_GT","LEAF","LEAF","BRANCH_LT","LEAF","LEAF"],
            nodes_featureids=[0,0,1,0,0,1,0,0], nodes_values=[0.1,0.0,-0.2,0.0,0.0,0.5,0.0,0.0],
            nodes_truenodeids=[1,0,3,0,0,2,0,0], nodes_falsenodeids=[2,0,4,0,0,1,0,0],
            nodes_missing_value_tracks_true=[0,0,1,0,0,0,0,0], base_values=[10.0,20.0],
            target_treeids=[0,0,0,0,0,1,1], target_nodeids=[1,1,3,3,4,1,2],
            target_ids=[0,1,0,1,1,0,0], target_weights=[1.0,-1.0,2.0,3.0,4.0,5.0,-6.0]>(x)
        filled = ai.onnx.ml.Imputer<imputed_value_floats=[7.0,8.0], replaced_value_float=nan>(x)
        line = ai.onnx.ml.LinearRegressor<targets=3, coefficients=[1.0,2.0,3.0,4.0,5.0,6.0],
                                          intercepts=[0.5,1.5,2.5]>(filled) }}""")
    x = np.concatenate([random(30, 2), np.float32([[1, np.nan], [np.nan, 0]])])
    check(model, {"x": x}, oracle=onnx_runtime)
