// Winograd's minimal filtering for 3 x 3 convolutions.
//
// A square of m x m outputs needs (m + 2)^2 multiplications for each pair of channels instead of
// 9 m^2. The inputs and the filter are evaluated at m + 1 points and at infinity, multiplied point
// by point, and interpolated back.
#pragma once

#include <vector>

#include "tenon/tensor.h"

namespace tenon {

/// The points are 0 and a pair of opposites for each of these. They lie on either side of 1, where
/// rounding errors grow least, and their powers are exact in f32.
inline std::vector<double> winograd_points(std::int64_t outputs) {
  return outputs == 2 ? std::vector{1.0} : std::vector{0.625, 1.5};
}

/// f64[(m + 2)^2, 9]: the weight of each tap of the filter at each pair of points.
Tensor winograd_filter_matrix(std::int64_t outputs);

}  // namespace tenon
