// Questions and edits that several passes share.
#pragma once

#include <functional>

#include "tenon/ir/graph.h"

namespace tenon {

/// Whether removing the node changes nothing: no one reads its results or its symbols.
bool is_dead(const Node& node);
/// Erases `node` if it is dead, and then whatever only it kept alive. `erasing` hears of each node.
void erase_if_dead(Node& node, const std::function<void(Node&)>& erasing = {});

/// The value that `value` is a view of, through any number of views.
Value* viewed_source(Value* value);
const Value* viewed_source(const Value* value);
/// Follows `index` in `result` up through the views to `source`.
Index index_in(const Value* source, const Value* result, Index index);
/// Whether a few nodes compute the value from constants, so that folding will make it one.
bool is_constant_expression(const Value* value);
/// Whether the node's result holds its input's elements in the same row-major order.
bool keeps_order(const Node& view);
/// Whether it is a copy that no pass may remove.
bool is_pinned(const Node& node);
bool is_collective(const Node& node);
std::vector<Node*> collectives_in(const IrGraph& graph);
/// Whether the node may be computed at another time, or stand for an equal one.
bool is_pure(const Node& node);
/// Whether the node's attributes and results mention no symbol.
bool is_static(const Node& node);
/// The tuned operator that a step computes: the node itself, one fused into it, or null.
const Node* anchor_of(const Node& step);
/// Whether an output of the graph is fed to the input of this number.
bool is_state(const IrGraph& graph, int input);

}  // namespace tenon
