// Loop nests whose loads are contiguous along one axis and whose store is along another. A square
// of elements is computed along the first, transposed in registers, and stored along the second.
#pragma once

#include "codegen/step.h"

namespace tenon {

/// An innermost axis of up to this many elements is made by interleaving as many vectors.
inline constexpr int64_t most_interleaved = 4;

/// The outer axis that `store` is best computed along, or 0 if `inner` serves as well.
Size axis_to_transpose(const Step::Store& store, const Index& outer, const Size& inner, int lanes);

/// The same for a nest whose reductions run along rows of a few elements, as a softmax over three
/// classes does. Its lanes then hold a row each.
Size axis_across_short_rows(const Step::Store& store, const Index& outer, const Size& inner,
                            int lanes);

/// Emits `inner` from `begin` to `end`, for the vector of `across` at whose start `corner` binds
/// it. `square` has room for the lanes squared.
void emit_transposing(const Step::Store& store, const Ptr& square, const Scope& corner,
                      const Size& across, const Size& inner, const Val& begin, const Val& end);

}  // namespace tenon
