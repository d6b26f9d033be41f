// Orders the mixes of formats from the fastest to the most exact.
//
// The errors that layers add are nearly independent, so their squares add up. Each rung of the
// ladder widens the one layer that removes the most squared error for the time that it costs.
#pragma once

#include <string>
#include <vector>

namespace tenon {

/// What one format does to one layer.
struct Effect {
  std::string format;
  double seconds;
  /// The square of the error that it adds to the outputs.
  double harm;
};

class Ladder {
 public:
  /// For each layer. Each has a format without harm.
  explicit Ladder(std::vector<std::vector<Effect>> effects);

  /// The first rung is the fastest, and the last does no harm.
  std::size_t size() const { return rungs_.size(); }
  /// Predicted for the layers together.
  double harm(std::size_t rung) const { return rungs_[rung].harm; }
  double seconds(std::size_t rung) const { return rungs_[rung].seconds; }
  /// For each layer.
  std::vector<Effect> choices(std::size_t rung) const;

 private:
  struct Rung {
    std::size_t layer;  // that it widens
    std::size_t effect;
    double harm;
    double seconds;
  };

  std::vector<std::vector<Effect>> effects_;  // only those worth having, the fastest first
  std::vector<Rung> rungs_;
};

}  // namespace tenon
