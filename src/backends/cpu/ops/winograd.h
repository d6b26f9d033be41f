// Winograd's minimal filtering, for convolutions of stride 1 along one or two axes.
//
// Along an axis, m outputs of 3 taps need m + 2 multiplications for each pair of channels instead
// of 3 m. The inputs and the filter are evaluated at m + 1 points and at infinity, multiplied point
// by point, and interpolated back. A longer filter is cut into groups of 3 taps, whose products are
// summed as if they were further channels.
#pragma once

#include <array>
#include <vector>

#include "ops/window.h"

namespace tenon {

/// The points are 0 and a pair of opposites for each of these. They lie on either side of 1, where
/// rounding errors grow least, and their powers are exact in f32.
inline std::vector<double> winograd_points(std::int64_t outputs) {
  return outputs == 2 ? std::vector{1.0} : std::vector{0.625, 1.5};
}

/// One axis of a patch, which is the outputs that are computed together. With dilation, they lie
/// that far apart. An axis with one tap is not transformed.
struct PatchAxis {
  static constexpr int taps_in_a_group = 3;

  int taps = 1;
  int outputs = 1;
  std::int64_t dilation = 1;
  Size padding = 0;
  Size length = 1;  ///< of the result

  int points() const { return taps == 1 ? 1 : outputs + taps_in_a_group - 1; }
  int groups() const { return (taps + taps_in_a_group - 1) / taps_in_a_group; }
  /// Those that need no zeros to fill them up.
  int whole_groups() const { return taps == 1 ? 1 : taps / taps_in_a_group; }
  Size patches() const { return ceil_div(ceil_div(length, dilation), outputs) * dilation; }
};

struct Patch {
  /// Nothing if the method cannot compute this window.
  static std::optional<Patch> of(const Window& window, std::int64_t outputs);

  /// Rows, and then columns. A signal is one row.
  std::array<PatchAxis, 2> axes;

  int taps() const { return axes[0].taps * axes[1].taps; }
  int outputs() const { return axes[0].outputs * axes[1].outputs; }
  int points() const { return axes[0].points() * axes[1].points(); }
  int groups() const { return axes[0].groups() * axes[1].groups(); }
  /// f64[points * groups, taps]: the weight of each tap of the filter at each point of each group.
  Tensor filter_matrix() const;
};

}  // namespace tenon
