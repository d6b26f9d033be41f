"""Compares the default compile and -O0 with the reference, on the graph of one seed.

The default compile may be for any target. -O0 is always for this CPU.
"""

import contextlib

import numpy as np
import onnx

import tenon
from random_graphs.graph import Graph, UnsuitableError
from random_graphs.recipes import RECIPES

# An answer may be this many times further from the reference than the furthest shadow.
MARGIN = 20


def generate(seed):
    """The graph, and its outputs: the last value and a few inner ones."""
    g = Graph(seed)
    for dtype in (g.choice(np.int32, np.int64, np.float64), np.float32):
        g.input([g.size() for _ in range(g.between(1, 4))], dtype)
    length = g.between(3, 25)
    while len(g.nodes) < length:
        with contextlib.suppress(UnsuitableError):
            g.choice(*RECIPES)(g)
    read = {name for node in g.nodes for name in node.input} | set(g.feeds)
    inner = [v for v in g.values[:-1] if g.chance(0.08 if v.name in read else 0.8)]
    return g, [*inner, g.values[-1]]


def difference(got, value):
    """Says how `got` is not `value`, or returns None."""
    expected = value.array
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"got {got.dtype}{got.shape}, expected {expected.dtype}{expected.shape}"
    right = got == expected
    if got.dtype.kind == "f":
        with np.errstate(all="ignore"):
            shadows = np.array(value.shadows)
            alike = (shadows == expected) | (np.isnan(shadows) & np.isnan(expected))
            spread = np.where(alike, 0, np.abs(shadows - expected)).max(0)
            if not value.is_steady:  # an element's shadows may meet it by chance
                spread = np.maximum(spread, np.nan_to_num(np.abs(np.spacing(expected))))
            right |= np.isnan(got) & np.isnan(expected)
            right |= ~np.isfinite(spread) | (np.abs(got - expected) <= MARGIN * spread + 1e-36)
        is_signed_zero = (expected == 0) & alike.all(0)
        is_signed_zero &= (np.signbit(shadows) == np.signbit(expected)).all(0)
        right &= ~is_signed_zero | (np.signbit(got) == np.signbit(expected))
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    return f"{np.sum(~right)} of {got.size} differ; at {at} got {got[at]}, expected {expected[at]}"


def fault(g, outputs, target):
    model = g.model(outputs)
    feeds = {value.name: g.feeds[value.name] for value in model.graph.input}
    for label, options in (("-O0", {"opt_level": 0}), (target, {"target": target})):
        copies = {name: array.copy() for name, array in feeds.items()}
        try:
            results = tenon.compile(model, threads=1, **options).run(copies)
        except tenon.Error as error:
            return f"{label}: {error}"
        for name, array in feeds.items():
            if copies[name].tobytes() != array.tobytes():
                return f"{label}: the input {name} was overwritten"
        for value in outputs:
            if text := difference(results[value.name], value):
                return f"{label}: {value.name}: {text}"
    return None


def check_seed(seed, target="native"):
    """Returns None, or the fault with the smallest part of the graph that was seen to have one."""
    g, outputs = generate(seed)
    if not fault(g, outputs, target):
        return None
    outputs = next(([value] for value in g.values if fault(g, [value], target)), outputs)
    for value in list(outputs):
        rest = [other for other in outputs if other is not value]
        if rest and fault(g, rest, target):
            outputs = rest
    model = g.model(outputs)
    return f"seed {seed}: {fault(g, outputs, target)}\n{onnx.printer.to_text(model.graph)}"
