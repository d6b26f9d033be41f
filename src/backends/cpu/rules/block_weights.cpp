#include "backends/cpu/rules/block_weights.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/ops/block_products.h"
#include "ir/editing.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

/// One scale for more activations than this would leave them too few steps.
constexpr int64_t most_block = 256;

bool has_sign(DType codes) { return codes == I4 || codes == I8; }

/// How many bits the integers have, if that is at most 8.
std::optional<int64_t> bits_in(const Value* codes) {
  if (codes->dtype() == U4 || codes->dtype() == I4) return nibble_bits;
  const Node* source = viewed_source(codes)->producer();
  if (source == nullptr) return std::nullopt;
  if (source->is("BitFields") && codes->dtype() == U8) return bits_of_fields(*source);
  if (source->is("BitwiseAnd") && !has_sign(codes->dtype())) {
    for (const int bits : {2, nibble_bits}) {
      if (scalar_in(source->input(1)) == (1 << bits) - 1) return bits;
    }
  }
  const bool is_widened =
      source->is("Cast") && codes->dtype() == I32 && source->input()->dtype() == U8;
  return codes->dtype() == U8 || codes->dtype() == I8 || is_widened ? std::optional(8)
                                                                    : std::nullopt;
}

/// Signed codes are shifted up by half of their range.
Term without_sign(const Term& x) {
  if (x.dtype() == U4) return x;
  if (x.dtype() == I8) return call("BitCast", {x}, {{"to", U8}}) + half_of_a_byte;
  return cast(x.dtype() == I4 ? call("Decode", x) + middle_nibble : x, U8);
}

/// A value behind the weights, with the element of it that the weight at one index depends on.
struct Part {
  Value* value;
  Index index;

  const Node* producer() const { return value->producer(); }
  bool is(std::string_view op) const { return producer() != nullptr && producer()->is(op); }
  Part past_views() const {
    Value* source = viewed_source(value);
    return {source, index_in(source, value, index)};
  }
  /// Of an elementwise operator.
  Part operand(std::size_t i) const {
    Value* input = producer()->input(i);
    return Part{input, broadcast_index(index, value->shape(), input->shape())}.past_views();
  }
};

/// A matrix [rows, columns] that lies in `source`, of which one row serves `length` weights.
struct Factor {
  Value* source;
  int64_t length;
  Size start;
  /// The source is lines of this length, which run along the columns or else along the rows.
  Size line;
  bool has_columns_inside;
};
using Factors = std::vector<Factor>;

class Analysis {
 public:
  Analysis(const Term& weights, int64_t depth_axis)
      : weights_(weights), depth_axis_(depth_axis), index_(index_over(weights.shape())) {}

  /// False if they are not weights in blocks.
  bool run() {
    Part real = Part{weights_, index_}.past_views();
    if (real.is("Add") || real.is("Sub")) {
      subtracts_offset_ = real.is("Sub");
      offset_ = factors_of(real.operand(1));
      sum_ = real.producer();
      if (offset_.empty() || sum_->input()->shape() != sum_->output()->shape()) return false;
      real = real.operand(0);
    }
    if (!real.is("Dequantise")) return false;
    dequantise_ = real.producer();
    bits_ = bits_in(dequantise_->input()).value_or(0);
    if (const Part codes = real.operand(0); codes.is("Levels")) levels_ = codes.producer();
    scale_ = factors_of(real.operand(1));
    return bits_ > 1 && dequantise_->input()->shape() == real.value->shape() && !scale_.empty() &&
           take_zero_point(real);
  }

  BlockWeights::Found found() const {
    return {bits_, dequantise_->attributes.size("allows_bytes") != 0};
  }

  BlockWeights build() const {
    Term codes = weights_.term(dequantise_->input());
    Ints levels;
    if (levels_ != nullptr) {
      codes = viewed_like(codes, weights_.term(levels_->input()));
      for (const int64_t level : levels_->attributes.integers("levels"))
        levels.push_back(level + half_of_a_byte);
    }
    codes = without_sign(codes);
    if (sum_ != nullptr) codes = viewed_like(weights_.term(sum_->input()), codes);
    const int64_t block =
        std::ranges::min(concatenated(scale_, offset_), {}, &Factor::length).length;
    const auto parameter = [&](const Factors& factors) {
      BlockParameter made;
      for (const Factor& factor : factors)
        made.factors.push_back({matrix_of(factor), factor.length / block});
      return made;
    };
    return {move_axis(viewed_like(weights_, codes), depth_axis_, 0),
            block,
            parameter(scale_),
            offset_.empty() ? std::nullopt : std::optional(parameter(offset_)),
            zero_,
            levels.empty() ? bits_ : nibble_bits,
            subtracts_offset_,
            levels};
  }

 private:
  const Size& depth() const { return weights_.size(depth_axis_); }
  const Size& columns() const { return weights_.size(1 - depth_axis_); }

  /// One that differs from block to block becomes the offset.
  bool take_zero_point(const Part& real) {
    const DType codes = dequantise_->input()->dtype();
    zero_ = has_sign(codes) ? int64_t{1} << (bits_ - 1) : 0;
    if (dequantise_->inputs().size() < 3) return true;
    const Value* given = dequantise_->input(2);
    const std::optional<double> zero =
        numeric.contains(given->dtype()) ? scalar_in(given) : std::nullopt;
    if (zero && *zero == std::round(*zero) && std::abs(*zero) < (1 << bits_)) {
      zero_ += static_cast<int64_t>(*zero);
      return true;
    }
    const std::optional<Factor> points = factor_of(real.operand(2));
    if (!points || sum_ != nullptr) return false;
    if (points->source->dtype() == I4) zero_ -= middle_nibble;  // see `matrix_of`
    offset_ = concatenated(scale_, {*points});
    subtracts_offset_ = true;
    return true;
  }

  /// Empty if there are none.
  Factors factors_of(const Part& part) const {
    if (part.is("Mul")) {
      const std::optional<Factor> first = factor_of(part.operand(0));
      const std::optional<Factor> second = factor_of(part.operand(1));
      if (first && second) return {*first, *second};
    }
    const std::optional<Factor> whole = factor_of(part);
    return whole ? Factors{*whole} : Factors();
  }

  std::optional<Factor> factor_of(Part part) const {
    if (part.is("Cast") && part.value->dtype() == F32) {
      const Part narrow = part.operand(0);
      if (half_floats.contains(narrow.value->dtype()) || bits_in(narrow.value)) part = narrow;
    }
    const DType dtype = part.value->dtype();
    if (dtype != F32 && !half_floats.contains(dtype) && !bits_in(part.value)) return std::nullopt;
    for (int64_t length = least_block; length <= most_block; length *= 2) {
      if (std::optional<Factor> factor = with_length(part, length)) return factor;
    }
    return std::nullopt;
  }

  std::optional<Factor> with_length(const Part& part, int64_t length) const {
    const Size position = flatten(part.index, part.value->shape());
    const Size& term = index_[depth_axis_];
    const Size& column = index_[1 - depth_axis_];
    const auto at = [&](int64_t its_term, int64_t its_column) {
      const Size moved = term == 0 ? position : substitute_axis(position, term, its_term);
      return column == 0 ? moved : substitute_axis(moved, column, its_column);
    };
    const bool has_one_row = ceil_div(depth(), length) == 1;
    const Size& count = part.value->type.count();
    const Size start = at(0, 0);
    const Size down = has_one_row ? count : at(length, 0) - start;
    const Size across = column == 0 ? count : at(0, 1) - start;
    if (position != start + floor_div(term, length) * down + column * across) return std::nullopt;
    const auto in_lines = [&](const Size& step, const Size& extent, const Size& line) {
      return (step == 1 || extent == 1) && known_at_most(1, line) && floor_mod(count, line) == 0 &&
             known_at_most(floor_mod(start, line) + extent, line);
    };
    if (in_lines(across, columns(), down)) return Factor{part.value, length, start, down, true};
    if (in_lines(down, ceil_div(depth(), length), across))
      return Factor{part.value, length, start, across, false};
    return std::nullopt;
  }

  /// As narrow as it is stored. Nibbles lose their sign, as codes do.
  Term matrix_of(const Factor& factor) const {
    Term stored = weights_.term(factor.source);
    if (const std::optional<int64_t> bits = bits_in(stored); bits && stored.dtype() != I8) {
      stored = without_sign(stored);
      if (*bits <= nibble_bits && stored.dtype() != U4)
        stored = call("BitCast", {stored}, {{"to", U4}});
    }
    const Shape shape{ceil_div(depth(), factor.length), columns()};
    const int64_t outer = factor.has_columns_inside ? 0 : 1;
    Term lines = reshape(stored, {floor_div(stored.type().count(), factor.line), factor.line});
    lines = slice(lines, 0, floor_div(factor.start, factor.line), shape[outer]);
    lines = slice(lines, 1, floor_mod(factor.start, factor.line), shape[1 - outer]);
    return move_axis(lines, 0, outer);
  }

  Term weights_;
  int64_t depth_axis_;
  Index index_;
  const Node* sum_ = nullptr;  // that adds the offset
  const Node* dequantise_ = nullptr;
  const Node* levels_ = nullptr;
  int64_t bits_ = 0;
  int64_t zero_ = 0;
  Factors scale_;
  Factors offset_;
  bool subtracts_offset_ = false;
};

}  // namespace

std::optional<BlockWeights::Found> BlockWeights::find(const Term& weights, int64_t depth_axis) {
  if (weights.dtype() != F32 || weights.rank() != 2 || !constants_in(weights.shape()) ||
      weights.type().count() == 0 || !is_constant_expression(weights)) {
    return std::nullopt;
  }
  Analysis analysis(weights, depth_axis);
  return analysis.run() ? std::optional(analysis.found()) : std::nullopt;
}

BlockWeights BlockWeights::of(const Term& weights, int64_t depth_axis) {
  Analysis analysis(weights, depth_axis);
  analysis.run();
  return analysis.build();
}

}  // namespace tenon
