#include "backends/cpu/rules/block_weights.h"

#include <cmath>

#include "backends/cpu/ops/block_products.h"
#include "ir/editing.h"
#include "ops/quantisation.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

/// One scale for more activations than this would leave them too few steps.
constexpr int64_t most_block = 256;

bool holds_nibbles(const Value* codes) {
  if (codes->dtype() == U4 || codes->dtype() == I4) return true;
  const Node& source = *viewed_source(codes)->producer();
  return source.is("BitwiseAnd") && scalar_in(source.input(1)) == largest_nibble;
}

/// Signed ones are shifted up, as their zero points are.
Term as_unsigned_nibbles(const Term& x) {
  if (x.dtype() == U4) return x;
  const Term number = x.dtype() == I4 ? call("Decode", x) + middle_nibble : x;
  return call("BitCast", {cast(number, U8)}, {{"to", U4}});
}

/// A scale or zero point, as the weights see it.
class Parameter {
 public:
  Parameter(const Term& weights, std::size_t operand)
      : weights_(weights), index_(index_over(weights.shape())) {
    const Value* real = viewed_source(weights.value());
    Value* given = real->producer()->input(operand);
    source_ = viewed_source(given);
    const Index inner =
        broadcast_index(index_in(real, weights, index_), real->shape(), given->shape());
    position_ = flatten(index_in(source_, given, inner), source_->shape());
  }

  const Value* source() const { return source_; }
  bool has_blocks_of(int64_t block) const {
    return source_->type.count() == blocks(block) * weights_.size(1) &&
           (has_columns_inside(block) ||
            position_ == index_[1] * blocks(block) + floor_div(index_[0], block));
  }
  /// As [blocks, columns], and as narrow as it is stored.
  Term matrix(int64_t block) const {
    Term stored = before_widening(weights_.term(source_));
    const Node& producer = *stored.value()->producer();
    if (producer.is("Cast") && holds_nibbles(producer.input()))
      stored = stored.term(producer.input());
    if (has_columns_inside(block)) return reshape(stored, {blocks(block), weights_.size(1)});
    return move_axis(reshape(stored, {weights_.size(1), blocks(block)}), 0, 1);
  }

 private:
  Size blocks(int64_t block) const { return ceil_div(weights_.size(0), block); }
  bool has_columns_inside(int64_t block) const {
    return position_ == floor_div(index_[0], block) * weights_.size(1) + index_[1];
  }

  Term weights_;
  Index index_;
  Value* source_;
  Size position_;  // in the source
};

std::optional<int64_t> block_of(const Term& weights) {
  const Parameter scales(weights, 1);
  for (int64_t block = least_block; block <= most_block; block *= 2) {
    if (scales.has_blocks_of(block)) return block;
  }
  return std::nullopt;
}

/// That of the codes once they have no sign, if one number serves them all.
std::optional<int64_t> common_zero_point(const Node& dequantise) {
  const int64_t shift = dequantise.input()->dtype() == I4 ? middle_nibble : 0;
  if (dequantise.inputs().size() < 3) return shift;
  const Value* given = dequantise.input(2);
  const std::optional<double> zero =
      numeric.contains(given->dtype()) ? scalar_in(given) : std::nullopt;
  if (!zero || *zero != std::round(*zero) || std::abs(*zero) > largest_nibble) return std::nullopt;
  return static_cast<int64_t>(*zero) + shift;
}

bool has_usual_zero_points(const Term& weights, const Node& dequantise, int64_t block) {
  if (common_zero_point(dequantise)) return true;
  const Parameter points(weights, 2);
  const DType dtype = points.source()->dtype();
  const DType codes = dequantise.input()->dtype();
  const bool is_like_the_codes = dtype == codes && (dtype == U4 || dtype == I4);
  return points.has_blocks_of(block) && (is_like_the_codes || (dtype == F32 && codes != I4));
}

}  // namespace

const Node* BlockWeights::find(const Term& weights) {
  const Node* node = viewed_source(weights.value())->producer();
  if (node == nullptr || !node->is("Dequantise") || weights.dtype() != F32 || weights.rank() != 2 ||
      !is_constant_expression(weights) || weights.type().count() == 0 ||
      node->input()->shape() != node->output()->shape() || !holds_nibbles(node->input())) {
    return nullptr;
  }
  const std::optional<int64_t> block = block_of(weights);
  return block && has_usual_zero_points(weights, *node, *block) ? node : nullptr;
}

BlockWeights BlockWeights::of(const Term& weights) {
  const Node& dequantise = *viewed_source(weights.value())->producer();
  const int64_t block = block_of(weights).value();
  const std::optional<int64_t> zero = common_zero_point(dequantise);
  std::optional<Term> points;
  if (!zero) {
    const Term given = Parameter(weights, 2).matrix(block);
    points = holds_nibbles(given) ? as_unsigned_nibbles(given) : given;
  }
  return {viewed_like(weights, as_unsigned_nibbles(weights.term(dequantise.input()))), block,
          Parameter(weights, 1).matrix(block), points, zero.value_or(0)};
}

}  // namespace tenon
