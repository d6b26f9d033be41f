"""Makes Dynamo trace again when an input's place in its storage matters and has changed.

The offset that `as_strided` takes counts from the start of the storage, but Dynamo lets one graph
serve inputs that lie anywhere in theirs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource

from tenon.pytorch.translation import Node

_WRITING_OPERATORS = {"setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow"}
_WRITING_OPERATORS |= {"iand", "ior", "ixor", "ilshift", "irshift"}


def _addresses_storage(node: Node) -> bool:
    """Any of `as_strided` and its variants, as a function or a method, if it is given an offset."""
    name = getattr(node.target, "__name__", str(node.target))
    if node.op not in ("call_function", "call_method") or not name.startswith("as_strided"):
        return False
    position = 4 if name.startswith("as_strided_scatter") else 3
    return len(node.args) > position or "storage_offset" in node.kwargs


def _writes_in_place(node: Node) -> bool:
    name = getattr(node.target, "__name__", str(node.target))
    is_call = node.op in ("call_function", "call_method")
    has_target = "out" in node.kwargs or bool(node.kwargs.get("inplace"))
    return is_call and (name.endswith("_") or name in _WRITING_OPERATORS or has_target)


def _nodes_of(module: Any) -> list[Node]:
    """`module` is Dynamo's graph, which holds another for each checkpoint or branch."""
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    return [node for graph in graphs for node in graph.nodes]


def may_lose_an_offset(module: Any, inputs: Sequence[Any]) -> bool:
    """Tracing replaces a tensor that is written with a new one, which starts its own storage."""
    nodes = _nodes_of(module)
    return (
        any(map(_addresses_storage, nodes))
        and any(map(_writes_in_place, nodes))
        and any(_is_strided(x) and x.storage_offset() != 0 for x in inputs)
    )


def _is_strided(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.layout == torch.strided


def guard_offsets(module: Any) -> None:
    if not any(map(_addresses_storage, _nodes_of(module))):
        return
    for node in module.graph.find_nodes(op="placeholder"):
        source, example = getattr(node, "_dynamo_source", None), node.meta.get("example_value")
        if source is not None and _is_strided(example):
            int(example.storage_offset())  # fixes a symbolic one
            offset = TensorPropertySource(source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
