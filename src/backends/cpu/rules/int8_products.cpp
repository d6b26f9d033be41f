// What `precision="int8"` means. Weights get a scale for each column as the model is compiled, and
// activations one for each row or image as it runs, so no result depends on the rest of its batch.
// These rules leave exact products of codes, which the `integer_product` rule then takes.
#include <algorithm>

#include "backends/cpu/ops/row_quantisation.h"
#include "backends/cpu/rules/weighted_layers.h"
#include "ops/quantisation.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

/// Beyond this, a sum could overflow 32 bits.
constexpr int64_t most_depth = INT32_MAX / (UINT8_MAX * largest_code);

struct Codes {
  Term codes;
  Term scales;
  int zero = 0;

  Term centred() const {
    Quantisation by{codes.term(codes.builder().scalar(I32, 1))};
    if (zero != 0) by.zero = codes.scalar(zero);
    return by.dequantise(codes);
  }
};

/// With one scale over `axes`, which is NaN or infinite unless all of those elements are finite.
Codes quantised(const Term& x, const Ints& axes, DType to) {
  const Term wide = cast(x, F32);
  const Term scales = reduce("ReduceMax", to == U8 ? wide : call("Abs", wide), axes) /
                      (to == U8 ? UINT8_MAX : largest_code);
  return {Quantisation{scales}.quantise(wide, to), scales};
}

bool is_never_negative(const Value* x) {
  const Node* node = x->producer();
  if (node == nullptr) return false;
  if (node->is("Concat")) return std::ranges::all_of(node->inputs(), is_never_negative);
  const bool passes_on = node->op().form == Form::View || node->is("MaxPool");
  return node->is("Relu") || (passes_on && is_never_negative(node->input()));
}

Term scaled(const Term& sums, const Codes& left, const Codes& right, DType dtype) {
  return cast(Quantisation{flat(right.scales)}.dequantise(sums) * left.scales, dtype);
}

Term product_of_rows(const Match& m, const Term& x, const Term& weights) {
  const DType to = cpu_of(m).depth_group(U8, I8) > 1 ? U8 : I8;
  const Node& rows = x.builder().node("QuantiseRows", {before_widening(x)}, {{"to", to}});
  const Codes left{x.term(rows.output(0)), x.term(rows.output(1)), to == U8 ? unsigned_zero : 0};
  const Codes right = quantised(rotated_weights(cast(weights, F32)), {0}, I8);
  return scaled(matmul(left.centred(), right.centred()), left, right, m.root().dtype());
}

/// Whether each output pixel reads one input pixel, and no padding.
bool is_pointwise(const Window& window, const Term& x) {
  return std::ranges::all_of(iota(0, std::ssize(window.kernel)), [&](int64_t axis) {
    return window.kernel[axis] == 1 && window.padding[axis] == 0 &&
           window.output[axis] == floor_div(x.size(axis + 1) - 1, window.strides[axis]) + 1;
  });
}

Term convolution(const Match& m, Term x, const Term& filters) {
  const Window window = Window::of(m.root_node());
  if (is_pointwise(window, x)) {
    for (int64_t axis = 0; axis < std::ssize(window.kernel); ++axis)
      x = slice(x, axis + 1, 0, window.output[axis], window.strides[axis]);
    return product_of_rows(m, x, reshape(filters, part(filters.shape(), -2)));
  }
  // A window sums over several pixels, so they must share their scale.
  const Codes left = quantised(x, iota(1, x.rank()), is_never_negative(x) ? U8 : I8);
  const Codes right = quantised(filters, iota(0, filters.rank() - 1), I8);
  const Term sums = call("Conv", {left.centred(), right.centred()}, m.root_node().attributes);
  return scaled(sums, left, right, m.root().dtype());
}

Rule int8_product(const PrecisionPlan& plan) {
  const Pattern x = any();
  const Pattern w = any();
  return weighted_product("int8", plan, x, w)
      .require("its sums could overflow 32 bits",
               [=](const Match& m) {
                 return known_at_most(depth_of(m[w]) + rotation_block, most_depth);
               })
      .replace([=](const Match& m) {
        const Term rows = with_depth_of(m[x], m[w]);
        return m.root_node().is("Conv") ? convolution(m, rows, m[w])
                                        : product_of_rows(m, rows, m[w]);
      });
}

/// An embedding is only read, so this saves room and no time. Each block of a row has a scale.
Rule int8_table(const PrecisionPlan& plan) {
  const Pattern table = constant();
  const Pattern indices = any();
  return embedding("int8", plan, table, indices).replace([=](const Match& m) {
    const Size& width = m[table].size(1);
    const Size block = floor_mod(width, rotation_block) == 0 ? rotation_block : width;
    const Codes rows =
        quantised(reshape(m[table], {m[table].size(0), floor_div(width, block), block}), {2}, I8);
    const Term found =
        Quantisation{gather(rows.scales, m[indices])}.dequantise(gather(rows.codes, m[indices]));
    return cast(reshape(found, m.root().shape()), m.root().dtype());
  });
}

}  // namespace

void add_int8_rules(RuleSet& rules, const PrecisionPlan& plan) {
  rules.add(Phase::Tune, "int8_product", [=] { return int8_product(plan); });
  rules.add(Phase::Tune, "int8_table", [=] { return int8_table(plan); });
}

}  // namespace tenon
