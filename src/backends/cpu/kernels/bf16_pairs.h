// The dot product of bf16 takes two neighbours along its sum in each lane. These round two vectors
// into one such vector of u32.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon {

/// Each lane has that of `a` and then that of `b`.
Val bf16_interleaved(const Val& a, const Val& b);
/// All of `a`, and then all of `b`.
Val bf16_joined(const Val& a, const Val& b);

}  // namespace tenon
