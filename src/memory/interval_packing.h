// Packs live ranges into one arena, so that two that overlap in time do not overlap in space.
#pragma once

#include <span>
#include <vector>

namespace tenon {

struct LiveRange {
  int first;  ///< both ends are included
  int last;
  double bytes;
};

/// A packing that does not depend on the sizes it was found with.
struct Stacking {
  /// The ranges, from the bottom up.
  std::vector<int> order;
  /// For each entry of `order`, the earlier entries that lie directly below it at some time.
  std::vector<std::vector<int>> below;
};

/// Tries several orders of placement, and keeps the lowest result.
Stacking pack_ranges(std::span<const LiveRange> ranges);

}  // namespace tenon
