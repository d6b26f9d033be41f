// A column of text repeats its values, and equal strings have one number.
#pragma once

#include <array>

#include "runtime/host/kernels.h"
#include "support/string_pool.h"

namespace tenon::host {

/// Fills the result with `compute` of each string of input 0, which it seldom calls twice for one.
template <class T, class Compute>
void map_distinct(const HostCall& call, Compute compute) {
  struct Known {
    std::int64_t id = -1;
    T value{};
  };
  std::array<Known, 1024> recent;
  auto result = elements<T>(call.result).begin();
  for (const std::int64_t id : elements<const std::int64_t>(call.inputs[0])) {
    Known& known = recent[static_cast<std::size_t>(id) % recent.size()];
    if (known.id != id) known = {id, compute(call.strings->text(id))};
    *result++ = known.value;
  }
}

}  // namespace tenon::host
