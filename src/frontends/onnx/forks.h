// Imports the nodes of one graph. A rank is static, so where a lifter needs an answer that only a
// run has, the graph forks: the node is imported into each branch of an If, with that branch's
// answer. The nodes that use its results move into both, until their ranks agree again. If they
// never do, the results have several ranks, and whatever reads one forks in its turn.
#pragma once

#include "frontends/onnx/scope.h"

namespace tenon::onnx {

/// Thrown in place of a fork while `Import::short_loops` is not 0. In an unrolled loop the counter
/// is a constant, which often answers the question.
struct BetterUnrolled : std::exception {};

/// Counts one more for as long as it lives.
class [[nodiscard]] Inside {
 public:
  explicit Inside(int& count) : count_(count) { ++count_; }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { --count_; }

 private:
  int& count_;
};

/// Defines the nodes' results in `scope`.
void import_nodes(Scope& scope, NodeOrder order, const std::vector<Text>& outputs);

}  // namespace tenon::onnx
