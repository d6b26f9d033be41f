// Eight bits for each element of a row, and one scale for the row.
//
// A few channels of a trained network are far larger than the rest, and would leave the others
// hardly any steps. So each block of a row is first multiplied by a matrix that spreads every
// element over the whole block: random signs, and then Hadamard's transform. That matrix is
// orthogonal but for a factor, so two vectors that both go through it keep their dot product.
#pragma once

#include "ops/codes.h"

namespace tenon {

inline constexpr int rotation_block = 64;
/// What is added to a code that is stored without a sign.
inline constexpr int unsigned_zero = 128;

/// The length that a vector of 16-bit codes may have before it is rounded. By the Cauchy-Schwarz
/// inequality, the product of two such vectors fits 32 bits.
double longest_in_16_bits(int64_t depth);

/// What position `i` of a block is multiplied by before the transform. The signs spread a row's
/// mean too, and the size keeps the sums from overflowing.
double rotation_factor(int i);
/// Of f32 weights [depth, columns]. The depth is filled up to whole blocks, and the result is
/// scaled so that its product with rotated rows is that of the plain ones.
Term rotated_weights(const Term& weights);
/// Undoes that for some of its columns, each of which is a row here.
Term unrotated(const Term& rows);

}  // namespace tenon
