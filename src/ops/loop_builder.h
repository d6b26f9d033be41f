// Builds a Loop from a function that builds its body. The values that the loop collects become
// carried values.
#pragma once

#include "ops/formulas.h"

namespace tenon {

/// What one pass through a loop's body gives.
struct Iteration {
  Terms carried;
  Terms collected;
  Size proceed = 1;
};

using Body = std::function<Iteration(Builder&, const Size& counter, const Terms& carried)>;
/// A body that may give up, by returning nothing.
using TentativeBody =
    std::function<std::optional<Iteration>(Builder&, const Size& counter, const Terms& carried)>;

/// Builds a Loop whose results are the last carried values and then the collected ones, stacked.
class LoopBuilder {
 public:
  LoopBuilder(Builder& builder, Size trips, Terms initial);

  /// Starts from the hope that no carried shape changes, and gives up one dimension at a time, so
  /// `body` may be called several times.
  Terms run(const Body& body) { return try_run(body).value_or(Terms()); }
  /// Builds no Loop if `body` gives up.
  std::optional<Terms> try_run(const TentativeBody& body);

 private:
  Size new_symbol(std::string_view hint) const;
  bool generalise(const Terms& next);
  std::set<std::string> changing_symbols(const Region& body) const;
  /// Adds a carried value that `item` is stacked into, and returns its next value.
  Term collect(const Term& item, const std::set<std::string>& changing, bool runs_to_the_end);

  Builder& builder_;
  Size trips_;
  Terms initial_;
  std::vector<Type> types_;
  Shape binds_;
};

}  // namespace tenon
