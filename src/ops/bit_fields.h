// Codes of a few bits, which share bytes. A code's bits may lie in several planes.
#pragma once

#include "ops/formulas.h"

namespace tenon {

/// Some bits of every code. The first `run` codes take the lowest field of `run` neighbouring
/// bytes, the next as many take the field above, and so on until those bytes are full.
struct BitPlane {
  int64_t bits;   ///< 1, 2, 4 or 8
  int64_t start;  ///< its first byte
  int64_t run = 1;
};

/// The first `count` codes that the last axis of `bytes` holds, as u8 or, past 8 bits, as u16. The
/// lowest bits are in the first plane.
Term bit_fields(const Term& bytes, int64_t count, const std::vector<BitPlane>& planes);
/// How many bits each code of such a BitFields has.
int64_t bits_of_fields(const Node& fields);

/// For each code of 4 bits in u8, that one of the 16 levels, as i8.
Term at_levels(const Term& nibbles, const Ints& levels);

}  // namespace tenon
