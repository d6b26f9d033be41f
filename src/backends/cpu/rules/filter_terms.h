// What `Filters` finds in constant weights, as a formula. For weights that may be replaced, it is
// computed again with each new value.
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

struct FilterTerms {
  /// `weights` are f32[taps, channels, filters].
  static FilterTerms of(const Term& weights);

  /// bool[1, 1, filters]: which count, have a weak tap or have a dominant weight. If any weight is
  /// not finite, all are odd.
  Term are_odd;
  /// As `Filters::channel_importance`.
  Term channel_importance;
};

}  // namespace tenon
