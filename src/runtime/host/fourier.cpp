// Fourier transforms that are too long for a matrix product, or whose length is not known.
#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <memory>
#include <numbers>
#include <utility>

#include "runtime/host/kernels.h"

namespace tenon::host {
namespace {

using Complex = std::complex<double>;

/// Without the operator's search for infinities, which keeps a loop from being vectorised.
Complex times(const Complex& a, const Complex& b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// `k / n` of a turn, clockwise.
Complex turn(std::size_t k, std::size_t n) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

/// The forward transform of one length. A length that is no power of two becomes a convolution of
/// one that is (Bluestein's algorithm).
class Fourier {
 public:
  explicit Fourier(std::size_t length)
      : length_(length),
        size_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length - 1)) {
    for (std::size_t k = 0; k < size_ / 4 * 3; ++k) roots_.push_back(turn(k, size_));
    if (size_ == length) return;
    filter_.resize(size_);
    for (std::size_t k = 0; k < length; ++k) {
      chirp_.push_back(turn(k * k % (2 * length), 2 * length));
      filter_[k] = filter_[(size_ - k) % size_] = std::conj(chirp_[k]) / static_cast<double>(size_);
    }
    std::vector<Complex> spare(size_);
    butterflies(filter_, spare);
  }

  std::size_t length() const { return length_; }
  /// `work` and `spare` are scratch.
  void transform(std::span<const Complex> x, std::span<Complex> y, std::vector<Complex>& work,
                 std::vector<Complex>& spare) const {
    work.assign(x.begin(), x.end());
    work.resize(size_);
    spare.resize(size_);
    std::ranges::transform(work, chirp_, work.begin(), times);
    butterflies(work, spare);
    if (!chirp_.empty()) {
      for (std::size_t k = 0; k < size_; ++k) work[k] = std::conj(times(work[k], filter_[k]));
      butterflies(work, spare);
      for (std::size_t k = 0; k < length_; ++k) work[k] = times(std::conj(work[k]), chirp_[k]);
    }
    std::copy_n(work.begin(), length_, y.begin());
  }

 private:
  /// Stockham's order, in which each pass goes from one buffer to the other and none reverses bits.
  /// A pass splits each of `count` interleaved transforms into four, or at the end into two.
  void butterflies(std::vector<Complex>& x, std::vector<Complex>& y) const {
    const std::size_t quarter = size_ / 4;
    std::size_t count = 1;
    for (; count <= quarter; count *= 4, x.swap(y)) {
      for (std::size_t first = 0; first < quarter; first += count) {
        const Complex once = roots_[first];
        const Complex twice = roots_[2 * first];
        const Complex thrice = roots_[3 * first];
        const Complex* from = &x[first];
        Complex* to = &y[4 * first];
        for (std::size_t i = 0; i < count; ++i) {
          const Complex even = from[i] + from[i + 2 * quarter];
          const Complex across = from[i] - from[i + 2 * quarter];
          const Complex odd = from[i + quarter] + from[i + 3 * quarter];
          const Complex down = from[i + quarter] - from[i + 3 * quarter];
          const Complex turned(down.imag(), -down.real());
          to[i] = even + odd;
          to[i + count] = times(across + turned, once);
          to[i + 2 * count] = times(even - odd, twice);
          to[i + 3 * count] = times(across - turned, thrice);
        }
      }
    }
    for (std::size_t i = 0; count < size_ && i < count; ++i) {
      const Complex difference = x[i] - x[i + count];
      x[i] += std::exchange(x[i + count], difference);
    }
  }

  std::size_t length_;
  std::size_t size_;  // a power of two
  std::vector<Complex> roots_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

/// Its roots take longer than a transform, so each thread keeps the last that was not huge.
std::shared_ptr<const Fourier> plan_for(std::size_t length) {
  constexpr std::size_t longest_kept = 1 << 16;
  thread_local std::shared_ptr<const Fourier> kept;
  if (kept && kept->length() == length) return kept;
  auto plan = std::make_shared<const Fourier>(length);
  if (length <= longest_kept) kept = plan;
  return plan;
}

}  // namespace

void fourier(const HostCall& call) {
  constexpr int64_t cost_of_a_sample = 256;
  const int64_t length = call.result.shape[1];
  const bool inverse = integer(call, "inverse") != 0;
  const std::shared_ptr<const Fourier> plan = plan_for(length);
  call.share(call.result.shape[0], length * cost_of_a_sample, [&](int64_t begin, int64_t end) {
    std::vector<Complex> work;
    std::vector<Complex> spare;
    for (int64_t i = begin; i < end; ++i) {
      const std::span x(static_cast<const Complex*>(call.inputs[0].data) + i * length, length);
      const std::span y(static_cast<Complex*>(call.result.data) + i * length, length);
      plan->transform(x, y, work, spare);
      if (inverse) std::ranges::reverse(y.subspan(1));
    }
  });
}

}  // namespace tenon::host
