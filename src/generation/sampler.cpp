#include "generation/sampler.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace tenon {
namespace {

/// A finite logit stays finite, however large the penalty.
void change(float& logit, double value) {
  constexpr double most = std::numeric_limits<float>::max();
  if (std::isfinite(logit)) logit = static_cast<float>(std::clamp(value, -most, most));
}

std::uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace

void check_token(Token token, std::int64_t vocabulary, std::string_view where) {
  if (token < 0 || token >= vocabulary)
    fail("{} has the token {}, and the model's are from 0 to {}", where, token, vocabulary - 1);
}

void check_options(const GenerationOptions& options, std::int64_t vocabulary) {
  const auto require = [](bool holds, std::string_view name, auto value, std::string_view rule) {
    if (!holds || !std::isfinite(value)) fail("{} must be {}, not {}", name, rule, value);
  };
  const std::int64_t max_tokens = options.max_tokens.value_or(1);
  require(max_tokens >= 1, "max_tokens", max_tokens, "1 or more");
  require(options.temperature >= 0, "temperature", options.temperature, "0 or more");
  require(options.top_k >= 0, "top_k", options.top_k, "0 or more");
  require(options.top_p >= 0 && options.top_p <= 1, "top_p", options.top_p, "from 0 to 1");
  require(true, "presence_penalty", options.presence_penalty, "finite");
  require(true, "frequency_penalty", options.frequency_penalty, "finite");
  require(options.repetition_penalty > 0, "repetition_penalty", options.repetition_penalty,
          "above 0");
  for (const auto& [token, bias] : options.logit_bias) {
    check_token(token, vocabulary, "logit_bias");
    require(true, "logit_bias", bias, "finite");
  }
  if (std::ranges::any_of(options.stop, &std::string::empty)) fail("stop has an empty string");
}

Sampler::Sampler(GenerationOptions options, std::span<const Token> prompt)
    : options_(std::move(options)), random_(options_.seed ? *options_.seed : random_seed()) {
  if (options_.repetition_penalty == 1) return;
  for (const Token token : prompt) counts_[token] = 0;
}

void Sampler::adjust(std::span<float> logits) const {
  const double repetition = options_.repetition_penalty;
  for (const auto& [token, count] : counts_) {
    float& logit = logits[token];
    change(logit, logit > 0 ? logit / repetition : logit * repetition);
    if (count > 0)
      change(logit, logit - options_.presence_penalty - options_.frequency_penalty * count);
  }
  for (const auto& [token, bias] : options_.logit_bias) change(logits[token], logits[token] + bias);
}

Token Sampler::next(std::span<float> logits, Distribution& scratch) {
  adjust(logits);
  scratch.assign(logits);
  const Token token = options_.temperature == 0 ? scratch.mode() : scratch.draw(options_, random_);
  if (options_.repetition_penalty != 1 || options_.presence_penalty != 0 ||
      options_.frequency_penalty != 0)
    ++counts_[token];
  return token;
}

}  // namespace tenon
