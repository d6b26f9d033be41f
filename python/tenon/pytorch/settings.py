"""Fixes the symbolic arguments for which a kernel needs a constant, such as a stride.

Each becomes a guard, so Dynamo traces again for another value.
"""

from typing import Any

from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from tenon.pytorch.tensor_types import traced

# The positions of the settings among each operator's arguments.
_SETTINGS = {
    "aten.convolution.default": (3, 4, 5, 7, 8),
    "aten._fft_c2c.default": (1,),
    "torchvision.roi_align.default": (3, 4),
    "torchvision.deform_conv2d.default": range(5, 13),
}


def _fixed(node: Any) -> Any:
    """Nothing can guard a number that depends on data."""
    return node if has_free_unbacked_symbols(traced(node)) else int(traced(node))


def fix_settings(graph: Any) -> None:
    for node in graph.nodes:
        for position in _SETTINGS.get(str(node.target), ()):
            node.update_arg(position, map_arg(node.args[position], _fixed))
