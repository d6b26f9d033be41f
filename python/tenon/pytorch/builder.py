"""The notation that lowerings are written in: PyTorch's types, numbers and formulas, over the
compiler's graph builder. Equal calls give equal graphs, which the cache needs."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch

from tenon._compiler import GraphBuilder
from tenon.pytorch.data_sizes import data_symbols
from tenon.pytorch.tensor_types import (
    ELEMENT_TYPES,
    DType,
    Shape,
    Size,
    TensorType,
    UnsupportedError,
    formula,
    lower_bound,
    number_type,
    widened,
)

Operand = Any  # a Value, a number or a formula

# By the name of the SymPy class: the operator, and the type of its operands if that is fixed.
_FORMULAS = {
    "Add": ("Add", None),
    "Mul": ("Mul", None),
    "Max": ("Max", None),
    "Min": ("Min", None),
    "Abs": ("Abs", None),
    "And": ("And", torch.bool),
    "Or": ("Or", torch.bool),
    "Not": ("Not", torch.bool),
    "Mod": ("Mod", None),
    "PythonMod": ("Mod", None),
    "CleanDiv": ("Div", None),
    "Identity": ("Identity", None),
    "Pow": ("Pow", None),
    "PowByNatural": ("Pow", None),
    "FloatPow": ("Pow", torch.float64),
    "IntTrueDiv": ("Div", torch.float64),
    "FloatTrueDiv": ("Div", torch.float64),
    "OpaqueUnaryFn_sqrt": ("Sqrt", torch.float64),
    "ToFloat": ("Identity", torch.float64),
    "TruncToInt": ("Identity", torch.float64),
    "FloorToInt": ("Floor", torch.float64),
    "CeilToInt": ("Ceil", torch.float64),
    "RoundToInt": ("Round", torch.float64),
}

# Comparisons, by their SymPy class too, as methods of Value.
_RELATIONS = {
    "Equality": "equals",
    "Unequality": "differs",
    "StrictLessThan": "__lt__",
    "LessThan": "__le__",
    "StrictGreaterThan": "__gt__",
    "GreaterThan": "__ge__",
}

# PyTorch casts a float to these through a wider integer, so it wraps where a Cast would saturate.
_WRAPPING_TYPES = (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32)


def _binary(name: str, swapped: bool = False, dtype: DType = None) -> Callable[..., "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        operands = (self, self.graph.value(other, self.dtype))
        return self.graph.op(name, *(operands[::-1] if swapped else operands), dtype=dtype)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph. Only the operands of an ATen operator know their `traced` type."""

    graph: "Builder"
    name: str
    dtype: DType
    traced: TensorType | None = None
    reshaped_from: "Value | None" = None

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __mod__, __matmul__ = _binary("Mod"), _binary("MatMul")
    __and__, __or__ = _binary("And"), _binary("Or")
    __lt__, __gt__ = _binary("Less", False, torch.bool), _binary("Less", True, torch.bool)
    __le__ = _binary("LessOrEqual", False, torch.bool)
    __ge__ = _binary("LessOrEqual", True, torch.bool)
    equals = _binary("Equal", False, torch.bool)

    def differs(self, other: Operand) -> "Value":
        return self.equals(other).op("Not")

    def __invert__(self) -> "Value":
        return self.op("Not")

    @property
    def shape(self) -> Shape:
        assert self.traced is not None
        return list(self.traced.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> "Value":
        return self.op("Shape", start=axis, end=axis + 1, dtype=torch.int64).reshape([])

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(operator, self, *others, **attributes)

    def to(self, dtype: DType) -> "Value":
        if dtype == self.dtype:
            return self
        if self.dtype.is_floating_point and dtype in _WRAPPING_TYPES:
            return self.to(torch.int64).to(dtype)
        return replace(self.op("Cast", to=ELEMENT_TYPES[dtype], dtype=dtype), traced=self.traced)

    def bits_as(self, dtype: DType) -> "Value":
        return self.op("BitCast", to=ELEMENT_TYPES[dtype], dtype=dtype)

    def unless(self, violation: "Value", message: str, *numbers: "Value") -> "Value":
        """The same value, but the run fails if `violation` is not 0. Each {} shows a number."""
        return self.op("ai.tenon.Require", violation, *numbers, message=message)

    def typed(self, traced: TensorType) -> "Value":
        return Value(self.graph, self.name, self.dtype, traced, self.reshaped_from)

    def wide(self) -> "Value":
        return self.to(widened(self.dtype))

    def as_factor(self) -> "Value":
        """For a product. A GPU's tensor cores take half floats as they are, and sum in f32."""
        return self if self.graph.result.device.type == "cuda" else self.wide()

    def reshape(self, shape: Sequence[Size]) -> "Value":
        reshaped = self.op("Reshape", list(shape), allowzero=1)
        return Value(self.graph, reshaped.name, self.dtype, reshaped_from=self)

    def expand(self, shape: Sequence[Size]) -> "Value":
        return self.op("Expand", list(shape))

    def permute(self, order: Sequence[int]) -> "Value":
        return self if list(order) == sorted(order) else self.op("Transpose", perm=order)

    def unpermute(self, order: Sequence[int]) -> "Value":
        return self.permute(sorted(range(len(order)), key=order.__getitem__))


class Builder:
    """`results` are the types that the node which is being translated gives. `result` is the first,
    or if that is complex, the type of its parts."""

    result: TensorType
    results: list[TensorType]

    def __init__(self) -> None:
        self.origin = "input"
        self.built = GraphBuilder()
        self._constants: dict[tuple[DType, tuple[int, ...], bytes], Value] = {}
        self._formulas: dict[Any, Value] = {}
        self.defined: set[Any] = set()  # the symbols that the graph itself reads from data

    def symbol(self, symbol: Any) -> Value:
        """The scalar that a symbol stands for."""
        raise NotImplementedError

    def random_key(self) -> Value:
        """An int64 scalar whose lower 32 bits are new in every run."""
        raise NotImplementedError

    def input(self, name: str, dtype: DType, shape: Sequence[int | str]) -> Value:
        self.built.add_input(name, ELEMENT_TYPES[dtype], shape)
        return Value(self, name, dtype)

    def default(self, input_: Value, shape: Sequence[int], data: bytes) -> None:
        self.built.add_constant(input_.name, ELEMENT_TYPES[input_.dtype], shape, data)

    def output(self, name: str, value: Value) -> None:
        self.built.add_output(name, value.name)

    def op(self, operator: str, *inputs: Any, dtype: DType = None, **attributes: Any) -> Value:
        """A list is one of sizes. A number, and by default the result, has the first's type."""
        return self.multiple(operator, inputs, [dtype or inputs[0].dtype], **attributes)[0]

    def multiple(
        self, operator: str, inputs: Sequence[Any], dtypes: Sequence[DType], **attributes: Any
    ) -> list[Value]:
        def name_of(operand: Any) -> str:
            if isinstance(operand, list):
                return self.sizes(operand).name
            if isinstance(operand, Value):
                return operand.name
            return "" if operand is None else self.value(operand, inputs[0].dtype).name

        for value in attributes.values():
            if any(isinstance(n, sympy.Basic) for n in (value if type(value) is list else [value])):
                raise UnsupportedError("a symbolic setting")
        names = [name_of(operand) for operand in inputs]
        results = self.built.add_node(self.origin, operator, names, attributes, len(dtypes))
        return [Value(self, name, dtype) for name, dtype in zip(results, dtypes, strict=True)]

    def value(self, operand: Operand, dtype: DType) -> Value:
        if isinstance(operand, Value):
            return operand.to(dtype)
        number = formula(operand)
        if isinstance(number, sympy.Basic):
            return self._formula(number).to(dtype)
        if isinstance(number, complex):
            raise UnsupportedError("a complex number")
        if isinstance(number, float):
            if dtype == torch.float32 and abs(number) <= torch.finfo(dtype).max:
                return self._constant(dtype, (), struct.pack("<f", number))
            return self._constant(torch.float64, (), struct.pack("<d", number)).to(dtype)
        if dtype.is_floating_point:
            return self.value(float(number), dtype)
        bits = int(number != 0) if dtype == torch.bool else number % 256**dtype.itemsize
        return self._constant(dtype, (), bits.to_bytes(dtype.itemsize, "little"))

    def sizes(self, sizes: Sequence[Size]) -> Value:
        known = [formula(size) for size in sizes]
        if all(isinstance(size, int) for size in known):
            return self._constant(
                torch.int64, (len(known),), struct.pack(f"<{len(known)}q", *known)
            )
        return self.op("Concat", *(self.value(n, torch.int64).reshape([1]) for n in known), axis=0)

    def numbers(self, numbers: Sequence[float]) -> Value:
        data = struct.pack(f"<{len(numbers)}d", *numbers)
        return self._constant(torch.float64, (len(numbers),), data)

    def filled(self, fill: Operand, dtype: DType, shape: Shape) -> Value:
        return self.value(fill, dtype).expand(shape)

    def define(self, size: Size, number: Value) -> None:
        """Gives `size` its value, if it is a symbol that depends on data and has none yet."""
        if data_symbols([size]) == [size] and size not in self._formulas:
            self._formulas[size] = number
            self.defined.add(size)

    def size_of(self, x: Value, axis: int = 0) -> Size:
        """A symbol for a size that tracing knows nothing of."""
        symbol = sympy.Symbol(f"size/{len(self._formulas)}", integer=True, nonnegative=True)
        self._formulas[symbol] = x.size(axis)
        return symbol

    def as_size(self, number: Value) -> Size:
        """The run reads it once. Each use of a plain tensor would be a size unlike the others."""
        shape = number.reshape([1]).op("Concat", [0], axis=0)
        return self.size_of(self.value(0, torch.int64).op("Expand", shape))

    def fitted(self, x: Value, shape: Shape) -> Value:
        """`x` gives the new symbols in `shape` their values, and the run checks the other sizes."""
        for axis, size in enumerate(shape):
            self.define(size, x.size(axis))
        return x.reshape(shape)

    def where(self, condition: Value, x: Operand, y: Operand) -> Value:
        dtype = x.dtype if isinstance(x, Value) else y.dtype
        return self.op("Where", condition, self.value(x, dtype), self.value(y, dtype), dtype=dtype)

    def positions(self, count: Size, axes_after: int = 0) -> Value:
        """0, 1, 2 and so on, to broadcast along the axis that has `axes_after` behind it."""
        numbers = self.op("Range", self.value(0, torch.int64), count, 1)
        return numbers.reshape([count] + [1] * axes_after) if axes_after else numbers

    def flat_positions(self, shape: Shape) -> Value:
        return self.positions(math.prod(shape)).reshape(shape)

    def _constant(self, dtype: DType, shape: tuple[int, ...], data: bytes) -> Value:
        if (dtype, shape, data) not in self._constants:
            name = f"constant/{len(self._constants)}"
            self.built.add_constant(name, ELEMENT_TYPES[dtype], shape, data)
            self._constants[dtype, shape, data] = Value(self, name, dtype)
        return self._constants[dtype, shape, data]

    def _formula(self, expr: Any) -> Value:
        if expr not in self._formulas:
            self._formulas[expr] = self.symbol(expr) if expr.is_Symbol else self._computed(expr)
        return self._formulas[expr]

    def _floor_quotient(self, dividend: Any, divisor: Any, dtype: DType) -> Value:
        """Div truncates, and the importer takes it for a size only if it cannot be negative."""
        top, bottom = self.value(dividend, dtype), self.value(divisor, dtype)
        least = lower_bound(dividend)
        if divisor.is_Integer and divisor > 0 and least is not None and least < 0:
            lift = -(least // int(divisor))
            return (top + lift * int(divisor)) / bottom - lift
        return (top if dividend.is_nonnegative else top - top % bottom) / bottom

    def _computed(self, expr: Any) -> Value:
        """Integer formulas leave no step: the importer turns them back into sizes."""
        kind = type(expr).__name__
        dtype = number_type(expr)
        if kind in _RELATIONS:
            sides = torch.promote_types(*map(number_type, expr.args))
            left, right = (self.value(arg, sides) for arg in expr.args)
            holds: Value = getattr(left, _RELATIONS[kind])(right)
            return holds
        if kind == "Piecewise":
            *cases, (otherwise, _) = expr.args
            result = self.value(otherwise, dtype)
            for choice, condition in reversed(cases):
                result = self.where(self.value(condition, torch.bool), choice, result)
            return result
        if kind == "FloorDiv":
            return self._floor_quotient(expr.args[0], expr.args[1], dtype)
        if kind == "Pow" and expr.exp.is_Integer and expr.exp > 0:
            return functools.reduce(Value.__mul__, [self.value(expr.base, dtype)] * int(expr.exp))
        if kind not in _FORMULAS:
            raise UnsupportedError(f"the size {expr}")
        operator, fixed = _FORMULAS[kind]
        first, *others = (self.value(arg, fixed or dtype) for arg in expr.args)
        for other in others:
            first = first.op(operator, other)
        return (first if others else first.op(operator)).to(dtype)
