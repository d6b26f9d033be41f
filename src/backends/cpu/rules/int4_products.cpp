// What `precision="int4"` means, and the same kernel for a model whose weights have 4 bits already.
#include "backends/cpu/ops/block_products.h"
#include "backends/cpu/rules/block_weights.h"
#include "backends/cpu/rules/weighted_layers.h"
#include "ops/quantisation.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

/// With a scale of 16 bits, a weight takes 4.5.
constexpr int64_t usual_block = 32;

Term padded_to(const Term& x, int64_t axis, const Size& multiple) {
  return pad_axis(x, axis, 0, floor_mod(-x.size(axis), multiple));
}

Term two_to_a_byte(const Term& nibbles, int64_t axis) {
  return call("PackPlanes", {nibbles}, {{"axis", Size(axis)}});
}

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

Term block_product(const CpuTarget& cpu, const Term& x, const BlockWeights& w) {
  const Size& columns = w.codes.size(1);
  const int64_t block = cpu.nibble_product().join_parts == nullptr
                            ? w.block
                            : std::min(w.block, MatrixInstruction::most_terms_in_parts);
  const auto packed = [&](const Term& matrix, int64_t group) {
    return call(
        "Pack", {matrix},
        {{"width", Size(cpu.nibble_tile(columns.constant()).width())}, {"group", Size(group)}});
  };
  const Term even = padded_to(w.codes, 0, 2);
  const Term pairs = two_to_a_byte(reshape(even, {floor_div(even.size(0), 2), 2, columns}), 1);
  const Term bytes = padded_to(squeeze(pairs, {1}), 0, block / 2);

  const Node& left =
      x.builder().node("QuantiseBlocks", {before_widening(x)}, {{"block", Size(block)}});
  Terms operands{x.term(left.output(0)), packed(bytes, nibbles_in_a_lane / 2),
                 x.term(left.output(1)), x.term(left.output(2)), packed(w.scales, 1)};
  if (const std::optional<Term>& points = w.zero_points)
    operands.push_back(packed(points->dtype() == U4 ? two_to_a_byte(*points, 0) : *points, 1));
  return call("BlockMatMul", operands,
              {{"columns", columns},
               {"block", Size(block)},
               {"blocks_for_a_scale", Size(w.block / block)},
               {"zero", Size(w.zero)}});
}

Rule given_nibbles(const PrecisionPlan& plan) {
  const Pattern x = any();
  const Pattern w = any();
  return Rule(op("MatMul", {x, w}))
      .when([=](const Match& m) {
        const Node* dequantise = BlockWeights::find(m[w]);
        const std::string_view format = plan.format_for(m.root_node());
        return dequantise != nullptr && (dequantise->attributes.size("allows_bytes") != 0 ||
                                         format == "int8" || format == "int4");
      })
      .require("keep_dtype names it", [=](const Match& m) { return !plan.keeps(m.root_node()); })
      .replace([=](const Match& m) {
        return block_product(cpu_of(m), with_depth_of(m[x], m[w]), BlockWeights::of(m[w]));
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
    const BlockWeights columns = quantised(move_axis(m[table], 0, 1));
    const Size& rows = m[table].size(0);
    const Size& blocks = columns.scales.size(0);
    const Term bytes = two_to_a_byte(
        reshape(move_axis(columns.codes, 0, 1), {rows, blocks, 2, usual_block / 2}), 2);
    const Term codes = unpack_fields(gather(bytes, m[indices]), -2, nibble_bits);
    const Term scales =
        gather(reshape(move_axis(columns.scales, 0, 1), {rows, blocks, 1, 1}), m[indices]);
    const Term wide = cast(scales, F32);
    const Term found = Quantisation{wide, wide.scalar(middle_nibble)}.dequantise(codes);
    const Term whole = reshape(found, concatenated(m[indices].shape(), {blocks * usual_block}));
    return cast(slice(whole, -1, 0, m[table].size(1)), m.root().dtype());
  });
}

}  // namespace

void add_int4_rules(RuleSet& rules, const PrecisionPlan& plan) {
  rules.add(Phase::Tune, "int4_product", [=] { return given_nibbles(plan); });
  if (!plan.may_use("int4")) return;
  rules.add(Phase::Tune, "int4_product", [=] { return int4_product(plan); });
  rules.add(Phase::Tune, "int4_table", [=] { return int4_table(plan); });
}

}  // namespace tenon
