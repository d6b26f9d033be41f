"""Formulas with one small change each: whether or not a rule takes them, the answer is -O0's."""

import random as choices

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, random

MOMENTS = "m = ReduceMean<axes=[2]>(x) d = Sub(x, m) q = Mul(d, d) v = ReduceMean<axes=[2]>(q) "
FORMULAS = [
    MOMENTS + "e = Add(v, half) r = Sqrt(e) n = Div(d, r) p = Mul(n, g) y = Add(p, b)",
    MOMENTS + "e = Add(v, half) r = Sqrt(e) s = Div(g, r) p = Mul(x, s) t = Mul(m, s) "
    "u = Sub(b, t) y = Add(p, u)",
    "q = Mul(x, x) v = ReduceMean<axes=[2]>(q) e = Add(v, one) r = Sqrt(e) s = Div(g, r) "
    "y = Mul(x, s)",
    "u = Div(x, root2) t = Erf(u) s = Add(t, one) p = Mul(x, s) y = Mul(p, half)",
    "m = ReduceMax<axes=[2]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum<axes=[2]>(e) y = Div(e, s)",
    "m = Neg(x) e = Exp(m) s = Add(e, one) y = Div(x, s)",
]
CONSTANTS = {"one": 1, "half": 0.5, "root2": 2**0.5, "minus": -0.01, "deep": [[[[0.5]]]]}
ROUNDS = 25


def mutated(formula, generator):
    """Another operator, operand, order of operands or axis in one node."""
    model = model_from(
        f"m (double[4,4,4] x, double[4] g, double[4,1] b) => (y) {{ {formula} }}",
        opset=11,
        **{name: np.array(value, np.float64) for name, value in CONSTANTS.items()},
    )
    nodes = model.graph.node
    position = generator.randrange(len(nodes))
    node, change = nodes[position], generator.randrange(3)
    if change == 0 and node.attribute:
        node.attribute[0].ints[:] = generator.choice([[0], [1], [1, 2]])
    elif change == 0 and len(node.input) == 2:
        node.op_type = generator.choice(["Add", "Sub", "Mul", "Div", "Max"])
    elif change == 1:
        node.input.reverse()
    else:
        names = ["x", "g", "b", *CONSTANTS, *(earlier.output[0] for earlier in nodes[:position])]
        node.input[generator.randrange(len(node.input))] = generator.choice(names)
    return model


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_changed_formula_keeps_its_answer(formula):
    generator = choices.Random(0)
    shapes = {"x": (4, 4, 4), "g": (4,), "b": (4, 1)}
    inputs = {name: random(*shape, dtype=np.float64) for name, shape in shapes.items()}
    compared = 0
    for _ in range(ROUNDS):
        model = mutated(formula, generator)
        try:
            unfused = tenon.compile(model, opt_level=0)
        except tenon.Error:  # an axis that the new operand lacks
            continue
        assert_close(tenon.compile(model).run(inputs)["y"], unfused.run(inputs)["y"], 1e-9)
        compared += 1
    assert compared > ROUNDS // 2
