#include "passes/shard/cuts.h"

#include "ir/axis_flow.h"

namespace tenon {
namespace {

using MaybeCuts = std::optional<OperandCuts>;

/// The whole number by which `b` must be multiplied to give `a`, or 0 if there is none.
int64_t ratio(const Size& a, const Size& b) {
  const auto leading = [](const Size& size) {
    return size.is_constant() ? size.constant() : size.terms()[0].coefficient;
  };
  const int64_t factor = leading(b) == 0 ? 0 : leading(a) / leading(b);
  return a == b * factor ? factor : 0;
}

/// A period of the result is a run of elements, which must be a period of one of the input's axes.
MaybeCuts through_reshape(const Node& node, const Cut& cut) {
  const Shape& from = node.input()->shape();
  const Shape& to = node.output()->shape();
  const Size run = cut.period * product(part(to, cut.axis + 1));
  const Size run_count = floor_div(product(part(to, 0, cut.axis + 1)), cut.period);
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    // Symbols may leave one side of the axis undecided, and the other is enough.
    int64_t period = ratio(run, product(part(from, axis + 1)));
    if (period == 0) period = ratio(product(part(from, 0, axis + 1)), run_count);
    if (period < 2 || floor_mod(from[axis], period) != 0) continue;
    const int64_t offset = cut.offset * period;
    const int64_t extent = cut.extent * period;
    if (offset % cut.period != 0 || extent % cut.period != 0) break;
    return OperandCuts{Cut{axis, period, offset / cut.period, extent / cut.period}};
  }
  return std::nullopt;
}

MaybeCuts through_slice(const Node& node, const Cut& cut) {
  const Size& whole = node.input()->shape()[cut.axis];
  const Size& length = node.output()->shape()[cut.axis];
  const Size& start = node.attributes.sizes("starts")[cut.axis];
  if (node.attributes.sizes("steps")[cut.axis] != 1) return std::nullopt;
  if (length == whole) return OperandCuts{cut};
  if (length != cut.period || !whole.is_constant() || !start.is_constant()) return std::nullopt;
  return OperandCuts{Cut{cut.axis, whole.constant(), cut.offset + start.constant(), cut.extent}};
}

MaybeCuts through_whole_axis(const Node& node, const Cut& cut) {
  const std::optional<Passage> passage = follow_axis(node, cut.axis);
  // A piece has a run of positions in each period, which no one offset describes.
  if (!passage || !passage->offset_attribute.empty()) return std::nullopt;
  OperandCuts cuts;
  for (const std::optional<int64_t>& axis : passage->operand_axes) {
    cuts.push_back(axis ? std::optional(Cut{*axis, cut.period, cut.offset, cut.extent})
                        : std::nullopt);
  }
  return cuts;
}

}  // namespace

std::optional<Cut> Cut::across(const Value* value, int64_t axis) {
  axis = normal_axis(axis, value->rank());
  const Size& size = value->shape()[axis];
  if (!size.is_constant() || size.constant() < 2) return std::nullopt;
  return Cut{axis, size.constant(), 0, size.constant()};
}

MaybeCuts operand_cuts(const Node& node, const Cut& cut) {
  // A cut can also lie within an axis that is merged, split or shortened.
  if (node.op().role == Role::Reshape) return through_reshape(node, cut);
  if (node.op().role == Role::Slice) return through_slice(node, cut);
  return through_whole_axis(node, cut);
}

Attributes attributes_for_piece(const Node& node, const Cut& cut, const Size& length) {
  Attributes attributes = attributes_for_part(node, cut.axis, length);
  if (node.op().role == Role::Slice) {
    // The operand's cut has taken over the start.
    Shape starts = attributes.sizes("starts");
    starts[cut.axis] = 0;
    attributes.set("starts", starts);
  }
  return attributes;
}

}  // namespace tenon
