// Products of 8-bit operands. The packing rules look through a widening Cast, so these rules only
// have to bring each operand into the form that the dot-product instructions take.
#include <algorithm>
#include <cmath>

#include "backends/rules/rules.h"
#include "ir/editing.h"
#include "ops/codes.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

/// Whether it is a Dequantise of bytes, whose zero point is one of those bytes.
bool is_dequantised_bytes(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr || !node->is("Dequantise")) return false;
  const Type& codes = node->input()->type;
  return (codes.dtype == U8 || codes.dtype == I8) && codes.shape == value.shape() &&
         (node->inputs().size() == 2 || node->input(2)->dtype() == codes.dtype);
}

/// An operand of a product that shows such a Dequantise, through any number of views. Its scale and
/// zero point may vary along `free_axis`, which is not summed over.
class Operand {
 public:
  Operand(const Term& operand, std::optional<int64_t> free_axis)
      : operand_(operand),
        inner_(operand.term(viewed_source(operand))),
        codes_(operand.term(inner_.value()->producer()->input())),
        by_(Quantisation::of(inner_)),
        free_axis_(free_axis) {}

  bool is_signed() const { return codes_.dtype() == I8; }
  bool has_small_pairs() const {
    return tenon::has_small_pairs(operand_.value() == inner_ ? codes_ : operand_);
  }
  bool has_zero() const { return by_.zero.has_value(); }
  bool is_uniform() const { return is_uniform(by_.scale) && (!by_.zero || is_uniform(*by_.zero)); }
  /// The most that a code can differ from its zero point.
  int64_t largest() const { return is_signed() && !has_zero() ? -INT8_MIN : UINT8_MAX; }

  /// With the top bit flipped if that is what it takes to make them `dtype`.
  Term codes(DType dtype) const {
    return viewed_like(operand_, codes_.dtype() == dtype
                                     ? codes_
                                     : cast(cast(codes_, I32) + offset(dtype), dtype));
  }
  /// The codes less their zero point, in i16.
  Term centred() const {
    const Term wide = cast(codes_, I16);
    return viewed_like(operand_, by_.zero ? wide - cast(*by_.zero, I16) : wide);
  }
  /// These two broadcast over the product. The zero point is that of `codes(dtype)`, in i32.
  Term scale() const { return for_product(by_.scale); }
  Term zero(DType dtype) const {
    const Term shift = operand_.term(operand_.builder().scalar(I32, offset(dtype)));
    return by_.zero ? cast(for_product(*by_.zero), I32) + shift : shift;
  }

 private:
  double offset(DType dtype) const {
    return codes_.dtype() == dtype ? 0 : (dtype == U8 ? 128 : -128);
  }

  bool is_uniform(const Term& parameter) const {
    const Shape& shape = parameter.shape();
    if (product(shape) == 1) return true;
    if (!free_axis_ || product(shape) != operand_.size(*free_axis_)) return false;
    const Index index = index_over(operand_.shape());
    const Index inner = index_in(inner_, operand_, index);
    return flatten(broadcast_index(inner, inner_.shape(), shape), shape) ==
           index.end()[*free_axis_];
  }

  Term for_product(const Term& parameter) const {
    if (parameter.type().count() == 1) return reshape(parameter, {});
    return along(parameter, 0, -free_axis_.value());
  }

  Term operand_;
  Term inner_;
  Term codes_;
  Quantisation by_;
  std::optional<int64_t> free_axis_;  // from the back
};

Operand left_of(const Match& m) {
  return {m.operands()[0], m.root_node().is("MatMul") ? std::optional(-2) : std::nullopt};
}
Operand right_of(const Match& m) { return {m.operands()[1], -1}; }

/// The axes of the right operand that are summed over.
Ints depth_axes(const Match& m) {
  const int64_t rank = m.operands()[1].rank();
  return iota(m.root_node().is("MatMul") ? rank - 2 : 0, rank - 1);
}
Size depth_of(const Match& m) { return product(permuted(m.operands()[1].shape(), depth_axes(m))); }

/// Whether the left operand, as codes of this type, has a zero point other than 0.
bool has_zero_point(const Match& m, DType codes) {
  const Operand x = left_of(m);
  return codes != I16 && (x.has_zero() || x.is_signed() != (codes == I8));
}

/// Among bytes the padding stands for the zero point, so it is written out.
Term integer_conv(const Match& m, const Term& left, const Term& right) {
  Window window = Window::of(m.root_node());
  const Term image =
      has_zero_point(m, left.dtype())
          ? take_padding(window, left, cast(left_of(m).zero(left.dtype()), left.dtype()))
          : left;
  return call("Conv", {cast(image, I32), cast(right, I32)}, window.attributes());
}

/// sum (a - za)(b - zb) = sum ab - za sum (b - zb) - zb sum a
Term centred_sums(const Match& m, DType codes) {
  const Operand x = left_of(m);
  const Operand w = right_of(m);
  const Term left = codes == I16 ? x.centred() : x.codes(codes);
  const Term right = w.codes(I8);
  const bool is_conv = m.root_node().is("Conv");
  Term sums = is_conv ? integer_conv(m, left, right) : matmul(cast(left, I32), cast(right, I32));
  Term column_sums = total(cast(right, I32), depth_axes(m));
  if (is_conv || right.rank() == 2) column_sums = flat(column_sums);
  if (w.has_zero() || !w.is_signed()) {
    column_sums = column_sums - w.zero(I8) * sums.scalar(depth_of(m));
    const auto window_sums = [&] {
      const Shape one_filter = concatenated(part(right.shape(), 0, -1), {1});
      return integer_conv(m, left, expand(right.scalar(1), one_filter));
    };
    sums = sums - w.zero(I8) * (is_conv ? window_sums() : total(cast(left, I32), {-1}));
  }
  return has_zero_point(m, codes) ? sums - x.zero(codes) * column_sums : sums;
}

Rule integer_product(std::optional<DType> left) {
  const auto quantised = [] {
    return any([](const Value& value) { return is_dequantised_bytes(*viewed_source(&value)); });
  };
  const Pattern weights = quantised();
  const auto is_exact = [](const Match& m) { return m.root().dtype() == I32; };
  return Rule(op(is_product, {quantised(), weights}))
      .when([=](const Match& m) {
        return is_exact(m) ||
               (m.root().dtype() == F32 && left.has_value() && is_constant_expression(m[weights]));
      })
      .require("a scale or zero point varies along the sum",
               [](const Match& m) { return left_of(m).is_uniform() && right_of(m).is_uniform(); })
      // The sums on the way may wrap, since the corrections for zero points wrap them back.
      .require("the sum may not fit 32 bits",
               [=](const Match& m) {
                 const int64_t largest = left_of(m).largest() * right_of(m).largest();
                 return depth_of(m) != 0 &&
                        (is_exact(m) || known_at_most(depth_of(m), INT32_MAX / largest));
               })
      .require("the filters are grouped",
               [](const Match& m) {
                 return m.root_node().is("MatMul") || m.root_node().attributes.size("groups") == 1;
               })
      .replace([=](const Match& m) {
        const Term sums = centred_sums(m, right_of(m).has_small_pairs() ? U8 : left.value_or(I16));
        const Term first = left_of(m).scale();
        const Term second = right_of(m).scale();
        if (is_exact(m) && scalar_in(first) == 1 && scalar_in(second) == 1) return sums;
        return Quantisation{first * second}.dequantise(sums);
      });
}

/// Quantising the result of an integer product divides by a scale, which can join the product's
/// own.
Rule requantise() {
  const Pattern sums = any([](const Value& value) { return value.dtype() == I32; });
  const Pattern factor = constant();
  const Pattern bias = constant();
  const Pattern scale = any([](const Value& value) {
    const double size = std::abs(scalar_in(&value).value_or(0));
    return value.rank() == 0 && value.dtype() == F32 && size >= 0x1p-30 && size <= 0x1p30 &&
           size != 1;
  });
  const Pattern real = optional_op("Add", op("Dequantise", {sums, factor}), {bias});
  return Rule(either({op("Quantise", {real, scale}), op("Quantise", {real, scale, any()})}))
      .exclusive()
      .replace([=](const Match& m) {
        const Term scaled = Quantisation{m[factor] / m[scale]}.dequantise(m[sums]);
        std::vector<Term> operands = m.operands();
        operands[0] = m.has(bias) ? scaled + m[bias] / m[scale] : scaled;
        operands[1] = scaled.scalar(1);
        return call("Quantise", operands, m.root_node().attributes);
      });
}

/// Codes that are only turned back into numbers, for elementwise work, need never be made.
Rule skip_codes() {
  const Pattern x = any();
  const Pattern scale = any();
  const Pattern new_scale = any([](const Value& value) { return value.dtype() == F32; });
  const Pattern zero = any();
  return Rule(either({op("Dequantise", {op("Quantise", {x, scale}), new_scale}),
                      op("Dequantise", {op("Quantise", {x, scale, zero}), new_scale, zero})}))
      .when([](const Match& m) {
        const Term codes = m.operands()[0];
        const auto is_elementwise = [](const Use& use) { return use.user->op().is_elementwise; };
        const std::optional<Term> point = Quantisation::of(codes).zero;
        return small_codes.contains(codes.dtype()) && (!point || point->dtype() == codes.dtype()) &&
               std::ranges::all_of(m.root().value()->uses(), is_elementwise);
      })
      .when([](const Match& m) { return m.operands()[0].value()->uses().size() == 1; })
      .replace([=](const Match& m) {
        const Term codes = m.operands()[0];
        return Quantisation::of(codes).round_to_codes(m[x], codes.dtype()) * m[new_scale];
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
  const Pattern real = any(is_dequantised_bytes);
  return Rule(op("MaxPool", {real}))
      .when([=](const Match& m) {
        const auto [scale, zero] = Quantisation::of(m[real]);
        const double step = scalar_in(scale).value_or(0);
        return step > 0 && std::isfinite(step) && (!zero || zero->type().count() == 1) &&
               m[real].value()->uses().size() == 1 && always_meets_its_input(m.root_node());
      })
      .replace([=](const Match& m) {
        const Term codes = m.root().term(m.node(real).input());
        return Quantisation::of(m[real]).dequantise(
            call("MaxPool", {codes}, m.root_node().attributes));
      });
}

}  // namespace

void add_integer_product_rules(RuleSet& rules, std::optional<DType> left) {
  rules.add(Phase::Tune, "integer_product", [=] { return integer_product(left); });
  rules.add(Phase::Tune, "requantise", requantise);
  rules.add(Phase::Tune, "skip_codes", skip_codes);
  rules.add(Phase::Tune, "pool_codes", pool_codes);
}

}  // namespace tenon
