#include "backends/cpu/rules/block_panels.h"

#include "backends/cpu/ops/block_products.h"
#include "backends/cpu/rules/quantised_panels.h"
#include "ops/quantisation.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;
using Factor = BlockParameter::Factor;

class Panels {
 public:
  Panels(const CpuTarget& cpu, const BlockWeights& w)
      : w_(w),
        width_(cpu.block_tile(w.codes.size(1).constant()).width()),
        length_(round_up(w.codes.size(0).constant(), slice_length(w.block))),
        has_sign_((w.bits == 8 || !w.levels.empty()) && cpu.block_product(8).right == I8) {}

  /// The depth, in whole slices.
  int64_t length() const { return length_; }
  /// How much lower than the codes the numbers are that the instruction takes.
  int64_t shift() const { return has_sign_ ? half_of_a_byte : 0; }

  Term codes() const {
    const Term by_column =
        move_axis(has_sign_ && w_.bits == 8 ? w_.codes + half_of_a_byte : w_.codes, 0, 1);
    const Term padded = padded_to(by_column, 1, length_);
    return packed(move_axis(w_.bits == 8 ? padded : in_planes(padded), 0, 1), codes_in_a_step);
  }

  int64_t rows_of(const Factor& factor) const {
    return ceil_div(length_, w_.block * factor.blocks_in_a_row);
  }
  Term of(const Factor& factor) const {
    const Term rows = padded_to(factor.values, 0, rows_of(factor));
    return packed(rows.dtype() == U4 ? call("PackPlanes", {rows}, {{"axis", Size(0)}}) : rows, 1);
  }

 private:
  Term packed(const Term& matrix, int64_t group) const {
    return call("Pack", {matrix}, {{"width", Size(width_)}, {"group", Size(group)}});
  }

  Term in_planes(const Term& by_column) const {
    const Size& columns = by_column.size(0);
    const Term units = reshape(by_column, {columns, length_ / codes_in_a_unit, codes_in_a_unit});
    Terms planes;
    int64_t lowest_bit = 0;
    for (const BitPlane& plane : planes_of_a_unit(w_.bits)) {
      planes.push_back(call("PackUnitPlane", {units},
                            {{"bits", Size(plane.bits)}, {"lowest_bit", Size(lowest_bit)}}));
      lowest_bit += plane.bits;
    }
    return reshape(concat(planes, 2), {columns, length_ * w_.bits / 8});
  }

  const BlockWeights& w_;
  int64_t width_;
  int64_t length_;
  bool has_sign_;
};

Ints lowered(Ints levels, int64_t shift) {
  for (int64_t& level : levels) level -= shift;
  return levels;
}

/// The parameter of each weight in the columns at a list of indices, as [indices, length].
Term parameter_at(const Panels& panels, const BlockParameter& parameter, int64_t block,
                  const Term& indices) {
  Terms factors;
  for (const Factor& factor : parameter.factors) {
    Term rows = columns_of(panels.of(factor), indices);
    if (factor.values.dtype() == U4)
      rows = bit_fields(rows, panels.rows_of(factor), {{nibble_bits, 0, rows.size(1).constant()}});
    const Term each = repeat_each(cast(rows, F32), 1, block * factor.blocks_in_a_row);
    factors.push_back(slice(each, 1, 0, panels.length()));
  }
  return fold("Mul", factors);
}

}  // namespace

Term block_product(const CpuTarget& cpu, const Term& x, const BlockWeights& w, Basis basis) {
  const Panels panels(cpu, w);
  const Node& left = x.builder().node("QuantiseBlocks", {before_widening(x)},
                                      {{"block", Size(w.block)},
                                       {"zero", Size(w.zero - panels.shift())},
                                       {"rotates", Size(basis == Basis::Rotated ? 1 : 0)}});
  Terms operands = terms_of(x.builder(), left.outputs());
  operands.insert(operands.begin() + BlockOperand::Weights, panels.codes());
  Shape blocks_in_a_row;
  Shape has_nibbles;
  for (const Factor& factor :
       concatenated(w.scales.factors, w.offsets.value_or(BlockParameter()).factors)) {
    operands.push_back(panels.of(factor));
    blocks_in_a_row.emplace_back(factor.blocks_in_a_row);
    has_nibbles.emplace_back(factor.values.dtype() == U4 ? 1 : 0);
  }
  return call("BlockMatMul", operands,
              {{"columns", w.codes.size(1)},
               {"block", Size(w.block)},
               {"bits", Size(w.bits)},
               {"levels", shape_of(lowered(w.levels, panels.shift()))},
               {"blocks_in_a_row", blocks_in_a_row},
               {"has_nibbles", has_nibbles},
               {"scale_factors", Size(std::ssize(w.scales.factors))},
               {"subtracts_offset", Size(w.subtracts_offset ? 1 : 0)}});
}

Term block_columns(const CpuTarget& cpu, const BlockWeights& w, const Term& indices) {
  const Panels panels(cpu, w);
  const Term list = flat(indices);
  const Term units =
      reshape(columns_of(panels.codes(), list),
              {list.size(0), panels.length() / codes_in_a_unit, codes_in_a_unit * w.bits / 8});
  Term codes = reshape(bit_fields(units, codes_in_a_unit, planes_of_a_unit(w.bits)),
                       {list.size(0), panels.length()});
  const int64_t shift = w.levels.empty() ? panels.shift() : half_of_a_byte;
  if (shift != 0) {
    codes = w.levels.empty() ? call("BitCast", {codes}, {{"to", I8}})
                             : at_levels(codes, lowered(w.levels, shift));
  }
  const Term scales = parameter_at(panels, w.scales, w.block, list);
  Term values = Quantisation{scales, scales.scalar(Size(w.zero - shift))}.dequantise(codes);
  if (w.offsets) {
    const Term offsets = parameter_at(panels, *w.offsets, w.block, list);
    values = w.subtracts_offset ? values - offsets : values + offsets;
  }
  const Size& depth = w.codes.size(0);
  return reshape(slice(values, 1, 0, depth), concatenated(indices.shape(), {depth}));
}

}  // namespace tenon
