#include "backends/cpu/ops/block_products.h"

#include "backends/cpu/ops/ops.h"
#include "support/error.h"

namespace tenon {
namespace {

using enum DType;

void infer_quantise_blocks(Inference& in) {
  const int64_t block = in.attributes.integer("block");
  if (block < 1 || block % least_block != 0 || in.shape().empty() ||
      !in.shape().back().is_constant()) {
    fail("cannot cut the rows of {} into blocks of {}", in.type().str(), block);
  }
  const Shape rows = part(in.shape(), 0, -1);
  const Size blocks = ceil_div(in.shape().back(), block);
  in.result(I8, concatenated(rows, {blocks * block}));
  in.result(F32, concatenated(rows, {blocks}));
  in.result(I32, concatenated(rows, {blocks}));
}

void infer_block_matmul(Inference& in) {
  using enum BlockOperand::Number;
  const int64_t block = in.attributes.integer("block");
  const int64_t shared = in.attributes.integer("blocks_for_a_scale");
  const Size& columns = in.attributes.size("columns");
  if (in.shape().empty() || in.type(WeightScales).rank() != 3 || block < 1 || shared < 1 ||
      block % least_block != 0 || !constants_in(in.shape(Weights))) {
    fail("{} does not hold blocks of weights", in.type(Weights).str());
  }
  const Shape rows = part(in.shape(), 0, -1);
  const Size blocks = floor_div(in.shape().back(), block);
  const Size& width = in.shape(WeightScales)[2];
  const Size panels = ceil_div(columns, width);
  const Size scales = ceil_div(blocks, shared);
  std::vector<Shape> expected{
      concatenated(rows, {blocks * block}),
      {panels, blocks * (block / nibbles_in_a_lane), width * (nibbles_in_a_lane / 2)},
      concatenated(rows, {blocks}),
      concatenated(rows, {blocks}),
      {panels, scales, width}};
  if (in.node.inputs().size() > ZeroPoints)
    expected.push_back({panels, in.dtype(ZeroPoints) == U8 ? ceil_div(scales, 2) : scales, width});
  if (!std::ranges::equal(expected, in.node.inputs(), {}, {}, &Value::shape))
    fail("the operands do not fit {} in blocks of {}", in.type().str(), block);
  in.result(F32, concatenated(rows, {columns}));
}

/// Of weights [blocks, block, columns]. Scaling the element of the largest magnitude to the lowest
/// code is seldom best, so this tries scales on both sides of that. For each it rounds the block,
/// and fits the scale to those codes by least squares.
Expr block_scale(const Element& e) {
  constexpr std::array extreme_codes{6.8, 7.2, 7.6, 7.9, 8.2, 8.5, 8.8, 9.2};
  const Index term = e.axes({e.shape()[1]});
  const Expr weight = e.read(0, {e.index[0], term[0], e.index[2]});
  const Expr highest = reduce(ExprKind::Max, term, weight);
  const Expr lowest = reduce(ExprKind::Min, term, weight);
  const Expr extreme = select(less(highest, -lowest), lowest, highest);
  const Expr share = weight / -extreme;
  Expr best_fit = Expr::number(F32, 0);
  Expr best_scale = best_fit;
  for (const double steps : extreme_codes) {
    const Expr code = min(max(call(MathFunction::Round, share * steps), -middle_nibble),
                          largest_nibble - middle_nibble);
    const Expr agreement = sum(term, share * code);
    const Expr scale = agreement / sum(term, code * code);
    best_scale = select(less(best_fit, scale * agreement), scale, best_scale);
    best_fit = select(less(best_fit, scale * agreement), scale * agreement, best_fit);
  }
  return cast(best_scale * -extreme, BF16);
}

}  // namespace

void define_block_products(Registry& ops) {
  const DTypeSet reals = half_floats | DTypeSet{F32};
  // Gives each block's codes, its scale and the sum of its codes. The scale is NaN unless the block
  // is finite.
  ops.op("QuantiseBlocks")
      .input("X", reals, Strides::UnitInner)
      .attribute("block", AttributeKind::Int)
      .infer(infer_quantise_blocks)
      .family("quantise", [](const Node& node) {
        constexpr int operations_for_an_element = 24;
        return operations_for_an_element * node.input()->type.count();
      });

  ops.op("BlockMatMul")
      .input("codes", {I8}, Strides::Dense)
      .input("weights", {U8}, Strides::Dense)
      .input("scales", {F32}, Strides::Dense)
      .input("sums", {I32}, Strides::Dense)
      .input("weight_scales", reals, Strides::Dense)
      .input("zero_points", reals | DTypeSet{U8}, Strides::Dense)
      .optional()
      .attribute("columns", AttributeKind::Int)
      .attribute("block", AttributeKind::Int)
      .attribute("blocks_for_a_scale", Size(1))
      .attribute("zero", Size(middle_nibble))
      .attribute("products", U4)  // for the report
      .infer(infer_block_matmul)
      .family("matmul", [](const Node& node) {
        return 2 * node.output()->type.count() * node.input()->shape().back();
      });

  ops.op("BlockScales")
      .input("W", {F32}, Strides::UnitInner)
      .infer([](Inference& in) {
        if (in.type().rank() != 3) fail("{} is not in blocks", in.type().str());
        in.result(BF16, {in.shape()[0], 1, in.shape()[2]});
      })
      .element(block_scale)
      .packing();
}

}  // namespace tenon
