// Products of 8-bit and bf16 operands. The packing rules look through a widening Cast, so these
// rules only have to bring each operand into the form that the dot-product instructions take.
#include <algorithm>
#include <cmath>

#include "ir/editing.h"
#include "ops/window.h"
#include "rewrite/builtin.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

using enum DType;

/// Above this, a sum of products of bytes could overflow 32 bits.
constexpr int64_t max_integer_depth = INT32_MAX / (255 * 255);

bool is_product(const Op& op) { return op.name == "MatMul" || op.name == "Conv"; }

/// `(codes - zero) * scale`, as an operand of a product shows it through any number of views.
class Quantised {
 public:
  explicit Quantised(const Term& operand) : operand_(operand), inner_(viewed_source(operand)) {
    const Pattern bytes =
        any([](const Value& value) { return value.dtype() == U8 || value.dtype() == I8; });
    const Pattern zero = any();
    const Pattern scale = any();
    const Pattern wide = op("Cast", {bytes});
    const Pattern centred = either({op("Sub", {wide, zero}), wide});
    Bindings found;
    const auto has_the_shape = [&] { return found.find(bytes)->shape() == inner_->shape(); };
    if (!match_pattern(either({op("Mul", {centred, scale}), centred}), inner_, found,
                       has_the_shape))
      return;
    codes_ = found.find(bytes);
    zero_ = found.find(zero);
    scale_ = found.find(scale);
  }

  bool is_found() const { return codes_ != nullptr; }
  bool is_signed() const { return codes_->dtype() == I8; }
  bool has_zero() const { return zero_ != nullptr; }
  /// Whether the zero point is a whole number, and both it and the scale vary along no axis but,
  /// if `per_column`, the last.
  bool is_uniform(bool per_column) const {
    const Index index = index_over(operand_.shape());
    const Index inner = index_in(inner_, operand_, index);
    const auto is_even = [&](const Value* parameter) {
      if (parameter == nullptr || parameter->type.count() == 1) return true;
      const Shape& shape = parameter->shape();
      return per_column && product(shape) == operand_.size(-1) &&
             flatten(broadcast_index(inner, inner_->shape(), shape), shape) == index.back();
    };
    return is_even(zero_) && is_even(scale_) && has_whole_zero();
  }

  /// With the top bit flipped if that is what it takes to make them `dtype`.
  Term codes(DType dtype) const {
    const Term given = operand_.term(codes_);
    return viewed(given.dtype() == dtype ? given : cast(cast(given, I32) + offset(dtype), dtype));
  }
  /// Of `codes(dtype)`, in i32.
  Term zero(DType dtype) const {
    const Term shift = operand_.term(operand_.builder().scalar(I32, offset(dtype)));
    return zero_ == nullptr ? shift : cast(per_column(zero_), I32) + shift;
  }
  Term scaled(const Term& sums) const {
    return scale_ == nullptr ? sums : sums * per_column(scale_);
  }

 private:
  double offset(DType dtype) const {
    return codes_->dtype() == dtype ? 0 : (dtype == U8 ? 128 : -128);
  }

  bool has_whole_zero() const {
    if (zero_ == nullptr) return true;
    const Node* producer = viewed_source(zero_)->producer();
    if (producer != nullptr && producer->is("Cast"))
      return bytes_of(producer->input()->dtype()) == 1 && !is_float(producer->input()->dtype());
    const Tensor* known = constant_in(viewed_source(zero_));
    return known != nullptr && std::ranges::all_of(iota(0, known->size()), [&](int64_t i) {
             const double zero = number_at(*known, i);
             return zero == std::round(zero) && std::abs(zero) <= 255;
           });
  }

  Term viewed(const Term& inner, const Value* outer = nullptr) const {
    if (outer == nullptr) outer = operand_;
    if (outer == inner_) return inner;
    const Node& view = *outer->producer();
    return call(view.op().name, {viewed(inner, view.input())}, view.attributes);
  }

  Term per_column(Value* parameter) const {
    const Size count = parameter->type.count();
    return reshape(operand_.term(parameter), count == 1 ? Shape() : Shape{count});
  }

  Term operand_;
  Value* inner_;
  Value* codes_ = nullptr;
  Value* zero_ = nullptr;
  Value* scale_ = nullptr;
};

/// Pads the pixels with the zero point, which is what the padding stands for, and the channels to
/// whole groups for the dot product.
Term integer_conv(const Match& m, const Term& x, const Term& zero, const Term& w) {
  Window window = Window::of(m.root_node());
  const Size spare_channels = floor_mod(-x.size(-1), m.target().depth_group(U8, I8));
  const Shape last = window.source(window.output, window.kernel);
  Shape after;
  for (std::size_t axis = 0; axis < last.size(); ++axis) {
    after.push_back(max(
        last[axis] - window.strides[axis] - window.dilations[axis] + 1 - x.shape()[axis + 1], 0));
  }
  const auto padded = [](const Term& value, const Term& fill, const Shape& before,
                         const Shape& behind) {
    if (before == Shape(before.size(), 0) && behind == before) return value;
    return call("Pad", {value, fill}, {{"before", before}, {"after", behind}});
  };
  const Term image = padded(x, cast(zero, U8), channels_last(0, window.padding, 0),
                            channels_last(0, after, spare_channels));
  const Shape none(w.rank(), 0);
  const Term weights =
      padded(w, w.scalar(0), none, concatenated(part(none, 2), {spare_channels, 0}));
  window.padding = Shape(last.size(), 0);
  return call("Conv", {cast(image, I32), cast(weights, I32)}, window.attributes());
}

Rule integer_product() {
  const Pattern a = any();
  const Pattern b = constant();
  const auto depth = [=](const Match& m) { return product(part(m[b].shape(), 0, -1)); };
  return Rule(op(is_product, {a, b}))
      .when([=](const Match& m) {
        const Quantised x(m[a]);
        const Quantised w(m[b]);
        const bool is_done = m.root().dtype() == I32 && x.is_found() && w.is_found() &&
                             !x.is_signed() && w.is_signed() && !x.has_zero() && !w.has_zero();
        return x.is_found() && w.is_found() && !is_done && m.target().depth_group(U8, I8) > 1 &&
               (m.root().dtype() == I32 || m.root().dtype() == F32);
      })
      .require("a scale or zero point varies along the sum",
               [=](const Match& m) {
                 return Quantised(m[a]).is_uniform(false) && Quantised(m[b]).is_uniform(true) &&
                        depth(m) != 0 && known_at_most(depth(m), max_integer_depth);
               })
      .require("the weights are grouped, batched or, in a convolution, not centred on zero",
               [=](const Match& m) {
                 if (m.root_node().is("MatMul")) return m[b].rank() == 2;
                 return m.root_node().attributes.size("groups") == 1 &&
                        Quantised(m[b]).is_signed() && !Quantised(m[b]).has_zero();
               })
      .replace([=](const Match& m) {
        const Quantised x(m[a]);
        const Quantised w(m[b]);
        const Term left = x.codes(U8);
        const Term right = w.codes(I8);
        Term sums = m.root_node().is("Conv") ? integer_conv(m, left, x.zero(U8), right)
                                             : matmul(cast(left, I32), cast(right, I32));
        // sum (a - za)(b - zb) = sum ab - za sum (b - zb) - zb sum a
        Term column_sums = reshape(reduce("ReduceSum", cast(right, I32), iota(0, right.rank() - 1)),
                                   {right.size(-1)});
        if (w.has_zero() || !w.is_signed()) {
          column_sums = column_sums - w.zero(I8) * sums.scalar(depth(m));
          sums = sums - w.zero(I8) * reduce("ReduceSum", cast(left, I32), {-1});
        }
        if (x.has_zero() || x.is_signed()) sums = sums - x.zero(U8) * column_sums;
        const Term result = cast(sums, m.root().dtype());
        const Term factor = w.scaled(x.scaled(result.scalar(1)));
        return scalar_in(factor) == 1 ? result : result * factor;
      });
}

/// Quantising the result of an integer product divides by a scale, which can join the product's
/// own.
Rule requantise() {
  const Pattern sums = op("Cast", {any([](const Value& value) {
                            const Node* producer = value.producer();
                            if (producer != nullptr && producer->is("Sub"))
                              producer = producer->input()->producer();
                            return producer != nullptr && is_product(producer->op());
                          })});
  const Pattern factor = constant();
  const Pattern bias = constant();
  const Pattern scale = any([](const Value& value) {
    const double size = std::abs(scalar_in(&value).value_or(0));
    return value.rank() == 0 && size >= 0x1p-30 && size <= 0x1p30;
  });
  const Pattern scaled = op("Mul", {sums, factor});
  return Rule(op("Round", {op("Div", {optional_op("Add", scaled, {bias}), scale})}))
      .when([=](const Match& m) { return m.node(sums).input()->dtype() == I32; })
      .exclusive()
      .replace([=](const Match& m) {
        const Term steps = m[sums] * (m[factor] / m[scale]);
        return call("Round", m.has(bias) ? steps + m[bias] / m[scale] : steps);
      });
}

bool is_widened(const Value* value) {
  const Node* producer = value->producer();
  return producer != nullptr && producer->is("Cast") && producer->input()->dtype() == BF16;
}

/// Rounding keeps the order of values, so a maximum that only products read may take rounded ones.
bool commutes_with_rounding(const Node& node) {
  const auto multiplies = [](const Use& use) { return is_product(use.user->op()); };
  return node.op().result_index ||
         (node.is("MaxPool") && std::ranges::all_of(node.output()->uses(), multiplies));
}

/// As early as can be, where a producer's epilogue can do it.
Term to_bf16(const Term& x) {
  const Node* producer = x.value()->producer();
  if (producer == nullptr || !commutes_with_rounding(*producer)) return cast(x, BF16);
  return call(producer->op().name, {to_bf16(x.term(producer->input()))}, producer->attributes);
}

/// A convolution of few channels, or one channel at a time, is not bound by its arithmetic.
Rule bf16_product() {
  const Pattern a = any();
  const Pattern b = any();
  return Rule(op(is_product, {a, b}))
      .when([=](const Match& m) {
        return m.root().dtype() == F32 && !(is_widened(m[a]) && is_widened(m[b])) &&
               (m.root_node().is("MatMul") || floor_mod(m[b].size(-2), 2) == 0);
      })
      .replace([=](const Match& m) {
        const auto rounded = [](const Term& x) {
          return is_widened(x) ? x : cast(to_bf16(x), F32);
        };
        return call(m.root_node().op().name, {rounded(m[a]), rounded(m[b])},
                    m.root_node().attributes);
      });
}

}  // namespace

void add_narrow_product_rules(RuleSet& rules) {
  rules.add(Phase::Tune, "integer_product", integer_product).only_for("cpu");
  rules.add(Phase::Tune, "requantise", requantise);
}

void add_bf16_rules(RuleSet& rules) { rules.add(Phase::Tune, "bf16_product", bf16_product); }

}  // namespace tenon
