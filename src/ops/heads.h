// Multi-head attention as front ends describe it. Queries, keys and values are
// [batch, heads, length, head size].
#pragma once

#include "ops/formulas.h"

namespace tenon {

/// From and to [batch, length, heads * head size].
Term split_heads(const Term& x, const Size& heads);
Term merge_heads(const Term& x);

/// With zeros after each batch entry's first `count` rows.
Term first_rows(const Term& x, const Term& count);

/// 0 where `allowed`, and `penalty` elsewhere.
Term bias_from(const Term& allowed, DType dtype, double penalty);

struct Attention {
  Term queries;
  /// Each of their heads serves a group of query heads.
  Term keys;
  Term values;
  /// The default is one over the root of the head size.
  std::optional<double> scale;
  double softcap = 0;
  /// Broadcasts to the scores, which are [batch, heads, queries, keys].
  std::optional<Term> bias;
  /// If given, query i sees only the keys up to i plus this.
  std::optional<Size> causal_offset;
  /// For each head, one more score in the softmax, which has no value. `stage` leaves it out.
  std::optional<Term> sinks;
  /// How many keys each batch entry has, as [batch, 1, 1, 1]. The rest may hold anything.
  std::optional<Term> lengths;

  void add_bias(const Term& term);
  void allow_only(const Term& allowed);
  /// How far each key lies behind each query, when the first query is at position `offset`.
  Term distances(const Term& offset) const;
  Term key_positions() const;

  enum class Stage : std::uint8_t { Products, Capped, Biased, Weights, Result };
  /// As a StagedAttention, which rounds each stage to the queries' type as ONNX defines it.
  Term stage(Stage wanted, DType softmax_type) const;
  /// The operands and settings of such a node.
  static Attention of_staged(Builder& builder, const Node& node);

  /// The softmax of the scores.
  Term weights() const;

  /// Whether `result` gives the operator that runs as one kernel.
  bool has_kernel() const;
  /// In one kernel where possible. A query that may see no key gives zeros.
  Term result() const;
};

/// Turns pairs of the leading features of `x`. `cos` and `sin` are [batch, length, pairs].
Term rotate(const Term& x, const Term& cos, const Term& sin, bool interleaved);

}  // namespace tenon
