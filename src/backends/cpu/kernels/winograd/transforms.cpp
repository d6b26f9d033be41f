#include "backends/cpu/kernels/winograd/transforms.h"

#include <cmath>

namespace tenon {
namespace {

using Vals = std::vector<Val>;

Val scaled_sum(double factor, const Val& x, const Val& y) {
  if (std::abs(factor) == 1) return factor > 0 ? y + x : y - x;
  return fma(x.like(factor), x, y);
}

/// For each point, the inputs weighted by the coefficients of the polynomial that is zero at all
/// the other points. Opposite points share their even and odd parts.
Vals evaluate(const Vals& d, const std::vector<double>& points) {
  if (points.size() == 1) return {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  const double a = points[0];
  const double b = points[1];
  const auto at_an_end = [&](int i) {
    return scaled_sum(a * a * b * b, d[i], scaled_sum(-a * a - b * b, d[i + 2], d[i + 4]));
  };
  Vals result{at_an_end(0)};
  for (const auto& [point, other] : {std::pair{a, b}, {b, a}}) {
    const Val even = scaled_sum(-other * other, d[2], d[4]);
    const Val odd = scaled_sum(-other * other, d[1], d[3]);
    result.insert(result.end(), {scaled_sum(point, odd, even), scaled_sum(-point, odd, even)});
  }
  result.push_back(at_an_end(1));
  return result;
}

/// Output `i` weights each product by the `i`th power of its point.
Vals interpolate(const Vals& m, const std::vector<double>& points) {
  if (points.size() == 1) return {m[0] + (m[1] + m[2]), (m[1] - m[2]) + m[3]};
  const double a = points[0];
  const double b = points[1];
  const Vals even{m[1] + m[2], m[3] + m[4]};
  const Vals odd{m[1] - m[2], m[3] - m[4]};
  return {m[0] + even[0] + even[1], scaled_sum(a, odd[0], odd[1] * b),
          scaled_sum(a * a, even[0], even[1] * (b * b)),
          scaled_sum(a * a * a, odd[0], scaled_sum(b * b * b, odd[1], m[5]))};
}

/// Applies `transform` down the columns, and then along the rows.
void transform_patch(const Patch& patch, decltype(evaluate) transform, const ReadPoint& read,
                     const WriteRow& write) {
  const auto along = [&](const PatchAxis& axis, const Vals& line) {
    return axis.taps == 1 ? line : transform(line, winograd_points(axis.outputs));
  };
  std::vector<Vals> rows;
  for (int x = 0; x < patch.axes[1].points(); ++x) {
    Vals column;
    for (int y = 0; y < patch.axes[0].points(); ++y) column.push_back(read(y, x));
    column = along(patch.axes[0], column);
    rows.resize(column.size());
    for (std::size_t y = 0; y < column.size(); ++y) rows[y].push_back(column[y]);
  }
  for (int y = 0; y < std::ssize(rows); ++y) write(y, along(patch.axes[1], rows[y]));
}

}  // namespace

void evaluate_patch(const Patch& patch, const ReadPoint& read, const WriteRow& write) {
  transform_patch(patch, evaluate, read, write);
}

void interpolate_patch(const Patch& patch, const ReadPoint& read, const WriteRow& write) {
  transform_patch(patch, interpolate, read, write);
}

}  // namespace tenon
