// A step whose anchor is attention, as the kernels of every back end see it: its sizes, the
// elements of its operands, and how the product of a query and a key becomes a score.
#pragma once

#include "codegen/step.h"
#include "ops/attention.h"

namespace tenon {

/// Also for an extent of 1, so that every axis can run across the lanes.
Size new_axis(Step& step, const Size& extent);

class AttentionStep {
 public:
  /// The numbers of the operands. Any masks follow.
  enum Input : std::uint8_t { Queries, Keys, Values, FirstMask = first_mask };

  explicit AttentionStep(Step& step);

  Step& step;
  const Node& node;
  /// Of the scores, the weights and the sums.
  const DType dtype;
  /// The leading axes of the result. Each position in them is a head, once for each text.
  const Shape batch;
  const Size heads;
  /// Those of the head's text. Where they differ between heads, they are axes that `at_head` binds.
  const Size first_row, queries, keys;
  const Size most_queries, most_keys, depth, features;
  /// An axis over the heads and over each of those sizes, even where it is 1.
  const Size head, query, key, feature, along_depth;
  /// What the epilogue makes of the element at `head`, `query` and `feature`.
  const Step::Store result;

  /// A head before the first or after the last has some text's rows.
  Scope at_head(const Scope& outer, const Val& number) const;

  /// The shape of an operand's matrices.
  Shape matrix(std::size_t input) const { return part(node.input(input)->shape(), -2); }
  /// Of an element in the operand's matrix for `head`.
  Index index_of(std::size_t input, const Size& row, const Size& column) const;
  /// The row and column of a mask for `query` and `key`.
  Index in_mask(std::size_t input) const;
  /// The operand's element at those of the axes above that it has.
  Expr element(std::size_t input) const;

  bool is_causal() const { return node.attributes.size("causal") != 0; }
  /// How many keys `query` sees before the masks: all of them, unless it is causal.
  Size visible_keys() const;
  bool zeros_masked_rows() const { return node.attributes.size("zero_masked_rows") != 0; }
  bool zeros_nan_rows() const { return node.attributes.size("zero_nan_rows") != 0; }

  std::span<Value* const> masks() const { return masks_of(node); }
  /// The element of each.
  std::vector<Val> load_masks(Scope& scope) const;
  /// Scales and caps the product, and applies those elements. It leaves `causal` to the kernel.
  Val score(const Val& product, std::span<const Val> masks) const;
};

}  // namespace tenon
