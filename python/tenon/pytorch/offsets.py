"""Makes Dynamo trace again when an input's place in its storage matters and has changed.

The offset that `as_strided` takes counts from the start of the storage, but Dynamo lets one graph
serve inputs that lie anywhere in theirs.
"""

from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource

from tenon.pytorch.translation import Node


def _addresses_storage(node: Node) -> bool:
    """Any of `as_strided` and its variants, as a function or a method, if it is given an offset."""
    name = getattr(node.target, "__name__", str(node.target))
    if node.op not in ("call_function", "call_method") or not name.startswith("as_strided"):
        return False
    position = 4 if name.startswith("as_strided_scatter") else 3
    return len(node.args) > position or "storage_offset" in node.kwargs


def guard_offsets(module: Any) -> None:
    """`module` is Dynamo's graph, which holds another for each checkpoint or branch."""
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    if not any(_addresses_storage(node) for graph in graphs for node in graph.nodes):
        return
    for node in module.graph.find_nodes(op="placeholder"):
        source, example = getattr(node, "_dynamo_source", None), node.meta.get("example_value")
        if (
            source is not None
            and isinstance(example, torch.Tensor)
            and example.layout == torch.strided
        ):
            int(example.storage_offset())  # fixes a symbolic one
            offset = TensorPropertySource(source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
