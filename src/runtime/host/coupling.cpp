// The probabilities of classes from those of their duels, by the second method of Wu, Lin and Weng.
// With r[i][j] the chance that i beats j, it minimises the sum of (r[j][i]*p[i] - r[i][j]*p[j])^2,
// which is a quadratic form p'Qp, over all p that add up to 1. The descent stops where libsvm's
// does, long before it has converged, so an exact solution would not give the model's own answers.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/host/kernels.h"

namespace tenon::host {
namespace {

class Coupling {
 public:
  explicit Coupling(int64_t classes) : n_(classes), form_(classes * classes), slopes_(classes) {}

  void solve(std::span<const double> chances, std::span<double> p) {
    constexpr int most_sweeps = 100;
    set_form(chances);
    std::ranges::fill(p, 1.0 / static_cast<double>(n_));
    for (int i = 0; i < most_sweeps && !is_settled(p); ++i) sweep(p);
  }

 private:
  double& at(int64_t i, int64_t j) { return form_[i * n_ + j]; }

  void set_form(std::span<const double> chances) {
    for (int64_t i = 0; i < n_; ++i) at(i, i) = 0;
    auto next = chances.begin();
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t j = i + 1; j < n_; ++j) {
        const double wins = *next++;
        const double loses = 1 - wins;
        at(i, i) += loses * loses;
        at(j, j) += wins * wins;
        at(i, j) = at(j, i) = -wins * loses;
      }
    }
  }

  /// At the minimum, every entry of Qp equals p'Qp.
  bool is_settled(std::span<const double> p) {
    for (int64_t i = 0; i < n_; ++i)
      slopes_[i] = std::transform_reduce(p.begin(), p.end(), &at(i, 0), 0.0);
    value_ = std::transform_reduce(p.begin(), p.end(), slopes_.begin(), 0.0);
    const double tolerance = 0.005 / static_cast<double>(n_);
    return std::ranges::none_of(
        slopes_, [&](double slope) { return std::abs(slope - value_) >= tolerance; });
  }

  /// Moves each probability in turn. Their sum drifts from 1 meanwhile, and is divided out last.
  void sweep(std::span<double> p) {
    double sum = 1;
    for (int64_t i = 0; i < n_; ++i) {
      const double step = (value_ / sum - slopes_[i]) / at(i, i);
      p[i] += step;
      sum += step;
      value_ += step * (step * at(i, i) + 2 * slopes_[i]);
      for (int64_t j = 0; j < n_; ++j) slopes_[j] += step * at(i, j);
    }
    for (double& probability : p) probability /= sum;
  }

  int64_t n_;
  std::vector<double> form_;    // Q
  std::vector<double> slopes_;  // Qp
  double value_ = 0;            // p'Qp
};

}  // namespace

void couple_pairs(const HostCall& call) {
  const int64_t classes = call.result.shape[1];
  call.share(call.result.shape[0], 16 * classes * classes, [&](int64_t begin, int64_t end) {
    Coupling coupling(classes);
    for (int64_t i = begin; i < end; ++i) {
      coupling.solve(row(elements<const double>(call.inputs[0]), i, call.inputs[0].shape[1]),
                     row(elements<double>(call.result), i, classes));
    }
  });
}

}  // namespace tenon::host
