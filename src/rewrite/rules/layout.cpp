// Channels-last layout. Each convolution and pool arrives between two transposes. These rules push
// a transpose down through the operators that do not mind the order of axes, until it meets the
// next one and they cancel.
#include <algorithm>

#include "ir/axis_flow.h"
#include "ir/editing.h"
#include "rewrite/builtin.h"

namespace tenon {
namespace {

std::optional<Ints> permutation_of(const Value* value) {
  const Node* producer = value->producer();
  if (producer == nullptr || !producer->is("Transpose")) return std::nullopt;
  return producer->attributes.integers("perm");
}

bool moves_only_unit_axes(const Value* operand, const Ints& permutation) {
  const Shape shape =
      concatenated(Shape(permutation.size() - operand->rank(), 1), operand->shape());
  Ints order = inverse(permutation);
  std::erase_if(order, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(order);
}

/// Whether `operand` can be seen with `permutation` undone, and still be read in memory order.
bool follows_freely(const Value* operand, const Ints& permutation) {
  return permutation_of(operand) == permutation || is_constant_expression(operand) ||
         moves_only_unit_axes(operand, permutation);
}

/// Whether a transpose that sank from here would meet no other, but end as a copy into an output.
bool leads_only_out(const Node& node) {
  constexpr std::size_t most_to_visit = 32;
  std::vector<const Node*> nodes{&node};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Use& use : nodes[i]->output()->uses()) {
      if (use.user == &node.parent()->yield() || std::ranges::count(nodes, use.user) != 0) continue;
      if (!works_in_any_order(use.user->op()) || nodes.size() == most_to_visit) return false;
      nodes.push_back(use.user);
    }
  }
  return true;
}

/// Such a copy had better come before an image is enlarged.
bool enlarges_for_an_output(const Node& node) {
  constexpr double much = 2;
  return reorderable_operands(node).size() == 1 &&
         node.output()->type.count().typical() >= much * node.input()->type.count().typical() &&
         leads_only_out(node);
}

/// A product multiplies narrow operands as they are, if it can see that they were widened for it.
bool casts_for_a_product(const Node& node) {
  return node.op().role == Role::Cast &&
         std::ranges::any_of(node.output()->uses(), [](const Use& use) {
           return use.user->op().role == Role::MatrixProduct;
         });
}

/// A permutation that can move from the operands of the node to its result.
std::optional<Ints> sinkable(const Node& node) {
  if (casts_for_a_product(node)) return std::nullopt;
  const std::vector<Value*> operands = reorderable_operands(node);
  for (const Value* candidate : operands) {
    std::optional<Ints> permutation = permutation_of(candidate);
    if (!permutation || candidate->rank() != node.output()->rank() ||
        is_constant_expression(candidate)) {
      continue;
    }
    const auto follows = [&](const Value* other) { return follows_freely(other, *permutation); };
    if (std::ranges::all_of(operands, follows) && !enlarges_for_an_output(node)) return permutation;
  }
  return std::nullopt;
}

Term untransposed(const Term& x, const Ints& permutation) {
  if (permutation_of(x) == permutation) return x.term(x.value()->producer()->input());
  if (x.rank() == 0) return x;
  // A transpose that moves only axes of 1 would be the next one to sink, and undo this.
  const Term full = with_rank(x, std::ssize(permutation));
  return moves_only_unit_axes(full, permutation)
             ? reshape(x, permuted(full.shape(), inverse(permutation)))
             : transpose(full, inverse(permutation));
}

Rule sink_transpose() {
  return Rule(op(works_in_any_order))
      .when([](const Match& m) { return sinkable(m.root_node()).has_value(); })
      .replace([](const Match& m) {
        const Node& node = m.root_node();
        const Ints permutation = sinkable(node).value_or(Ints());
        std::vector<Term> operands = m.operands();
        for (Term& operand : std::span(operands).first(reorderable_operands(node).size()))
          operand = untransposed(operand, permutation);
        return transpose(
            call(node.op().name, operands, attributes_before_transpose(node, permutation)),
            permutation);
      });
}

}  // namespace

void add_layout_rules(RuleSet& rules) {
  rules.add(Phase::Layout, "sink_transpose", sink_transpose);
}

}  // namespace tenon
