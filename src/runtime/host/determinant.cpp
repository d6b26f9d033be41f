#include <algorithm>
#include <cmath>

#include "runtime/host/kernels.h"

namespace tenon::host {
namespace {

/// By elimination with partial pivoting, which destroys the matrix.
double eliminate(std::span<double> matrix, int64_t n) {
  double result = 1;
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < n; ++i) {
      if (std::abs(matrix[i * n + k]) > std::abs(matrix[pivot * n + k])) pivot = i;
    }
    const auto top = row(matrix, k, n);
    if (pivot != k) std::ranges::swap_ranges(top, row(matrix, pivot, n));
    result *= pivot == k ? top[k] : -top[k];
    for (int64_t i = k + 1; i < n && top[k] != 0; ++i) {
      const auto below = row(matrix, i, n);
      const double factor = below[k] / top[k];
      for (int64_t j = k + 1; j < n; ++j) below[j] -= factor * top[j];
    }
  }
  return result;
}

}  // namespace

void determinant(const HostCall& call) {
  const int64_t n = call.inputs[0].shape.back();
  const auto results = elements<double>(call.result);
  std::vector<double> matrix(n * n);
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    std::ranges::copy(row(elements<const double>(call.inputs[0]), i, n * n), matrix.begin());
    results[i] = eliminate(matrix, n);
  }
}

}  // namespace tenon::host
