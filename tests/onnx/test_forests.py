"""Random forests of every shape, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import tenon
from helpers import assert_close, check, model_from, onnx_runtime

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 5
# Few numbers, so that features often equal thresholds.
NUMBERS = np.float32([-np.inf, -2, -1e-40, -0.0, 0.0, 0.5, 1, 3e38, np.inf])


def random_forest(trees, depth, leaf_chance, modes=MODES):
    rng = np.random.default_rng([trees, depth])
    nodes, votes = [], []

    def grow(tree, own, level):
        number = len(own)
        node = {"treeids": tree, "nodeids": number, "modes": "LEAF", "featureids": 0, "values": 0.0}
        node |= {"truenodeids": 0, "falsenodeids": 0, "missing_value_tracks_true": 0}
        own.append(node)
        if level == depth or (level > 0 and rng.random() < leaf_chance):
            for target in rng.permutation(3)[: rng.integers(1, 4)]:
                vote = {"treeids": tree, "nodeids": number, "ids": int(target)}
                votes.append(vote | {"weights": rng.standard_normal()})
        else:
            node["modes"] = str(rng.choice(modes))
            node["featureids"] = int(rng.integers(FEATURES))
            node["values"] = float(rng.choice(NUMBERS))
            node["missing_value_tracks_true"] = int(
                node["modes"] == "BRANCH_NEQ" or rng.integers(2)
            )
            node["truenodeids"] = grow(tree, own, level + 1)
            node["falsenodeids"] = grow(tree, own, level + 1)
        return number

    for tree in range(trees):
        own = []
        grow(tree, own, 0)
        nodes += own
    model = model_from(f"""g (float[n,{FEATURES}] x) => (float[n,3] y) {{
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=3>(x) }}""")
    for prefix, records in (("nodes", nodes), ("target", votes)):
        for key in records[0]:
            column = [record[key] for record in records]
            model.graph.node[0].attribute.append(helper.make_attribute(f"{prefix}_{key}", column))
    return model


def rows(count):
    return {
        "x": np.random.default_rng(count).choice([*NUMBERS, np.float32("nan")], (count, FEATURES))
    }


@pytest.mark.parametrize("modes", [MODES, *([mode] for mode in MODES)], ids="-".join)
def test_every_test_with_missing_values_ties_and_infinities(modes):
    check(random_forest(11, 4, 0.2, modes), rows(300), oracle=onnx_runtime)


@pytest.mark.parametrize(
    ("trees", "depth", "leaf_chance"), [(1, 0, 0), (1, 1, 0), (9, 8, 0), (20, 40, 0.48)]
)
def test_rows_that_do_not_fill_a_group_or_a_block(trees, depth, leaf_chance):
    inputs = [rows(count) for count in (1, 7, 8, 9, 128, 137)]
    check(random_forest(trees, depth, leaf_chance), *inputs, oracle=onnx_runtime)


def test_a_row_has_the_same_bits_alone_and_on_any_threads():
    model, inputs = random_forest(50, 6, 0.1), rows(3001)
    one, three = (tenon.compile(model, threads=count) for count in (1, 3))
    expected = one.run(inputs)["y"]
    assert_close(three.run(inputs)["y"], expected, tolerance=0)
    assert_close(one.run({"x": inputs["x"][:1]})["y"], expected[:1], tolerance=0)


def test_a_missing_value_follows_its_flag_at_a_test_for_inequality():
    """ONNX Runtime takes the true branch whatever the flag is, against the operator's text."""
    model = random_forest(11, 4, 0.2, ["BRANCH_NEQ"])
    [flags] = [a for a in model.graph.node[0].attribute if a.name.endswith("tracks_true")]
    flags.ints[::2] = [0] * len(flags.ints[::2])
    check(model, rows(100))


def test_a_tree_with_a_cycle_is_refused():
    model = model_from("""g (float[n,1] x) => (y) {
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0],
            nodes_nodeids=[0,1,2], nodes_modes=["BRANCH_LEQ","BRANCH_LEQ","LEAF"],
            nodes_featureids=[0,0,0], nodes_values=[0.0,0.0,0.0], nodes_truenodeids=[1,1,0],
            nodes_falsenodeids=[2,2,0], target_treeids=[0], target_nodeids=[2], target_ids=[0],
            target_weights=[1.0]>(x) }""")
    with pytest.raises(tenon.Error, match="the branches are no tree"):
        tenon.compile(model)
