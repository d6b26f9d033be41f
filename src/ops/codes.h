// Tensors that Tenon itself has quantised, for products whose sums are exact.
#pragma once

#include "ops/quantisation.h"

namespace tenon {

inline constexpr int largest_code = 127;
/// Beyond this, a sum of products of bytes could overflow 32 bits.
inline constexpr int64_t most_depth_in_bytes = INT32_MAX / (UINT8_MAX * largest_code);

struct Codes {
  Term codes;
  Term scales;
  int zero = 0;

  /// In i8 or u8, with one scale over `axes`. That is NaN or infinite unless those elements are
  /// finite.
  static Codes of(const Term& x, const Ints& axes, DType to);
  /// Of weights [..., depth, columns] with a scale for each column. No two neighbours along the
  /// depth, from an even position, add up to more than 128, so their products with bytes fit 16
  /// bits.
  static Codes with_small_pairs(const Term& weights);

  /// The codes less their zero point, in i32, as a back end's `integer_product` rule takes them.
  Term centred() const;
  /// Of weights with a scale for each column: their sums as f32.
  Term scaled(const Term& sums) const { return Quantisation{flat(scales)}.dequantise(sums); }
};

inline bool has_small_pairs(const Value* codes) {
  return codes->producer() != nullptr && codes->producer()->is("SmallPairs");
}

}  // namespace tenon
