// Digests of the caller's data, by which ranks find out that they were given different values. They
// catch mistakes, not tampering.
#pragma once

#include "tenon/runtime.h"

namespace tenon {

/// The order matters.
std::uint64_t combined(std::uint64_t a, std::uint64_t b);
/// Of the elements in order, whatever their strides.
std::uint64_t digest_of(const TensorView& view);
/// 0 for an input that is left out.
std::uint64_t digest_of(const Views& inputs, std::string_view name);

}  // namespace tenon
