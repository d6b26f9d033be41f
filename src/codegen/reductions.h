// The loops of a reduction. If its result is already a vector, each lane folds its own elements.
// Otherwise the innermost reduced axis runs across the lanes, which are folded at the end.
#pragma once

#include "codegen/scope.h"

namespace tenon {

/// Windows up to 5 x 5 are written out, which turns their offsets into constants.
inline constexpr int64_t max_unrolled_terms = 25;

Val emit_reduction(Scope& scope, const Expr& reduction);
/// `total` with one more term folded in.
Val fold_term(Scope& scope, ExprKind combine, const Expr& term, const Val& total);

}  // namespace tenon
