#include "backends/cpu/ops/block_products.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/ops/ops.h"
#include "backends/cpu/ops/row_quantisation.h"
#include "support/error.h"

namespace tenon {
namespace {

using enum DType;

bool is_block(int64_t block) {
  return block >= least_block && std::has_single_bit(static_cast<std::uint64_t>(block));
}

void infer_quantise_blocks(Inference& in) {
  const int64_t block = in.attributes.integer("block");
  if (!is_block(block) || in.shape().empty() || !in.shape().back().is_constant())
    fail("cannot cut the rows of {} into blocks of {}", in.type().str(), block);
  const Shape rows = part(in.shape(), 0, -1);
  const int64_t unit = in.attributes.integer("rotates") != 0 ? rotation_block : 1;
  const int64_t length =
      round_up(in.shape().back().constant(), std::max(unit, slice_length(block)));
  in.result(I8, concatenated(rows, {length}));
  for (const DType dtype : {F32, I32, F32}) in.result(dtype, concatenated(rows, {length / block}));
}

void infer_block_matmul(Inference& in) {
  using enum BlockOperand::Number;
  const int64_t block = in.attributes.integer("block");
  const int64_t bits = in.attributes.integer("bits");
  const Ints shared = in.attributes.integers("blocks_in_a_row");
  const Ints nibbles = in.attributes.integers("has_nibbles");
  const int64_t scale_factors = in.attributes.integer("scale_factors");
  const Size& columns = in.attributes.size("columns");
  if (in.shape().empty() || in.type(Factors).rank() != 3 || !is_block(block) || bits < 2 ||
      bits > 8 || !constants_in(in.shape(Weights)) || nibbles.size() != shared.size() ||
      scale_factors < 1 || scale_factors > std::ssize(shared) || std::ranges::min(shared) < 1) {
    fail("{} does not hold blocks of weights", in.type(Weights).str());
  }
  const Shape& levels = in.attributes.sizes("levels");
  if (!levels.empty() && (bits != nibble_bits || levels.size() != largest_nibble + 1))
    fail("codes of {} bits cannot have {} levels", bits, levels.size());
  const Shape rows = part(in.shape(), 0, -1);
  const Size length = floor_div(in.shape().back(), slice_length(block)) * slice_length(block);
  const Size blocks = floor_div(length, block);
  const Size& width = in.shape(Factors)[2];
  const Size panels = ceil_div(columns, width);
  std::vector<Shape> expected{
      concatenated(rows, {length}),
      {panels, floor_div(length, codes_in_a_unit) * bits, width * codes_in_a_step}};
  expected.resize(Factors, concatenated(rows, {blocks}));
  for (std::size_t i = 0; i < shared.size(); ++i)
    expected.push_back(
        {panels, ceil_div(ceil_div(blocks, shared[i]), nibbles[i] != 0 ? 2 : 1), width});
  if (!std::ranges::equal(expected, in.node.inputs(), {}, {}, &Value::shape))
    fail("the operands do not fit {} in blocks of {}", in.type().str(), block);
  in.result(F32, concatenated(rows, {columns}));
}

void infer_pack_plane(Inference& in) {
  const int64_t bits = in.attributes.integer("bits");
  if (in.shape().empty() || in.shape().back() != codes_in_a_unit || bits < 1 || 8 % bits != 0)
    fail("{} has no plane of {} bits", in.type().str(), bits);
  in.result(U8, concatenated(part(in.shape(), 0, -1), {codes_in_a_unit * bits / 8}));
}

Expr pack_plane(const Element& e) {
  const int64_t bits = e.attributes().integer("bits");
  Expr byte = Expr::integer(I32, 0);
  Index source = e.index;
  for (int64_t shift = 0; shift < 8; shift += bits, source.back() += e.result().shape.back()) {
    const Expr code = cast(bitcast(e.read(0, source), U8), I32);
    const Expr field = binary(ExprKind::ShiftRight, code, e.attributes().integer("lowest_bit"));
    byte = byte | binary(ExprKind::ShiftLeft, field & ((1 << bits) - 1), shift);
  }
  return cast(byte, U8);
}

/// Of weights [blocks, block, columns]. Scaling the element of the largest magnitude to the lowest
/// code is seldom best, so this tries scales on both sides of that. For each it rounds the block,
/// and fits the scale to those codes by least squares.
Expr block_scale(const Element& e) {
  constexpr std::array overshoots{-1.2, -0.8, -0.4, -0.1, 0.2, 0.5, 0.8, 1.2};
  const int middle = 1 << (e.attributes().integer("bits") - 1);
  const Index term = e.axes({e.shape()[1]});
  const Expr weight = e.read(0, {e.index[0], term[0], e.index[2]});
  const Expr highest = reduce(ExprKind::Max, term, weight);
  const Expr lowest = reduce(ExprKind::Min, term, weight);
  const Expr extreme = select(less(highest, -lowest), lowest, highest);
  const Expr share = weight / -extreme;
  Expr best_fit = Expr::number(F32, 0);
  Expr best_scale = best_fit;
  for (const double overshoot : overshoots) {
    const Expr code =
        min(max(call(MathFunction::Round, share * (middle + overshoot)), -middle), middle - 1);
    const Expr agreement = sum(term, share * code);
    const Expr scale = agreement / sum(term, code * code);
    best_scale = select(less(best_fit, scale * agreement), scale, best_scale);
    best_fit = select(less(best_fit, scale * agreement), scale * agreement, best_fit);
  }
  return cast(best_scale * -extreme, BF16);
}

}  // namespace

std::vector<BitPlane> planes_of_a_unit(int64_t bits) {
  std::vector<BitPlane> planes;
  int64_t start = 0;
  for (const int64_t width : {8, 4, 2, 1}) {
    if ((bits & width) == 0) continue;
    planes.push_back({width, start, codes_in_a_unit * width / 8});
    start += planes.back().run;
  }
  return planes;
}

int64_t unpacked_bits(const Node& product) {
  return product.attributes.sizes("levels").empty() ? product.attributes.integer("bits") : 8;
}

void define_block_products(Registry& ops) {
  const DTypeSet reals = half_floats | DTypeSet{F32};
  // Gives the operands of BlockMatMul for weights with this zero point. A scale is NaN unless its
  // block is finite. A row may first be rotated, as by QuantiseRows.
  ops.op("QuantiseBlocks")
      .input("X", reals, Strides::UnitInner)
      .attribute("block", AttributeKind::Int)
      .attribute("zero", AttributeKind::Int)
      .attribute("rotates", Size(0))
      .infer(infer_quantise_blocks)
      .family("quantise", [](const Node& node) {
        constexpr int operations_for_an_element = 24;
        return operations_for_an_element * node.input()->type.count();
      });

  ops.op("BlockMatMul")
      .input("codes", {I8}, Strides::Dense)
      .input("weights", {U8}, Strides::Dense)
      .input("scales", {F32}, Strides::Dense)
      .input("starts", {I32}, Strides::Dense)
      .input("sums", {F32}, Strides::Dense)
      .input("factors", reals | DTypeSet{U8, I8}, Strides::Dense)
      .variadic()
      .attribute("columns", AttributeKind::Int)
      .attribute("block", AttributeKind::Int)
      .attribute("bits", AttributeKind::Int)
      // If there are any, the bytes that nibbles stand for.
      .attribute("levels", Shape())
      // These two are lists over the factors. Nibbles lie in two planes, as PackPlanes has them.
      .attribute("blocks_in_a_row", AttributeKind::Ints)
      .attribute("has_nibbles", AttributeKind::Ints)
      .attribute("scale_factors", AttributeKind::Int)
      .attribute("subtracts_offset", Size(0))
      .attribute("reason", std::string())  // for the report
      .infer(infer_block_matmul)
      .family("matmul", [](const Node& node) {
        return 2 * node.output()->type.count() * node.input()->shape().back();
      });

  // One plane of each unit of codes.
  ops.op("PackUnitPlane")
      .input("codes", {U8, U4})
      .attribute("bits", AttributeKind::Int)
      .attribute("lowest_bit", AttributeKind::Int)
      .infer(infer_pack_plane)
      .element(pack_plane)
      .packing();

  ops.op("BlockScales")
      .input("W", {F32}, Strides::UnitInner)
      .attribute("bits", AttributeKind::Int)
      .infer([](Inference& in) {
        if (in.type().rank() != 3) fail("{} is not in blocks", in.type().str());
        in.result(BF16, {in.shape()[0], 1, in.shape()[2]});
      })
      .element(block_scale)
      .packing();
}

}  // namespace tenon
