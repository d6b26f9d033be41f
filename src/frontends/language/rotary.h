// How fast each pair of a head's features turns with the position, and the ways in which models
// slow that down to reach a longer context.
#pragma once

#include <cstdint>
#include <vector>

namespace tenon::language {

struct Rotary {
  /// In radians a position. They are computed in f32, as in training. Features beyond their pairs
  /// do not turn.
  std::vector<float> frequencies;
  /// Multiplies the cosines and the sines.
  double amplitude = 1;

  Rotary() = default;
  Rotary(double base, std::int64_t features);

  void slow_down(double factor);
  /// With a factor for each pair.
  void slow_down(const std::vector<double>& factors);
  /// Llama 3's. Pairs that turn fewer than `few` times over `context` take the whole factor, and
  /// those that turn more than `many` times none.
  void slow_down_by_turns(double factor, double context, double few, double many);

  bool operator==(const Rotary&) const = default;
};

/// YaRN blends in the same way, but along the pairs' numbers.
struct Yarn {
  double factor;
  double original_context;
  double few_turns = 1;
  double many_turns = 32;
  bool blends_between_whole_pairs = true;

  Rotary rotary(double base, std::int64_t features) const;
  double amplitude(double weight = 1) const;
  /// Those who add this scaling to a model often leave the context that it states as it was.
  std::int64_t context() const;
};

}  // namespace tenon::language
