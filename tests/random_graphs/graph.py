"""A graph under construction, which `onnx.reference` evaluates node by node.

Beside its array, each value has shadows: what it would be had every node rounded another way. Their
spread says how closely a right answer must agree, element by element.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from helpers import onnx_runtime
from random_graphs.rounding import SUMS, blurred

OPSET = 21
SHADOWS = 4
MOST_ELEMENTS = 40_000


class MatMul(OpRun):
    """The reference's own calls `np.dot`, in which a lone zero times an infinity is 0."""

    def _run(self, a, b):
        return (np.asarray(np.matmul(a, b)),)


class Pow(OpRun):
    """The reference's own calls `np.power`, whose shortcut for 0.5 is wrong at -0 and -inf."""

    def _run(self, a, b):
        return (np.asarray(np.float_power(a, b), a.dtype),)


class Gelu(OpRun):
    """Before ONNX 1.24, the reference cannot run this node outside a model."""

    def _run(self, x, approximate="none"):
        wide = x.astype(float)
        if approximate == "tanh":
            rise = np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))
        else:
            rise = np.vectorize(math.erf, otypes=[float])(wide / math.sqrt(2))
        return (np.asarray(wide / 2 * (1 + rise), x.dtype),)


class UnsuitableError(Exception):
    """The graph has no operands for this recipe."""


def model_of(nodes, inputs, outputs, constants=()):
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = onnx.helper.make_graph(nodes, "random", inputs, outputs, constants)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def resized(node, x, scales):
    """Which pixels an inexact scale picks is for ONNX Runtime to say."""
    feeds = {node.input[0]: x.astype(np.float32), node.input[2]: scales}
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in feeds
    ]
    return onnx_runtime(model_of([node], inputs, node.output), feeds)[0].astype(x.dtype)


def evaluator_of(node):
    """A function from the node's operands to its results."""
    if node.op_type == "Resize":
        return lambda arrays: [resized(node, *arrays)]
    reference = ReferenceEvaluator(node, opsets={"": OPSET}, new_ops=[Gelu, MatMul, Pow])

    def evaluate(arrays):
        dtype = arrays[0].dtype
        is_wide = node.op_type in SUMS and dtype.kind == "f"
        wide = [x.astype(float) if is_wide and x.dtype == dtype else x for x in arrays]
        try:
            results = reference.run(None, dict(zip(node.input, wide, strict=True)))
        except Exception as error:  # the reference lacks some cases, mostly of empty tensors
            raise UnsuitableError from error
        return [np.array(y, dtype if is_wide else None) for y in results]

    return evaluate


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


class Graph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants, self.values = [], [], [], []
        self.feeds = {}
        self.count = 0
        self.is_symbolic = self.chance(0.5)
        self.has_specials = self.chance(0.4)
        self.is_rough = self.chance(0.5)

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

    def roughened(self, array):
        """Real data is badly scaled, and has holes and outliers."""
        if not self.is_rough or array.dtype.kind != "f" or array.size == 0:
            return array
        rough = self.rng.standard_normal(array.shape) if self.chance(0.7) else array.astype(float)
        rough = np.array(rough)
        if self.chance(0.4):  # as a whole, or along some axes
            scales = [self.choice(size, 1, 1) for size in array.shape]
            rough *= 10 ** self.rng.uniform(-6, 6, scales)
        if self.chance(0.4):
            ends = [sorted(self.rng.integers(0, size + 1, 2)) for size in array.shape]
            rough[tuple(self.choice(slice(*end), slice(None)) for end in ends)] = 0
        for _ in range(self.choice(0, 0, 1, 3)):
            outlier = self.choice(1, -1) * 10 ** self.rng.uniform(1, 12)
            rough.flat[self.rng.integers(array.size)] = outlier
        return np.where(np.isfinite(array), rough, array).astype(array.dtype)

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
        array = self.roughened(self.numbers(shape, dtype, specials and self.has_specials))
        self.values.append(self.given(array))
        return self.values[-1]

    def given(self, array):
        """An input that no other recipe picks."""
        value = self.new_value(array)
        dims = [f"n{n}" if self.is_symbolic and self.chance(0.5) else n for n in array.shape]
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(onnx.helper.make_tensor_value_info(value.name, element, dims))
        self.feeds[value.name] = value.array
        return value

    def constant(self, array, dtype=None):
        value = self.new_value(np.array(array, dtype))
        self.constants.append(onnx.numpy_helper.from_array(value.array, value.name))
        return value

    def weights(self, shape, dtype):
        """Mostly a constant."""
        if self.chance(0.2):
            return self.input(shape, dtype, specials=False)
        if self.is_rough and np.dtype(dtype).kind == "f" and self.chance(0.5):
            return self.constant(self.rng.standard_normal(shape), dtype)
        return self.constant(self.roughened(self.numbers(shape, dtype)))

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
        if op == "Resize":
            node.input.insert(1, "")  # its region of interest
        runs = [[x.array for x in operands]]
        runs += [[x.shadows[i] for x in operands] for i in range(SHADOWS)]
        evaluate = evaluator_of(node)
        with np.errstate(all="ignore"):
            # Of an operand that rounding moves this far, an exponential is a step function.
            if op in ("Exp", "Softmax") and any((abs(x[0] - runs[0][0]) > 1).any() for x in runs):
                raise UnsuitableError
            results = [evaluate(runs[0])]
            if results[0][0].size > MOST_ELEMENTS or results[0][0].ndim > 6:
                raise UnsuitableError
            results += [evaluate(arrays) for arrays in runs[1:]]
            for array, *shadows in zip(*results, strict=True):
                shadows = [
                    blurred(op, runs[i + 1], runs[0], x, lambda xs: evaluate(xs)[0], i, self.rng)
                    for i, x in enumerate(shadows)
                ]
                self.values.append(self.new_value(array, shadows))
        self.nodes.append(node)
        return self.values[-1]

    def model(self, outputs):
        """Only the nodes that the outputs need."""
        needed = {value.name for value in outputs}
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed.update(node.input)
        return model_of(
            nodes,
            [value for value in self.inputs if value.name in needed],
            [value.name for value in outputs],
            [tensor for tensor in self.constants if tensor.name in needed],
        )
