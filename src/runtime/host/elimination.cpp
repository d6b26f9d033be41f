// Determinants and inverses of square matrices.
#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/host/kernels.h"

namespace tenon::host {
namespace {

/// Exchanges row `k` with the one from there on whose entry in column `k` is largest. Returns
/// which.
template <class T>
int64_t raise_pivot(std::span<T> matrix, int64_t n, int64_t k) {
  int64_t pivot = k;
  for (int64_t i = k + 1; i < n; ++i) {
    if (std::abs(matrix[i * n + k]) > std::abs(matrix[pivot * n + k])) pivot = i;
  }
  if (pivot != k) std::ranges::swap_ranges(row(matrix, k, n), row(matrix, pivot, n));
  return pivot;
}

/// By elimination with partial pivoting, which destroys the matrix.
double eliminate(std::span<double> matrix, int64_t n) {
  double result = 1;
  for (int64_t k = 0; k < n; ++k) {
    const int64_t pivot = raise_pivot(matrix, n, k);
    const auto top = row(matrix, k, n);
    result *= pivot == k ? top[k] : -top[k];
    for (int64_t i = k + 1; i < n && top[k] != 0; ++i) {
      const auto below = row(matrix, i, n);
      const double factor = below[k] / top[k];
      for (int64_t j = k + 1; j < n; ++j) below[j] -= factor * top[j];
    }
  }
  return result;
}

/// By Gauss-Jordan elimination with partial pivoting. Each column that it clears makes room for
/// one of the inverse.
template <class T>
void invert_in_place(std::span<T> matrix, std::span<int64_t> pivots) {
  const int64_t n = std::ssize(pivots);
  for (int64_t k = 0; k < n; ++k) {
    pivots[k] = raise_pivot(matrix, n, k);
    const auto top = row(matrix, k, n);
    const T pivot = std::exchange(top[k], 1);
    for (T& entry : top) entry /= pivot;
    for (int64_t i = 0; i < n; ++i) {
      if (i == k) continue;
      const auto other = row(matrix, i, n);
      const T factor = other[k];
      for (int64_t j = 0; j < n; ++j) other[j] -= factor * top[j];
      other[k] = -factor * top[k];
    }
  }
  // To exchange rows of a matrix is to exchange columns of its inverse.
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t k = n - 1; k >= 0; --k) std::swap(matrix[i * n + k], matrix[i * n + pivots[k]]);
  }
}

template <class T>
void invert_all(const HostCall& call) {
  const int64_t n = call.result.shape.back();
  const auto results = elements<T>(call.result);
  call.share(std::ssize(results) / (n * n), n * n * n, [&](int64_t begin, int64_t end) {
    std::vector<int64_t> pivots(n);
    for (int64_t i = begin; i < end; ++i) {
      const auto matrix = row(results, i, n * n);
      std::ranges::copy(row(elements<const T>(call.inputs[0]), i, n * n), matrix.begin());
      invert_in_place(matrix, pivots);
    }
  });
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

void invert(const HostCall& call) {
  return call.result.dtype == DType::F32 ? invert_all<float>(call) : invert_all<double>(call);
}

}  // namespace tenon::host
