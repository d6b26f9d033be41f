// The layers whose constant weights are worth quantising, in any integer format.
#pragma once

#include "backends/cpu/rules/rules.h"

namespace tenon {

/// Matches such a product, if the plan gives it this format.
Rule weighted_product(const std::string& format, const PrecisionPlan& plan, const Pattern& x,
                      const Pattern& weights);
/// The same for a lookup in an embedding table.
Rule embedding(const std::string& format, const PrecisionPlan& plan, const Pattern& table,
               const Pattern& indices);

/// Whether another layer reads the stored weights too, as with a tied embedding.
bool is_shared(const Value* weights);

/// The rows and the matrix of a matched MatMul, or of a convolution that reads one pixel at a time.
std::optional<std::pair<Term, Term>> as_rows(const Match& m);

/// The left operand with the depth that the weights know, even where its own is symbolic.
inline Term with_depth_of(const Term& x, const Term& weights) {
  return reshape(x, concatenated(part(x.shape(), 0, -1), {weights.size(-2)}));
}
inline Size depth_of(const Term& weights) { return product(part(weights.shape(), 0, -1)); }

}  // namespace tenon
