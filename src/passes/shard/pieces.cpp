#include "passes/shard/pieces.h"

#include <algorithm>
#include <numeric>

#include "ir/editing.h"
#include "ops/collectives.h"
#include "ops/formulas.h"

namespace tenon {
namespace {

using Gain = Prospect::Gain;

/// Far more nodes than lie between two products of any layer. It bounds the recursion.
constexpr int max_depth = 200;

/// With `axis` as two: the periods, and the `length` positions in each.
Shape by_periods(Shape shape, const Cut& cut, const Size& length) {
  shape[cut.axis] = floor_div(shape[cut.axis], cut.period);
  shape.insert(shape.begin() + cut.axis + 1, length);
  return shape;
}

}  // namespace

Prospect Pieces::explore(Value* value, const Cut& cut, int depth) {
  if (const auto known = prospects_.find({value, cut}); known != prospects_.end())
    return known->second;
  const Node* node = value->producer();
  Prospect prospect{Gain::None, cut.extent};
  if (constant_in(value) != nullptr || stored_.contains(value)) {
    prospect.gain = Gain::Storage;
  } else if (node != nullptr && node->output_count() == 1 && is_pure(*node) && depth < max_depth) {
    prospect = explore_operands(*node, cut, depth);
  }
  return prospects_[{value, cut}] = prospect;
}

Prospect Pieces::explore_operands(const Node& node, const Cut& cut, int depth) {
  const Prospect nothing{Gain::None, cut.extent};
  const OperandCuts cuts = operand_cuts(node, cut).value_or(OperandCuts());
  Prospect prospect = nothing;
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    const std::optional<Cut>& own = cuts[i];
    if (!own) continue;
    const auto [gain, units] = explore(node.input(i), *own, depth + 1);
    const bool is_weight = node.op().role == Role::MatrixProduct && gain == Gain::Storage &&
                           is_constant_expression(node.input(i));
    prospect = {std::max(prospect.gain, is_weight ? Gain::Product : gain),
                std::gcd(prospect.units, units)};
  }
  const bool is_too_coarse = prospect.gain == Gain::Storage && prospect.units < ranks_;
  return prospect.gain == Gain::None || is_too_coarse ? nothing : prospect;
}

std::set<Value*> Pieces::divided_values(Value* value, const Cut& cut) {
  std::set<Value*> values;
  std::set<std::pair<Value*, Cut>> seen;
  for (std::vector<std::pair<Value*, Cut>> pending{{value, cut}}; !pending.empty();) {
    const auto [next, next_cut] = pending.back();
    pending.pop_back();
    if (explore(next, next_cut).gain != Gain::Product || !seen.emplace(next, next_cut).second)
      continue;
    values.insert(next);
    const OperandCuts cuts = operand_cuts(*next->producer(), next_cut).value_or(OperandCuts());
    for (std::size_t i = 0; i < cuts.size(); ++i) {
      if (const std::optional<Cut>& own = cuts[i])
        pending.emplace_back(next->producer()->input(i), *own);
    }
  }
  return values;
}

int64_t Pieces::start(const Split& split, int rank) const {
  const int64_t unit = split.units / ranks_ * rank + std::min<int64_t>(rank, split.units % ranks_);
  return split.cut.offset + unit * (split.cut.extent / split.units);
}

Size Pieces::length(const Shape& shape, const Split& split) const {
  return floor_div(shape[split.cut.axis], split.cut.period) * count(split, rank_);
}

Term Pieces::piece(const Term& whole, const Split& split) {
  Value* value = whole;
  const bool is_computed = explore(value, split.cut).gain != Gain::None &&
                           value->producer() != nullptr && constant_in(value) == nullptr;
  auto& made = made_[value];
  // A computed piece stands beside its original, so all readers share it. Each gets its own slice.
  const auto known = std::ranges::find(made, split, &std::pair<Split, Value*>::first);
  if (is_computed && known != made.end()) return whole.term(known->second);
  Value* result = is_computed ? computed(*value->producer(), split, whole.builder().graph())
                              : sliced(whole, split).value();
  made.emplace_back(split, result);
  return whole.term(result);
}

Term Pieces::sliced(const Term& whole, const Split& split) const {
  const Cut& cut = split.cut;
  if (whole.size(cut.axis) == cut.period)
    return slice(whole, cut.axis, start(split), count(split, rank_));
  Shape shape = whole.shape();
  shape[cut.axis] = length(shape, split);
  const Term periods = reshape(whole, by_periods(whole.shape(), cut, cut.period));
  return reshape(slice(periods, cut.axis + 1, start(split), count(split, rank_)), shape);
}

Value* Pieces::computed(Node& node, const Split& split, IrGraph& graph) {
  Builder builder(graph, node, node.origins);
  const OperandCuts cuts = operand_cuts(node, split.cut).value_or(OperandCuts());
  std::vector<Value*> operands = node.inputs();
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    if (const std::optional<Cut>& own = cuts[i])
      operands[i] = piece({builder, operands[i]}, {*own, split.units});
  }
  const Size own_length = length(node.output()->shape(), split);
  return builder.node(node.op().name, operands, attributes_for_piece(node, split.cut, own_length))
      .output();
}

Term Pieces::gather(const Term& piece, const Split& split, const Shape& shape) const {
  const int64_t axis = split.cut.axis + 1;
  const Term periods = reshape(piece, by_periods(shape, split.cut, count(split, rank_)));
  if (split.units % ranks_ == 0) return reshape(all_gather(periods, axis, ranks_), shape);

  // Every rank sends as much as the first, and the padding is dropped.
  const Term padded = pad_axis(periods, axis, 0, count(split, 0) - count(split, rank_));
  const Term all = all_gather(unsqueeze(padded, {0}), 0, ranks_);
  std::vector<Term> parts;
  parts.reserve(ranks_);
  for (int rank = 0; rank < ranks_; ++rank)
    parts.push_back(slice(slice(all, 0, rank, 1), axis + 1, 0, count(split, rank)));
  return reshape(concat(parts, axis + 1), shape);
}

}  // namespace tenon
