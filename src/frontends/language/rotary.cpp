#include "frontends/language/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/error.h"

namespace tenon::language {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;
constexpr std::int64_t max_features = 4096;

/// `share` of the way from the frequency itself to the slowed one.
float blended(float frequency, double factor, double share) {
  const double slowed = std::clamp(share, 0.0, 1.0);
  return static_cast<float>(frequency * (1 - slowed) + frequency / factor * slowed);
}

}  // namespace

Rotary::Rotary(double base, std::int64_t features) {
  if (features < 2 || features > max_features || features % 2 != 0) {
    fail("a rotary embedding turns an even number of features from 2 to {}, not {}", max_features,
         features);
  }
  if (base <= 1) fail("the base of a rotary embedding must be above 1, and is {}", base);
  for (std::int64_t i = 0; i < features; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(features);
    frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
}

void Rotary::slow_down(double factor) {
  slow_down(std::vector<double>(frequencies.size(), factor));
}

void Rotary::slow_down(const std::vector<double>& factors) {
  if (factors.size() != frequencies.size())
    fail("a rotary embedding of {} pairs has {} factors", frequencies.size(), factors.size());
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (std::isnan(factors[i]) || factors[i] <= 0)
      fail("a rotary embedding cannot have the factor {}", factors[i]);
    frequencies[i] = blended(frequencies[i], factors[i], 1);
  }
}

void Rotary::slow_down_by_turns(double factor, double context, double few, double many) {
  if (many <= few) fail("a rotary embedding's high_freq_factor must be above its low_freq_factor");
  for (float& frequency : frequencies)
    frequency = blended(frequency, factor, (many - context * frequency / full_turn) / (many - few));
}

Rotary Yarn::rotary(double base, std::int64_t features) const {
  Rotary rotary(base, features);
  const auto width = static_cast<double>(features);
  const auto pair_with = [&](double turns) {
    return width * std::log(original_context / (turns * full_turn)) / (2 * std::log(base));
  };
  double first = pair_with(many_turns);
  double last = pair_with(few_turns);
  if (blends_between_whole_pairs) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, width - 1);
  const double span = last == first ? 0.001 : last - first;
  double pair = 0;
  for (float& frequency : rotary.frequencies)
    frequency = blended(frequency, factor, (pair++ - first) / span);
  rotary.amplitude = amplitude();
  return rotary;
}

std::int64_t Yarn::context() const {
  return static_cast<std::int64_t>(std::min<double>(original_context * factor, INT32_MAX));
}

double Yarn::amplitude(double weight) const {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

}  // namespace tenon::language
