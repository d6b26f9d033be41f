#include "frontends/language/config_rotary.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/text.h"

namespace tenon::language {

RotaryReader::RotaryReader(Settings& config, DecoderSettings& decoder, bool is_phi3)
    : decoder_(decoder),
      is_phi3_(is_phi3),
      turning_share_(config.positive("partial_rotary_factor", 1)),
      original_context_(config.size("original_max_position_embeddings", 0)) {}

Rotary RotaryReader::read(Settings parameters, double base) {
  const std::string type = parameters.text("rope_type", parameters.text("type", "default"));
  base = parameters.positive("rope_theta", base);
  const double share = parameters.positive("partial_rotary_factor", turning_share_);
  if (share > 1 || (share < 1 && !is_phi3_))
    fail("the architecture cannot have a \"partial_rotary_factor\" of {}", share);
  const auto features = static_cast<int64_t>(static_cast<double>(decoder_.head_size) * share);
  Rotary rotary(base, features);
  if (type == "linear") {
    rotary.slow_down(parameters.positive("factor"));
  } else if (type == "llama3") {
    rotary.slow_down_by_turns(parameters.positive("factor"), original_context(parameters),
                              parameters.positive("low_freq_factor"),
                              parameters.positive("high_freq_factor"));
  } else if (type == "longrope" || (is_phi3_ && (type == "su" || type == "yarn"))) {
    rotary = longrope(parameters, rotary);
  } else if (type == "yarn") {
    rotary = yarn(parameters, base, features);
  } else if (type == "dynamic") {
    parameters.ignore({"factor"});  // it acts only past the context
  } else if (type != "default") {
    fail("the rope type {} is not supported", quote(type));
  }
  parameters.ignore({"finetuned", "original_max_position_embeddings"});
  parameters.refuse_leftovers();
  return rotary;
}

double RotaryReader::original_context(Settings& parameters) const {
  const int64_t own = parameters.size("original_max_position_embeddings", decoder_.context);
  return static_cast<double>(original_context_ > 0 ? original_context_ : own);
}

Rotary RotaryReader::yarn(Settings& parameters, double base, int64_t features) {
  const double original = original_context(parameters);
  Yarn yarn{parameters.positive("factor", static_cast<double>(decoder_.context) / original),
            original};
  yarn.few_turns = parameters.positive("beta_slow", yarn.few_turns);
  yarn.many_turns = parameters.positive("beta_fast", yarn.many_turns);
  yarn.blends_between_whole_pairs = parameters.flag("truncate", true);
  Rotary rotary = yarn.rotary(base, features);
  const double above = parameters.positive("mscale", 0);
  const double below = parameters.positive("mscale_all_dim", 0);
  if (above > 0 && below > 0) rotary.amplitude = yarn.amplitude(above) / yarn.amplitude(below);
  rotary.amplitude = parameters.positive("attention_factor", rotary.amplitude);
  decoder_.context = std::max(decoder_.context, yarn.context());
  return rotary;
}

// Past the original context, transformers takes the long factors for all positions of the whole
// batch. A token's result would then depend on what follows it, so the context ends there.
Rotary RotaryReader::longrope(Settings& parameters, Rotary rotary) {
  const double original = original_context(parameters);
  const double factor =
      parameters.positive("factor", static_cast<double>(decoder_.context) / original);
  rotary.slow_down(parameters.list<double>("short_factor"));
  rotary.amplitude = parameters.positive(
      "attention_factor", factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original)));
  parameters.ignore({"long_factor"});
  decoder_.context = std::min(decoder_.context, static_cast<int64_t>(original));
  return rotary;
}

}  // namespace tenon::language
