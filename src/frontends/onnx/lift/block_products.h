// Weights that ONNX Runtime quantises in blocks along the depth of a product.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// The terms have a row for each column of the product.
struct BlockMatrix {
  Term bytes;   ///< the codes, packed from the low bits up
  Term scales;  ///< one for each block
  /// One for each block, and packed like the codes if they are bytes. The default is the middle.
  std::optional<Term> zeros;
  int64_t bits;
  Size block;
  Size depth;
  /// The block of each entry of the depth, if blocks are not runs.
  std::optional<Term> groups;
  bool allows_bytes = false;

  /// As [depth, columns].
  Term dequantised(DType dtype) const;
};

/// Whether the node's `accuracy_level` lets a product round its activations to 8 bits.
bool allows_bytes(Call& node);
/// An attribute that gives the width of a code.
int64_t code_bits(Call& node, Text name, int64_t fallback);

}  // namespace tenon::onnx
