"""Splits a traced graph into regions that Tenon compiles, and what PyTorch runs between them.

Views and arithmetic on sizes belong to neither side: each reader replays them from their source.
So a region returns only tensors that own their memory, with the strides that tracing gave them,
and every result aliases just what it does in eager mode.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch

from tenon._core import Error
from tenon.pytorch.builder import Value
from tenon.pytorch.complex_values import loaded
from tenon.pytorch.data_sizes import is_item, sources_of_symbols, symbols_that_are_sizes
from tenon.pytorch.lower import LOWERINGS
from tenon.pytorch.lower.table import Table
from tenon.pytorch.region import Region, RegionTranslation
from tenon.pytorch.tensor_types import (
    SYMBOLIC,
    TensorType,
    UnsupportedError,
    formula,
    number_type,
    traced,
)
from tenon.pytorch.translation import Node, Translation, is_number, is_write

_SIZE_QUERIES = {
    getattr(torch.ops.aten, name)
    for name in ("sym_size", "sym_stride", "sym_numel", "sym_storage_offset")
}
# Checks of types, which tracing has made, and hints to the tracer.
_IDLE = {
    torch.ops.aten._assert_tensor_metadata.default,
    torch.ops.aten.sym_constrain_range.default,
    torch.ops.aten.sym_constrain_range_for_size.default,
}


class _Trial(Translation):
    """Finds out whether nodes can be translated."""

    def fetch(self, node: Node) -> Any:
        if not isinstance(traced(node), torch.Tensor):
            raise UnsupportedError("an operand that is no tensor")
        known = TensorType.of_memory(traced(node))
        return loaded(Value(self, node.name, known.dtype.to_real()), known)

    def symbol(self, symbol: Any) -> Value:
        return Value(self, symbol.name, number_type(symbol))

    def random_key(self) -> Value:
        return self.value(0, torch.int64)


def is_bookkeeping(node: Node) -> bool:
    """Whether the node reads no tensor's elements, and gives no tensor."""
    if node.target in _IDLE or getattr(node.target, "overloadpacket", None) in _SIZE_QUERIES:
        return True
    return all(map(is_number, node.all_input_nodes)) and (is_number(node) or traced(node) is None)


def lacking_operators(graph: Any, lowerings: Table = LOWERINGS) -> dict[Node, str]:
    """The nodes that cannot be translated, each with its operator and any reason."""
    trial = _Trial(lowerings)
    lacking = {}
    for node in graph.nodes:
        if node.op != "call_function" or node.target is operator.getitem or is_bookkeeping(node):
            continue
        try:
            trial.translate(node)
        except UnsupportedError as reason:
            lacking[node] = f"{node.target} ({reason})" if str(reason) else str(node.target)
    return lacking


def _is_view(node: Node) -> bool:
    return bool(getattr(node.target, "is_view", False))


class Partition:
    """Each node in `lacking` ends a region, and so does a view whose size is a new symbol."""

    def __init__(self, graph: Any, lacking: set[Node]) -> None:
        self._graph = graph
        self._replayed: set[Node] = set()
        self._regions: dict[Node, list[Node]] = {}  # from each compiled node to all of its region
        self._measured = sources_of_symbols(graph)
        self._size_symbols = symbols_that_are_sizes(graph)
        self._assign(lacking | set(filter(_is_view, self._measured)))
        self._outer = torch.fx.Graph()
        self._copies: dict[Node, Node] = {}

    def _assign(self, lacking: set[Node]) -> None:
        region: list[Node] = []
        for node in self._graph.nodes:
            if node in lacking:
                region = []
            elif node.op != "call_function":
                continue
            elif node.target is operator.getitem:
                if node.args[0] in self._replayed:
                    self._replayed.add(node)
                elif node.args[0] in self._regions:
                    self._regions[node] = self._regions[node.args[0]]
                    self._regions[node].append(node)
            elif is_bookkeeping(node) or _is_view(node):
                self._replayed.add(node)
            else:
                self._regions[node] = region
                region.append(node)

    def _sources(self, node: Node, reads_numbers: bool) -> Iterator[Node]:
        """The nodes whose results must exist for `node` to run."""
        for operand in node.all_input_nodes:
            if operand not in self._replayed:
                yield operand
            elif reads_numbers or not is_number(operand):
                yield from self._sources(operand, reads_numbers)

    def _is_check(self, node: Node) -> bool:
        return node in self._replayed and traced(node) is None and node.target not in _IDLE

    def _escaping(self) -> set[Node]:
        """What gives a symbol its value is among them, since any later region may need that."""
        return self._measured | {
            source
            for node in self._graph.nodes
            if node not in self._replayed or self._is_check(node)
            for source in self._sources(node, reads_numbers=node not in self._regions)
            if self._regions.get(source) is not self._regions.get(node)
        }

    def _outside(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self._outer.node_copy(node, self._outside)
        return self._copies[node]

    def _symbol_source(self, symbol: Any) -> Node:
        for node, copy in self._copies.items():
            value = traced(node)
            if isinstance(value, SYMBOLIC) and formula(value) == symbol:
                return copy
            if isinstance(value, torch.SymBool) and formula(value) == sympy.Eq(symbol, 1):
                return self._outer.call_function(int, (copy,))
            if isinstance(value, torch.Tensor) and value.layout == torch.strided:
                for query, sizes in (("size", value.shape), ("stride", value.stride())):
                    for axis, size in enumerate(sizes):
                        if isinstance(formula(size), sympy.Symbol) and formula(size) == symbol:
                            return self._outer.call_method(query, (copy, axis))
        raise Error(f"no input of the graph gives the symbolic size {symbol}")

    def _call(self, nodes: list[Node], results: list[Node], runner: Callable[..., Any]) -> None:
        translation = RegionTranslation(self._replayed, self._size_symbols)
        region: Region = translation.finish(nodes, results)
        if not region.outputs and not region.writes:
            return
        operands = [self._outside(node) for node in translation.operands]
        numbers = [self._symbol_source(symbol) for symbol in region.symbols]
        run = runner(region, translation.operands)
        call = self._outer.call_function(run, (operands, tuple(numbers)))
        for position, node in enumerate(results):
            result = self._outer.call_function(operator.getitem, (call, position))
            self._copies[node] = (
                self._outer.call_method("item", (result,)) if is_item(node) else result
            )
        for node in filter(is_write, nodes):
            self._copies[node] = self._outside(node.args[0])

    def outer_graph(self, runner: Callable[[Region, list[Node]], Any]) -> Any:
        """The graph with a call for each region, to what `runner` makes of it and its inputs."""
        escaping = self._escaping()
        checks = []
        for node in self._graph.nodes:
            region = self._regions.get(node)
            if region is not None and node is region[-1]:
                results = [each for each in region if each in escaping and not is_write(each)]
                self._call(region, results, runner)
            elif self._is_check(node):
                checks.append(node)
            elif region is None and node not in self._replayed:
                for check in checks if node.op == "output" else ():
                    self._outside(check)
                self._outside(node)
        return self._outer
