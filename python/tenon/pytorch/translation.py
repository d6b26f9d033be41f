"""Translates the nodes of a traced graph through the table."""

import operator
from collections.abc import Set
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.complex_values import Complex
from tenon.pytorch.data_sizes import data_symbols, is_item
from tenon.pytorch.lower import COMPLEX_LOWERINGS
from tenon.pytorch.lower.table import Table, call
from tenon.pytorch.tensor_types import (
    SYMBOLIC,
    TensorType,
    UnsupportedError,
    formula,
    number_type,
    traced,
)

Node = Any


def is_number(node: Node) -> bool:
    return isinstance(traced(node), (*SYMBOLIC, int, float))


def is_write(node: Node) -> bool:
    """Tracing leaves one kind of write: of an input's final value, at the end of the graph."""
    return bool(node.target is torch.ops.aten.copy_.default)


def _arguments(node: Node) -> list[Any]:
    """All that the schema lists, in its order."""
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


class Translation(Builder):
    """A subclass says where the tensors and symbols that its nodes read come from."""

    def __init__(self, lowerings: Table, size_symbols: Set[Any] = frozenset()) -> None:
        super().__init__()
        self._lowerings = lowerings
        self.size_symbols = size_symbols
        self.values: dict[Node, Any] = {}

    def fetch(self, node: Node) -> Any:
        """The value of a node that has not been translated."""
        raise NotImplementedError

    def read(self, node: Node) -> Any:
        if is_number(node):
            return formula(traced(node))
        if node not in self.values:
            self.values[node] = self.fetch(node)
        return self.values[node]

    def translate(self, node: Node) -> Any:
        if node.target is operator.getitem:
            result = self.read(node.args[0])[node.args[1]]
        elif is_item(node):
            result = self._item(node)
        elif str(node.target) in self._lowerings or str(node.target) in COMPLEX_LOWERINGS:
            result = self._lower(node)
        else:
            raise UnsupportedError()
        self.values[node] = result
        return result

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._operand(item) for item in argument]
        return self.read(argument) if isinstance(argument, torch.fx.Node) else formula(argument)

    def _lower(self, node: Node) -> Any:
        operands = self._operand(_arguments(node))
        self.origin = node.name
        self.results = [TensorType.of(tensor) for tensor in tree_leaves(traced(node))]
        self.result = self.results[0].of_a_part()
        takes_complex = any(isinstance(x, Complex) for x in tree_leaves(operands))
        is_complex = takes_complex or self.results[0].dtype.is_complex
        lowering = (COMPLEX_LOWERINGS if is_complex else self._lowerings).get(str(node.target))
        if lowering is None:
            raise UnsupportedError("complex numbers" if is_complex else "real numbers")
        results = call(lowering, self, operands)
        values = [
            value.to(known.dtype).typed(known)
            for value, known in zip(tree_leaves(results), self.results, strict=True)
        ]
        return values if isinstance(results, list) else values[0]

    def _item(self, node: Node) -> Value:
        """Tracing gives a boolean the formula `symbol == 1`."""
        x, number = self.read(node.args[0]), formula(traced(node))
        if not isinstance(x, Value):
            raise UnsupportedError("complex numbers")
        self.origin = node.name
        scalar = x.reshape([])
        for symbol in data_symbols([number]):
            value = scalar.to(number_type(symbol))
            if symbol in self.size_symbols:
                value = self.value(self.as_size(value), torch.int64)
            if number == symbol or x.dtype == torch.bool:
                self.define(symbol, value)
        return scalar.to(number_type(number))
