"""Splits a training graph into its two passes so that each random number is drawn just once.

PyTorch's partitioner merges equal nodes, and knows only some random operators not to merge. To save
memory it may also leave any operator to be repeated in the backward graph, but it replays the
generator only for those in a checkpoint.
"""

from typing import Any

import torch
from torch._functorch import config
from torch._functorch.compile_utils import rand_ops
from torch._functorch.partitioners import min_cut_rematerialization_partition

from tenon.pytorch.tensor_types import traced
from tenon.pytorch.translation import Node

# It is tagged as random, but refuses any dropout.
_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default


def _is_random(node: Node) -> bool:
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and node.target is not _ATTENTION


def _would_merge_draws(graph: Any) -> bool:
    """Operands are not compared, since they may be merged first."""
    packets = (node.target.overloadpacket for node in filter(_is_random, graph.nodes))
    calls = [packet for packet in packets if packet not in rand_ops]
    return len(set(calls)) < len(calls)


def _values_to_save(draw: Node) -> list[Node]:
    """Those of its results that are read. Dropout needs only the mask that it makes of them."""
    users = list(draw.users)
    is_tuple = not isinstance(traced(draw), torch.Tensor)
    is_masked = (
        len(users) == 1
        and users[0].all_input_nodes == [draw]
        and getattr(traced(users[0]), "dtype", None) == torch.bool
    )
    return users if is_tuple or is_masked else [draw]


def _save_repeated_draws(forward: Any, backward: Any, output_count: int) -> None:
    """The forward graph returns its outputs, the saved tensors and then the saved sizes. The
    backward graph takes the sizes first. A node that is in both graphs has one name."""
    originals = {node.name: node for node in forward.nodes}
    draws = [node for node in backward.nodes if node.name in originals and _is_random(node)]
    inputs = backward.find_nodes(op="placeholder")
    saved = []
    for node in [value for draw in draws for value in _values_to_save(draw)]:
        if node.name not in originals:
            with forward.inserting_after(originals[node.all_input_nodes[0].name]):
                originals[node.name] = forward.node_copy(node, lambda draw: originals[draw.name])
        saved.append(originals[node.name])
        first_tensor = next(each for each in inputs if isinstance(traced(each), torch.Tensor))
        with backward.inserting_before(first_tensor):
            stand_in = backward.placeholder(f"saved_{node.name}")
        stand_in.meta["val"] = traced(node)
        node.replace_all_uses_with(stand_in)
    if saved:
        backward.eliminate_dead_code(lambda node: node.is_impure(impure_random=False))
        results = forward.output_node().args[0]
        forward.output_node().args = ((*results[:output_count], *saved, *results[output_count:]),)


def split_passes(joint: Any, *args: Any, num_fwd_outputs: int, **kwargs: Any) -> tuple[Any, Any]:
    with config.patch(cse=config.cse and not _would_merge_draws(joint.graph)):
        forward, backward = min_cut_rematerialization_partition(
            joint, *args, num_fwd_outputs=num_fwd_outputs, **kwargs
        )
    _save_repeated_draws(forward.graph, backward.graph, num_fwd_outputs)
    forward.recompile()
    backward.recompile()
    return forward, backward
