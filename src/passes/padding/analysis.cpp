#include "passes/padding/analysis.h"

#include <algorithm>

#include "ir/axis_flow.h"
#include "ir/editing.h"
#include "ops/attention.h"

namespace tenon {
namespace {

bool varies_along(const Value* value, int64_t axis) {
  return -axis <= value->rank() && value->shape().end()[axis] != 1;
}

/// The axis of an operand, from the back, that runs along this one of the result.
struct Crossing {
  bool passes = false;
  std::optional<int64_t> axis = {};
};

Crossing cross(const Node& node, int64_t axis, std::size_t operand) {
  const Value& input = *node.input(operand);
  // Whether such an operand broadcasts may be left to the run, since it is spread anyway.
  if (node.op().is_elementwise && !node.op().axes.follow)
    return {true, varies_along(&input, axis) ? std::optional(axis) : std::nullopt};
  const std::optional<Passage> passage = follow_axis(node, axis + node.output()->rank());
  if (!passage || !passage->offset_attribute.empty()) return {};
  const std::optional<int64_t>& own = passage->operand_axes[operand];
  return {true, own ? std::optional(*own - input.rank()) : std::nullopt};
}

std::optional<Factor> in_result(const Node& node, std::size_t operand, const Factor& factor) {
  for (int64_t axis = -node.output()->rank(); axis < 0; ++axis) {
    if (cross(node, axis, operand).axis == factor.axis) return Factor{axis, factor.inner};
  }
  return std::nullopt;
}

}  // namespace

bool is_product_with_weights(const Node& node) {
  return node.op().role == Role::MatrixProduct && is_constant_expression(node.input(1));
}

PaddingAnalysis::PaddingAnalysis(const IrGraph& graph, const PaddedGrid& grid, const Value* mask)
    : graph_(graph), grid_(grid), mask_(mask), from_mask_{mask} {
  for (const Value* input : graph.body().parameters()) {
    if (!is_float(input->dtype()) || input->rank() < 3 || input->shape().back() == 1) continue;
    if (const auto place = grid.at_the_front_of(input->shape())) placements_.emplace(input, *place);
  }
  const std::vector<Node*> nodes = graph.body().nodes();
  for (Node* node : nodes) locate(*node);
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) find_readers(**next);
  std::ranges::reverse(packed_);
  for (const Value* input : graph.body().parameters()) {
    if (mask != nullptr && needed_whole_.contains(input)) obstacle_ = needed_whole_.at(input);
  }
}

const GridPlace* PaddingAnalysis::placement(const Value* value) const {
  const auto found = placements_.find(value);
  return found == placements_.end() ? nullptr : &found->second;
}

void PaddingAnalysis::locate(Node& node) {
  const auto reads = [&](const std::unordered_set<const Value*>& values) {
    return std::ranges::any_of(node.inputs(), [&](const Value* x) { return values.contains(x); });
  };
  const std::vector<Value*> results = node.outputs();
  if (reads(from_mask_)) from_mask_.insert(results.begin(), results.end());
  if (results.size() == 1 && is_pure(node)) {
    std::optional<GridPlace> place = follow(node);
    const auto is_located = [&](const Value* x) { return placements_.contains(x); };
    if (std::ranges::none_of(node.inputs(), is_located) && is_source(node))
      place = grid_.at_the_front_of(node.output()->shape());
    if (place) placements_.emplace(node.output(), *place);
    if (place && (reads(after_product_) || is_product_with_weights(node)))
      after_product_.insert(node.output());
  }
  // What follows a node that binds a symbol may use that symbol, so it cannot move up.
  is_order_fixed_ = is_order_fixed_ || (!after_product_.empty() && !is_pure(node));
  if (is_order_fixed_ || reads(late_) ||
      (results.size() == 1 && after_product_.contains(results[0])))
    late_.insert(results.begin(), results.end());
}

/// An embedding, or a product of rows that nothing has shown to be the grid's.
bool PaddingAnalysis::is_source(const Node& node) const {
  if (is_product_with_weights(node)) return node.input(1)->rank() == 2;
  return node.op().role == Role::Lookup && node.input()->rank() == 2 &&
         node.attributes.size("axis") == 0 && is_constant_expression(node.input());
}

std::optional<GridPlace> PaddingAnalysis::follow(const Node& node) const {
  const auto first = std::ranges::find_if(
      node.inputs(), [&](const Value* input) { return placements_.contains(input); });
  if (first == node.inputs().end()) return std::nullopt;
  const GridPlace& given = placements_.at(*first);
  if (node.op().role == Role::Reshape)
    return grid_.reshaped(given, node.input()->shape(), node.output()->shape());
  if (node.op().role == Role::Attention)
    return is_within_texts(node) ? std::optional(given) : std::nullopt;

  const std::size_t operand = first - node.inputs().begin();
  const std::optional<Factor> position = in_result(node, operand, given.position);
  const std::optional<Factor> text =
      given.text ? in_result(node, operand, *given.text) : std::nullopt;
  if (!position || text.has_value() != given.text.has_value()) return std::nullopt;
  const GridPlace result{text, *position};
  for (std::size_t i = 0; i < node.inputs().size(); ++i) {
    const std::optional<GridPlace> expected = placement_in_operand(node, result, i);
    const GridPlace* found = placement(node.input(i));
    if (found != nullptr && expected != *found) return std::nullopt;
    // An operand that has one side of the grid and cannot be spread over the other.
    const bool has_a_side =
        cross(node, position->axis, i).axis || (text && cross(node, text->axis, i).axis);
    if (has_a_side && !expected) return std::nullopt;
  }
  return result;
}

std::optional<GridPlace> PaddingAnalysis::placement_in_operand(const Node& node,
                                                               const GridPlace& result,
                                                               std::size_t operand) const {
  if (const GridPlace* known = placement(node.input(operand));
      known != nullptr && (node.op().role == Role::Reshape || node.op().role == Role::Attention)) {
    return *known;
  }
  const std::optional<int64_t> position = cross(node, result.position.axis, operand).axis;
  const std::optional<int64_t> text =
      result.text ? cross(node, result.text->axis, operand).axis : std::nullopt;
  if (position && (text || !result.text)) {
    return GridPlace{text ? std::optional(Factor{*text, result.text->inner}) : std::nullopt,
                     {*position, result.position.inner}};
  }
  const bool broadcasts = node.op().is_elementwise || position == result.position.axis;
  return (position || text) && broadcasts ? std::optional(result) : std::nullopt;
}

bool PaddingAnalysis::looks_at_padding(const Node& attention) const {
  const std::span<Value* const> masks = masks_of(attention);
  if (std::ranges::any_of(masks, [&](const Value* mask) { return late_.contains(mask); }))
    return true;
  const auto may_hide = [&](const Value* mask) {
    return mask_ != nullptr ? from_mask_.contains(mask) : !is_constant_expression(mask);
  };
  return attention.attributes.size("causal") == 0 && std::ranges::none_of(masks, may_hide);
}

bool PaddingAnalysis::is_within_texts(const Node& attention) const {
  const GridPlace* queries = placement(attention.input(0));
  if (queries == nullptr || looks_at_padding(attention) ||
      (attention.attributes.size("causal") != 0 &&
       attention.attributes.size("causal_offset") != 0)) {
    return false;
  }
  const auto fits = [&](std::size_t operand, int64_t axis) {
    const Value* x = attention.input(operand);
    const GridPlace* place = placement(x);
    return place != nullptr && place->has_positions_along(axis, x->shape(), grid_.length) &&
           place->text == queries->text && (!place->text || place->text->axis < -2);
  };
  return fits(0, -2) && fits(1, -1) && fits(2, -2);
}

bool PaddingAnalysis::reads_in_part(const Use& use) const {
  const Node& node = *use.user;
  if (node.parent() != &graph_.body()) return false;
  const Value* x = node.input(use.operand);
  const GridPlace& place = placements_.at(x);
  const int64_t axis = place.position.axis;
  const auto is_early = [&](std::size_t operand) {
    return !late_.contains(node.input(operand)) && !placements_.contains(node.input(operand));
  };
  const auto is_a_mask = [&](std::size_t operand, int64_t along) {
    return is_early(operand) && varies_along(node.input(operand), along) &&
           !is_constant_expression(node.input(operand));
  };
  if (node.op().role == Role::Scaling) return is_a_mask(1 - use.operand, axis);
  if (node.op().role == Role::Choice) return use.operand != 0 && is_a_mask(0, axis);
  if (node.op().role == Role::MatrixProduct)
    return use.operand == 1 && axis == -2 && is_a_mask(0, -1) &&
           (!place.text || place.text->axis < -2);
  if (node.op().role == Role::Attention) {
    return (use.operand == 1 || use.operand == 2) && !looks_at_padding(node) &&
           place.has_positions_along(use.operand == 1 ? -1 : -2, x->shape(), grid_.length) &&
           (!place.text || place.text->axis < -2);
  }
  if (node.op().role == Role::Slice) {
    const Size& count = node.output()->shape().end()[axis];
    return count.is_constant() && count != x->shape().end()[axis] && !is_order_fixed_;
  }
  if (use.operand != 0 || node.inputs().size() != 2 || !is_early(1)) return false;
  if (node.op().role == Role::Lookup) return node.attributes.size("axis") == axis + x->rank();
  return node.op().role == Role::Coordinates && node.attributes.size("batch_dims") == 0 &&
         axis + x->rank() < node.input(1)->shape().back().constant();
}

/// Users come first, so the needs of the node's result are known.
void PaddingAnalysis::find_readers(Node& node) {
  const bool is_located = node.output_count() == 1 && placements_.contains(node.output());
  const auto need = is_located ? needed_whole_.find(node.output()) : needed_whole_.end();
  const Node* culprit = need != needed_whole_.end() ? need->second : &node;
  if (is_located && need == needed_whole_.end()) {
    if (after_product_.contains(node.output())) packed_.push_back(&node);
    return;
  }
  if (is_located && (is_product_with_weights(node) || (mask_ != nullptr && is_source(node))))
    obstacle_ = culprit;
  if (node.op().form == Form::Yield && mask_ != nullptr) return;

  std::vector<Node*> readers{&node};
  for (const auto& region : node.regions()) readers = concatenated(readers, all_nodes(*region));
  for (Node* reader : readers) {
    for (int i = 0; i < std::ssize(reader->inputs()); ++i) {
      if (!placements_.contains(reader->input(i))) continue;
      if (!reads_in_part({reader, i})) {
        needed_whole_[reader->input(i)] = culprit;
      } else if (after_product_.contains(reader->input(i))) {
        partial_reads_.push_back({reader, i});
      }
    }
  }
}

}  // namespace tenon
