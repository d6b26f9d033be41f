"""Chains of reshapes and transposes, against NumPy."""

import numpy as np
import pytest

import tenon
from helpers import check, model_from, onnx_runtime, random

FACTORS = (2, 3, 2, 5, 1, 2)


def some_shape(generator):
    parts = np.split(generator.permutation(FACTORS), np.sort(generator.integers(0, 7, 3)))
    return [int(part.prod()) for part in parts]


@pytest.mark.parametrize("seed", range(40))
def test_random_chains(seed):
    generator = np.random.default_rng(seed)
    x = y = random(*some_shape(generator))
    nodes, shapes = ["v0 = Neg(x)"], {}
    for i in range(generator.integers(2, 8)):
        if generator.random() < 0.5:
            y = y.transpose(order := generator.permutation(4).tolist())
            nodes.append(f"v{i + 1} = Transpose<perm={order}>(v{i})")
        else:
            shapes[f"s{i}"] = np.array(some_shape(generator))
            y = y.reshape(shapes[f"s{i}"])
            nodes.append(f"v{i + 1} = Reshape(v{i}, s{i})")
    text = f"g (float{list(x.shape)} x) => (y) {{ {' '.join(nodes)} y = Neg(v{i + 1}) }}"
    np.testing.assert_array_equal(tenon.compile(model_from(text, **shapes)).run({"x": x})["y"], y)


def test_a_channel_shuffle_between_convolutions_is_one_pass():
    model = model_from(
        """g (float[1,4,6,n] x) => (y) { c = Conv(x, w) shape = Shape(c)
            split = Reshape(c, groups) t = Transpose<perm=[0,2,1,3,4]>(split) s = Reshape(t, shape)
            r = Relu(s) y = Conv(r, v) }""",
        w=random(32, 4, 1, 1),
        v=random(8, 32, 1, 1),
        groups=np.array([1, 2, 16, 6, -1]),
    )
    compiled = check(model, {"x": random(1, 4, 6, 9)}, oracle=onnx_runtime)
    results = [step["result"] for step in compiled.report()["steps"]]
    assert not any(result.startswith(("f32[1,32,", "f32[1,16,2,")) for result in results)
