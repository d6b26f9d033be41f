#pragma once

#include <algorithm>
#include <vector>

namespace tenon {

/// Of an even number of values, the higher of the middle two.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace tenon
