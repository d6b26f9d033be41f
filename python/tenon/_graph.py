"""Graphs that are built in code. See include/tenon/graph.h, which does the work."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike

from tenon import _graph_operands as operands
from tenon._arrays import DTYPES
from tenon._core import Error
from tenon._model import as_path

if TYPE_CHECKING:
    from tenon import _compiler

Shape = Sequence[int | str | None]
Body = Callable[..., Any]


@dataclass(frozen=True)
class TensorType:
    """An attribute that is a type, or a parameter of a `Subgraph`."""

    dtype: DTypeLike
    shape: Shape


@dataclass(frozen=True)
class Subgraph:
    """An attribute such as the body of a Scan. `body` gets a value for each parameter."""

    parameters: Sequence[TensorType]
    body: Body


def _binary(name: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        is_bitwise = name in ("And", "Or", "Xor") and self.dtype != np.bool_
        pair = (_given(other), self._native) if reflected else (self._native, _given(other))
        return Value(self.graph, operands.compiler().binary("Bitwise" * is_bitwise + name, *pair))

    return apply


class Value:
    """What an operator has computed, or a variable, which each use reads anew."""

    __slots__ = ("_native", "graph")
    __array_ufunc__ = None  # so that `array + value` comes here

    def __init__(self, graph: Graph, native: _compiler.Value) -> None:
        self.graph = graph
        self._native = native

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self._native.dtype()]

    @property
    def shape(self) -> tuple[int | str, ...]:
        """A size that varies is its name or its formula."""
        return tuple(self._native.shape())

    def __repr__(self) -> str:
        return f"<tenon.Value {self._native.type()}>"

    def __bool__(self) -> bool:
        raise Error("only a run knows whether a value is true; use graph.if_else or graph.loop")

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __mod__, __rmod__ = _binary("Mod"), _binary("Mod", reflected=True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __and__ = __rand__ = _binary("And")
    __or__ = __ror__ = _binary("Or")
    __xor__ = __rxor__ = _binary("Xor")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __eq__ = _binary("Equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __ne__(self, other: object) -> Value:  # type: ignore[override]
        return ~_binary("Equal")(self, other)

    def __neg__(self) -> Value:
        return self.graph.op("Neg", self)

    def __abs__(self) -> Value:
        return self.graph.op("Abs", self)

    def __invert__(self) -> Value:
        return self.graph.op("Not" if self.dtype == np.bool_ else "BitwiseNot", self)


def _operand(value: Any) -> Any:
    return value._native if isinstance(value, Value) else operands.operand(value)


def _given(value: Any) -> Any:
    if value is None:
        raise Error("expected a value, not None")
    return _operand(value)


def _native(value: Any) -> _compiler.Value:
    if not isinstance(value, Value):
        raise Error(f"expected a variable, not {type(value).__name__}")
    return value._native


def _name(name: object) -> str:
    if not isinstance(name, str):
        raise Error(f"expected a name, not {name!r}")
    return name


def _several(values: Any) -> list[Any]:
    """None, one value, or a tuple or list of them."""
    if values is None:
        return []
    return [_operand(value) for value in (values if isinstance(values, tuple | list) else [values])]


class Graph:
    """Builds a model from inputs, constants, variables and operators, for `tenon.compile`.

    An operand is a `Value`, an array, or a number or list, which takes the type that its place asks
    for. A mistake raises `tenon.Error` from the call that makes it, and leaves the graph usable.
    """

    def __init__(self, plugins: Sequence[str | os.PathLike[str]] = ()) -> None:
        """`plugins` add operators. The options of the compile must name them too."""
        self._native: _compiler.Graph = operands.compiler().Graph(list(map(os.fsdecode, plugins)))

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        """A size that varies is a name, or None."""
        return Value(self, self._native.input(_name(name), operands.tensor_type(dtype, shape)))

    def constant(self, value: Any, dtype: DTypeLike | None = None, name: str = "") -> Value:
        """Copies `value`. Without `dtype`, Python's numbers become float32 or int64."""
        tensor = operands.tensor(operands.array(value, dtype))
        return Value(self, self._native.constant(tensor, _name(name)))

    def output(self, name: str, value: Any) -> None:
        self._native.output(_name(name), _given(value))

    def variable(self, name: str, initial: Any, shape: Shape | None = None) -> Value:
        """State that a session keeps, and shares between all graphs that use the name.

        With `shape`, assignments may change the sizes that have names.
        """
        array = operands.array(initial)
        declared = operands.tensor_type(array.dtype, array.shape if shape is None else shape)
        return Value(self, self._native.variable(_name(name), operands.tensor(array), declared))

    def assign(self, variable: Value, value: Any) -> None:
        """Later uses of the variable see `value`, as does the next run."""
        self._native.assign(_native(variable), _given(value))

    def read(self, variable: Value) -> Value:
        """What the variable holds at this point, whatever is assigned later."""
        return Value(self, self._native.read(_native(variable)))

    @overload
    def op(self, name: str, /, *inputs: Any, outputs: int, **attributes: Any) -> list[Value]: ...
    @overload
    def op(self, name: str, /, *inputs: Any, outputs: None = None, **attributes: Any) -> Value: ...
    def op(
        self, name: str, /, *inputs: Any, outputs: int | None = None, **attributes: Any
    ) -> Value | list[Value]:
        """An operator of ONNX's newest opset, or one with its domain in front.

        None leaves an optional input or attribute out. With `outputs`, it returns that many.
        """
        if outputs is not None and (not isinstance(outputs, int) or outputs < 1):
            raise Error(f"{name}: outputs must be a positive number, not {outputs!r}")
        given = {k: self._attribute(value) for k, value in attributes.items() if value is not None}
        results = self._native.op(_name(name), list(map(_operand, inputs)), given, outputs or 1)
        return Value(self, results[0]) if outputs is None else self._values(results)

    def call(self, model: Any, inputs: Mapping[str, Any]) -> dict[str, Value]:
        """Inlines a copy of an ONNX model, given as for `tenon.compile`. Returns its outputs."""
        if not isinstance(inputs, Mapping):
            raise Error(f"expected a dict of values by name, not {type(inputs).__name__}")
        given = {_name(name): _operand(value) for name, value in inputs.items()}
        results = self._native.call(*onnx_source(model), given)
        return {name: Value(self, value) for name, value in results}

    def if_else(self, condition: Any, then: Body, otherwise: Body | None = None) -> Any:
        """A run takes one branch, and makes only its assignments.

        Each is called once, with no arguments. The result is None, one value or a tuple of several.
        """
        branches = self._body(then), self._body(otherwise or (lambda: None))
        return self._unpacked(self._native.if_else(_given(condition), *branches))

    def loop(self, trips: Any, initial: Any, body: Body, condition: Body | None = None) -> Any:
        """Runs `body(i, *carried)` up to `trips` times, while `condition(*carried)` holds.

        The body returns the next carried values, and then any others, which are stacked along a new
        first axis. The result is None, one value or a tuple of several, as is `initial`.
        """
        asks = None if condition is None else self._body(condition)
        results = self._native.loop(_operand(trips), _several(initial), self._body(body), asks)
        return self._unpacked(results)

    def _values(self, natives: Sequence[_compiler.Value]) -> list[Value]:
        return [Value(self, native) for native in natives]

    def _unpacked(self, natives: Sequence[_compiler.Value]) -> Any:
        values = self._values(natives)
        return tuple(values) if len(values) > 1 else next(iter(values), None)

    def _body(self, body: Body) -> Callable[[list[_compiler.Value]], list[Any]]:
        if not callable(body):
            raise Error(f"expected a function that builds the body, not {type(body).__name__}")
        return lambda parameters: _several(body(*self._values(parameters)))

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, TensorType):
            return operands.tensor_type(value.dtype, value.shape)
        if isinstance(value, Subgraph):
            types = [self._attribute(parameter) for parameter in value.parameters]
            return operands.compiler().Subgraph.of(types, self._body(value.body))
        return operands.attribute(value)


def onnx_source(source: Any) -> tuple[bool, bytes]:
    """Whether it is a path, and that path or the model's bytes."""
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        return False, bytes(source)
    return True, as_path(source)
