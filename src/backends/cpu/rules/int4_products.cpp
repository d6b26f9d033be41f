// What `precision="int4"` means, and the same kernel for a model whose weights are in blocks
// already.
#include "backends/cpu/ops/block_products.h"
#include "backends/cpu/rules/block_panels.h"
#include "backends/cpu/rules/weighted_layers.h"
#include "ir/editing.h"
#include "ops/quantisation.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

/// With a scale of 16 bits, a weight takes 4.5.
constexpr int64_t usual_block = 32;

/// Of a matrix [depth, columns]. The codes stay in their blocks, which zeros fill up.
BlockWeights quantised(const Term& matrix) {
  const Term padded = padded_to(cast(matrix, F32), 0, usual_block);
  const Size blocks = floor_div(padded.size(0), usual_block);
  const Term in_blocks = reshape(padded, {blocks, usual_block, matrix.size(1)});
  const Term scales = call("BlockScales", in_blocks);
  const Quantisation by{cast(scales, F32), padded.scalar(middle_nibble)};
  return {reshape(by.quantise(in_blocks, U4), padded.shape()), usual_block, squeeze(scales, {1}),
          std::nullopt, middle_nibble};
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

Rule int4_product(const PrecisionPlan& plan) {
  const Pattern x = any();
  const Pattern w = any();
  return weighted_product("int4", plan, x, w).replace([=](const Match& m) {
    return cast(block_product(cpu_of(m), with_depth_of(m[x], m[w]), quantised(m[w])),
                m.root().dtype());
  });
}

Rule int4_table(const PrecisionPlan& plan) {
  const Pattern table = constant();
  const Pattern indices = any();
  return embedding("int4", plan, table, indices).replace([=](const Match& m) {
    const Term whole = block_columns(cpu_of(m), quantised(move_axis(m[table], 0, 1)), m[indices]);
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
