// A list of axes that perhaps only a run knows. A rank is static, so all that such axes can decide
// is sizes. Every answer folds to the plain one when the axes are constants.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

class Axes {
 public:
  /// Wraps negative axes, and requires each to be in range and to be given once.
  Axes(Call& node, const std::vector<Size>& given, int64_t rank);
  /// From input `i` or the attribute `axes`, or else `fallback`.
  static Axes read(Call& node, std::size_t i, int64_t rank, const Ints& fallback = {});

  std::size_t count() const { return axes_.size(); }
  std::optional<Ints> constants() const { return constants_in(axes_); }
  /// `then` if `axis` is among them.
  Size if_listed(int64_t axis, const Size& then, const Size& otherwise) const;
  /// Turns a value for each listed axis into one for each of the tensor's.
  Shape spread(const Shape& values, const Size& otherwise) const;
  Shape remove_from(const Shape& shape) const;
  /// Puts a 1 at each listed position of the result.
  Shape insert_into(const Shape& shape) const;
  /// For a single axis: the products of the sizes before it, on it and after it.
  Shape around(const Shape& shape) const;

 private:
  /// For each axis, how many that are not listed come before it.
  Shape unlisted_positions() const;

  std::vector<Size> axes_;
  int64_t rank_;
};

/// Wide enough for any wrong axis to get a clear message, and narrow enough for arithmetic.
inline constexpr Range plausible_axes{INT32_MIN, INT32_MAX};

}  // namespace tenon::onnx
