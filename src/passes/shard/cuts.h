// Cuts, which say how a value is divided among ranks, and how they pass through operators.
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

/// `axis` is a whole number of periods. In each, the positions from `offset` to below `offset +
/// extent` are divided among the ranks. The heads of a [batch * heads] axis are such a cut, and so
/// are the keys in the columns of a joint projection for queries, keys and values.
struct Cut {
  int64_t axis;
  int64_t period;
  int64_t offset;
  int64_t extent;

  /// All of an axis, if its size is a constant. A negative axis counts from the back.
  static std::optional<Cut> across(const Value* value, int64_t axis);
  /// Whether the ranks' pieces make up the whole value.
  bool is_complete() const { return extent == period; }
  auto operator<=>(const Cut&) const = default;
};

/// For each operand, its cut, or nothing if it is needed whole.
using OperandCuts = std::vector<std::optional<Cut>>;

/// What a node needs to compute just a piece of its result. Nothing if it mixes that axis.
std::optional<OperandCuts> operand_cuts(const Node& node, const Cut& cut);
/// The attributes with which it does so, for a piece that is `length` long on the cut axis.
Attributes attributes_for_piece(const Node& node, const Cut& cut, const Size& length);

}  // namespace tenon
