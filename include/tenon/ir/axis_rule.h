// How axes pass through an operator. An axis of the result passes if any part of the result along
// it can be computed from the same part of the operands. Sharding, layout and the skipping of
// unused work all ask this, so an operator says it once, in the `axes` clause of its definition.
#pragma once

#include <functional>

#include "tenon/ir/graph.h"

namespace tenon {

/// Where one axis of a node's result comes from.
struct Passage {
  /// For each operand, its axis that runs along the result's, or nothing if it is read whole. An
  /// operand whose axis has size 1 is broadcast, and so are those past the end of the list.
  std::vector<std::optional<int64_t>> operand_axes;
  /// If an element depends on its own position, the attribute that is added to that position.
  std::string offset_attribute = {};

  /// The operands' axes line up with the result's from the back, as in broadcasting.
  static Passage aligned(const Node& node, int64_t axis);
  /// The same for some operands. The others are read whole.
  static Passage aligned(const Node& node, int64_t axis, const Ints& operands);
};

struct AxisRule {
  /// Gives nothing for an axis whose positions the node mixes.
  using Follow = std::function<std::optional<Passage>(const Node&, int64_t axis)>;

  /// Elementwise operators and views need none: their form gives it.
  Follow follow = {};

  /// If the operator works on its axes in any order: how many operands, from the first, are laid
  /// out like the result. The two lists name the attributes that change with the order.
  std::size_t reorderable_operands = 0;
  std::vector<std::string> attributes_naming_axes = {};
  std::vector<std::string> attributes_per_axis = {};

  /// It mixes the axis or axes in `attribute`. Along the others, its operands broadcast.
  static AxisRule along(const std::string& attribute);
  /// The same for the last `count` axes of the result.
  static AxisRule along_last(int64_t count);
  /// The same rule, for an operator that a transpose may move through. `per_axis` are its
  /// attributes that have an entry for each axis.
  AxisRule in_any_order(std::vector<std::string> per_axis = {}) const;
};

}  // namespace tenon
