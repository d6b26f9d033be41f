// Packs weights in blocks into panels, and reads them there. A product and a lookup pack alike, so
// a table that serves both is stored once.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "backends/cpu/rules/block_weights.h"
#include "ops/formulas.h"

namespace tenon {

/// With zeros at the end of `axis`.
inline Term padded_to(const Term& x, int64_t axis, const Size& multiple) {
  return pad_axis(x, axis, 0, floor_mod(-x.size(axis), multiple));
}

/// Whether the weights have been through `rotated_weights`.
enum class Basis : std::uint8_t { Plain, Rotated };

Term block_product(const CpuTarget& cpu, const Term& x, const BlockWeights& w,
                   Basis basis = Basis::Plain);
/// The columns at `indices`, each as a row in f32.
Term block_columns(const CpuTarget& cpu, const BlockWeights& w, const Term& indices);

}  // namespace tenon
