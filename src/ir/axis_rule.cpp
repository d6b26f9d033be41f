#include "tenon/ir/axis_rule.h"

#include <algorithm>

namespace tenon {
namespace {

bool names_axis(const Node& node, const std::string& attribute, int64_t axis) {
  const bool is_list = std::get_if<Shape>(node.attributes.find(attribute)) != nullptr;
  const Ints named =
      is_list ? node.attributes.integers(attribute) : Ints{node.attributes.integer(attribute)};
  return std::ranges::any_of(
      named, [&](int64_t other) { return normal_axis(other, node.output()->rank()) == axis; });
}

}  // namespace

Passage Passage::aligned(const Node& node, int64_t axis) {
  return aligned(node, axis, iota(0, std::ssize(node.inputs())));
}

Passage Passage::aligned(const Node& node, int64_t axis, const Ints& operands) {
  Passage passage;
  passage.operand_axes.resize(node.inputs().size());
  for (const int64_t i : operands) {
    if (i >= std::ssize(node.inputs())) continue;  // an optional one that was left out
    const int64_t own = axis - node.output()->rank() + node.input(i)->rank();
    if (own >= 0) passage.operand_axes[i] = own;
  }
  return passage;
}

AxisRule AxisRule::along(const std::string& attribute) {
  const auto follow = [attribute](const Node& node, int64_t axis) -> std::optional<Passage> {
    if (names_axis(node, attribute, axis)) return std::nullopt;
    return Passage::aligned(node, axis);
  };
  return {.follow = follow, .attributes_naming_axes = {attribute}};
}

AxisRule AxisRule::along_last(int64_t count) {
  return {.follow = [count](const Node& node, int64_t axis) -> std::optional<Passage> {
    if (axis >= node.output()->rank() - count) return std::nullopt;
    return Passage::aligned(node, axis);
  }};
}

AxisRule AxisRule::in_any_order(std::vector<std::string> per_axis) const {
  AxisRule rule = *this;
  rule.reorderable_operands = SIZE_MAX;
  rule.attributes_per_axis = std::move(per_axis);
  return rule;
}

}  // namespace tenon
