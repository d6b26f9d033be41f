#include "generation/cache_sizes.h"

#include <algorithm>

#include "support/error.h"
#include "tenon/support/arithmetic.h"

namespace tenon {
namespace {

/// The largest number up to `most` that `fits`, or 0.
std::int64_t largest(std::int64_t most, const std::function<bool(std::int64_t)>& fits) {
  std::int64_t least = 0;
  while (least < most) {
    const std::int64_t middle = most - (most - least) / 2;
    if (fits(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

}  // namespace

std::int64_t pages_needed(std::int64_t window, std::int64_t positions, std::int64_t rows) {
  const std::int64_t all = ceil_div(positions, page_tokens);
  if (window == 0) return all;
  return std::min(all, ceil_div(window - 1, page_tokens) + ceil_div(rows, page_tokens));
}

CacheSizes divide_cache(const std::vector<LayerGroup>& groups, const EngineOptions& options) {
  const std::int64_t context = *options.context;
  const std::int64_t kept = options.reuse_prefixes ? ceil_div(options.kept_tokens, page_tokens) : 0;
  const auto pages_for = [&](std::int64_t longest, std::int64_t level) {
    std::vector<std::int64_t> pages;
    for (const LayerGroup& group : groups) {
      const std::int64_t each = pages_needed(group.window, context, options.step_rows);
      const std::int64_t useful = checked_mul(each, options.max_running) + kept;
      pages.push_back(std::max(pages_needed(group.window, longest, 1), std::min(level, useful)));
    }
    return pages;
  };
  const auto bytes_for = [&](const std::vector<std::int64_t>& pages) {
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < groups.size(); ++i)
      bytes = checked_add(bytes, checked_mul(pages[i], groups[i].page_bytes));
    return bytes;
  };

  const std::int64_t budget = *options.cache_bytes;
  const std::int64_t longest =
      largest(context, [&](std::int64_t n) { return bytes_for(pages_for(n, 0)) <= budget; });
  if (longest == 0) {
    fail("cache_bytes is {}, and one page of {} tokens takes {}", budget, page_tokens,
         bytes_for(pages_for(1, 0)));
  }
  const std::int64_t level =
      largest(budget, [&](std::int64_t n) { return bytes_for(pages_for(longest, n)) <= budget; });
  return {pages_for(longest, level), longest};
}

}  // namespace tenon
