// The queries, keys and values of an attention are products of one operand. As one product they are
// one step, with three times the tiles to share among threads.
#include <algorithm>
#include <map>

#include "ir/editing.h"
#include "ir/stored.h"
#include "passes/passes.h"
#include "tenon/ir/op.h"
#include "tenon/ops/term.h"

namespace tenon {
namespace {

/// A product with a stored matrix, perhaps with a bias, whose columns are then split into heads.
struct Projection {
  Node* product;
  Node* bias = nullptr;
  int bias_operand = 0;

  Value* result() const { return (bias != nullptr ? bias : product)->output(); }
  const Size& columns() const { return product->output()->shape().back(); }
  bool goes_with(const Projection& other) const {
    if (bias == nullptr || other.bias == nullptr) return bias == other.bias;
    return &bias->op() == &other.bias->op() && bias->attributes == other.bias->attributes &&
           bias_operand == other.bias_operand;
  }
};

bool is_weight(const Value* value, int64_t rank) {
  return value->rank() == rank && is_stored(viewed_source(value));
}

/// Nothing else could have joined its epilogue, and its readers take any strides between rows.
bool is_only_split_into_heads(const Value& value) {
  if (value.uses().size() != 1) return false;
  const Node& split = *value.uses()[0].user;
  const auto reorders = [](const Use& use) { return use.user->op().form == Form::View; };
  if (split.op().role != Role::Reshape) return false;
  const Shape& shape = split.output()->shape();
  const auto holds_the_columns = [&](int64_t axis) {
    return product(part(shape, axis)) == value.shape().back();
  };
  return shape.size() > 1 &&
         std::ranges::any_of(iota(0, std::ssize(shape) - 1), holds_the_columns) &&
         std::ranges::all_of(split.output()->uses(), reorders);
}

std::optional<Projection> as_projection(Node& node) {
  if (node.op().role != Role::MatrixProduct || !is_weight(node.input(1), 2) ||
      node.output()->uses().size() != 1) {
    return std::nullopt;
  }
  Projection projection{&node};
  const Use& use = node.output()->uses()[0];
  if (use.user->op().is_elementwise && use.user->inputs().size() == 2 &&
      use.user->parent() == node.parent()) {
    projection.bias = use.user;
    projection.bias_operand = 1 - static_cast<int>(use.operand);
    const Value* bias = use.user->input(projection.bias_operand);
    if (!is_weight(bias, 1) || bias->shape()[0] != projection.columns()) return std::nullopt;
  }
  return is_only_split_into_heads(*projection.result()) ? std::optional(projection) : std::nullopt;
}

void join(IrGraph& graph, const std::vector<Projection>& projections) {
  const Projection& first = projections[0];
  std::vector<Origin> origins;
  for (const Projection& projection : projections) {
    origins = concatenated(origins, projection.product->origins);
    if (projection.bias != nullptr) origins = concatenated(origins, projection.bias->origins);
  }
  Builder builder(graph, *first.product, origins);
  std::vector<Term> matrices;
  std::vector<Term> biases;
  for (const Projection& projection : projections) {
    matrices.emplace_back(builder, made_again(builder, projection.product->input(1)));
    if (projection.bias != nullptr)
      biases.emplace_back(builder,
                          made_again(builder, projection.bias->input(projection.bias_operand)));
  }
  Term all =
      call(first.product->op().name, {{builder, first.product->input()}, concat(matrices, 1)});
  if (first.bias != nullptr) {
    std::vector operands{all, all};
    operands[first.bias_operand] = concat(biases, 0);
    all = call(first.bias->op().name, operands, first.bias->attributes);
  }
  Size column = 0;
  for (const Projection& projection : projections) {
    projection.result()->replace_uses_with(slice(all, -1, column, projection.columns()));
    column += projection.columns();
  }
}

}  // namespace

void join_projections(IrGraph& graph) {
  std::vector<std::vector<Projection>> groups;
  std::multimap<std::pair<const Region*, const Value*>, std::size_t> by_operand;
  for (Node* node : all_nodes(graph.body())) {
    const std::optional<Projection> projection = as_projection(*node);
    if (!projection) continue;
    const std::pair<const Region*, const Value*> operand(node->parent(), node->input());
    const auto [begin, end] = by_operand.equal_range(operand);
    auto found = std::find_if(begin, end, [&](const auto& entry) {
      return groups[entry.second][0].goes_with(*projection);
    });
    if (found == end) {
      found = by_operand.emplace(operand, groups.size());
      groups.emplace_back();
    }
    groups[found->second].push_back(*projection);
  }
  for (const std::vector<Projection>& group : groups) {
    if (group.size() > 1) join(graph, group);
  }
  remove_dead_code(graph);
}

}  // namespace tenon
