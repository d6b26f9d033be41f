"""Each recipe adds a few nodes: an operator, a shape that a rewrite looks for, or a near miss."""

import math

import numpy as np
import onnx

RECIPES = []


def recipe(weight=1):
    def register(function):
        RECIPES.extend([function] * weight)
        return function

    return register


def steady(value):
    return value.is_steady


def filled(value):
    return value.array.size > 0


def tame(value):
    return filled(value) and value.is_tame


def partner(g, x):
    """Something of the type of `x` that broadcasts with it."""
    alike = [v for v in g.values if (v.shape, v.dtype) == (x.shape, x.dtype)]
    if alike and g.chance(0.4):
        return g.choice(*alike)
    if x.dtype.kind == "f" and g.chance(0.4):
        number = g.choice(0.0, -0.0, 1, 1, -1, 2, 0.5)
        return g.constant(np.full([1] * g.choice(0, 0, 1, x.rank + 1), number), x.dtype)
    shape = [g.choice(size, size, 1) for size in x.shape[g.between(0, x.rank) :]]
    return g.input(shape, x.dtype) if g.chance(0.5) else g.weights(shape, x.dtype)


def swapped(g, op, a, b):
    return g.op(op, a, b) if g.chance(0.5) else g.op(op, b, a)


@recipe(3)
def unary(g):
    smooth = "Neg Abs Relu Sigmoid Tanh Erf Exp Gelu Softsign LeakyRelu HardSwish Identity"
    g.op(g.choice(*smooth.split()), g.pick("f"))


@recipe()
def sharp_unary(g):
    x = g.pick("f", where=steady)
    if g.chance(0.3):
        g.op("Pow", x, g.choice(1, 2, 3, -1, 0.5, -0.5, 0))
    else:
        g.op(g.choice("Floor", "Ceil", "Round", "Sign", "Sqrt", "Log", "Reciprocal", "IsNaN"), x)


@recipe(5)
def binary(g):
    x = g.pick("fi")
    swapped(g, g.choice("Add", "Sub", "Mul", "Min", "Max"), x, partner(g, x))


@recipe()
def divide(g):
    x = g.pick("fi")
    if x.dtype.kind == "i":
        g.op(g.choice("Div", "Mod"), x, g.choice(1, -1, 2, -3, 4))
    elif (divisor := partner(g, x)).is_steady:
        g.op("Div", x, divisor)


@recipe()
def clamps(g):
    x = g.pick("f")
    for _ in range(g.between(1, 2)):
        x = g.op("Relu", x) if g.chance(0.3) else g.op("Clip", x, *g.numbers(2, np.float32))


@recipe(2)
def select(g):
    x = g.pick("fi", where=steady)
    if (y := partner(g, x)).is_steady:
        condition = g.op(g.choice("Less", "Greater", "Equal", "LessOrEqual"), x, y)
        for _ in range(g.between(0, 2)):
            condition = g.op("Not", condition)
        g.op("Where", condition, g.choice(x, y), partner(g, x))


@recipe(2)
def casts(g):
    x = g.pick(where=steady)
    types = onnx.TensorProto
    through = [types.FLOAT, types.DOUBLE, types.FLOAT16, types.BOOL]
    if (np.abs(x.array.astype(np.float64)) < 127).all():
        through += [types.INT8, types.INT32, types.INT64]
    y = g.op("Cast", x, to=g.choice(*through))
    if y.dtype in (np.float16, np.int8):
        g.values.pop()
    if y.dtype in (np.float16, np.int8) or g.chance(0.5):
        g.op("Cast", y, to=g.choice(types.FLOAT, types.DOUBLE))


@recipe(4)
def transpose(g):
    x = g.pick(rank=2)
    g.op("Transpose", x, perm=g.rng.permutation(x.rank).tolist())


@recipe(3)
def reshape(g):
    x = g.pick(rank=1, where=filled)
    cut = g.between(0, x.rank - 1)
    factor = g.choice(*(k for k in range(1, 9) if x.array.size % k == 0))
    g.choice(
        lambda: g.op("Reshape", x, [0] * cut + [-1]),
        lambda: g.op("Reshape", x, g.choice([factor, -1], [-1, 1, factor])),
        lambda: g.op("Reshape", g.op("Flatten", x, axis=cut), g.op("Shape", x)),
        lambda: g.op("Unsqueeze", x, [g.axis(x.rank + 1)]),
        lambda: g.op("Squeeze", x, [x.shape.index(1)]) if 1 in x.shape else None,
    )()


@recipe(3)
def cut(g):
    x = g.pick(rank=1)
    axes = g.axes(x.rank)[:2]
    steps = [g.choice(1, 1, 1, 2, -1, -2) for _ in axes]
    # A backward start before the first element is clamped by ONNX, but not by its reference.
    starts = [g.choice(0, 1, -1, -2) if step > 0 else g.choice(-1, 2, 99) for step in steps]
    ends = [g.choice(2**62, 99, 3, -1) if step > 0 else g.choice(-(2**62), 0) for step in steps]
    g.op("Slice", x, starts, ends, axes, steps)


@recipe(3)
def join(g):
    x = g.pick(rank=1)
    axis = g.axis(x.rank)
    shape = list(x.shape)
    shape[axis] = g.size()
    alike = [v for v in g.values if (v.shape, v.dtype) == (x.shape, x.dtype)]
    parts = [x, *(g.choice(*alike, g.weights(shape, x.dtype)) for _ in range(g.between(1, 2)))]
    g.op("Concat", *g.rng.permutation(parts), axis=axis)


@recipe()
def split(g):
    x = g.pick(rank=1)
    axis = g.axis(x.rank)
    first = g.between(0, x.shape[axis])
    g.op("Split", x, [first, x.shape[axis] - first], axis=axis, outputs=2)


@recipe(2)
def grow(g):
    x = g.pick("fi", rank=1, where=filled)
    pads = [g.choice(0, 0, 1, 2) for _ in range(2 * x.rank)]
    g.choice(
        lambda: g.op("Expand", x, [g.size() if size == 1 else 1 for size in (1, *x.shape)]),
        lambda: g.op("Tile", x, [g.choice(1, 1, 2) for _ in x.shape]),
        lambda: g.op("Pad", x, pads, g.choice(0, 0, 1)),
        lambda: g.op("Pad", x, pads, mode=g.choice("edge", "wrap")),
    )()


@recipe(2)
def gather(g):
    x = g.pick(rank=1, where=filled)
    axis = g.axis(x.rank)
    size = x.shape[axis]
    indices = g.rng.integers(-size, size, g.choice((), (1,), (3,), (2, 2)))
    g.op("Gather", x, g.constant(indices), axis=axis)


@recipe(2)
def scatter(g):
    x = g.pick("fi", rank=1, where=filled)
    rows = g.rng.permutation(x.shape[0])[: g.between(1, x.shape[0])]
    own_rows = g.chance(0.5)
    updates = (
        g.op("Slice", x, [0], [len(rows)])
        if own_rows
        else g.input((len(rows), *x.shape[1:]), x.dtype)
    )
    g.op("ScatterND", x, g.constant(rows[:, None] - g.choice(0, x.shape[0])), updates)


@recipe(3)
def reduce(g):
    op = g.choice("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
    x = g.pick("f" if op == "ReduceMean" else "fi", 1, lambda v: op == "ReduceSum" or filled(v))
    y = g.op(op, x, g.axes(x.rank), keepdims=g.between(0, 1))
    if y.rank == x.rank and g.chance(0.5):
        g.op("Sub", x, y)


@recipe(3)
def linear(g):
    x = g.pick("f", rank=1)
    shape = (x.shape[-1], g.choice(g.size(), 33, 50))
    if g.chance(0.3):
        weights = g.op("Transpose", g.weights(shape[::-1], x.dtype), perm=[1, 0])
    else:
        weights = g.weights(shape, x.dtype)
    y = g.op("MatMul", x, weights)
    for op in ("Mul", "Add"):
        if g.chance(0.5):
            y = swapped(g, op, y, partner(g, y))


@recipe(2)
def softmax(g):
    x = g.pick("f", rank=1, where=filled)
    axis = g.axis(x.rank)
    if g.chance(0.5):
        g.op("Softmax", x, axis=axis)
        return
    other = g.choice(axis, axis, axis, g.axis(x.rank))
    powers = g.op("Exp", g.op("Sub", x, g.op("ReduceMax", x, [other])))
    g.op("Div", powers, g.op("ReduceSum", powers, [axis]))


@recipe(2)
def norm(g):
    x = g.pick("f", rank=1, where=filled)
    axes = g.choice([-1], [-1], g.axes(x.rank))
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes)) if g.chance(0.7) else x
    square = g.choice(("Pow", centred, 2), ("Mul", centred, centred), ("Mul", x, x))
    variance = g.op("ReduceMean", g.op(*square), g.choice(axes, axes, axes, [0]))
    root = g.op("Sqrt", g.op("Add", variance, g.choice(1e-2, 0.5)))
    numerator = g.choice(centred, centred, centred, x)
    if g.chance(0.5):
        y = g.op("Div", numerator, root)
    else:
        y = swapped(g, "Mul", numerator, g.op("Reciprocal", root))
    for op in ("Mul", "Add"):
        if g.chance(0.7):
            y = swapped(g, op, y, partner(g, y))


@recipe(2)
def gates(g):
    x = g.pick("f")
    outer = g.choice(x, x, x, partner(g, x))
    if g.chance(0.4):
        swapped(g, "Mul", outer, g.op("Sigmoid", g.op("Mul", x, g.choice(1, 1.702))))
        return
    if g.chance(0.5):
        curve = g.op("Erf", g.op("Div", x, g.choice(math.sqrt(2), math.sqrt(2), 1.41)))
    else:
        cubic = g.op("Mul", g.op("Pow", x, 3), g.choice(0.044715, 0.044715, 0.05))
        curve = g.op("Tanh", g.op("Mul", g.op("Add", x, cubic), math.sqrt(2 / math.pi)))
    y = swapped(g, "Mul", outer, g.op("Add", curve, g.choice(1, 1, 1, 2)))
    g.op("Mul", y, g.choice(0.5, 0.5, 0.5, 0.25))


@recipe(2)
def attention(g):
    queries = g.pick("f", rank=2, where=filled)
    *batch, length, depth = queries.shape
    count = g.choice(length, 1, 5, 19)
    shared = [g.choice(size, size, 1) for size in batch]
    keys = g.input((*shared, count, depth), queries.dtype)
    order = [*range(len(batch)), len(batch) + 1, len(batch)]
    scores = g.op("MatMul", queries, g.op("Transpose", keys, perm=order))
    if g.chance(0.7):
        scores = g.op(g.choice("Mul", "Div"), scores, g.choice(0.5, 4, -2))
    if g.chance(0.4):
        scores = swapped(g, "Add", scores, partner(g, scores))
    if g.chance(0.4):
        seen = np.tri(length, count, g.between(-1, 2), dtype=bool)
        mask = g.constant(seen) if g.chance(0.5) else g.input(seen.shape, np.bool_)
        scores = g.op("Where", mask, scores, g.constant(g.choice(-np.inf, -1e4, 0), scores.dtype))
    weights = g.op("Softmax", scores, axis=g.choice(-1, -1, -1, -2))
    g.op("MatMul", weights, g.input((*shared, count, g.choice(depth, 7)), queries.dtype))


def image(g):
    """Finite, because a rewritten convolution may spread what is not."""
    if g.chance(0.7) and any(v.rank == 4 and v.dtype == np.float32 and tame(v) for v in g.values):
        return g.pick("f", 4, lambda v: v.rank == 4 and v.dtype == np.float32 and tame(v))
    shape = (g.between(1, 2), g.choice(1, 3, 4, 18), g.between(3, 9), g.between(3, 9))
    return g.input(shape, specials=False)


@recipe(3)
def convolution(g):
    x = image(g)
    if g.chance(0.2):
        x = g.op("Pad", x, [0, g.choice(0, 0, 1), 1, 0, 0, 0, 1, 2], g.choice(0, 0, 1))
    channels = x.shape[1]
    groups = g.choice(1, 1, channels)
    kernel = [min(g.choice(1, 2, 3, 3), size) for size in x.shape[2:]]
    count = groups * g.choice(1, 2, 5) if groups > 1 else g.choice(1, 4, 19)
    weights = g.weights((count, channels // groups, *kernel), x.dtype)
    bias = [g.weights((count,), x.dtype)] * g.between(0, 1)
    pads = [g.between(0, size - 1) for size in kernel * 2]
    strides = [g.choice(1, 1, 2) for _ in kernel]
    y = g.op("Conv", x, weights, *bias, group=groups, pads=pads, strides=strides)
    if g.chance(0.4):
        scale, shift, mean = (g.weights((count,), x.dtype) for _ in range(3))
        variance = g.constant(np.abs(g.numbers(count, x.dtype)) + 0.25)
        g.op("BatchNormalization", y, scale, shift, mean, variance)
    elif g.chance(0.5):
        swapped(g, g.choice("Mul", "Add", "Sub"), y, partner(g, y))


@recipe()
def pool(g):
    x = image(g)
    if g.chance(0.3):
        x = g.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1])
    kernel = [min(g.between(2, 3), size) for size in x.shape[2:]]
    op = g.choice("MaxPool", "AveragePool")
    g.op(op, x, kernel_shape=kernel, strides=[g.between(1, 2), 2])
