// If and Loop. Their conditions and counters are sizes, so a ReadSizes node turns a tensor into
// one.
//
// An If runs its first region when `condition` is not zero. It binds a symbol for each dimension of
// a result that is only known inside a branch.
//
// A Loop runs its body `trips` times, or until `proceed` is zero at the end of an iteration. Its
// inputs are the first values of the body's parameters, and the body's results are the next. It
// binds a counter, and then a symbol for each dimension that changes on the way round. After the
// loop these symbols keep their last values, so the counter is the number of iterations.
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

/// How many symbols an If with these branches must bind.
std::size_t late_dimension_count(const Region& then, const Region& otherwise);

inline const Size& counter_of(const Node& loop) { return loop.binds()[0]; }

}  // namespace tenon
