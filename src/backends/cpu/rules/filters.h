// What the values of a convolution's constant weights say about the methods that may compute it.
#pragma once

#include <array>
#include <optional>

#include "tenon/ir/graph.h"

namespace tenon {

class Filters {
 public:
  /// A tap is weak if more than `share` of its weights are below `size` times what is usual for
  /// their filter and channel. In trained networks the median of a tap is a tenth of that, or more.
  struct Weakness {
    double size;
    double share;
  };
  static constexpr std::array<Weakness, 2> weaknesses{{{0x1p-14, 0.25}, {1.0 / 16, 0.5}}};
  /// Of all the weights of a filter, each measured against its channel.
  static constexpr double dominant_share = 0.25;
  /// A filter counts if this many bits hold all of its weights.
  static constexpr int counting_bits = 10;

  /// `weights` are [kernel..., channels, filters]. Nothing unless they are finite f32 numbers that
  /// can be read now. A factor for each filter is looked through, since no answer depends on it.
  static std::optional<Filters> of(const Value* weights);

  /// Whether a filter holds small whole numbers, perhaps times a power of two. On such inputs its
  /// direct sums are exact, and models compare them.
  bool has_one_that_counts() const;
  /// Whether a filter all but ignores, at one of its taps, many channels that the others use. So
  /// it does if a few of its weights dwarf the rest.
  bool has_one_with_a_weak_tap() const;
  /// Whether one weight makes up much of a filter, so that one input decides the size of a sum.
  bool has_one_with_a_dominant_weight() const;
  /// f32[channels], from 0 to 1: how much the filters make of a value in each channel.
  Tensor channel_importance() const;

 private:
  Filters(Tensor stored, const Ints& shape, const Layout& layout);
  /// [channels, taps].
  std::vector<float> magnitudes(int64_t filter) const;

  Tensor stored_;
  int64_t channels_;
  int64_t taps_;
  Ints filter_starts_;
  Ints offsets_;  // of the elements of one filter
  // A weight is about the mean of its filter times that of its channel.
  std::vector<double> filter_means_;
  std::vector<double> channel_means_;
};

}  // namespace tenon
