// Joins what a query gets from one span of a paged cache after another. Joining a span to nothing
// gives that span's very bits, so it does not matter which step joins which.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon {

/// One query's results so far, in memory. PagedPart names the three.
struct SpanSums {
  Ptr sums;
  Ptr total;
  Ptr shift;
  int64_t features;

  /// Those of a later query, where they lie side by side.
  SpanSums at(const Val& query) const {
    return {sums + query * features, total + query, shift + query, features};
  }
  void clear() const;
  void join(const Ptr& its_sums, const Val& its_total, const Val& its_shift) const;
};

}  // namespace tenon
