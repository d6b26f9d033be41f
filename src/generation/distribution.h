// Draws a token from a row of logits. Each pass over the row is vectorised, and none sorts it.
#pragma once

#include <array>
#include <random>

#include "tenon/generation.h"

namespace tenon {

/// Its memory serves one row after another.
class Distribution {
 public:
  /// Fails if a logit is NaN or too large, or if none is finite.
  void assign(std::span<const float> logits);
  /// The first of the likeliest.
  Token mode() const;
  /// A token that ties with one that top-k or top-p keeps is kept too.
  Token draw(const GenerationOptions& options, std::mt19937_64& random);

 private:
  /// The widest vector that every CPU has.
  using Floats = float __attribute__((vector_size(16)));
  static constexpr int lanes = 4;
  static constexpr int block_size = 64;

  /// Its largest logit lets most passes skip it.
  struct Block {
    std::array<Floats, block_size / lanes> logits;
    std::array<Floats, block_size / lanes> weights;

    float logit(int i) const { return logits[i / lanes][i % lanes]; }
    float weight(int i) const { return weights[i / lanes][i % lanes]; }
  };

  static Floats exp_of_negative(Floats x);
  float kth_largest(std::int64_t k);
  void weigh(double temperature, float least);
  double sum_above(float bound);
  Token token_at(double mass, float bound) const;

  std::vector<Block> blocks_;
  std::vector<float> maxima_;
  std::vector<float> sums_;
  std::vector<float> candidates_;
  std::int64_t size_ = 0;
  float maximum_ = 0;
};

}  // namespace tenon
