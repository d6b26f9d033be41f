"""Seeded programs of several graphs and variables, which NumPy runs too."""

import random

import numpy as np
import pytest

import tenon

SIDE = 3
VARIABLES = ["a", "b", "c"]
MODULUS = 101  # small integers keep every answer exact


class Arrays:
    """As much of `tenon.Graph` as the programs use, run at once."""

    def read(self, variable):
        return variable.copy()

    def assign(self, variable, value):
        variable[...] = value.copy()

    def op(self, name, x, *others, **_):
        if name == "ScatterND":
            x = x.copy()
            x[others[0][0]] = others[1]
            return x
        return {"Transpose": np.transpose, "ReduceSum": np.sum}[name](x).copy()

    def if_else(self, condition, then, otherwise):
        return (then() if condition else otherwise()).copy()

    def loop(self, trips, carried, body):
        carried = carried.copy()
        for i in range(trips):
            carried = body(i, carried).copy()
        return carried


def run_block(graph, seed, variables, values, depth):
    """Draws all choices from `seed`, so that a body is the same each time. Returns one value."""
    rng = random.Random(seed)
    values = list(values)

    def pick():
        return rng.choice(rng.choice([variables, values]))

    def inner(*more, seed):
        return run_block(graph, seed, variables, [*values, *more], depth - 1)

    def total(modulus):
        return graph.op("ReduceSum", pick(), keepdims=0) % modulus

    def statement(kind, target, other, one, two):
        if kind == "assign":
            graph.assign(target, pick())
        elif kind == "update":
            graph.assign(target, (target * 3 + pick()) % MODULUS)
        elif kind == "scatter":
            graph.assign(target, graph.op("ScatterND", target, [one % SIDE], np.arange(SIDE)))
        elif kind == "swap":
            old = graph.read(target)
            graph.assign(target, other)
            graph.assign(other, old)
        elif kind == "read":
            values.append(graph.read(target))
        elif kind == "transpose":
            graph.assign(target, graph.op("Transpose", pick()))
        elif kind == "product":
            values.append((pick() @ pick() + 1) % MODULUS)
        elif kind == "if":
            sides = (lambda: inner(seed=one)), (lambda: inner(seed=two))
            values.append(graph.if_else(total(2) == 0, *sides))
        else:
            values.append(graph.loop(total(4), pick(), lambda i, c: inner(c, c + i, seed=one)))

    kinds = ["assign", "update", "scatter", "swap", "read", "transpose", "product"]
    for _ in range(rng.randint(1, 3 + depth)):
        kind = rng.choice(kinds + ["if", "loop"] * 2 * (depth > 0))
        statement(kind, *rng.choices(variables, k=2), rng.getrandbits(32), rng.getrandbits(32))
    return rng.choice([values[-1], pick()])


@pytest.mark.parametrize("seed", range(12))
def test_a_program_agrees_with_numpy_at_each_level(seed):
    rng = np.random.default_rng(seed)
    state = {name: rng.integers(0, MODULUS, (SIDE, SIDE)) for name in VARIABLES}
    used = {"all": VARIABLES, "first": VARIABLES[:2], "last": VARIABLES[1:]}
    graphs = {name: tenon.Graph() for name in used}
    for name, graph in graphs.items():
        variables = [graph.variable(key, state[key]) for key in used[name]]
        x = graph.input("x", np.int64, [SIDE, SIDE])
        graph.output("y", run_block(graph, f"{seed}{name}", variables, [x], 2))
    sessions = [tenon.compile(graphs, opt_level=level).session() for level in (0, 1)]

    for name in rng.choice(list(used), 12).tolist():
        x = rng.integers(0, MODULUS, (SIDE, SIDE))
        y = run_block(Arrays(), f"{seed}{name}", [state[key] for key in used[name]], [x], 2)
        for session in sessions:
            np.testing.assert_array_equal(session.run({"x": x}, graph=name)["y"], y)
            for key, expected in state.items():
                np.testing.assert_array_equal(session.state[key], expected)
