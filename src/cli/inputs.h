// The inputs of `bench` and `verify`: read from files where they are given, and else generated.
#pragma once

#include "cli/commands.h"

namespace tenon {

using Tensors = std::map<std::string, Tensor>;

enum class Generated : std::uint8_t {
  /// Integers are 1, which suits an index and a mask alike, and every size must be given.
  ForTiming,
  /// Integers are 0 or 1, and a symbolic size that is not given is a small one.
  ForChecking,
};

/// Generated floats are seeded and normal.
Tensors inputs_for(const Model& model, const Arguments& arguments, Generated purpose);

Views views_of(const Tensors& tensors);

}  // namespace tenon
