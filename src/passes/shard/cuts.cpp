#include "passes/shard/cuts.h"

#include <algorithm>

#include "tenon/ir/op.h"

namespace tenon {
namespace {

using MaybeCuts = std::optional<OperandCuts>;

Cut on_axis(Cut cut, int64_t axis) {
  cut.axis = axis;
  return cut;
}

/// For operands whose axes line up with the result's from the back. The rest are needed whole.
MaybeCuts broadcasting(const Node& node, const Cut& cut, const Ints& operands) {
  const Value& result = *node.output();
  OperandCuts cuts(node.inputs().size());
  for (const int64_t i : operands) {
    const Shape& shape = node.input(i)->shape();
    const int64_t axis = cut.axis - result.rank() + std::ssize(shape);
    if (axis < 0 || shape[axis] == 1) continue;
    if (shape[axis] != result.shape()[cut.axis]) return std::nullopt;
    cuts[i] = on_axis(cut, axis);
  }
  return cuts;
}

MaybeCuts broadcasting(const Node& node, const Cut& cut) {
  return broadcasting(node, cut, iota(0, std::ssize(node.inputs())));
}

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

MaybeCuts through_gather(const Node& node, const Cut& cut) {
  const int64_t axis = node.attributes.integer("axis");
  const int64_t index_rank = node.input(1)->rank();
  if (cut.axis < axis) return OperandCuts{cut, std::nullopt};
  if (cut.axis < axis + index_rank) return OperandCuts{std::nullopt, on_axis(cut, cut.axis - axis)};
  return OperandCuts{on_axis(cut, cut.axis - index_rank + 1), std::nullopt};
}

/// For operators that work along one axis, and whose operands agree on the others.
MaybeCuts beside_axis(const Node& node, const Cut& cut) {
  const auto is_as_long = [&](const Value* input) {
    return input->shape()[cut.axis] == node.output()->shape()[cut.axis];
  };
  if (node.attributes.integer("axis") == cut.axis ||
      !std::ranges::all_of(node.inputs(), is_as_long))
    return std::nullopt;
  return OperandCuts(node.inputs().size(), cut);
}

/// Whether the node is a reduction or a normalisation that leaves `axis` alone.
bool keeps_apart(const Node& node, int64_t axis) {
  const Attribute* axes = node.attributes.find("axes");
  return axes != nullptr && std::ranges::count(std::get<Shape>(*axes), Size(axis)) == 0 &&
         (node.op().form == Form::Element || node.op().form == Form::Decomposed);
}

}  // namespace

std::optional<Cut> Cut::across(const Value* value, int64_t axis) {
  axis = normal_axis(axis, value->rank());
  const Size& size = value->shape()[axis];
  if (!size.is_constant() || size.constant() < 2) return std::nullopt;
  return Cut{axis, size.constant(), 0, size.constant()};
}

MaybeCuts operand_cuts(const Node& node, const Cut& cut) {
  const int64_t from_back = cut.axis - node.output()->rank();
  if (node.op().is_elementwise || node.op().form == Form::Copy || node.is("Expand") ||
      keeps_apart(node, cut.axis)) {
    return broadcasting(node, cut);
  }
  if (node.is("Reshape")) return through_reshape(node, cut);
  if (node.is("Slice")) return through_slice(node, cut);
  if (node.is("Transpose"))
    return OperandCuts{on_axis(cut, node.attributes.integers("perm")[cut.axis])};
  if (node.is("Gather")) return through_gather(node, cut);
  if (node.is("Concat") || node.is("GatherElements") || node.is("ScatterElements"))
    return beside_axis(node, cut);
  if (node.is("MatMul")) {
    return from_back < -2 ? broadcasting(node, cut) : broadcasting(node, cut, {from_back + 2});
  }
  if (node.is("Attention") && from_back < -2) return broadcasting(node, cut);
  if (node.is("Attention") && from_back == -1) return broadcasting(node, cut, {2});
  return std::nullopt;
}

Attributes attributes_for_piece(const Node& node, const Cut& cut, const Size& length) {
  Attributes attributes = node.attributes;
  const auto change = [&](std::string_view name, const Size& size) {
    if (node.op().form != Form::View || attributes.find(name) == nullptr) return;
    Shape sizes = attributes.sizes(name);
    sizes[cut.axis] = size;
    attributes.set(name, sizes);
  };
  change("shape", length);
  change("starts", 0);
  return attributes;
}

}  // namespace tenon
