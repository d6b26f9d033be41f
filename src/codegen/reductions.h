// The loops of a reduction. If its result is already a vector, each lane folds its own elements.
// Otherwise the innermost reduced axis runs across the lanes, which are folded at the end.
#pragma once

#include "codegen/scope.h"

namespace tenon {

/// Windows up to 5 x 5 are written out, which turns their offsets into constants.
inline constexpr int64_t max_unrolled_terms = 25;

/// A long sum is taken in parts of this many steps, so that its error grows far slower than its
/// length.
inline constexpr int64_t steps_in_a_part = 1024;

/// Whether a sum of `terms` terms may be so long that it needs parts of `part` terms.
inline bool is_long_sum(DType dtype, const Size& terms, int64_t part) {
  return is_float(dtype) && !known_at_most(terms, 4 * part);
}

Val emit_reduction(Scope& scope, const Expr& reduction);
/// `total` with one more term folded in.
Val fold_term(Scope& scope, ExprKind combine, const Expr& term, const Val& total);

}  // namespace tenon
