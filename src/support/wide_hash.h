// Checking a file is much of the time that loading takes, so on x86 its hash is also compiled for
// AVX2. This header and its source use no library code, which would be compiled for AVX2 too.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tenon {

std::uint64_t wide_hash(const void* bytes, std::size_t count);

}  // namespace tenon
