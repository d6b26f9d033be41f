"""Sizes and numbers that depend on data. Tracing gives each a symbol that no input has a value for,
which PyTorch calls unbacked."""

from typing import Any

import sympy
import torch
from torch.utils._sympy.symbol import SymT, symbol_is_type

from tenon.pytorch.tensor_types import SYMBOLIC, Shape, formula, symbols_in, traced

aten = torch.ops.aten
Node = Any

# Dynamo passes a Python float as a tensor, so its symbol is read from data too.
_KINDS = (SymT.UNBACKED_INT, SymT.UNBACKED_FLOAT, SymT.FLOAT)
_NMS = "torchvision.nms.default"


def data_symbols(sizes: Shape) -> list[Any]:
    return [symbol for symbol in symbols_in(sizes) if symbol_is_type(symbol, _KINDS)]


def is_item(node: Node) -> bool:
    return node.target is aten._local_scalar_dense.default


def _shape_of(node: Node) -> Shape:
    value = traced(node)
    return [formula(size) for size in value.shape] if isinstance(value, torch.Tensor) else []


def symbols_that_are_sizes(graph: Any) -> set[Any]:
    """Those that are the length of an axis, and so not negative, which SymPy does not know."""
    return {size for node in graph.nodes for size in _shape_of(node) if type(size) is sympy.Symbol}


def sources_of_symbols(graph: Any) -> set[Node]:
    """Each `item()`, and for each other symbol the first tensor that has it in its shape."""
    seen: set[Any] = set()
    sources = set()
    for node in graph.nodes:
        is_number = isinstance(traced(node), SYMBOLIC)
        symbols = set(data_symbols([formula(traced(node))] if is_number else _shape_of(node)))
        if is_item(node) or (symbols - seen and not is_number):
            sources.add(node)
        seen |= symbols
    return sources


def drop_needless_assertions(graph: Any) -> None:
    """torchvision tells tracing that `nms` keeps two boxes or more, but it may keep fewer. And a
    model has no use for where in its storage a view starts."""
    counts = [_shape_of(node)[0] for node in graph.nodes if str(node.target) == _NMS]
    false = [sympy.Ge(count, 2) for count in counts]
    queries = graph.find_nodes(op="call_function", target=aten.sym_storage_offset.default)
    offsets = {formula(traced(node)) for node in queries} - symbols_that_are_sizes(graph)
    offsets -= {formula(traced(node)) for node in graph.nodes if is_item(node)}
    for node in graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
        if asserted(node) in false or offsets.intersection(data_symbols([asserted(node)])):
            graph.erase_node(node)


def asserted(assertion: Node) -> Any:
    condition = assertion.args[0]
    is_computed = isinstance(condition, torch.fx.Node)
    return sympy.sympify(formula(traced(condition)) if is_computed else condition)
