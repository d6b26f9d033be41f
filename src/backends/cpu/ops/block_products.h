// Products of weights of 2 to 8 bits and 8-bit activations, both in blocks along the depth that
// each have a scale. A block is summed in integers, and the blocks in f32. A weight is
//
//     (code - zero) * scale + offset
//
// where the scale and the offset are each a product of factors, and a factor has one number for
// each column and each few blocks. So every part stays as narrow as the model has it.
#pragma once

#include "ops/bit_fields.h"

namespace tenon {

inline constexpr int nibble_bits = 4;
inline constexpr int largest_nibble = 15;
/// The zero point of weights that are symmetric.
inline constexpr int middle_nibble = 8;
inline constexpr int half_of_a_byte = 128;
/// A block is a multiple of the widest vector of floats.
inline constexpr int64_t least_block = 16;
/// A column's codes are packed this many at a time, which fills a 32-bit lane for each bit.
inline constexpr int64_t codes_in_a_unit = 32;
/// One step of the instruction takes this many neighbours along the depth, from one lane.
inline constexpr int64_t codes_in_a_step = 4;
inline constexpr int64_t steps_in_a_unit = codes_in_a_unit / codes_in_a_step;

/// Where the codes lie in a unit. The four of a step share a shift, so a mask unpacks them.
std::vector<BitPlane> planes_of_a_unit(int64_t bits);
/// The least length along the depth that is whole blocks and whole units.
inline int64_t slice_length(int64_t block) { return std::max(block, codes_in_a_unit); }

/// The width of the numbers that a BlockMatMul multiplies by, once it has unpacked them.
int64_t unpacked_bits(const Node& product);

/// The operands of BlockMatMul. Those of the activations are the results of QuantiseBlocks.
struct BlockOperand {
  enum Number : std::uint8_t {
    Codes,
    Weights,  // packed from [the bytes of the units, columns] in groups of 4
    Scales,
    Starts,  // what the zero point adds to the integer sum of a block
    Sums,    // of the activations that a block's codes stand for
    /// From here on those of the scale, and then those of the offset, each packed from
    /// [rows, columns].
    Factors,
  };
};

}  // namespace tenon
