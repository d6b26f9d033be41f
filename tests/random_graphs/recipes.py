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


@recipe()
def gated_products(g):
    x = g.pick("f", rank=1)
    shape = (x.shape[-1], g.choice(g.size(), 33, 50))
    gate, up = (g.op("MatMul", x, g.weights(shape, x.dtype)) for _ in range(2))
    swapped(g, g.choice("Mul", "Add"), g.op(g.choice("Relu", "Tanh"), gate), up)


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


def image(g, where=filled):
    def suits(value):
        return value.rank == 4 and value.dtype == np.float32 and where(value)

    if not (g.chance(0.7) and any(map(suits, g.values))):
        g.input((g.between(1, 2), g.choice(1, 3, 4, 18), g.between(3, 9), g.between(3, 9)))
    return g.pick("f", 4, suits)


def finite(value):
    """The reference's pools take a NaN for padding."""
    return filled(value) and all(np.isfinite(x).all() for x in (value.array, *value.shadows))


@recipe(3)
def convolution(g):
    x = image(g)
    if g.chance(0.2):
        x = g.op("Pad", x, [0, g.choice(0, 0, 1), 1, 0, 0, 0, 1, 2], g.choice(0, 0, 1))
    channels = x.shape[1]
    groups = g.choice(1, 1, channels, g.choice(*(n for n in (1, 2, 3, 6) if channels % n == 0)))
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
    x = image(g, finite)
    if g.chance(0.3):
        x = g.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1])
    kernel = [min(g.between(2, 3), size) for size in x.shape[2:]]
    op = g.choice("MaxPool", "AveragePool")
    g.op(op, x, kernel_shape=kernel, strides=[g.between(1, 2), 2])


@recipe(2)
def wide_convolution(g):
    """Large enough for Winograd's method."""
    channels, count = g.choice(16, 19, 32), g.choice(16, 21, 32)
    x = g.input((1, channels, g.choice(2, 11, 16, 21), g.between(12, 30)))
    pads = [g.choice(1, 1, 1, 2), g.between(0, 1), 1, g.between(0, 2)]
    shape = (count, channels, 3, 3)
    weights = g.choice(g.constant(g.rng.standard_normal(shape), x.dtype), g.weights(shape, x.dtype))
    g.op("Conv", x, weights, pads=pads)


@recipe()
def convolution_of_bytes(g):
    dtype = g.choice(np.uint8, np.int8)
    codes = g.given(g.rng.integers(0, 256, (1, g.choice(3, 8), 5, 6)).astype(dtype))
    x = g.op("Sub", g.op("Cast", codes, to=onnx.TensorProto.FLOAT), g.between(-255, 255))
    weights = g.constant(g.rng.integers(-128, 128, (37, x.shape[1], 3, 3)), np.int8)
    scaled = g.op("Mul", g.op("Cast", weights, to=onnx.TensorProto.FLOAT), 0.01)
    del g.values[-2:]  # another user would keep them from staying bytes
    g.op("Conv", x, scaled, pads=[g.between(0, 2) for _ in range(4)])


@recipe(2)
def resize(g):
    mode = g.choice("nearest", "nearest", "linear")
    x = image(g, finite)
    scales = [g.choice(0.2, 1 / 3, 0.6, 0.7, 1, 1.1, 5 / 3, 2, 2.2) for _ in range(2)]
    if min(size * scale for size, scale in zip(x.shape[2:], scales, strict=True)) < 1.01:
        return
    g.op(
        "Resize",
        x,
        g.constant([1, 1, *scales], np.float32),
        mode=mode,
        coordinate_transformation_mode=g.choice("asymmetric", "half_pixel", "pytorch_half_pixel"),
        nearest_mode=g.choice("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    )


@recipe()
def long_sum(g):
    """Terms of one sign, so that a drift is not hidden among them."""
    if not g.chance(0.3):  # it takes as long as a whole graph
        return
    length = g.choice(1025, 4097, 30_011, 1_000_003)

    def terms(*shape):
        return g.given(g.rng.random(shape, np.float32))

    rows = g.choice(1, 3)
    match g.between(0, 3):
        case 0:
            g.op("MatMul", terms(rows, length), terms(length, 2))
        case 1:
            g.op(g.choice("ReduceSum", "ReduceMean"), terms(length, rows), [0])
        case 2:
            g.op("CumSum", terms(min(length, 30_011)), g.constant(0, np.int64))
        case 3:
            count = min(length, 13_001)
            weights = g.op("Softmax", g.op("MatMul", terms(rows, 2), terms(2, count)))
            del g.values[-2:]
            g.op("MatMul", weights, terms(count, 2))
