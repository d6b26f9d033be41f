"""A graph under construction, which `onnx.reference` evaluates node by node.

Beside its array, each value has shadows: what it would be had every node rounded another way. Their
spread says how closely a right answer must agree, element by element.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

OPSET = 21
SHADOWS = 3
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
# The error of these is relative to each element. For all others it is relative to the largest.
POINTWISE = RING | {"Div", "Sqrt", "Exp", "Reciprocal", "Pow", "LeakyRelu"}


class MatMul(OpRun):
    """The reference's own calls `np.dot`, in which a lone zero times an infinity is 0."""

    def _run(self, a, b):
        return (np.asarray(np.matmul(a, b)),)


class Pow(OpRun):
    """The reference's own calls `np.power`, whose shortcut for 0.5 is wrong at -0 and -inf."""

    def _run(self, a, b):
        return (np.asarray(np.float_power(a, b), a.dtype),)


class UnsuitableError(Exception):
    """The graph has no operands for this recipe."""


@dataclass(eq=False)
class Value:
    name: str
    array: np.ndarray
    shadows: list

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim

    @property
    def dtype(self):
        return self.array.dtype

    @property
    def is_steady(self):
        """Whether rounding cannot have changed it, so that it may feed a step function."""
        return all(np.array_equal(s, self.array, equal_nan=True) for s in self.shadows)

    @property
    def is_tame(self):
        """Whether it is finite, and its squares are too."""
        return all((np.abs(x) < 1e6).all() for x in (self.array, *self.shadows))


class Graph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants, self.values = [], [], [], []
        self.feeds = {}
        self.count = 0
        self.is_symbolic = self.chance(0.5)
        self.has_specials = self.chance(0.4)

    def chance(self, probability):
        return self.rng.random() < probability

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.between(1, rank)]
        return [int(axis) - self.choice(0, rank) for axis in chosen]

    def size(self):
        return 0 if self.chance(0.02) else self.choice(1, 1, 2, 2, 3, 3, 4, 5, 8, 17)

    def numbers(self, shape, dtype, specials=False):
        array = np.array(self.rng.integers(-12, 13, shape))
        if dtype == np.bool_:
            return np.array(array > 0)
        if np.dtype(dtype).kind != "f":
            return array.astype(dtype)
        array = np.array(array / 4, dtype)
        if specials and array.size > 0:
            for _ in range(self.between(1, 3)):
                special = self.choice(np.nan, np.inf, -np.inf, -0.0, 0.0)
                array.flat[self.rng.integers(array.size)] = special
        return array

    def new_value(self, array, shadows=None):
        self.count += 1
        return Value(f"v{self.count}", array, shadows or [array] * SHADOWS)

    def input(self, shape, dtype=np.float32, specials=True):
        value = self.new_value(self.numbers(shape, dtype, specials and self.has_specials))
        dims = [f"n{size}" if self.is_symbolic and self.chance(0.5) else size for size in shape]
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(onnx.helper.make_tensor_value_info(value.name, element, dims))
        self.feeds[value.name] = value.array
        self.values.append(value)
        return value

    def constant(self, array, dtype=None):
        value = self.new_value(np.array(array, dtype))
        self.constants.append(onnx.numpy_helper.from_array(value.array, value.name))
        return value

    def weights(self, shape, dtype):
        """Mostly a constant."""
        if self.chance(0.2):
            return self.input(shape, dtype, specials=False)
        return self.constant(self.numbers(shape, dtype))

    def pick(self, kinds="fib", rank=0, where=lambda value: True):
        """Mostly the newest value that suits, which makes chains."""
        suited = [v for v in self.values if v.dtype.kind in kinds and v.rank >= rank and where(v)]
        if not suited:
            raise UnsuitableError
        return suited[-1] if self.chance(0.6) else self.choice(*suited)

    def op(self, op, *operands, outputs=1, **attributes):
        """A list is an int64 constant, and a number has the type of the first value."""
        dtype = next(x.dtype for x in operands if isinstance(x, Value))
        operands = [
            x if isinstance(x, Value) else self.constant(x, np.int64 if type(x) is list else dtype)
            for x in operands
        ]
        names = [f"v{self.count + 1 + i}" for i in range(outputs)]
        node = onnx.helper.make_node(op, [x.name for x in operands], names, **attributes)
        evaluator = ReferenceEvaluator(node, opsets={"": OPSET}, new_ops=[MatMul, Pow])
        runs = [{x.name: x.array for x in operands}]
        runs += [{x.name: x.shadows[i] for x in operands} for i in range(SHADOWS)]
        try:
            with np.errstate(all="ignore"):
                results = [[np.array(y) for y in evaluator.run(None, feeds)] for feeds in runs]
        except Exception as error:  # the reference lacks some cases, mostly of empty tensors
            raise UnsuitableError from error
        if results[0][0].size > 20_000 or results[0][0].ndim > 6:
            raise UnsuitableError
        self.nodes.append(node)
        for array, *shadows in zip(*results, strict=True):
            blurred = [self.blur(op, shadow, i) for i, shadow in enumerate(shadows)]
            self.values.append(self.new_value(array, blurred))
        return self.values[-1]

    def blur(self, op, x, turn):
        if x.dtype.kind != "f" or op in EXACT:
            return x
        if op not in RING and op not in ("Div", "Reciprocal"):
            x = np.where(x == 0, x.dtype.type(-0.0 if turn % 2 else 0.0), x)
        if op in PICKING:
            return x
        with np.errstate(all="ignore"):
            size = np.where(np.isfinite(x), np.abs(x), 0)
            if op not in POINTWISE:
                size = size + max(size.max(initial=0), 1)
            if op in RING:
                size = np.where((size < 256) & (x * 256 % 1 == 0), 0, size)
            direction = (1, -1, self.rng.choice([1, -1], x.shape))[turn]
            direction = direction * self.rng.uniform(0.5, 2, x.shape)
            return np.where(size == 0, x, x + direction * NOISE * size).astype(x.dtype)

    def model(self, outputs):
        """Only the nodes that the outputs need."""
        needed = {value.name for value in outputs}
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed.update(node.input)
        graph = onnx.helper.make_graph(
            nodes,
            "random",
            [value for value in self.inputs if value.name in needed],
            [onnx.helper.make_empty_tensor_value_info(value.name) for value in outputs],
            [tensor for tensor in self.constants if tensor.name in needed],
        )
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
