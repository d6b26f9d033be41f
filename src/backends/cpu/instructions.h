// The instructions that a register tile can multiply with, as data.
//
// Each adds to every lane of its sums the products of `depth` pairs of elements. As a matrix
// instruction it is M = 1, N = the lanes of a vector and K = `depth`.
#pragma once

#include <span>

#include "codegen/kernel_builder.h"

namespace tenon {

struct MatrixInstruction {
  std::string_view name;
  DType left;
  DType right;
  DType sums;
  /// Above 1, a lane of each operand holds that many neighbours along the depth, the first lowest.
  int depth = 1;
  /// A CPU has it if it has any of these.
  std::vector<std::string_view> features = {};
  /// Null for the portable twin, which means the same and runs on any CPU.
  Val (*native)(const Val& left, const Val& right, const Val& sums) = nullptr;
  /// If set, a lane of the sums holds two parts of 16 bits, which this adds up.
  Val (*join_parts)(const Val& sums) = nullptr;
  /// It saturates, unless the right operand is what `SmallPairs` promises.
  bool needs_small_pairs = false;

  /// What every CPU has, for every type. Narrower operands are widened first.
  static MatrixInstruction multiply_add(DType sums) { return {"multiply-add", sums, sums, sums}; }
  static std::span<const MatrixInstruction> dot_products();
  /// For blocks of weights and signed activations, the fastest first. Every CPU has one for any
  /// number of bits. A right operand below 128 has the same bits with a sign as without.
  static std::span<const MatrixInstruction> block_products();

  MatrixInstruction portable_twin() const;
  /// The type that holds one lane of an operand whose elements are `element`.
  DType lane_type(DType element) const;
  /// Loads one lane of the left operand, of which only the first `count` elements may be read.
  Val load_left(const Ptr& from, int64_t count) const;
  Val apply(const Val& a, const Val& b, const Val& totals) const;
};

}  // namespace tenon
