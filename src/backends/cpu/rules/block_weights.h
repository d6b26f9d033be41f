// Recognises a matrix of narrow weights that has a scale for each block of each column, however the
// model has laid those out.
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

/// A number for each block of each column, as a product of factors that stay narrow.
struct BlockParameter {
  struct Factor {
    Term values;  ///< [rows, columns], in u4, a byte or a float type
    int64_t blocks_in_a_row = 1;
  };

  BlockParameter() = default;
  BlockParameter(const Term& values) : factors{{values}} {}

  std::vector<Factor> factors;
};

/// A weight is `(code - zero) * scale + offset`.
struct BlockWeights {
  Term codes;  ///< [depth, columns], in u4 or u8
  int64_t block;
  BlockParameter scales;
  std::optional<BlockParameter> offsets;
  int64_t zero;
  int64_t bits = 4;
  bool subtracts_offset = false;
  /// If there are any, each code is a nibble that picks one of these bytes, which have no sign.
  Ints levels = {};

  struct Found {
    int64_t bits;
    bool allows_bytes;
  };
  /// Whether `weights` are such a matrix, with the depth on that axis. This builds nothing.
  static std::optional<Found> find(const Term& weights, int64_t depth_axis);
  /// Of weights that `find` accepts.
  static BlockWeights of(const Term& weights, int64_t depth_axis);
};

}  // namespace tenon
