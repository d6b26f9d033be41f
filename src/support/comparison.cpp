#include "support/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "support/tensor_data.h"

namespace tenon {
namespace {

/// Infinite where no tolerance may excuse it.
double distance(const Tensor& got, const Tensor& expected, int64_t i) {
  if (!is_float(expected.dtype()))
    return integer_at(got, i) == integer_at(expected, i) ? 0 : INFINITY;
  const double a = number_at(got, i);
  const double b = number_at(expected, i);
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a - b) ? std::abs(a - b) : INFINITY;
}

}  // namespace

std::optional<std::string> find_mismatch(const Tensor& got, const Tensor& expected,
                                         double tolerance, double least_scale) {
  const std::string type = type_text(got.dtype(), got.shape());
  if (got.shape() != expected.shape())
    return fmt::format("it is {}, not {}", type, type_text(expected.dtype(), expected.shape()));
  double scale = least_scale;
  double largest = 0;
  int64_t worst = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (const double value = number_at(expected, i); std::isfinite(value))
      scale = std::max(scale, std::abs(value));
    const double error = distance(got, expected, i);
    if (error > largest) worst = i;
    largest = std::max(largest, error);
  }
  if (largest <= tolerance * scale) return std::nullopt;
  return fmt::format("element {} of {} is {:.9g}, not {:.9g}", worst, type, number_at(got, worst),
                     number_at(expected, worst));
}

double rms_error(const Tensor& got, const Tensor& expected) {
  if (got.shape() != expected.shape()) return INFINITY;
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double error = distance(got, expected, i);
    errors += error * error;
    if (const double value = number_at(expected, i); std::isfinite(value)) squares += value * value;
  }
  return errors == 0 ? 0 : std::sqrt(errors / squares);
}

std::optional<std::string> find_rms_mismatch(const Tensor& got, const Tensor& expected,
                                             double tolerance) {
  const double error = rms_error(got, expected);
  if (error <= tolerance) return std::nullopt;
  if (std::isinf(error)) return find_mismatch(got, expected, tolerance);
  return fmt::format("its relative RMS error is {:.3g}", error);
}

}  // namespace tenon
