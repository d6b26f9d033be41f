// Determinants and Fourier transforms.
#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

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

using Complex = std::complex<double>;

/// The forward transform of one length. A length that is no power of two becomes a convolution of
/// one that is (Bluestein's algorithm).
class Fourier {
 public:
  explicit Fourier(std::size_t length)
      : work_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length - 1)) {
    const std::size_t size = work_.size();
    for (std::size_t k = 0; k < size / 2; ++k) roots_.push_back(turn(k, size));
    if (size == length) return;
    filter_.resize(size);
    for (std::size_t k = 0; k < length; ++k) {
      chirp_.push_back(turn(k * k % (2 * length), 2 * length));
      filter_[k] = filter_[(size - k) % size] = std::conj(chirp_[k]) / static_cast<double>(size);
    }
    butterflies(filter_);
  }

  void transform(std::span<Complex> x) {
    if (chirp_.empty()) return butterflies(x);
    std::ranges::fill(work_, 0);
    for (std::size_t k = 0; k < x.size(); ++k) work_[k] = x[k] * chirp_[k];
    butterflies(work_);
    for (std::size_t k = 0; k < work_.size(); ++k) work_[k] = std::conj(work_[k] * filter_[k]);
    butterflies(work_);
    for (std::size_t k = 0; k < x.size(); ++k) x[k] = std::conj(work_[k]) * chirp_[k];
  }

 private:
  /// `k / n` of a turn, clockwise.
  static Complex turn(std::size_t k, std::size_t n) {
    return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
  }

  void butterflies(std::span<Complex> x) const {
    const std::size_t size = x.size();
    for (std::size_t i = 1, mirrored = 0; i < size; ++i) {
      std::size_t bit = size / 2;
      for (; (mirrored & bit) != 0; bit /= 2) mirrored ^= bit;
      mirrored ^= bit;
      if (i < mirrored) std::swap(x[i], x[mirrored]);
    }
    for (std::size_t half = 1, stride = size / 2; half < size; half *= 2, stride /= 2) {
      for (std::size_t start = 0; start < size; start += 2 * half) {
        for (std::size_t k = 0; k < half; ++k) {
          const Complex odd = x[start + half + k] * roots_[k * stride];
          x[start + half + k] = x[start + k] - odd;
          x[start + k] += odd;
        }
      }
    }
  }

  std::vector<Complex> work_;
  std::vector<Complex> roots_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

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

void fourier(const HostCall& call) {
  const int64_t length = call.result.shape[1];
  const bool inverse = integer(call, "inverse") != 0;
  std::ranges::copy(elements<const double>(call.inputs[0]), elements<double>(call.result).begin());
  Fourier plan(length);
  for (int64_t i = 0; i < call.result.shape[0]; ++i) {
    const std::span x(static_cast<Complex*>(call.result.data) + i * length, length);
    plan.transform(x);
    if (inverse) std::ranges::reverse(x.subspan(1));
  }
}

}  // namespace tenon::host
