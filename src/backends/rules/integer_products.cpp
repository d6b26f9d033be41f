// Products of 8-bit operands. The packing rules look through a widening Cast, so these rules only
// have to bring each operand into the form that the dot-product instructions take.
#include <algorithm>
#include <cmath>

#include "backends/rules/rules.h"
#include "ir/editing.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

Pattern bytes() {
  return any([](const Value& value) { return value.dtype() == U8 || value.dtype() == I8; });
}

/// `(codes - zero) * scale`, as an operand of a product shows it through any number of views.
class Quantised {
 public:
  explicit Quantised(const Term& operand) : operand_(operand), inner_(viewed_source(operand)) {
    const Pattern codes = bytes();
    const Pattern zero = any();
    const Pattern scale = any();
    const Pattern wide = op("Cast", {codes});
    const Pattern centred = either({op("Sub", {wide, zero}), wide});
    Bindings found;
    const auto has_the_shape = [&] { return found.find(codes)->shape() == inner_->shape(); };
    if (!match_pattern(either({op("Mul", {centred, scale}), centred}), inner_, found,
                       has_the_shape))
      return;
    codes_ = found.find(codes);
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
    return is_even(zero_) && is_even(scale_) && zero_range();
  }
  /// Of a uniform operand: the most that a code can differ from its zero point.
  int64_t largest() const {
    const Range codes = range_of(codes_->dtype());
    const Range zero = zero_range().value();
    return std::max(codes.max - zero.min, zero.max - codes.min);
  }
  /// Of a uniform operand: whether some code stands for zero.
  bool can_hold_zero() const { return range_of(codes_->dtype()).contains(zero_range().value()); }

  /// With the top bit flipped if that is what it takes to make them `dtype`.
  Term codes(DType dtype) const {
    const Term given = operand_.term(codes_);
    return viewed(given.dtype() == dtype ? given : cast(cast(given, I32) + offset(dtype), dtype));
  }
  /// The codes less their zero point, in i16.
  Term centred() const {
    const Term wide = cast(operand_.term(codes_), I16);
    return viewed(zero_ == nullptr ? wide : wide - cast(per_column(zero_), I16));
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

  /// Nothing unless the zero point is a whole number near the codes.
  std::optional<Range> zero_range() const {
    if (zero_ == nullptr) return Range{0, 0};
    const Node* producer = viewed_source(zero_)->producer();
    if (producer != nullptr && producer->is("Cast")) {
      const DType from = producer->input()->dtype();
      return from == U8 || from == I8 ? std::optional(range_of(from)) : std::nullopt;
    }
    Range range{0, 0};
    const bool is_whole = each_element(zero_, [&](double n) {
      if (n != std::round(n) || std::abs(n) > UINT8_MAX) return false;
      range = {std::min(range.min, std::lround(n)), std::max(range.max, std::lround(n))};
      return true;
    });
    return is_whole ? std::optional(range) : std::nullopt;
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

/// Among bytes the padding stands for the zero point, so it is written out.
Term integer_conv(const Match& m, const Term& left, const Quantised& x, const Term& w) {
  Window window = Window::of(m.root_node());
  const Term image = left.dtype() == U8 ? take_padding(window, left, cast(x.zero(U8), U8)) : left;
  return call("Conv", {cast(image, I32), cast(w, I32)}, window.attributes());
}

Rule integer_product(IntegerProducts products) {
  const bool multiplies_bytes = products == IntegerProducts::OfBytes;
  const Pattern a = any();
  const Pattern b = constant();
  const auto depth = [=](const Match& m) { return product(part(m[b].shape(), 0, -1)); };
  return Rule(op(is_product, {a, b}))
      .when([=](const Match& m) {
        const Quantised x(m[a]);
        const Quantised w(m[b]);
        const bool is_done = m.root().dtype() == I32 && x.is_found() && w.is_found() &&
                             !x.is_signed() && w.is_signed() && !x.has_zero() && !w.has_zero() &&
                             multiplies_bytes;
        return x.is_found() && w.is_found() && !is_done && products != IntegerProducts::None &&
               (m.root().dtype() == I32 || m.root().dtype() == F32);
      })
      .require("a scale or zero point varies along the sum",
               [=](const Match& m) {
                 return Quantised(m[a]).is_uniform(false) && Quantised(m[b]).is_uniform(true);
               })
      // The sums on the way may wrap, since the corrections for zero points wrap them back.
      .require("the sum may not fit 32 bits",
               [=](const Match& m) {
                 const int64_t largest = Quantised(m[a]).largest() * Quantised(m[b]).largest();
                 return depth(m) != 0 && known_at_most(depth(m), INT32_MAX / largest);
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
        const bool takes_bytes = multiplies_bytes && x.can_hold_zero();
        const Term left = takes_bytes ? x.codes(U8) : x.centred();
        const Term right = w.codes(I8);
        Term sums = m.root_node().is("Conv") ? integer_conv(m, left, x, right)
                                             : matmul(cast(left, I32), cast(right, I32));
        // sum (a - za)(b - zb) = sum ab - za sum (b - zb) - zb sum a
        Term column_sums = reshape(reduce("ReduceSum", cast(right, I32), iota(0, right.rank() - 1)),
                                   {right.size(-1)});
        if (w.has_zero() || !w.is_signed()) {
          column_sums = column_sums - w.zero(I8) * sums.scalar(depth(m));
          sums = sums - w.zero(I8) * reduce("ReduceSum", cast(left, I32), {-1});
        }
        if (takes_bytes && (x.has_zero() || x.is_signed())) sums = sums - x.zero(U8) * column_sums;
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

/// A window wholly in the padding gives the lowest number, which differs from type to type.
bool always_meets_its_input(const Node& pool) {
  const Window window = Window::of(pool);
  return std::ranges::all_of(iota(0, std::ssize(window.kernel)), [&](int64_t axis) {
    return window.dilations[axis] == 1 &&
           known_at_most(window.padding[axis] + 1, window.kernel[axis]) &&
           known_at_most(max(window.end(axis) - window.span(axis), 0) + 1,
                         pool.input()->shape()[axis + 1]);
  });
}

/// Dequantising keeps the order of values, so a maximum can be taken among the bytes.
Rule pool_codes() {
  const Pattern codes = bytes();
  const Pattern zero = scalar();
  const Pattern scale = scalar();
  const Pattern centred = optional_op("Sub", op("Cast", {codes}), {zero});
  return Rule(op("MaxPool", {op("Mul", {centred, scale})}))
      .when([=](const Match& m) {
        return m.root().dtype() == F32 && m[codes].rank() == m.root().rank() &&
               m.number(scale) > 0 && std::isfinite(m.number(scale)) &&
               always_meets_its_input(m.root_node());
      })
      .exclusive()
      .replace([=](const Match& m) {
        const Term largest = cast(call("MaxPool", {m[codes]}, m.root_node().attributes), F32);
        return (m.has(zero) ? largest - m[zero] : largest) * m[scale];
      });
}

}  // namespace

void add_integer_product_rules(RuleSet& rules, IntegerProducts products) {
  rules.add(Phase::Tune, "integer_product", [=] { return integer_product(products); });
  rules.add(Phase::Tune, "requantise", requantise);
  rules.add(Phase::Tune, "pool_codes", pool_codes);
}

}  // namespace tenon
