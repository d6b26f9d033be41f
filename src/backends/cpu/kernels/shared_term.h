#pragma once

#include "tenon/ir/expr.h"

namespace tenon {

/// A function that a row needs twice, as a softmax needs its exponentials: once in a reduction
/// along the row, and once for each result.
struct SharedTerm {
  Size reduced_axis;
  Expr in_reduction;
  Expr in_result;
};

/// `row` is the axis of the results. Only a reduction that changes with `outer` counts.
std::optional<SharedTerm> find_shared_term(const Expr& value, const Size& outer, const Size& row);

}  // namespace tenon
