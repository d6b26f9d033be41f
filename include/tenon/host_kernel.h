// Host kernels: plain C++ for the operators that do not suit a loop nest.
#pragma once

#include <functional>
#include <string>

#include "tenon/tensor.h"

namespace tenon {

class StringPool;

/// One run of a node. All tensors are dense and aligned, and the result, whose shape inference has
/// fixed, is not empty.
struct HostCall {
  /// An integer attribute is a list of one.
  struct Attribute {
    std::string_view name;
    std::vector<std::int64_t> integers;
    double number = 0;
    std::string_view text;
  };

  std::vector<TensorView> inputs;
  TensorView result;
  std::vector<Attribute> attributes;
  /// The run's strings, for Tenon's own kernels.
  StringPool* strings = nullptr;

  using RangeWork = std::function<void(std::int64_t begin, std::int64_t end)>;
  /// Calls `work` on ranges that cover `count` items once, on the run's threads if that pays.
  /// `cost` is about how many operations one item takes. It must not be called from `work`.
  std::function<void(std::int64_t count, std::int64_t cost, const RangeWork& work)> share =
      [](std::int64_t count, std::int64_t /*cost*/, const RangeWork& work) { work(0, count); };

  const Attribute& attribute(std::string_view name) const {
    for (const Attribute& candidate : attributes) {
      if (candidate.name == name) return candidate;
    }
    throw Error("there is no attribute " + std::string(name));
  }
};

/// Throws `Error` to fail the run. It may be called from several threads at once.
using HostKernel = void (*)(const HostCall& call);

}  // namespace tenon
