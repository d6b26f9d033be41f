#include "frontends/onnx/compound_loop.h"

#include <algorithm>

#include "support/error.h"

namespace tenon::onnx {

CompoundLoop::CompoundLoop(Builder& builder, Size trips, Terms initial)
    : builder_(builder), trips_(std::move(trips)), initial_(std::move(initial)) {
  for (const Term& value : initial_) kinds_.push_back(kind_of(value));
}

Terms CompoundLoop::run(const Body& body) {
  const auto on_parts = [&](Builder& inner, const Size& counter,
                            const Terms& parts) -> std::optional<Iteration> {
    Iteration iteration = body(inner, counter, from_parts(parts, kinds_));
    if (widen_kinds(iteration.carried)) return std::nullopt;
    if (std::ranges::any_of(iteration.collected, is_compound))
      fail("a scan output must be a tensor");
    iteration.carried = parts_of(iteration.carried, kinds_);
    return iteration;
  };
  while (true) {
    LoopBuilder loop(builder_, trips_, parts_of(initial_, kinds_));
    if (const std::optional<Terms> parts = loop.try_run(on_parts))
      return from_parts(*parts, kinds_);
  }
}

bool CompoundLoop::widen_kinds(const Terms& next) {
  if (next.size() != kinds_.size()) fail("the body must return each carried value");
  const std::vector<Kind> before = kinds_;
  for (std::size_t i = 0; i < next.size(); ++i)
    kinds_[i] = common_kind(kinds_[i], kind_of(next[i]));
  return kinds_ != before;
}

}  // namespace tenon::onnx
