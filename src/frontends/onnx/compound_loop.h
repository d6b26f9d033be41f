// Builds a Loop that may carry sequences and optionals. Each goes round as its plain parts.
#pragma once

#include "frontends/onnx/compounds.h"
#include "ops/loop_builder.h"

namespace tenon::onnx {

class CompoundLoop {
 public:
  CompoundLoop(Builder& builder, Size trips, Terms initial);

  /// As `LoopBuilder::run`. It begins again whenever the body returns a value that needs other
  /// parts than the one that it was given.
  Terms run(const Body& body);

 private:
  /// Makes room in `kinds_` for `next`, and tells whether any was lacking.
  bool widen_kinds(const Terms& next);

  Builder& builder_;
  Size trips_;
  Terms initial_;
  std::vector<Kind> kinds_;
};

}  // namespace tenon::onnx
