"""Fixes the symbolic arguments for which a kernel needs a constant, such as a stride.

Each becomes a guard, so Dynamo traces again for another value.
"""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from tenon.pytorch.tensor_types import traced

_SETTINGS = {
    "aten::convolution": {"stride", "padding", "dilation", "output_padding", "groups"},
    "aten::_fft_c2c": {"dim"},
    "torchvision::roi_align": {"pooled_height", "pooled_width"},
}


def _fixed(node: Any) -> Any:
    """Nothing can guard a number that depends on data."""
    return node if has_free_unbacked_symbols(traced(node)) else int(traced(node))


def fix_settings(graph: Any) -> None:
    for node in graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and node.target.name() in _SETTINGS:
            for position, argument in enumerate(node.target._schema.arguments[: len(node.args)]):
                if argument.name in _SETTINGS[node.target.name()]:
                    node.update_arg(position, map_arg(node.args[position], _fixed))
