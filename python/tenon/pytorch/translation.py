"""Translates the nodes of a traced graph through the table."""

import operator
from typing import Any

import torch
from torch.fx.node import map_aggregate

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.lower import LOWERINGS
from tenon.pytorch.tensor_types import SYMBOLIC, TensorType, UnsupportedError, formula

Node = Any


def traced(node: Node) -> Any:
    """The fake tensor, the list of them or the number that tracing gave the node."""
    return node.meta.get("val")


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

    def __init__(self) -> None:
        super().__init__()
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
        elif node.target in LOWERINGS:
            result = self._lower(node)
        else:
            raise UnsupportedError()
        self.values[node] = result
        return result

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._operand(item) for item in argument]
        return self.read(argument) if isinstance(argument, torch.fx.Node) else formula(argument)

    def _lower(self, node: Node) -> Value | list[Value]:
        lowering = LOWERINGS[node.target]
        operands = self._operand(_arguments(node))
        types = map_aggregate(traced(node), TensorType.of)
        self.origin = node.name
        self.result = types if isinstance(types, TensorType) else types[0]
        # An entry may leave out the last of the operator's arguments.
        results = lowering(self, *operands[: lowering.__code__.co_argcount - 1])
        if isinstance(results, Value):
            return results.to(types.dtype).typed(types)
        return [
            value.to(each.dtype).typed(each) for value, each in zip(results, types, strict=True)
        ]
