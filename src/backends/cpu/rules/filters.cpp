#include "backends/cpu/rules/filters.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/editing.h"
#include "ir/stored.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

/// Follows `at`, an index in `value`, through views, roundings and factors that vary only with
/// `filter`. Returns where that ends.
const Value* unscaled_source(const Value* value, Index& at, const Size& filter) {
  const Node& node = *value->producer();
  const auto scales_whole_filters = [&] {
    const Shape& factors = node.input(1)->shape();
    return node.input()->shape() == value->shape() &&
           (flatten(broadcast_index(at, value->shape(), factors), factors).axes() &
            ~filter.axes()) == 0;
  };
  if (node.op().form == Form::View) {
    at = node.op().source_index(node, at);
  } else if (!(node.is("Cast") && is_float(value->dtype())) &&
             !(node.is("Mul") && scales_whole_filters())) {
    return value;
  }
  return unscaled_source(node.input(), at, filter);
}

}  // namespace

std::optional<Filters> Filters::of(const Value* weights) {
  if (!is_constant_expression(weights) || !replaceables_behind(weights).empty())
    return std::nullopt;
  const Index index = index_over(weights->shape());
  Index at = index;
  const Value* source = unscaled_source(weights, at, index.back());
  const Tensor* stored = constant_in(source);
  if (stored == nullptr || stored->dtype() != DType::F32 || stored->size() == 0)
    return std::nullopt;
  const std::optional<Layout> layout = Layout::from_address(flatten(at, source->shape()), index);
  if (!layout) return std::nullopt;
  Filters filters(*stored, constants_in(weights->shape()).value(), *layout);
  const auto is_finite = [](double mean) { return std::isfinite(mean); };
  if (!std::ranges::all_of(filters.filter_means_, is_finite)) return std::nullopt;
  return filters;
}

Filters::Filters(Tensor stored, const Ints& shape, const Layout& layout)
    : stored_(std::move(stored)), channels_(shape.end()[-2]), channel_means_(channels_) {
  const Shape kernel = shape_of(part(shape, 0, -2));
  taps_ = product(kernel).constant();
  for (int64_t tap = 0; tap < taps_; ++tap)
    offsets_.push_back(layout.address(concatenated(unflatten(tap, kernel), {0, 0})).constant());
  for (int64_t i = taps_; i < channels_ * taps_; ++i)
    offsets_.push_back(offsets_[i - taps_] + layout.strides.end()[-2].constant());

  const auto share = 1 / static_cast<double>(taps_ * shape.back());
  for (int64_t filter = 0; filter < shape.back(); ++filter) {
    filter_starts_.push_back(filter * layout.strides.back().constant());
    const std::vector<float> sizes = magnitudes(filter);
    const double mean =
        std::reduce(sizes.begin(), sizes.end(), 0.0) / static_cast<double>(sizes.size());
    filter_means_.push_back(mean);
    for (int64_t channel = 0; channel < channels_ && mean > 0; ++channel) {
      const auto first = sizes.begin() + channel * taps_;
      channel_means_[channel] += std::reduce(first, first + taps_, 0.0) / mean * share;
    }
  }
}

std::vector<float> Filters::magnitudes(int64_t filter) const {
  std::vector<float> sizes(offsets_.size());
  const std::byte* start = stored_.data() + filter_starts_[filter] * int64_t{sizeof(float)};
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    float weight = 0;  // a mapped file need not align it
    std::memcpy(&weight, start + offsets_[i] * int64_t{sizeof(float)}, sizeof(float));
    sizes[i] = std::abs(weight);
  }
  return sizes;
}

bool Filters::has_one_that_counts() const {
  return std::ranges::any_of(iota(0, std::ssize(filter_means_)), [&](int64_t filter) {
    const double mean = filter_means_[filter];
    if (mean == 0) return false;
    const double unit = std::min(std::ldexp(1.0, std::ilogb(mean) - counting_bits), 1.0);
    return std::ranges::all_of(magnitudes(filter),
                               [&](float size) { return std::fmod(size, unit) == 0; });
  });
}

bool Filters::has_one_with_a_weak_tap() const {
  const auto used = static_cast<double>(channels_ - std::ranges::count(channel_means_, 0.0));
  return std::ranges::any_of(iota(0, std::ssize(filter_means_)), [&](int64_t filter) {
    const std::vector<float> sizes = magnitudes(filter);
    return std::ranges::any_of(weaknesses, [&](const Weakness& weakness) {
      std::vector<double> weak(taps_);
      for (int64_t channel = 0; channel < channels_; ++channel) {
        const double least = weakness.size * filter_means_[filter] * channel_means_[channel];
        for (int64_t tap = 0; tap < taps_; ++tap)
          weak[tap] += sizes[channel * taps_ + tap] < least ? 1 : 0;
      }
      return std::ranges::max(weak) > weakness.share * used;
    });
  });
}

bool Filters::has_one_with_a_dominant_weight() const {
  return std::ranges::any_of(iota(0, std::ssize(filter_means_)), [&](int64_t filter) {
    std::vector<float> sizes = magnitudes(filter);
    for (int64_t i = 0; i < std::ssize(sizes); ++i) {
      if (sizes[i] != 0) sizes[i] = static_cast<float>(sizes[i] / channel_means_[i / taps_]);
    }
    return std::ranges::max(sizes) > dominant_share * std::reduce(sizes.begin(), sizes.end(), 0.0);
  });
}

Tensor Filters::channel_importance() const {
  Tensor importance(DType::F32, {channels_});
  const double most = std::ranges::max(channel_means_);
  std::ranges::transform(channel_means_, importance.values<float>().begin(), [&](double mean) {
    return most == 0 ? 0 : static_cast<float>(mean / most);
  });
  return importance;
}

}  // namespace tenon
