// How many pages a sequence needs, and how the cache's memory is divided among the groups.
#pragma once

#include "generation/decoder.h"

namespace tenon {

/// The most pages that a sequence of `positions` holds at once, if it takes `rows` in a step.
std::int64_t pages_needed(std::int64_t window, std::int64_t positions, std::int64_t rows);

struct CacheSizes {
  /// For each group.
  std::vector<std::int64_t> pages;
  /// The positions of the longest sequence that fits.
  std::int64_t longest = 0;
};

/// First makes room for one sequence that is as long as can be, and then for others, but never for
/// more than the options let be in use. `options` has its context and its bytes set.
CacheSizes divide_cache(const std::vector<LayerGroup>& groups, const EngineOptions& options);

}  // namespace tenon
