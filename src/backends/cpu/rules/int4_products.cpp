// What `precision="int4"` means, and the same kernel for a model whose weights are in blocks
// already.
#include "backends/cpu/ops/block_products.h"
#include "backends/cpu/ops/row_quantisation.h"
#include "backends/cpu/rules/block_panels.h"
#include "backends/cpu/rules/equalised_channels.h"
#include "backends/cpu/rules/weighted_layers.h"
#include "ir/editing.h"
#include "ops/quantisation.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

/// With a scale of 16 bits, a weight takes 4.5.
constexpr int64_t usual_block = 32;
/// A product with so many columns gives the logits of a vocabulary. No later layer averages its
/// errors, and at 4 bits they would be as large as all the others together.
constexpr int64_t least_vocabulary = 30'000;
constexpr int64_t bits_for_logits = 6;

int64_t bits_for(const Size& columns) {
  return known_at_most(least_vocabulary, columns) ? bits_for_logits : nibble_bits;
}

/// Of a matrix [depth, columns]. The codes stay in their blocks, which zeros fill up.
BlockWeights quantised(const Term& matrix, int64_t bits) {
  const Term padded = padded_to(cast(matrix, F32), 0, usual_block);
  const Size blocks = floor_div(padded.size(0), usual_block);
  const Term in_blocks = reshape(padded, {blocks, usual_block, matrix.size(1)});
  const Term scales = call("BlockScales", {in_blocks}, {{"bits", Size(bits)}});
  const int64_t middle = int64_t{1} << (bits - 1);
  const Quantisation by{cast(scales, F32), padded.scalar(Size(middle))};
  Term codes = by.quantise(in_blocks, bits == nibble_bits ? U4 : U8);
  if (bits != nibble_bits) codes = min(codes, codes.scalar(Size(2 * middle - 1)));
  return {reshape(codes, padded.shape()),
          usual_block,
          squeeze(scales, {1}),
          std::nullopt,
          middle,
          bits};
}

/// Whether the layer that reads these weights may take them in their blocks.
bool may_keep(const PrecisionPlan& plan, const Match& m,
              const std::optional<BlockWeights::Found>& w) {
  const std::string_view format = plan.format_for(m.root_node());
  return w &&
         (w->allows_bytes || (w->bits == nibble_bits && (format == "int8" || format == "int4")));
}

Rule given_blocks(const PrecisionPlan& plan) {
  const Pattern x = any();
  const Pattern w = any();
  return Rule(op("MatMul", {x, w}))
      .when([=](const Match& m) { return may_keep(plan, m, BlockWeights::find(m[w], 0)); })
      .require("keep_dtype names it", [=](const Match& m) { return !plan.keeps(m.root_node()); })
      .replace([=](const Match& m) {
        return block_product(cpu_of(m), with_depth_of(m[x], m[w]), BlockWeights::of(m[w], 0));
      });
}

Rule table_of_given_blocks(const PrecisionPlan& plan) {
  const Pattern table = any();
  const Pattern indices = any();
  return Rule(op("Gather", {table, indices}))
      .when([=](const Match& m) {
        return m.root_node().attributes.size("axis") == 0 && m.root().rank() < max_rank &&
               !is_constant_expression(m[indices]) &&
               may_keep(plan, m, BlockWeights::find(m[table], 1));
      })
      .replace([=](const Match& m) {
        return block_columns(cpu_of(m), BlockWeights::of(m[table], 1), m[indices]);
      });
}

Term product_in_blocks(const Match& m, const Term& x, const Term& weights,
                       const PrecisionPlan& plan) {
  const int64_t bits = bits_for(weights.size(1));
  // Shared weights must come out the same for each reader, so that they are stored once.
  if (bits != nibble_bits || is_shared(weights))
    return block_product(cpu_of(m), x, quantised(weights, bits));
  // The rotation spreads a large weight, which would coarsen the steps of its block.
  const auto [left, right] = equalised(m.root_node(), x, weights, plan);
  return block_product(cpu_of(m), left, quantised(rotated_weights(right), bits), Basis::Rotated);
}

Rule int4_product(const PrecisionPlan& plan) {
  const Pattern x = any();
  const Pattern w = any();
  return weighted_product("int4", plan, x, w).replace([=](const Match& m) {
    const Term y = product_in_blocks(m, with_depth_of(m[x], m[w]), m[w], plan);
    if (bits_for(m[w].size(1)) == bits_for_logits)
      y.value()->producer()->attributes.set(
          "reason", std::string("no later layer averages the errors of a vocabulary's logits"));
    return cast(y, m.root().dtype());
  });
}

Rule int4_table(const PrecisionPlan& plan) {
  const Pattern table = constant();
  const Pattern indices = any();
  return embedding("int4", plan, table, indices).replace([=](const Match& m) {
    const int64_t bits = is_shared(m[table]) ? bits_for(m[table].size(0)) : nibble_bits;
    const Term whole =
        block_columns(cpu_of(m), quantised(move_axis(m[table], 0, 1), bits), m[indices]);
    return cast(slice(whole, -1, 0, m[table].size(1)), m.root().dtype());
  });
}

}  // namespace

void add_int4_rules(RuleSet& rules, const PrecisionPlan& plan) {
  rules.add(Phase::Tune, "int4_product", [=] { return given_blocks(plan); });
  rules.add(Phase::Tune, "int4_table", [=] { return table_of_given_blocks(plan); });
  if (!plan.may_use("int4")) return;
  rules.add(Phase::Tune, "int4_product", [=] { return int4_product(plan); });
  rules.add(Phase::Tune, "int4_table", [=] { return int4_table(plan); });
}

}  // namespace tenon
