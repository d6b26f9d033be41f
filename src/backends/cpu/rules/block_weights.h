// Recognises a matrix of 4-bit weights that has a scale for each block of each column, however the
// model has laid those out.
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

struct BlockWeights {
  Term codes;  ///< u4[depth, columns]
  int64_t block;
  Term scales;  ///< [blocks, columns]
  /// The same, in u4 or a float type. Without them, `zero` holds for all.
  std::optional<Term> zero_points;
  int64_t zero;

  /// The Dequantise behind `weights`, if they are such a matrix. This builds nothing.
  static const Node* find(const Term& weights);
  /// Of weights that `find` accepts.
  static BlockWeights of(const Term& weights);
};

}  // namespace tenon
