"""How far rounding may move each element of an operator's result."""

import numpy as np

NOISE = 4e-7

# These only move or pick elements.
EXACT = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"),
    *("Concat", "Expand", "Tile", "Pad", "Gather", "ScatterND", "Where"),
    *("Neg", "Abs", "Floor", "Ceil", "Round", "Cast"),
}
# These are exact too, but may give either zero.
PICKING = {"Min", "Max", "Relu", "Clip", "ReduceMin", "ReduceMax", "MaxPool", "Sign"}
# These are exact on small multiples of a power of two.
RING = {"Add", "Sub", "Mul"}
# These add up products of their float operands. The reference works them in f64.
SUMS = {"MatMul", "Conv", "ReduceSum", "ReduceMean", "CumSum", "AveragePool", "Resize"}


def own_terms(op, operands, result, evaluate):
    """For each element, the size of what went into it. No other element has any part in that."""
    sizes = [np.abs(x).astype(float) if x.dtype.kind == "f" else x for x in operands]
    if op == "Resize":
        return np.abs(evaluate([sizes[0], *operands[1:]]))
    if op in SUMS:
        return evaluate(sizes)
    if op == "BatchNormalization":
        x, scale, shift, mean, variance = sizes
        return evaluate([x, scale, shift, -mean, variance])
    if op in ("Gelu", "HardSwish"):  # x times a sum that cancels
        return sizes[0]
    size = np.abs(result).astype(float)
    if op in ("Softmax", "Sigmoid"):  # the rounding of an exponent grows with it
        tiny = np.finfo(result.dtype).tiny
        return size * (1 - np.log(size + tiny)) + tiny / NOISE
    if op in RING:
        return np.where((size < 256) & (result * 256 % 1 == 0), 0, size)
    return size


def blurred(op, operands, true_operands, x, evaluate, turn, rng):
    """The result `x` of `operands`, had it been rounded up (turn 0), down (1) or either way."""
    if x.dtype.kind != "f" or op in EXACT:
        return x
    if op in RING:  # two zeros of either sign need not have the same one
        pairs = zip(operands, true_operands, strict=True)
        is_loose = sum(np.signbit(a) != np.signbit(b) for a, b in pairs) > 0
        x = np.where(is_loose & (x == 0), np.copysign(x, -evaluate(true_operands)), x)
    elif op not in ("Div", "Reciprocal"):
        x = np.where(x == 0, x.dtype.type(-0.0 if turn % 2 else 0.0), x)
    if op in PICKING:
        return x
    limits = np.finfo(x.dtype)
    terms = own_terms(op, operands, x, evaluate)
    terms = np.where(np.isfinite(terms), terms, 0)
    direction = (1, -1)[turn] if turn < 2 else rng.choice([1, -1], x.shape)
    error = (NOISE * terms + limits.smallest_subnormal) * rng.uniform(0.5, 2, x.shape)
    # Whether terms this large overflow depends on their order. A mean is a sum first.
    count = operands[0].size / max(x.size, 1) if op == "ReduceMean" else 1
    error = np.where(terms * count > limits.max, np.inf, error)
    x = np.where(terms == 0, x, x + direction * error).astype(x.dtype)
    return np.maximum(x, 0) if op in ("Softmax", "Sigmoid") else x
