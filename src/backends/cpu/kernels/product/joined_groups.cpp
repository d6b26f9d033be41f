#include "backends/cpu/kernels/product/joined_groups.h"

#include <algorithm>

namespace tenon {

Val JoinedGroups::channel(const Ptr& pixel, const Val& k) const {
  const int64_t all_channels = count * channels;
  const int64_t groups_in_a_load = is_shuffled() ? lanes / channels : 1;
  const Mask mask = all_channels < lanes ? first_lanes(k.like(0) + all_channels, lanes) : Mask();
  std::optional<Val> result;
  for (int64_t first = 0; first < count; first += groups_in_a_load) {
    // The last vector ends with the last channel.
    const int64_t start = std::min(first * channels, std::max<int64_t>(all_channels - lanes, 0));
    const Val loaded = is_shuffled() ? load(pixel + start, lanes, mask)
                                     : splat(load(pixel + (k + first * channels)), lanes);
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int64_t group = std::min(lane / filters, count - 1);
      const int64_t own = is_shuffled() ? group * channels + k.constant().value() - start : lane;
      const bool is_loaded = first <= group && group < first + groups_in_a_load;
      picks[lane] = static_cast<int>(is_loaded ? lanes + own : lane);
    }
    result = pick_lanes(result.value_or(loaded), loaded, picks);
  }
  return result.value();
}

}  // namespace tenon
