// Linear quantisation, in the one form that every front end gives it and every rule looks for:
//
//     Dequantise(codes, scale, zero) = (codes - zero) * scale
//     Quantise(x, scale, zero)       = saturate(round(x / scale) + zero)
//
// Both are elementwise. So one scale for a tensor, for each entry of an axis or for each block is
// only a matter of the operands' shapes, and transposes, slices and shards pass through them. A
// product of quantised operands is a MatMul or Conv of two Dequantises, which are in i32 where the
// model asks for exact sums.
#pragma once

#include "ops/formulas.h"

namespace tenon {

struct Quantisation {
  Term scale;
  /// Nothing stands for 0.
  std::optional<Term> zero;

  /// That of the Quantise or Dequantise that computes `result`.
  static Quantisation of(const Term& result);

  /// The result has the scale's type. With `allows_bytes`, a product of these weights may round its
  /// other operand to 8 bits.
  Term dequantise(const Term& codes, bool allows_bytes = false) const;
  /// `x` must have the scale's type. `saturate` concerns the 8-bit floats.
  Term quantise(const Term& x, DType to, bool saturate = true) const;
  /// What dequantising the codes of type `to` with a scale of 1 would give, without making them.
  Term round_to_codes(const Term& x, DType to) const;
};

/// `x` in u8, with the scale and the zero point that fit its range.
Terms quantise_dynamically(const Term& x);

/// Splits each byte into i32 fields of `bits`, the lowest first, which follow each other on `axis`.
Term unpack_fields(const Term& bytes, int64_t axis, int64_t bits);

/// Those that `round_to_codes` takes.
inline constexpr DTypeSet small_codes{DType::U8, DType::I8, DType::U16, DType::I16};

}  // namespace tenon
