"""Sizes that mention earlier sizes several times must not grow with the depth of the model."""

from helpers import check, model_from, random


def test_a_long_chain_of_reshapes_that_might_copy_a_zero():
    layers = "\n".join(
        f"""s{i} = Shape(x{i})
            flipped{i} = Gather(s{i}, order)
            x{i + 1} = Reshape(x{i}, flipped{i})"""
        for i in range(41)
    )
    model = model_from(f"g (float[a, b] x0) => (x41) {{ {layers} }}", order=[1, 0])
    compiled = check(model, {"x0": random(2, 3)}, {"x0": random(0, 0)})
    assert len(str(compiled.outputs)) < 10_000
