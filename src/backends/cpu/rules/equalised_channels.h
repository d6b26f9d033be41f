// Evens out the rows of a matrix before it is rounded. A trained network has small weights for the
// channels whose activations are large. A block's step follows its largest weight, so those small
// ones would get the errors that matter most. Each row is therefore divided by its own size, and
// its activation is multiplied by that.
#pragma once

#include "backends/precision_plan.h"
#include "tenon/ops/term.h"

namespace tenon {

/// The operands of `product`, in f32, with the same product. All products of one left operand get
/// the same factors, so that it is still quantised once.
std::pair<Term, Term> equalised(const Node& product, const Term& x, const Term& weights,
                                const PrecisionPlan& plan);

}  // namespace tenon
