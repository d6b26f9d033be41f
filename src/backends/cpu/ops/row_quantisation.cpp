#include "backends/cpu/ops/row_quantisation.h"

#include <bit>
#include <cmath>

#include "backends/cpu/ops/ops.h"
#include "ops/formulas.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

void infer_quantise_rows(Inference& in) {
  const DType to = in.attributes.dtype("to");
  if (in.shape().empty() || !in.shape().back().is_constant() || in.shape().back() == 0)
    fail("the rows of {} have no fixed length", in.type().str());
  if (to != DType::U8 && to != DType::I8 && to != DType::I16)
    fail("cannot quantise to {}", name_of(to));
  const Shape rows = part(in.shape(), 0, -1);
  in.result(to, concatenated(rows, {ceil_div(in.shape().back(), rotation_block) * rotation_block}));
  in.result(DType::F32, concatenated(rows, {1}));
}

/// Its entries are 1 and -1.
Tensor rotation_matrix(DType dtype) {
  Tensor matrix(dtype, {rotation_block, rotation_block});
  for (int i = 0; i < matrix.size(); ++i) {
    const int column = i % rotation_block;
    const bool flips = std::popcount(static_cast<unsigned>(i / rotation_block & column)) % 2 != 0;
    set_number(matrix, i, rotation_factor(column) * (flips ? -rotation_block : rotation_block));
  }
  return matrix;
}

}  // namespace

// Rounding adds up to half a step to each element. The factor covers the rounding of the length.
double longest_in_16_bits(int64_t depth) {
  return 0.999 * std::sqrt(INT32_MAX) - std::sqrt(depth) / 2;
}

double rotation_factor(int i) {
  // The transform of these signs is flat, so a constant block stays level.
  const bool is_negative = std::popcount(static_cast<unsigned>((i >> 3) & i & 7)) % 2 != 0;
  return (is_negative ? -1.0 : 1.0) / rotation_block;
}

Term unrotated(const Term& rows) {
  const Shape outer = part(rows.shape(), 0, -1);
  const Term blocks =
      reshape(rows, {product(outer), floor_div(rows.size(-1), rotation_block), rotation_block, 1});
  const Term matrix = rows.term(rows.builder().constant(rotation_matrix(DType::F32)));
  return reshape(total(blocks * matrix, {2}) / rotation_block, rows.shape());
}

Term rotated_weights(const Term& weights) {
  const Tensor matrix = rotation_matrix(DType::F64);
  const Size blocks = ceil_div(weights.size(0), rotation_block);
  const Term padded = pad_axis(weights, 0, 0, blocks * rotation_block - weights.size(0));
  const Term by_position =
      transpose(reshape(padded, {blocks, rotation_block, weights.size(1)}), {1, 0, 2});
  const Term rotated =
      call("TransformWeights", {by_position, weights.term(weights.builder().constant(matrix))});
  return reshape(transpose(rotated, {1, 0, 2}), padded.shape());
}

void define_row_quantisation(Registry& ops) {
  // A Mul in f32, under a name by which the other products of X find its factors.
  ops.op("ScaleChannels")
      .input("X", half_floats | DTypeSet{DType::F32})
      .input("factors", {DType::F32})
      .elementwise([](const Expr& x, const Expr& factor) { return cast(x, DType::F32) * factor; });

  // Gives the codes of each row, and its scale. That is NaN unless the row is finite. Codes of 16
  // bits have steps to spare, so their row is not rotated.
  ops.op("QuantiseRows")
      .input("X", half_floats | DTypeSet{DType::F32}, Strides::UnitInner)
      .attribute("to", AttributeKind::DType)
      .infer(infer_quantise_rows)
      .family("quantise", [](const Node& node) {
        constexpr int operations_for_an_element = 24;
        return operations_for_an_element * node.input()->type.count();
      });
}

}  // namespace tenon
