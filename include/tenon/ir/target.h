// What the passes may know of the machine that a graph is compiled for. Only `codegen` knows more.
#pragma once

#include <string>

#include "tenon/support/size.h"

namespace tenon {

class Target {
 public:
  virtual ~Target() = default;

  /// The family of machines: "cpu".
  virtual std::string kind() const = 0;
  /// How many columns of a matrix product's right operand go into one packed panel.
  virtual int64_t panel_width(DType dtype, const Size& columns) const = 0;
  /// Whether one step converts `from` to `to`.
  virtual bool has_cast(DType from, DType to) const = 0;
  /// How many neighbours along the depth one dot-product instruction takes, or 1 if there is none.
  virtual int64_t depth_group(DType /*left*/, DType /*right*/) const { return 1; }
  /// Arithmetic that takes as long as reading one byte of weights from memory.
  virtual double flops_per_streamed_byte() const { return 8; }
};

}  // namespace tenon
