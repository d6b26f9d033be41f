// Builds a Loop from a function that builds its body. The values that the loop collects become
// carried values.
#pragma once

#include "frontends/onnx/compounds.h"

namespace tenon::onnx {

/// What one pass through a loop's body gives.
struct Iteration {
  Terms carried;
  Terms collected;
  Size proceed = 1;
};

using Body = std::function<Iteration(Builder&, const Size& counter, const Terms& carried)>;

/// Builds a Loop whose results are the last carried values and then the collected ones, stacked.
class LoopBuilder {
 public:
  LoopBuilder(Builder& builder, Size trips, Terms initial);

  /// Starts from the hope that no carried shape changes, and gives up one dimension at a time, so
  /// `body` may be called several times.
  Terms run(const Body& body);

 private:
  Size new_symbol(std::string_view hint) const;
  /// Begins again, with the parts that `kinds_` gives each carried value.
  void start();
  bool widen_kinds(const Terms& next);
  bool generalise(const Terms& next);
  std::set<std::string> changing_symbols(const Region& body) const;
  /// Adds a carried value that `item` is stacked into, and returns its next value.
  Term collect(const Term& item, const std::set<std::string>& changing, bool runs_to_the_end);

  Builder& builder_;
  Size trips_;
  Terms carried_;
  std::vector<Kind> kinds_;
  /// The first value of each part.
  Terms initial_;
  std::vector<Type> types_;
  Shape binds_;
};

}  // namespace tenon::onnx
