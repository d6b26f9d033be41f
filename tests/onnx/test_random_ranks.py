"""Random programs whose ranks depend on shapes and on data, against NumPy."""

from random import Random

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, random

CONSTANTS = {"zero": np.float32(0), "front": [0], "flat": [-1], "two": 2}


class Program:
    """Each method returns the nodes for one value, and how NumPy computes it."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.count = 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def block(self, values, length, depth):
        """`values` maps a name to a function of the values so far. The last one is the result."""
        values, lines = dict(values), []
        for _ in range(length):
            kinds = [self.squeeze, self.unsqueeze, self.positives, self.total, self.scale]
            kinds += [self.branch, self.loop] if depth < 2 else []
            a, b = self.random.choice(list(values)[-2:]), self.random.choice(list(values))
            y = self.name()
            text, values[y] = self.random.choice(kinds)(y, a, b, values, depth + 1)
            lines.append(text)
        return "\n".join(lines), y, values[y]

    def squeeze(self, y, a, b, values, depth):
        return f"{y} = Squeeze({a})", lambda given: values[a](given).squeeze()

    def unsqueeze(self, y, a, b, values, depth):
        return f"{y} = Unsqueeze({a}, front)", lambda given: values[a](given)[None]

    def positives(self, y, a, b, values, depth):
        text = f"{y}f = Reshape({a}, flat) {y}m = Greater({y}f, zero) {y} = Compress({y}f, {y}m)"
        return text, lambda given: (x := values[a](given).ravel())[x > 0]

    def total(self, y, a, b, values, depth):
        return f"{y} = ReduceSum({a})", lambda given: values[a](given).sum(keepdims=True)

    def scale(self, y, a, b, values, depth):
        text = f"{y}s = ReduceSum<keepdims=0>({b}) {y}t = Cos({y}s) {y} = Mul({a}, {y}t)"
        return text, lambda given: values[a](given) * np.cos(values[b](given).sum())

    def branch(self, y, a, b, values, depth):
        (yes, p, then), (no, q, otherwise) = (self.block(values, 2, depth) for _ in range(2))
        text = f"""{y}s = ReduceSum<keepdims=0>({b}) {y}c = Greater({y}s, zero)
            {y} = If({y}c)<then_branch = t () => ({p}) {{ {yes} }},
                           else_branch = e () => ({q}) {{ {no} }}>"""
        return text, lambda given: (then if values[b](given).sum() > 0 else otherwise)(given)

    def loop(self, y, a, b, values, depth):
        old = self.name()
        body, new, step = self.block({old: lambda given: given[old]}, 2, depth)
        trips = self.random.choice(["two", "trips"])
        text = f"""{y} = Loop({trips}, "", {a})<body = b (int64 {y}i, bool {y}c, {old})
            => ({y}d, {new}) {{ {y}d = Identity({y}c) {body} }}>"""

        def run(given):
            x = values[a](given)
            for _ in range((CONSTANTS | given)[trips]):
                x = step(given | {old: x})
            return x

        return text, run


@pytest.mark.parametrize("seed", [*range(30), 97])
def test_random_program(seed):
    text, y, compute = Program(seed).block({"x": lambda given: given["x"]}, 4, 0)
    source = model_from(f"g (float[a, b] x, int64 trips) => ({y}) {{ {text} }}", **CONSTANTS)
    model = tenon.compile(source, opt_level=seed % 2)
    for shape, trips in [((2, 3), 1), ((1, 2), 2), ((3, 1), 0), ((2, 2), 2)]:
        feed = {"x": random(*shape, seed=seed), "trips": np.array(trips)}
        assert_close(model.run(feed)[y], compute(feed), 1e-4)
