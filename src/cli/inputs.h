// The inputs of `bench` and `verify`: read from files where they are given, and else generated.
#pragma once

#include "cli/commands.h"
#include "cli/feed.h"

namespace tenon {

enum class Generated : std::uint8_t {
  /// Integers are 1, which suits an index and a mask alike, and every size must be given.
  ForTiming,
  /// Integers are 0 or 1, and a symbolic size that is not given is a small one.
  ForChecking,
};

/// Generated floats are seeded and normal.
Feed inputs_for(const Model& model, const Arguments& arguments, Generated purpose);

/// Says how to give a missing input that is more than a tensor of numbers.
void require_given(const Model& model, const Feed& feed);

}  // namespace tenon
