// One request's choice of tokens. It depends on nothing but the request's own logits and seed.
#pragma once

#include <unordered_map>

#include "generation/distribution.h"

namespace tenon {

/// Refuses a bad value by its name.
void check_options(const GenerationOptions& options, std::int64_t vocabulary);
void check_token(Token token, std::int64_t vocabulary, std::string_view where);

class Sampler {
 public:
  Sampler(GenerationOptions options, std::span<const Token> prompt);

  const GenerationOptions& options() const { return options_; }
  /// It overwrites `logits` and `scratch`.
  Token next(std::span<float> logits, Distribution& scratch);

 private:
  void adjust(std::span<float> logits) const;

  GenerationOptions options_;
  std::mt19937_64 random_;
  /// How often each token that has a penalty was generated. Those of the prompt start at 0.
  std::unordered_map<Token, std::int64_t> counts_;
};

}  // namespace tenon
