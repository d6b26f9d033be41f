// What passes ask about a node's axes. The answers come from its operator's `AxisRule`, or from the
// operator's form where it has no rule.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

/// How an axis of the node's only result passes through it, if it does. The passage has an entry
/// for each operand. At least one has an axis, and each such axis is as long as the result's.
std::optional<Passage> follow_axis(const Node& node, int64_t axis);
/// The attributes with which the node computes `length` positions of an axis that passes, from the
/// same part of its operands. The caller adds the part's start to the passage's offset attribute.
Attributes attributes_for_part(const Node& node, int64_t axis, const Size& length);

/// Whether a transpose may move from the operator's operands to its result.
bool works_in_any_order(const Op& op);
/// Whether a transpose is likely to sink down to this value, as one does after a convolution.
bool follows_a_transpose(const Value* value);
/// The operands of such a node that are laid out like its result. They come first.
std::vector<Value*> reorderable_operands(const Node& node);
/// Its attributes for those operands as they were before a transpose by `permutation`.
Attributes attributes_before_transpose(const Node& node, const Ints& permutation);

}  // namespace tenon
