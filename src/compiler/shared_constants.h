// The variants of a model fold the same weights. A later one takes the tensors of an earlier one,
// so that the compile holds each weight once.
#pragma once

#include <unordered_map>

#include "passes/passes.h"

namespace tenon {

class SharedConstants {
 public:
  SharedConstants() = default;
  /// Holds the constants of `graph`.
  explicit SharedConstants(const Graph& graph);

  /// `evaluate`, except that a result which is identical to a held constant is that constant.
  Evaluator sharing(Evaluator evaluate) const;

 private:
  Tensor shared(const Tensor& tensor) const;

  std::unordered_multimap<std::uint64_t, Tensor> by_start_;
};

}  // namespace tenon
