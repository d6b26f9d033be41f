#include "support/wide_hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tenon {

std::uint64_t wide_hash(const void* bytes, std::size_t count) { return XXH3_64bits(bytes, count); }

}  // namespace tenon
