// The rotary embedding of a config.json. transformers 4 has `rope_theta` beside `rope_scaling`, and
// transformers 5 has both in `rope_parameters`.
#pragma once

#include "frontends/language/decoder.h"
#include "frontends/language/settings.h"

namespace tenon::language {

class RotaryReader {
 public:
  /// Takes what may stand outside the parameters. `decoder` has its head size and its context.
  RotaryReader(Settings& config, DecoderSettings& decoder, bool is_phi3);

  /// `base` is for parameters that give none. A scaling may change the decoder's context.
  Rotary read(Settings parameters, double base);

 private:
  double original_context(Settings& parameters) const;
  Rotary yarn(Settings& parameters, double base, int64_t features);
  Rotary longrope(Settings& parameters, Rotary rotary);

  DecoderSettings& decoder_;
  bool is_phi3_;
  double turning_share_;
  int64_t original_context_;  // 0 if only the parameters can tell
};

}  // namespace tenon::language
