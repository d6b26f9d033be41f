// One head of attention as the CPU's kernel sees it: where its operands lie, and its scores.
#pragma once

#include "codegen/attention_step.h"

namespace tenon {

class Head {
 public:
  using enum AttentionStep::Input;

  /// `outer` must outlive it.
  Head(const AttentionStep& step, const Scope& outer, const Val& number);

  const AttentionStep& step;
  KernelBuilder& builder;
  const int lanes;
  const Val number;
  const Scope scope;
  const Val queries, keys;

  /// Of the operand's matrix.
  Val offset_of(std::size_t input) const { return scope.scalar(address(input, 0, 0)); }
  Ptr start_of(std::size_t input) const { return pointer(input) + offset_of(input); }
  Ptr pointer(std::size_t input) const { return step.step.pointer(step.node.input(input)); }
  Size address(std::size_t input, const Size& row, const Size& column) const;
  /// Along the rows (0) or the columns (1) of an operand's matrices.
  Size stride(std::size_t input, int which) const;

  /// Of a vector from `first`, where vectors come in runs of `multiple` elements.
  Mask lanes_below(const Size& extent, const Val& first, int64_t multiple) const;
  /// One vector of each of the `lanes` keys from `first`. Past the last key, it repeats.
  std::vector<Val> load_keys(const Val& first, const Val& position) const;
  /// For a vector of keys, of which those that the query cannot see get minus infinity.
  Val masked_score(Scope& of_keys, const Val& product) const;
  /// The same for a product of 0.
  Val masks_alone(Scope& of_keys) const;
};

}  // namespace tenon
