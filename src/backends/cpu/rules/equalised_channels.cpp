#include "backends/cpu/rules/equalised_channels.h"

#include <cmath>

#include "ir/editing.h"
#include "ir/stored.h"
#include "ops/formulas.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// A row that is almost all zeros must not take its block's whole range.
constexpr double most_factor = 4;

/// For each row, the sum of its weights' magnitudes, each over the mean of its column.
Term row_sizes(const Term& weights) {
  const Term sizes = magnitude(cast(weights, DType::F32));
  const Term shares = sizes / reduce("ReduceMean", sizes, {0});
  // A column of zeros, or one that is not finite, has no say.
  return flat(total(masked(less(shares, shares.scalar(INFINITY)), shares), {1}));
}

bool is_sibling(const Use& use, const Node& product, const PrecisionPlan& plan) {
  const Node& other = *use.user;
  if (&other == &product || !other.is("MatMul") || use.operand != 0) return false;
  const Value* weights = other.input(1);
  return other.parent() == product.parent() && weights->rank() == 2 &&
         weights->shape()[0] == product.input(1)->shape()[0] && is_constant_expression(weights) &&
         narrowest_source_bytes(weights) > 1 && plan.format_for(other) == plan.format_for(product);
}

Term factors_for(const Node& product, const Term& weights, const PrecisionPlan& plan) {
  const std::vector<Use> uses = product.input()->uses();
  for (const Use& use : uses) {
    // Rules take the nodes in order, so an earlier sibling has left this.
    if (use.user->is("ScaleChannels") && use.user->parent() == product.parent())
      return weights.term(use.user->input(1));
  }
  Term sizes = row_sizes(weights);
  Size columns = weights.size(1);
  for (const Use& use : uses) {
    if (!is_sibling(use, product, plan)) continue;
    sizes = sizes + row_sizes(weights.term(made_again(weights.builder(), use.user->input(1))));
    columns += use.user->input(1)->shape()[1];
  }
  return clamp(sizes / sizes.scalar(columns), sizes.scalar(1 / most_factor),
               sizes.scalar(most_factor));
}

}  // namespace

std::pair<Term, Term> equalised(const Node& product, const Term& x, const Term& weights,
                                const PrecisionPlan& plan) {
  const Term factors = factors_for(product, weights, plan);
  return {call("ScaleChannels", {x, factors}), cast(weights, DType::F32) / unsqueeze(factors, {1})};
}

}  // namespace tenon
