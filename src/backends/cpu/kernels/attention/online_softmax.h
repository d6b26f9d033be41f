// Joins the results that queries get from one chunk of keys after another. Each is a weighted mean
// of values, and so is their blend, which therefore cannot overflow.
#pragma once

#include "codegen/step.h"

namespace tenon {

class OnlineSoftmax {
 public:
  /// What one query has from one chunk.
  struct Part {
    Val shift;  ///< its largest score
    Val total;  ///< of the exponentials, after that shift
    /// Times `factor`, these are its result. The result so far replaces them.
    Ptr sums;
    Val factor;
  };

  /// Before any loop. `features` is a multiple of the lanes.
  OnlineSoftmax(Step& step, DType dtype, int64_t queries, const Size& features);

  /// Returns the total so far. It is 0 if no key has been visible.
  Val add(const Val& query, const Part& part, const Val& is_first) const;

 private:
  KernelBuilder& b_;
  Size features_;
  // In scratch, by query. The last two are f64, so that their error does not grow with the chunks.
  Ptr shifts_;
  Ptr totals_;
  Ptr results_;
};

}  // namespace tenon
