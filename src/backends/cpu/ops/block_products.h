// Products of 4-bit weights and 8-bit activations, both in blocks along the depth that each have a
// scale. A block is summed in integers, and the blocks in f32.
//
// A lane of the weights holds 8 neighbours along the depth, two in each byte, the first one lower.
// So its lower halves are the even ones, and each 8 codes of the left operand are stored with their
// even ones first.
#pragma once

#include <cstdint>

namespace tenon {

inline constexpr int nibbles_in_a_lane = 8;
inline constexpr int nibble_bits = 4;
inline constexpr int largest_nibble = 15;
/// The zero point of weights that are symmetric.
inline constexpr int middle_nibble = 8;
/// A block is a multiple of the widest vector of floats.
inline constexpr int64_t least_block = 16;

/// The operands of BlockMatMul.
struct BlockOperand {
  enum Number : std::uint8_t {
    Codes,    // the three results of QuantiseBlocks, with the weights second as in any product
    Weights,  // packed from [depth / 2, columns] in groups of 4 bytes
    Scales,
    Sums,
    WeightScales,  // packed from [blocks, columns]. One may serve several blocks of the codes
    /// The same in floats, or as nibbles in two planes. Without it, the attribute `zero` holds.
    ZeroPoints,
  };
};

}  // namespace tenon
